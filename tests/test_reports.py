import hashlib
import html
import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from helpers import METHODS, simulated
from markdown_it import MarkdownIt

import pc_plugins
from pc_plugins.testing import assert_requirements

HOSTILE = "<b>a</b> & b|c_1"


@pytest.fixture
def files(tmp_path):
    names = [f"{HOSTILE} ${i}^\\$" for i in range(12)]
    for name, seed in ("a", 0), ("b", 1):
        pc_plugins.save_scores(simulated(seed=seed, names=names), tmp_path / f"{name}.npz")


def test_json_on_standard_output_is_all_that_goes_there(cli, files):
    done = cli("compare", "a.npz", "--json", "-", "--seed", "3", "--require", "refine>cs")
    report = json.loads(done.out)
    assert (report["format"], report["protocol"], report["seed"], list(report["methods"])) == (
        3,
        "crossfit",
        3,
        METHODS,
    )
    assert report["sha256"] == hashlib.sha256(Path("a.npz").read_bytes()).hexdigest()
    assert len(report["methods"]["pc"]["fitted"]) == 5
    assert "PASS refine>cs" in done.err
    assert cli("compare", "a.npz", "--json", "-", "--seed", "3", "--require", "refine>cs").out == done.out


@pytest.mark.parametrize(
    ("rules", "status"),
    [
        (["refine>cs"], 0),
        (["cs>refine"], 1),
        (["refine > cs + 1", "PC>20"], 0),
        (["refine>cs+90", "pc>20"], 1),
        (["cs>pc-50"], 0),
        (["pc>99"], 1),
    ],
)
def test_the_gate(cli, files, rules, status):
    done = cli("compare", "a.npz", "--methods", "cs", *(f"--require={rule}" for rule in rules), "--junit", "j.xml")
    assert done.status == status
    assert ("misses" in done.out) == bool(status)
    tree = ElementTree.parse("j.xml")
    assert (len(tree.findall(".//testcase")), len(tree.findall(".//failure"))) == (len(rules), status)


def test_the_gate_needs_the_interval_and_not_just_the_estimate_above_the_bound():
    result = pc_plugins.compare(simulated(), "pc").methods["pc"]
    assert result.interval[0] < result.H - 1
    assert not pc_plugins.compare(simulated(), "pc", require=f"pc>{result.H - 1:.2f}").passed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--require", "pc>cs", "--protocol", "oracle"], "under oracle is refused"),
        (["--require", "pc"], "cannot read the rule"),
        (["--require", "pc>best"], "no method 'best'"),
        (["--json", "b.npz"], "--force"),
        (["--json", "-", "--html", "-"], "same place"),
        (["--format", "pdf=x"], "no format 'pdf'"),
        (["--baseline", "a.npz"], "UTF-8"),
    ],
)
def test_bad_requests(refused, files, options, message):
    assert message in refused("compare", "a.npz", *options)


def test_the_ablation_has_each_term_alone():
    methods = pc_plugins.compare(simulated(), "cs,pc", ablation=True).methods
    assert list(methods) == ["cs", "pc-target", "pc-model", "pc-prior", "pc-share", "pc"]
    assert (
        {fold["beta"] for fold in methods["pc-prior"].fitted}
        == {fold["alpha"] for fold in methods["pc-share"].fitted}
        == {0}
    )


def test_many_files_give_one_table_and_a_baseline_catches_a_drop(cli, files):
    command = "compare", "a.npz", "b.npz", "--methods", "cs,pc"
    assert "mean + pc" in cli(*command, "--json", "before.json").out
    assert cli(*command, "--baseline", "before.json").status == 0
    worse = simulated(seed=1)
    pc_plugins.save_scores(
        pc_plugins.Scores(worse.logits + 4 * torch.randn(360, 12), worse.labels, worse.seen), "b.npz", overwrite=True
    )
    done = cli(*command, "--baseline", "before.json")
    assert done.status == 1
    assert "FAIL pc holds its baseline on b" in done.out
    assert "PASS pc holds its baseline on a" in done.out


def test_a_hostile_class_name_stays_text_in_every_format(cli, files):
    formats = ["json", "markdown", "junit", "html", "latex"]
    done = cli("compare", "a.npz", *(f"--{name}={name}" for name in formats), "--figures", "figures")
    (report,) = pc_plugins.load_reports("json")
    report.name = HOSTILE
    pc_plugins.save_report(report, "latex", "latex", overwrite=True)
    text = {name: Path(name).read_text() for name in formats}
    assert HOSTILE in done.out
    assert HOSTILE in json.loads(text["json"])["class_names"][0]
    assert HOSTILE in "".join(ElementTree.fromstring(text["junit"]).itertext())
    assert r"\textless{}b\textgreater{}a\textless{}/b\textgreater{} \& b\textbar{}c\_1" in text["latex"]
    for page in text["html"], MarkdownIt().enable("table").render(text["markdown"]):
        assert f">{html.escape(HOSTILE)} $3^\\$</t" in page
        assert "<b>" not in page
    assert len(list(Path("figures").glob("*.p[dn][fg]"))) == 10


def test_a_stored_report_opens_whole(cli, files):
    cli("compare", "a.npz", "--require", "refine>cs", "--json", "r.json", "--markdown", "r.md", "--html", "r.html")
    assert cli("report", "r.json", "--json", "-").out == Path("r.json").read_text()
    assert cli("report", "r.json", "--markdown", "-").out == Path("r.md").read_text()
    assert cli("report", "r.json", "--require", "cs>refine").status == 1


def without_format_3(fields):
    for result in fields["methods"].values():
        assert (result.pop("accuracy"), result.pop("per_sample")) == (None, {})
    return {
        key: value
        for key, value in fields.items()
        if key not in ("counts", "model", "dataset", "variant", "fingerprint")
    }


def test_files_of_format_1_still_open():
    folder = Path(__file__).parent / "format-1"
    scores, correction = (
        pc_plugins.load_scores(folder / "scores.npz"),
        pc_plugins.load_correction(folder / "refine.safetensors"),
    )
    (report,) = pc_plugins.load_reports(folder / "report.json")
    upgraded, stored = json.loads(pc_plugins.render(report, "json")), json.loads((folder / "report.json").read_text())
    added = {name: (result.pop("transductive"), result.pop("metrics")) for name, result in upgraded["methods"].items()}
    assert without_format_3(upgraded) == stored | {"format": 3, "train_sha256": None}
    assert added == {name: (name in ("pc", "match", "refine"), {}) for name in stored["methods"]}
    assert list(scores.class_names) == list(correction.class_names) == report.class_names
    assert correction(scores.logits).allclose(pc_plugins.load_scores(folder / "corrected.npz").logits, atol=1e-3)
    assert pc_plugins.render(report, "html").count("<figure>") == 5


def test_a_report_of_format_2_still_opens():
    path = Path(__file__).parent / "format-2/report.json"
    upgraded = json.loads(pc_plugins.render(pc_plugins.load_reports(path), "json"))
    assert without_format_3(upgraded) == json.loads(path.read_text()) | {"format": 3}


def test_a_report_of_format_3_still_opens():
    path = Path(__file__).parent / "format-3/report.json"
    assert pc_plugins.render(pc_plugins.load_reports(path), "json") == path.read_text()


@pytest.mark.parametrize(
    ("run", "origin"),
    [
        ({"adapter": "psvma", "settings": {"data": "x/AWA2"}, "zla": 30.0}, ("psvma", "AWA2", "ZLA σ=30")),
        ({"adapter": "ce-gzsl", "config": {"dataset": "CUB"}, "zla": None}, ("ce-gzsl", "CUB", None)),
        ({"data": "x/SUN", "recipe": {"zla": True, "sigma": None}}, ("old", "SUN", "ZLA")),
    ],
)
def test_an_older_report_of_a_run_knows_its_origin(tmp_path, run, origin):
    stored = json.loads((Path(__file__).parent / "format-2/report.json").read_text())
    (tmp_path / "report.json").write_text(json.dumps(stored | {"run": run, "name": "old"}))
    assert pc_plugins.load_reports(tmp_path)[0].origin == origin


def test_a_correction_of_format_2_still_opens():
    folder = Path(__file__).parent / "format-2"
    correction, scores = (
        pc_plugins.load_correction(folder / "anchor.safetensors"),
        pc_plugins.load_scores(folder / "scores.npz"),
    )
    assert correction(scores.logits, scores.features).allclose(
        pc_plugins.load_scores(folder / "corrected.npz").logits, atol=1e-3
    )


@pytest.mark.parametrize("format", ["text", "json", "markdown", "junit", "latex", "html"])
def test_reports_of_different_protocols_never_share_a_table(format, tmp_path):
    reports = [pc_plugins.compare(simulated(), "cs", protocol=name) for name in ("crossfit", "oracle")]
    with pytest.raises(pc_plugins.InputError, match=r"different protocols \(crossfit, oracle\)"):
        pc_plugins.save_report(reports, tmp_path / "both", format)
    assert not list(tmp_path.iterdir())


def test_a_table_of_several_reports_names_every_seed_and_every_transductive_method():
    text = pc_plugins.render([pc_plugins.compare(simulated(), name, seed=i) for i, name in enumerate(["cs", "pc"])])
    assert "(seeds 0, 1)" in text
    assert "unlabelled samples of unseen classes: pc." in text


def test_the_pytest_helper_shows_the_table():
    assert assert_requirements(simulated(), "refine>cs").passed
    with pytest.raises(AssertionError, match=r"(?s)cs>refine not met.*95% interval.*misses 0 by"):
        assert_requirements(simulated(), "cs>refine")


@pytest.mark.parametrize("classes", [20, 717])
def test_the_page_in_a_browser(tmp_path, classes):
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH, and CHROMIUM does not name a browser")
    from playwright.sync_api import sync_playwright

    names = [HOSTILE, *(f"{i}.a_rather_long_name_without_any_spaces_in_it" for i in range(1, classes))]
    report = pc_plugins.compare(simulated(classes, 5, names=names), "none,cs,pc,match", require="match>cs")
    pc_plugins.save_report(report, tmp_path / "page.html", "html")
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        page.click("summary")
        for width in 1280, 375:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator("table").first.bounding_box()["y"] < 500
            assert page.evaluate("[...document.images].filter(i => i.naturalWidth && i.width > 300).length") == 5
        assert page.get_by_role("rowheader", name=HOSTILE, exact=True).is_visible()
    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "page.html").as_uri()]


@pytest.mark.parametrize("change", [('"crossfit"', '"CROSSFIT"'), ('"U": ', '"U": NaN, "x": '), ('"rows"', '"size"')])
def test_an_edited_report_is_refused(cli, refused, change):
    pc_plugins.save_report(pc_plugins.compare(simulated(), "cs", figures=False), "report.json")
    Path("report.json").write_text(Path("report.json").read_text().replace(*change))
    assert "not as pc-plugins wrote it" in refused("report", "report.json")
