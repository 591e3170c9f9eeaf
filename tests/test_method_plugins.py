"""What an outside method or metric gets, and what becomes of its result."""

import json
from pathlib import Path

import pytest
import torch
from helpers import folds_of, report_in, simulated, ush

import pc_plugins
from pc_plugins import Correction, InputError, Method, PluginError, compare, fit
from pc_plugins.files import arrays
from pc_plugins.scores.order import in_canonical_order

SCORES = simulated()
ECHO = """
import torch
from pc_plugins import Correction, hookimpl

@hookimpl
def pc_methods():
    return {"echo": lambda scores, **settings: Correction(torch.zeros(scores.classes), settings=settings)}
"""


def nothing(scores, **settings):
    return Correction(torch.zeros(scores.classes), settings=settings)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_method_gets_only_the_samples_that_it_may_fit_on(offer, on_disk, tmp_path, monkeypatch):
    given = []
    offer(methods={"spy": lambda scores: given.append(scores) or nothing(scores)})
    monkeypatch.setattr(arrays, "SMALL", 1000 if on_disk else arrays.SMALL)
    pc_plugins.save_scores(SCORES, tmp_path / "x.npz")
    compare(tmp_path / "x.npz", "spy")
    folds = folds_of(SCORES, 0)
    assert len(given) == 5
    for fold, scores in enumerate(given):
        others = SCORES.select(folds != fold)
        others = others if on_disk else in_canonical_order(others)
        allowed = others.logits
        assert scores.logits[:].equal(allowed)
        assert torch.cat(list(scores.blocks())).equal(allowed)
        assert scores.logits[:].untyped_storage().nbytes() == allowed.nbytes
        assert scores.labels.equal(others.labels)


@pytest.mark.parametrize("protocol", ["crossfit", "oracle"])
def test_a_method_that_works_in_place_changes_no_other_result(offer, protocol):
    expected = compare(SCORES, "none,pc", protocol=protocol).methods
    offer(methods={"rude": lambda scores: [scores.logits.zero_(), scores.labels.zero_()] and nothing(scores)})
    found = compare(SCORES, "rude,none,pc", protocol=protocol).methods
    assert (found["rude"].H, found["none"].H, found["pc"].H) == (expected["none"].H,) * 2 + (expected["pc"].H,)


def test_settings_reach_a_method_from_python(offer):
    offer(methods={"echo": nothing})
    assert fit("echo", SCORES, k=5).settings == {"k": 5}
    report = compare(SCORES, "pc,echo", k=torch.tensor([1, 2]), alpha=0.5, **{"echo.seed": 7, "pc.beta": 1.0})
    assert report.methods["echo"].fitted[0] == {"k": [1, 2], "alpha": 0.5, "seed": 7}
    assert (report.methods["pc"].fitted[0]["alpha"], report.methods["pc"].fitted[0]["beta"]) == (0.5, 1)
    assert json.loads(pc_plugins.render(report, "json"))["settings"]["k"] == [1, 2]


def test_under_transfer_the_scalars_of_a_method_with_open_settings_carry_over(offer):
    def count(scores, **settings):
        return nothing(scores, **{"classes": scores.classes} | settings)

    offer(methods={"count": count})
    report = compare(SCORES, "count", val=simulated(9), protocol="transfer")
    assert report.methods["count"].fitted == [{"classes": 9, "target": "halves"}]


def test_settings_reach_a_method_from_the_command_line(cli, xlsa):
    Path("echo.py").write_text(ECHO)
    pc_plugins.save_scores(SCORES, "x.npz")
    given = ["--plugin=echo.py", "--setting=k=5", "--set=rate=5e-5", "--set=echo.on=TRUE", "--set=how=by name"]
    expected = {"k": 5, "rate": 5e-5, "on": True, "how": "by name"}
    cli("compare", "x.npz", *given, "--methods=echo", "--json=report.json")
    cli("fit", "x.npz", *given, "--method=echo", "--out=echo.safetensors")
    cli("train", xlsa, *given, "--methods=cs,echo", "--sigma=3", "--out=out")
    assert (
        report_in(".")["methods"]["echo"]["fitted"][0] == report_in("out")["methods"]["echo"]["fitted"][0] == expected
    )
    for file in "echo.safetensors", "out/corrections/echo.safetensors":
        assert pc_plugins.load_correction(file).settings == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set=k=5"], "k is not a setting of cs or pc"),
        (["--set=cs.alpha=1"], "alpha is not a setting of cs"),
        (["--set=match.gamma=1"], "not among the methods"),
        (["--set=gamma=large"], "must be a finite number"),
        (["--set=seed=1"], "write METHOD.seed"),
        (["--set=alpha=1", "--alpha=2"], "given twice"),
        (["--set=alpha"], "NAME=VALUE"),
    ],
)
def test_a_bad_setting_is_named(refused, options, message):
    pc_plugins.save_scores(SCORES, "x.npz")
    assert message in refused("compare", "x.npz", "--methods=cs,pc", *options)


def test_the_report_names_the_methods_that_are_transductive_or_do_not_say(offer):
    offer(methods={"silent": nothing, "honest": Method(nothing, transductive=False)})
    report = compare(SCORES, "cs,honest,silent,pc", ablation=True)
    assert "unlabelled samples of unseen classes: silent, pc-target, pc-model, pc-prior, pc." in str(report)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda scores: scores.logits, "must return a Correction"),
        (lambda scores: Correction(torch.zeros(1)), "one number per class"),
        (lambda scores: Correction(torch.zeros(12) / 0), "holds NaN"),
        (lambda scores: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_broken_method_is_named(offer, method, message):
    offer(methods={"broken": method})
    with pytest.raises(PluginError, match=message):
        compare(SCORES, "broken")


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_metric_sees_what_was_evaluated_and_becomes_a_column(offer, on_disk, tmp_path, monkeypatch):
    offer(metrics={"my-h": lambda scores: ush(torch.cat(list(scores.blocks())), scores)[2]})
    monkeypatch.setattr(arrays, "SMALL", 1000 if on_disk else arrays.SMALL)
    pc_plugins.save_scores(SCORES, tmp_path / "x.npz")
    report = compare(tmp_path / "x.npz", "none,refine", figures=False)
    for result in report.methods.values():
        assert result.metrics == {"my-h": pytest.approx(result.H)}
    assert all("my-h" in pc_plugins.render(report, name) for name in ("text", "markdown", "latex", "html", "junit"))


@pytest.mark.parametrize("value", [float("nan"), "high", torch.zeros(2)])
def test_a_metric_that_gives_no_number_is_named(offer, value):
    offer(metrics={"odd": lambda scores: value})
    with pytest.raises(PluginError, match="the metric odd"):
        compare(SCORES, "cs")


class Squashed(Correction):
    def apply(self, logits):
        return super().apply(logits).tanh()


def test_a_subclass_with_its_own_map_is_evaluated_as_such_and_never_saved_as_another(offer, cli, xlsa, tmp_path):
    offer(methods={"squashed": lambda scores: Squashed(-2.0 * scores.seen, 10)})
    correction = fit("squashed", SCORES)
    assert pytest.approx(ush(correction(SCORES.logits), SCORES)[2]) == compare(SCORES, "squashed").methods["squashed"].H
    with pytest.raises(InputError, match="Squashed cannot be saved"):
        pc_plugins.save_correction(correction, "c.safetensors")
    with pytest.raises(InputError, match="cannot be turned into a module"):
        correction.to_module()
    assert "squashed was not kept" in cli("train", xlsa, "--sigma=3", "--methods=squashed,cs", "--out=out").out
    assert [path.name for path in tmp_path.glob("**/corrections/*")] == ["cs.safetensors"]
