"""U, S and H in percent, and the exact sweep of an offset between the groups.

This needs double precision but only a few numbers per sample, so it runs on the CPU wherever the scores are.
"""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.scores.blocks import row_max


def harmonic(unseen: Tensor, seen: Tensor) -> Tensor:
    """H, which is 0 where U and S both are."""
    return 2 * unseen * seen / (unseen + seen).clamp_min(1e-300)


class GroupWinners(NamedTuple):
    """Each sample's best seen and best unseen class, and by how much the seen one leads."""

    margin: Tensor
    seen: Tensor
    unseen: Tensor

    @classmethod
    def of(cls, logits: Tensor, seen: Tensor) -> "GroupWinners":
        """Overwrites the logits: the smaller group's columns are copied out, and then ruled out in place."""
        is_seen_smaller = 2 * int(seen.sum()) <= len(seen)
        smaller, larger = ((seen == side).nonzero()[:, 0] for side in (is_seen_smaller, not is_seen_smaller))
        smaller_top, slot = row_max(logits.gather(1, smaller.expand(len(logits), -1)))
        larger_top, column = row_max(logits.scatter_(1, smaller.expand(len(logits), -1), -torch.inf))
        column = column.where(~larger_top.isneginf(), larger[0])
        if is_seen_smaller:
            return cls(smaller_top - larger_top, smaller[slot], column)
        return cls(larger_top - smaller_top, column, smaller[slot])

    def predictions(self) -> Tensor:
        """As `argmax` predicts: a tie goes to the lower column."""
        seen_wins_tie = (self.margin == 0) & (self.seen < self.unseen)
        return torch.where((self.margin > 0) | seen_wins_tie, self.seen, self.unseen)


class Curve(NamedTuple):
    """U and S as an offset on the seen columns grows: entry k holds between `margins[k - 1]` and `margins[k]`."""

    margins: Tensor
    U: Tensor
    S: Tensor

    def area(self) -> float:
        """AUSUC."""
        return float(torch.trapezoid(self.S, self.U)) / 100

    def best(self) -> tuple[float, float]:
        """The highest H, and an offset that gives it: midway between two margins, so never on a tie."""
        h = harmonic(self.U, self.S)
        k = int(h.argmax())
        if h[k] == 0:
            return 0.0, 0.0
        return float(h[k]), float(self.margins[k - 1 : k + 1].double().mean())


class Accuracy:
    """Evaluates predictions for one set of labelled samples.

    A class with no samples is left out of every mean. Its column still competes for the other samples.
    """

    def __init__(self, labels: Tensor, seen: Tensor) -> None:
        self.labels = labels.cpu()
        self.seen = seen = seen.cpu()
        self.counts = self.labels.bincount(minlength=len(seen))
        present = self.counts > 0
        classes_in_group = torch.where(seen, (present & seen).sum(), (present & ~seen).sum())
        weights = 100 / (self.counts * classes_in_group).clamp_min(1).double()
        self.worth = torch.stack([weights * ~seen, weights * seen], 1).index_select(0, self.labels)
        """What each sample adds to U and to S when it is right."""

    @cached_property
    def of_seen(self) -> Tensor:
        """Whether each sample is of a seen class."""
        return self.seen[self.labels]

    def accuracies(self, predictions: Tensor) -> tuple[float, float, float]:
        """U, S and H."""
        u, s = (predictions.cpu() == self.labels).double() @ self.worth
        return float(u), float(s), float(harmonic(u, s))

    def per_class(self, predictions: Tensor) -> Tensor:
        """Each class's accuracy; NaN for a class with no samples."""
        right = self.labels[predictions.cpu() == self.labels]
        return 100 * right.bincount(minlength=len(self.seen)) / self.counts

    def curve(self, winners: GroupWinners) -> Curve:
        """A sample changes sides once, at its margin, and matters only if it is right within its own group."""
        right = ((winners.seen == self.labels) | (winners.unseen == self.labels)).nonzero()[:, 0]
        by_margin = right.index_select(0, _argsort(winners.margin.index_select(0, right)))
        margins, ties = winners.margin.index_select(0, by_margin).unique_consecutive(return_counts=True)
        running = self.worth.index_select(0, by_margin).cumsum(0)
        at_margins = running.index_select(0, ties.cumsum(0) - 1)
        u_gained, s_lost = torch.nn.functional.pad(at_margins, (0, 0, 1, 0)).unbind(1)
        return Curve(margins, u_gained, s_lost[-1] - s_lost)


def _argsort(values: Tensor) -> Tensor:
    """Of single-precision numbers, through integers in the same order, which sort faster."""
    bits = values.view(torch.int32)
    flip_if_negative = (bits >> 31) & 0x7FFFFFFF
    return (bits ^ flip_if_negative).argsort()
