"""Which of the figures that an evaluator returned follow from some scores."""

from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.evaluation.plausibility import binomial_tail
from pc_plugins.finder.passes import Pass
from pc_plugins.hooks.evaluations import is_among, own_figures

BY_CHANCE = 1e-3


class Match(NamedTuple):
    """The paths of an evaluator's figures."""

    checkable: list[str]
    """Those that `run` can check on each pass."""
    explained: list[str]
    unexplained: list[str]


def match(done: Pass, scores: Tensor, labels: Tensor, seen: Tensor | None) -> Match:
    """A number that is no accuracy, such as a count or a loss, needs no explanation."""
    predictions = scores.argmax(1)
    own = own_figures(labels, predictions, seen)
    known = [*own, *(1 - figure for figure in own), *_other_figures(scores, labels, seen)]
    explained = [path for path, figure in done.figures.items() if is_among(figure, known)]
    others = {path: figure for path, figure in done.figures.items() if path not in explained}
    unexplained = [path for path, figure in others.items() if 0 <= figure <= 100 and figure != len(labels)]
    if done.has_loss and len(unexplained) == 1:
        unexplained = []
    return Match([path for path in explained if is_among(done.figures[path], own)], explained, unexplained)


def _other_figures(scores: Tensor, labels: Tensor, seen: Tensor | None) -> list[float]:
    """Top-k accuracies, and each group's accuracy with all classes competing and with only its own."""
    rank = (scores > scores.gather(1, labels[:, None])).sum(1)
    figures = [figure for k in (2, 3, 5, 10) for figure in own_figures(labels, labels.where(rank < k, -1), None)]
    for group in () if seen is None else (seen, ~seen):
        members = group[labels]
        for competing in (scores, scores.masked_fill(~group, -torch.inf)) if members.any() else ():
            figures += own_figures(labels[members], competing[members].argmax(1), None)
    return figures


def is_above_chance(scores: Tensor, labels: Tensor) -> bool:
    """Whether more predictions are right than would be if they had nothing to do with the samples."""
    predictions = scores.argmax(1)
    shares = predictions.bincount(minlength=scores.shape[1]) / len(labels)
    return binomial_tail(int((predictions == labels).sum()), len(labels), float(shares[labels].mean())) < BY_CHANCE
