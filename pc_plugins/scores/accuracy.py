"""U, S, H and their relatives, in percent, and the exact sweep of an offset between the groups.

A class with no rows is left out of every mean. Its column still competes for the other rows.
"""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.scores.shortlist import GroupWinners


def harmonic(unseen: Tensor, seen: Tensor) -> Tensor:
    return 2 * unseen * seen / (unseen + seen).clamp_min(1e-300)


class Curve(NamedTuple):
    """U and S as an offset on the seen columns grows: entry k holds between `margins[k - 1]` and `margins[k]`."""

    margins: Tensor
    U: Tensor
    S: Tensor

    def area(self) -> float:
        return float(torch.trapezoid(self.S, self.U)) / 100

    def best(self) -> tuple[float, float]:
        """The highest H, and an offset that gives it: midway between two margins, so never on a tie."""
        h = harmonic(self.U, self.S)
        k = int(h.argmax())
        return float(h[k]), float(self.margins[k - 1 : k + 1].double().mean()) if h[k] > 0 else 0.0


class Accuracy:
    """Grades predictions for one set of labelled rows."""

    def __init__(self, labels: Tensor, seen: Tensor) -> None:
        self.labels, self.seen = labels, seen
        self.counts = labels.bincount(minlength=len(seen))
        present = self.counts > 0
        in_group = torch.where(seen, (present & seen).sum(), (present & ~seen).sum())
        weights = 100 / (self.counts.clamp_min(1) * in_group).clamp_min(1).double()
        self.worth = torch.stack([weights * ~seen, weights * seen], 1).index_select(0, labels)
        """What each row adds to U and to S when it is right."""

    @cached_property
    def of_seen(self) -> Tensor:
        return self.seen[self.labels]

    def accuracies(self, predictions: Tensor) -> tuple[float, float, float]:
        """U, S and H."""
        u, s = (predictions == self.labels).double() @ self.worth
        return float(u), float(s), float(harmonic(u, s))

    def per_class(self, predictions: Tensor) -> Tensor:
        """Each class's accuracy; NaN for a class with no rows."""
        return 100 * self.labels[predictions == self.labels].bincount(minlength=len(self.seen)) / self.counts

    def curve(self, winners: GroupWinners) -> Curve:
        """A row changes sides once, at its margin, and matters only if it is right within its own group."""
        right = ((winners.seen == self.labels) | (winners.unseen == self.labels)).nonzero()[:, 0]
        bits = winners.margin.index_select(0, right).view(torch.int32)
        rows = right.index_select(0, (bits ^ (bits >> 31 & 0x7FFFFFFF)).argsort())  # as floats sort, but faster
        distinct, ties = winners.margin.index_select(0, rows).unique_consecutive(return_counts=True)
        passed = self.worth.index_select(0, rows).cumsum(0).index_select(0, ties.cumsum(0) - 1)
        u, s = torch.nn.functional.pad(passed, (0, 0, 1, 0)).unbind(1)
        return Curve(distinct, u, s[-1] - s)

    def metrics(self, winners: GroupWinners) -> dict[str, float]:
        u, s, h = self.accuracies(winners.predictions())
        curve, seen_rows = self.curve(winners), float(self.of_seen.double().mean())
        within = {"UU": float(curve.U[-1]), "SS": float(curve.S[0])}
        return {"U": u, "S": s, "H": h, "A": seen_rows * s + (1 - seen_rows) * u, **within, "AUSUC": curve.area()}
