"""The table over runs, and the gate against a baseline of runs."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import torch
from helpers import simulated, training
from markdown_it import MarkdownIt

import pc_plugins
from pc_plugins import InputError, Scores, against_baseline, compare, table


def retrained(seed, classes=12, damage=0.0):
    """The same test samples under a model whose class biases and noise differ from run to run."""
    scores = simulated(classes, 60)
    draw = torch.Generator().manual_seed(seed)
    noise = (1 + damage) * torch.randn(scores.logits.shape, generator=draw) + torch.randn(classes, generator=draw)
    return Scores(scores.logits + noise, scores.labels, scores.seen)


def runs(seeds, model="net", dataset="birds", classes=12, damage=0.0, **options):
    scores = (retrained(seed, classes, damage) for seed in seeds)
    return [compare(one, "none,cs,pc", model=model, dataset=dataset, figures=False, **options) for one in scores]


def entry(made, **wanted):
    (found,) = (one for one in made.entries if all(getattr(one, key) == value for key, value in wanted.items()))
    return found


def test_means_deviations_and_the_paired_gain():
    reports = runs(range(3))
    found = entry(
        table([*reports, *runs([7, 8], "other"), *runs([0], dataset="fish", classes=9)]),
        model="net",
        dataset="birds",
        method="pc",
    )
    h, gains = (np.array([one.methods["pc"].H - paired * one.methods["cs"].H for one in reports]) for paired in (0, 1))
    assert found.figures["H"][:2] == pytest.approx((h.mean(), h.std(ddof=1)))
    assert found.gain.interval == pytest.approx(list(scipy.stats.ttest_1samp(gains, 0).confidence_interval()))


def test_each_distinct_score_file_is_one_run():
    assert entry(table([*runs([0, 1]), *runs([0, 1], "NET", "Birds", seed=5)]), method="pc").runs == 2


def test_what_differs_is_never_averaged():
    with_zla = runs([2, 3])
    for report in with_zla:
        report.variant = "ZLA"
    unnamed = runs([6, 7], model=None, dataset=None)
    made = table(
        [*runs([0, 1]), *with_zla, *runs([4], protocol="oracle"), *runs([5], alpha=1.0), *unnamed], methods="pc"
    )
    assert sorted(one.runs for one in made.entries) == [1, 1, 1, 1, 2, 2]
    assert {one.dataset for one in made.entries} == {"birds"}
    with pytest.raises(InputError, match="two splits of birds: they have 12 and 9 classes"):
        table([*runs([0]), *runs([1], classes=9)])


def test_results_folders_know_their_model_and_data_set(cli, xlsa):
    for name, options in {"a": ["--seed", "1"], "b": ["--seed", "2"], "c": ["--no-zla"]}.items():
        assert cli("train", xlsa, "--out", name, "--epochs", "3", *options).status == 0
    cli("train", "a/features.safetensors", "--out", "d", "--epochs", "3", "--classifier", "softmax")
    cli("compare", "a/scores.npz", "--protocol", "unlabelled", "--json", "again.json")
    assert cli("table", *"abcd", "again.json", "--csv", "t.csv", "--methods", "cs,refine").status == 0
    rows = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert {(row["model"], row["dataset"], row["variant"], row["protocol"], row["runs"]) for row in rows} == {
        ("centers + zlap", "TOY", variant, protocol, runs)
        for variant, runs in [("ZLA", "2"), ("", "1"), ("ZLA, softmax", "1")]
        for protocol in ("crossfit", "inductive")
    } | {("centers + zlap", "TOY", "ZLA", "unlabelled", "1")}


def test_the_rules_hold_over_the_runs(cli, refused):
    pc_plugins.save_report(runs(range(4)), "r.json")
    assert cli("table", "r.json", "--require", "pc>none").status == 0
    assert "FAIL cs>pc for net on birds" in (done := cli("table", "r.json", "--require", "cs>pc")).out
    assert done.status == 1
    assert "needs refine and cs" in refused("table", "r.json", "--require", "refine>cs")
    assert "is an input" in refused("table", "r.json", "--csv", "r.json", "--force")


HOSTILE = "=<b>狐 é</b> & σ|_[1]*\\"


def test_markdown_and_csv_keep_names_as_text_and_mark_the_best():
    made = table(runs([0, 1], HOSTILE, HOSTILE), metrics="H,accuracy")
    page = MarkdownIt().enable("table").render(made.render("markdown"))
    best = max(one.figures["H"].mean for one in made.entries)
    assert "<b>" not in page and f"<strong>{best:.1f} ±" in page and page.count("<strong>") == 2
    assert next(csv.DictReader(made.render("csv").splitlines()))["model"] == f"'{HOSTILE}"


@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_the_latex_compiles(tmp_path, packages):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on the PATH")
    reports = [*runs([0, 1], HOSTILE, HOSTILE), *runs([2], "[b]", "fish", 9, protocol="oracle")]
    reports[0].notes.append("A line of the log.")
    latex = table(reports).render("latex")
    assert "Protocol crossfit" in latex and "of the log" not in latex
    body = latex + pc_plugins.render(reports[0], "latex")
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout


def passes(new, baselines, max_drop=None):
    for report in new:
        report.checks = []
    against_baseline(new, baselines, max_drop)
    return [report.passed for report in new]


def test_retraining_passes_a_baseline_of_runs_and_a_worse_model_does_not():
    baselines, again = runs(range(5)), runs(range(10, 40))
    assert sum(passes([again[i]], again[i + 1 : i + 6])[0] for i in range(25)) >= 23
    assert "smallest drop that this gate catches is" in again[0].checks[0].message
    assert not any(passes(runs(range(10, 15), damage=4), baselines))
    assert sum(passes(again, baselines, max_drop=0.5)) < 20


def test_each_model_has_its_own_baseline():
    baselines = [*runs(range(3), "good"), *runs(range(3), "poor", damage=4)]
    assert passes([*runs([9], "good", damage=4), *runs([9], "poor", damage=4)], baselines) == [False, True]
    with pytest.raises(InputError, match="no report named third"):
        passes(runs([9], "third"), baselines)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: Scores(s.logits[:600], s.labels[:600], s.seen), "600 and 720 samples"),
        (lambda s: Scores(s.logits, s.labels, s.seen.roll(1)), "is seen in only one"),
        (lambda s: Scores(s.logits, s.labels.index_fill(0, torch.tensor([0, 12]), 2), s.seen), "different numbers"),
    ],
)
def test_a_baseline_on_another_split_is_refused(tmp_path, change, message, version):
    stored = json.loads(pc_plugins.render(runs([0]), "json"))
    (tmp_path / "b.json").write_text(json.dumps(stored | ({"format": 2, "counts": None} if version == 2 else {})))
    baselines = pc_plugins.load_reports(tmp_path / "b.json")
    assert passes(runs([0]), baselines) == [True]
    with pytest.raises(InputError, match=message):
        passes([compare(change(retrained(0)), "cs")], baselines)


def test_rules_that_could_be_misread(offer):
    with pytest.raises(InputError, match=r"write pc>60, or pc>0\.6%"):
        compare(simulated(), require="pc>0.6")
    assert compare(simulated(), "pc", require="pc>0.6%").passed

    def plain(scores):
        return pc_plugins.Correction(torch.zeros(12))

    offer(methods={"knn-5": plain})
    assert compare(simulated(), "pc", require="pc>knn-5").checks[0].message.startswith("pc - knn-5 is")
    assert pc_plugins.Rule.parse("pc>knn-5-2", ["knn-5"]).bound == -2
    with pytest.raises(InputError, match="both methods"):
        pc_plugins.Rule.parse("pc>knn-5", ["knn", "knn-5"])


def test_no_rule_passes_on_a_handful_of_samples():
    labels = torch.tensor([0, 0, 1, 1])
    report = compare(Scores(9 * torch.eye(2)[labels] - 1, labels, [0]), "cs", require=["cs>99", "cs>1"])
    assert [check.passed for check in report.checks] == [False, False]


def test_a_job_summary_is_added_to(cli, monkeypatch):
    pc_plugins.save_scores(simulated(), "s.npz")
    Path("summary").write_text("An earlier step.")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(Path("summary").absolute()))
    assert cli("compare", "s.npz", "--methods", "cs", "--markdown", "summary", "--json", "r.json").status == 0
    assert cli("table", "r.json", "--markdown", "summary", "--force").status == 0
    text = Path("summary").read_text()
    assert text.startswith("An earlier step.\n\n###") and "| model |" in text


def test_accuracy_per_sample():
    scores = simulated().select(torch.arange(360) % 7 < 1 + torch.arange(360) % 12 // 2)
    result = compare(scores, "none", train=training(), protocol="inductive").methods["none"]
    hits, of_seen = (scores.logits.argmax(1) == scores.labels).double(), scores.seen[scores.labels]
    assert (result.accuracy, result.per_sample["U"]) == pytest.approx(
        (100 * float(hits.mean()), 100 * float(hits[~of_seen].mean()))
    )
    among_seen = scores.logits.masked_fill(~scores.seen, -torch.inf).argmax(1) == scores.labels
    assert result.per_sample["SS"] == pytest.approx(100 * float(among_seen[of_seen].double().mean()))


@pytest.mark.parametrize("name", ["pc-target", "pc-model"])
def test_the_target_term_and_the_prior_term_alone(name):
    scores = simulated().select(torch.arange(360) < 30 * (1 + torch.arange(360) % 12))
    bias = pc_plugins.fit(name, scores, alpha=2.0).bias
    term = scores.labels.bincount().log() if name == "pc-target" else -scores.logits.softmax(1).mean(0).log()
    assert (bias - bias.mean()).allclose(2 * (term - term.mean()), atol=1e-3)


def test_the_same_scores_in_another_file_and_order_are_one_run(tmp_path):
    scores = retrained(0)
    pc_plugins.save_scores(scores.reordered(torch.randperm(scores.rows)), tmp_path / "shuffled.npz")
    reports = [*runs([0], alpha=1), compare(tmp_path / "shuffled.npz", "pc", model="net", alpha=1.0)]
    assert entry(table(reports), method="pc").runs == 1


def test_the_order_of_the_reports_changes_no_figure():
    reports = [*runs([0, 1]), *runs([0, 1], seed=3)]
    assert table(reports).render("csv") == table([*reports[2:], *reports[:2]]).render("csv")


def test_a_baseline_has_the_methods_of_all_reports_on_one_file():
    baselines = [compare(retrained(0), name) for name in ("cs", "pc")]
    passes(new := [compare(retrained(0), "cs,pc")], baselines)
    assert len(new[0].checks) == 2


def test_a_baseline_that_anything_would_pass_is_refused():
    with pytest.raises(InputError, match="even H 0 would pass"):
        passes(runs([2]), [*runs([0]), *runs([1], damage=4)])


def test_a_script_that_ended_early_is_no_evidence():
    (crashed,) = runs([0])
    crashed.run["status"] = 1
    assert not pc_plugins.Rule.parse("pc>1").check(crashed).passed
    for new, baselines in ([crashed], runs([1])), (runs([1]), [crashed]):
        with pytest.raises(InputError, match="ended early"):
            passes(new, baselines)


def test_a_failed_gate_keeps_its_baseline(cli, refused):
    pc_plugins.save_report(runs([0]), "b.json")
    before = Path("b.json").read_text()
    for damage, status in (4, 1), (0, 0):
        assert Path("b.json").read_text() == before
        pc_plugins.save_scores(retrained(0, damage=damage), "s.npz", overwrite=True)
        assert cli("compare", "s.npz", "--baseline", "b.json", "--json", "b.json", "--force").status == status
    assert Path("b.json").read_text() != before
    assert "needs a --baseline" in refused("compare", "s.npz", "--max-drop", "1")


def test_a_new_gate_replaces_the_stored_verdicts(cli):
    pc_plugins.save_report(runs([0], require="pc>99"), "r.json")
    assert (cli("report", "r.json").status, cli("report", "r.json", "--require", "pc>1").status) == (1, 0)


def test_a_file_with_tiny_classes_shares_a_report_with_others():
    text = pc_plugins.render([compare(simulated(), "cs"), compare(simulated(40, 2), "cs")])
    assert "Protocol crossfit for" in text and "Protocol crosstransfer for" in text and "mean +" not in text
