"""A class that a model rules out with a large negative score."""

import pytest
import torch
from helpers import METHODS, simulated
from hypothesis import given
from hypothesis import strategies as st

import pc_plugins
from pc_plugins import Scores, compare, fit
from pc_plugins.scores.masks import without_masks

SCORES = simulated()
MASKS = [-1e3, -1e4, -65504.0, -1e9, -1e30, torch.finfo().min, -torch.inf]


def wrong_classes(share):
    chosen = torch.rand(SCORES.logits.shape, generator=torch.Generator().manual_seed(0)) < share
    return chosen.scatter(1, SCORES.labels[:, None], False)


def h(scores):
    return {name: result.H for name, result in compare(scores).methods.items()}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("from_file", [False, True])
def test_one_masked_score_changes_no_figure(mask, from_file, tmp_path):
    logits = SCORES.logits.clone()
    logits[0, logits[0].argsort()[6]] = mask
    masked = Scores(logits, SCORES.labels, SCORES.seen)
    pc_plugins.save_scores(masked, tmp_path / "x.npz")
    assert h(tmp_path / "x.npz" if from_file else masked) == pytest.approx(h(SCORES), abs=0.5)


@given(st.sampled_from(MASKS), st.floats(0, 1), st.booleans(), st.sampled_from([0.01, 1]))
def test_every_way_of_masking_gives_the_same_values_to_fit_on(mask, share, added, scale):
    logits, cells = scale * SCORES.logits, wrong_classes(share)
    masked = logits.where(~cells, mask + logits if added else mask)
    for found, row, kept in zip(without_masks(masked)[:30], logits, ~cells, strict=False):
        assert found.allclose(row.where(kept, row[kept].mean()), atol=1e-5)


@pytest.mark.parametrize("masks", [[-1e3, -1e9, -torch.inf], [-1e4, -2e4, -1e5], [-1e9, -2e9, -65504]])
def test_masks_of_several_sizes_in_one_sample(masks):
    assert without_masks(torch.tensor([4, 0, *masks])).tolist() == [4, 0, 2, 2, 2]


def test_a_probability_of_zero_is_a_mask():
    masked = SCORES.logits.masked_fill(wrong_classes(0.1), -1e9)
    as_probabilities = Scores(masked.softmax(1), SCORES.labels, SCORES.seen, kind="probabilities")
    assert h(as_probabilities) == pytest.approx(h(Scores(masked, SCORES.labels, SCORES.seen)), abs=0.5)


@pytest.mark.parametrize(
    "logits",
    [1e4 * SCORES.logits, SCORES.logits - 1e5, torch.tensor([[0.0, -1500, -3000, -2200], [0, -850, -950, -3]])],
    ids=["large", "far below zero", "very confident"],
)
def test_real_scores_are_not_taken_for_masks(logits):
    assert without_masks(logits).equal(logits)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("mask", [-1e4, -torch.inf])
def test_a_masked_class_is_never_predicted(method, mask):
    cells = wrong_classes(0.5) | (torch.arange(12) == 4)
    masked = Scores(SCORES.logits.masked_fill(cells, mask), SCORES.labels, SCORES.seen)
    predictions = fit(method, masked)(masked.logits).argmax(1, keepdim=True)
    assert not cells.gather(1, predictions).any()
    assert compare(masked, method).methods[method].per_class[4] == 0
