import numpy as np
import pytest
import torch
from helpers import simulated, slow_ush, ush
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pc_plugins import Scores, compare, fit
from pc_plugins.evaluation.metrics import standard_metrics
from pc_plugins.scores.accuracy import Accuracy


@st.composite
def tied_scores(draw):
    """Few distinct values, so that ties within and between the groups are common."""
    classes, rows = draw(st.integers(2, 6)), draw(st.integers(2, 14))
    seen = draw(
        st.permutations([True, False, *draw(st.lists(st.booleans(), min_size=classes - 2, max_size=classes - 2))])
    )
    labels = [seen.index(True), seen.index(False), *draw(arrays(int, rows - 2, elements=st.integers(0, classes - 1)))]
    values = draw(arrays(np.float32, (rows, classes), elements=st.integers(-2, 2), fill=st.nothing()))
    return Scores(values, torch.tensor(labels), seen)


def every_offset(scores):
    return [ush(scores.logits - gamma * scores.seen, scores) for gamma in np.arange(-4.5, 5)]


@given(tied_scores())
def test_the_sweep_equals_brute_force_with_ties(scores):
    best = max(h for *_, h in every_offset(scores))
    assert Accuracy(scores.labels, scores.seen).curve(scores.shortlist.winners()).best()[0] == pytest.approx(best)
    assert ush(fit("cs", scores)(scores.logits), scores)[2] == pytest.approx(best)


@given(tied_scores())
def test_metrics_equal_their_definitions(scores):
    found = standard_metrics(Accuracy(scores.labels, scores.seen), scores.shortlist.winners())
    u, s, h = ush(scores.logits, scores)
    share, curve = scores.seen[scores.labels].double().mean().item(), np.array(every_offset(scores))
    expected = {"U": u, "S": s, "H": h, "A": share * s + (1 - share) * u, "UU": curve[-1, 0], "SS": curve[0, 1]}
    del found["accuracy"], found["per_sample"]  # see test_accuracy_per_sample
    assert found == pytest.approx(expected | {"AUSUC": np.trapezoid(curve[:, 1], curve[:, 0]) / 100})


def test_no_grid_beats_the_sweep():
    scores = simulated()
    grid = max(ush(scores.logits - gamma * scores.seen, scores)[2] for gamma in np.linspace(-5, 10, 151))
    assert ush(fit("cs", scores)(scores.logits), scores)[2] >= grid


def test_a_class_without_rows_competes_but_is_left_out_of_the_means():
    scores = simulated()
    kept = scores.labels != 3
    report = compare(Scores(scores.logits[kept], scores.labels[kept], scores.seen), "none,pc,refine")
    expected = slow_ush(scores.logits[kept].argmax(1).tolist(), scores.labels[kept].tolist(), scores.seen.tolist())
    assert pytest.approx(expected[2]) == report.methods["none"].H
    assert report.methods["pc"].per_class[3] is None
    assert "left out of the means: 3" in str(report)
