"""U, S, H and their relatives, in percent, and the exact sweep of an offset between the groups.

A class with no rows is left out of every mean. Its column still competes for the other rows.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.maths.shortlist import Duel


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


class Grader:
    """Grades predictions for one set of labelled rows."""

    def __init__(self, labels: Tensor, seen: Tensor) -> None:
        self.labels, self.seen = labels, seen
        self.counts = labels.bincount(minlength=len(seen))
        present = self.counts > 0
        in_group = torch.where(seen, (present & seen).sum(), (present & ~seen).sum())
        self.of_seen = seen.take(labels)
        self.weights = (100 / (self.counts * in_group).double()).take(labels)
        """What each row adds to its group's accuracy when it is right."""

    def accuracies(self, predictions: Tensor) -> tuple[float, float, float]:
        """U, S and H."""
        earned = self.weights * (predictions == self.labels)
        u, s = earned[~self.of_seen].sum(), earned[self.of_seen].sum()
        return float(u), float(s), float(harmonic(u, s))

    def per_class(self, predictions: Tensor) -> Tensor:
        """Each class's accuracy; NaN for a class with no rows."""
        return 100 * self.labels[predictions == self.labels].bincount(minlength=len(self.seen)) / self.counts

    def curve(self, duel: Duel) -> Curve:
        """A row changes sides once, at its margin, and matters only if it is right within its own group."""
        right = ((duel.seen == self.labels) | (duel.unseen == self.labels)).nonzero()[:, 0]
        margins, order = duel.margin.take(right).sort()
        rows = right.take(order)
        weights = self.weights.take(rows)
        lost = weights * self.of_seen.take(rows)
        distinct, ties = margins.unique_consecutive(return_counts=True)
        ends = ties.cumsum(0) - 1
        u, s = (torch.nn.functional.pad(x.cumsum(0).take(ends), (1, 0)) for x in (weights - lost, lost))
        return Curve(distinct, u, s[-1] - s)

    def metrics(self, duel: Duel) -> dict[str, float]:
        u, s, h = self.accuracies(duel.predictions())
        curve, seen_rows = self.curve(duel), float(self.of_seen.double().mean())
        within = {"UU": float(curve.U[-1]), "SS": float(curve.S[0])}
        return {"U": u, "S": s, "H": h, "A": seen_rows * s + (1 - seen_rows) * u, **within, "AUSUC": curve.area()}
