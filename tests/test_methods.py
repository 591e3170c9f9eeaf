import dataclasses

import numpy as np
import pytest
import torch
from helpers import METHODS, simulated, training, ush
from hypothesis import given
from hypothesis import strategies as st

from pc_plugins import InputError, Scores, compare, fit
from pc_plugins.methods import refine
from pc_plugins.methods.gaussians import Gaussians, left_out
from pc_plugins.methods.sinkhorn import scaling
from pc_plugins.scores import shortlist
from pc_plugins.scores.accuracy import GroupWinners


def lopsided():
    scores = simulated()
    kept = torch.arange(scores.rows) < 100 + 25 * scores.labels
    return Scores(scores.logits[kept], scores.labels[kept], scores.seen)


@given(st.floats(0, 3), st.floats(-5, 5))
def test_pc_is_the_papers_formula(alpha, beta):
    scores = lopsided()
    z, seen = scores.logits.double().numpy(), scores.seen.numpy()
    prior = (np.exp(z) / np.exp(z).sum(1, keepdims=True)).mean(0)
    target, share = np.bincount(scores.labels) / len(z), np.where(seen, seen.mean(), 1 - seen.mean())
    expected = z + alpha * np.log(target / prior) + beta * np.log(share)
    np.testing.assert_allclose(fit("pc", scores, alpha=alpha, beta=beta)(scores.logits), expected, atol=1e-4)


def test_pc_reports_a_beta_that_reproduces_it_and_never_loses_to_cs():
    scores = lopsided()
    tuned = fit("pc", scores)
    again = fit("pc", scores, **{key: tuned.settings[key] for key in ("alpha", "beta", "target")})
    assert tuned(scores.logits).argmax(1).equal(again(scores.logits).argmax(1))
    assert ush(tuned(scores.logits), scores)[2] > ush(fit("cs", scores)(scores.logits), scores)[2]
    assert fit("pc", scores, alpha=0).bias.allclose(fit("cs", scores).bias)


def test_with_equal_groups_there_is_no_beta_but_the_offset_is_still_tuned():
    scores = simulated()
    correction = fit("pc", Scores(scores.logits, scores.labels, torch.arange(12) < 6))
    assert correction.settings["beta"] is None
    assert correction.settings["gamma"] != 0


@given(st.integers(0, 100), st.sampled_from([0.1, 1, 8]))
def test_undamped_scaling_reaches_the_target(seed, sharpness):
    scores = simulated(seed=seed)
    logits = sharpness * scores.logits
    logits[:, 4] -= 300  # a class that the model never predicts
    mix = torch.rand(12, generator=torch.Generator().manual_seed(seed)).add(0.2)
    bias = scaling(Scores(logits, None, scores.seen).shortlist, mix / mix.sum())
    np.testing.assert_allclose((logits + bias).softmax(1).mean(0), mix / mix.sum(), rtol=2e-3)


def test_damped_scaling_equals_the_obvious_iteration():
    scores, mix = simulated(), torch.full((12,), 1 / 12)
    kernel, factors = scores.logits.double().softmax(1), torch.ones(12).double()
    for _ in range(200):
        factors = (mix / (kernel / (kernel @ factors)[:, None]).mean(0)) ** 0.8
    difference = scaling(scores.shortlist, mix, damping=0.8) - factors.log()
    assert difference.max() - difference.min() < 5e-3


def test_leaving_a_sample_out_equals_a_refit_of_the_means_without_it():
    scores = simulated(6, 4)
    places, soft = scores.logits[:, :3], scores.logits.softmax(1)
    weight, sums = soft.sum(0) + 2, soft.T @ places
    gaussians = Gaussians.of(sums / weight[:, None], places.T.cov(), 0.3)
    logits = places @ gaussians.weights.T + gaussians.constant
    found = left_out(logits, gaussians.shared_term(places), soft / weight)
    for place, own, row in zip(places, soft, found, strict=True):
        distance = place - (sums - own[:, None] * place) / (weight - own)[:, None]
        expected = -((distance @ gaussians.precision) * distance).sum(1) / 2
        np.testing.assert_allclose(row.log_softmax(0), expected.log_softmax(0), atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_with_the_scalars_fixed_the_order_of_the_labels_is_irrelevant(method):
    scores = lopsided()
    settings = fit(method, scores).settings
    shuffled = scores.labels[torch.randperm(scores.rows, generator=torch.Generator().manual_seed(0))]
    first, second = (fit(method, Scores(scores.logits, y, scores.seen), **settings) for y in (scores.labels, shuffled))
    assert first(scores.logits).equal(second(scores.logits))


@pytest.mark.parametrize("method", METHODS)
def test_a_correction_is_immutable_and_applies_one_row_at_a_time(method):
    scores = simulated()
    correction = fit(method, scores)
    np.testing.assert_allclose(correction(scores.logits[7]), correction(scores.logits)[7], atol=1e-4)
    with pytest.raises(dataclasses.FrozenInstanceError):
        correction.scale = 2
    with pytest.raises(TypeError):
        correction.settings["gamma"] = 2
    with pytest.raises(InputError, match="other classes"):
        correction(scores.logits[:, 1:])


@pytest.mark.parametrize("method", ["match", "refine"])
@pytest.mark.parametrize("factor", [1e-12, 1e-3, 1e4, 1e20])
def test_the_scale_of_the_scores_is_irrelevant(method, factor):
    scores = simulated()
    scaled = Scores(factor * scores.logits, scores.labels, scores.seen)
    same = fit(method, scores)(scores.logits).argmax(1) == fit(method, scaled)(scaled.logits).argmax(1)
    assert same.float().mean() > 0.99


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_predicts_as_single_does(method, dtype):
    scores = simulated()
    half = (100 * scores.logits).to(dtype)
    correction = fit(method, Scores(half, scores.labels, scores.seen))
    assert correction(half).dtype == dtype
    assert correction(half).argmax(1).equal(correction(half.float()).argmax(1))


@pytest.mark.parametrize("method", ["match", "refine"])
def test_a_class_that_is_never_predicted_comes_back(method):
    scores = simulated()
    buried = Scores(scores.logits - 30 * (torch.arange(12) == 4), scores.labels, scores.seen)
    assert (fit(method, buried)(buried.logits).argmax(1)[scores.labels == 4] == 4).float().mean() > 0.4


@pytest.mark.parametrize("logits", [torch.zeros(24, 12), torch.eye(12).repeat(2, 1).log()], ids=["constant", "one-hot"])
def test_degenerate_scores_give_finite_figures(logits):
    report = compare(Scores(logits, torch.arange(24) % 12, simulated().seen))
    assert all(0 <= result.H <= 100.001 for result in report.methods.values())


@pytest.mark.parametrize("method", METHODS[1:])
def test_fitting_without_labels_to_a_given_mix_helps(method):
    scores = simulated()
    correction = fit(method, scores.unlabelled(), target=[1.0] * 12)
    assert ush(correction(scores.logits), scores)[2] > ush(scores.logits, scores)[2] + 3


def test_shortlists_of_top_scores_give_nearly_the_exact_result(monkeypatch):
    exact = compare(simulated(150, 12), train=training(150, 12), figures=False)
    for name, value in ("WHOLE", 0), ("KEPT", 24):
        monkeypatch.setattr(shortlist, name, value)
    monkeypatch.setattr(refine, "KNOWN_MIX", dataclasses.replace(refine.KNOWN_MIX, rank=32))
    assert not simulated(150, 12).shortlist.is_whole
    for name, result in compare(simulated(150, 12), train=training(150, 12)).methods.items():
        assert pytest.approx(exact.methods[name].H, abs=1.5) == result.H


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"target": [1, 2]}, "12 weights"), ({"target": "flat"}, "must be frequency"), ({"sigma": 1}, "not a setting")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        fit("pc", simulated(), **settings)


def test_scaling_leaves_a_class_that_is_on_no_shortlist_alone(monkeypatch):
    for name, value in ("WHOLE", 0), ("KEPT", 2):
        monkeypatch.setattr(shortlist, name, value)
    scores = simulated(60, 1).select(torch.arange(60) < 8)
    absent = scores.shortlist.columns.flatten().bincount(minlength=60) == 0
    bias = scaling(scores.shortlist, torch.full((60,), 1 / 60), damping=0.8)
    assert absent.any() and not bias[absent].any()


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_the_winners_of_each_group_are_those_of_argmax(seed, seen_classes):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randint(3, (20, 7), generator=generator).log()  # ties, and groups that are masked
    logits[:, 3] = 0
    seen = torch.randperm(7, generator=generator) < seen_classes
    winners = GroupWinners.of(logits.clone(), seen)
    assert winners.predictions().equal(logits.argmax(1))
    assert seen[winners.seen].all() and not seen[winners.unseen].any()


def test_a_correction_that_was_fitted_on_probabilities_refuses_them_as_logits():
    scores = simulated()
    probabilities = scores.logits.softmax(1)
    correction = fit("pc", Scores(probabilities, scores.labels, scores.seen, kind="probabilities"))
    assert correction(probabilities.log()).argmax(1).equal(correction(scores.logits).argmax(1))
    with pytest.raises(InputError, match="give it their log"):
        correction.probabilities(probabilities[:1])


@pytest.mark.parametrize(("method", "setting", "value"), [("pc", "prior", "no"), ("refine", "sharpness", 0)])
def test_a_setting_that_would_be_misread_is_refused(method, setting, value):
    with pytest.raises(InputError, match=f"{setting} must be"):
        fit(method, simulated(), **{setting: value})
