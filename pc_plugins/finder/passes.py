"""What the finder knows of one call that returned figures."""

from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.finder.reachable import Surroundings

ROWS = 4
"""So many of each intermediate matrix are kept."""
TOLERANCE = 2e-4
"""Scores are equal within this share of their size."""


class Place(NamedTuple):
    """Where matrices of one width pass: an argument or a result of a function, or a line that takes their argmax."""

    target: str
    path: str
    width: int

    @property
    def is_prediction(self) -> bool:
        """Whether it is such a line."""
        return self.path.startswith("argmax")


def tolerance(scores: Tensor) -> float:
    """By how much rounding may have moved these scores."""
    precision = max(TOLERANCE, 2 * torch.finfo(scores.dtype).eps)
    return precision * float(scores.nan_to_num(0, 0, 0).abs().max()) + 1e-12


class Shift(NamedTuple):
    """Each column was moved by an amount of its own, counted from the first column's."""

    offset: Tensor
    noise: float
    operands: frozenset[int] = frozenset()
    """The addresses of the tensors that went into it."""

    @classmethod
    def between(cls, before: Tensor, after: Tensor) -> "Shift | None":
        """None unless all rows differ alike, but for a constant in each row such as `log_softmax` takes off."""
        change = after.float().cpu() - before.float().cpu()
        change = change - change[:, :1]
        offset = change.mean(0)
        noise = max(tolerance(before), tolerance(after))
        return cls(offset, noise) if (change - offset).abs().max() <= noise else None

    @property
    def is_zero(self) -> bool:
        """Whether it is no more than rounding."""
        return bool(self.offset.max() - self.offset.min() <= 2 * self.noise)

    @property
    def is_calibration(self) -> bool:
        """Whether some columns were moved by one amount against the others."""
        from_an_end = torch.minimum(self.offset - self.offset.min(), self.offset.max() - self.offset)
        return not self.is_zero and bool(from_an_end.max() <= self.noise)


class Step(NamedTuple):
    """The first rows of what a torch operation returned."""

    rows: Tensor
    operands: frozenset[int]


class Batch(NamedTuple):
    """One matrix at one place."""

    matrix: Tensor
    labels: dict[str, Tensor]
    """The call's arguments that are whole numbers."""


class Stream(NamedTuple):
    """All batches at one place."""

    matrix: Tensor
    labels: dict[str, Tensor]
    calls: int
    steps: list[Step]
    """Those of its width that came before its first batch."""

    @classmethod
    def of(cls, batches: list[Batch], steps: list[Step]) -> "Stream":
        """Join the batches, on the CPU."""
        paths = [path for path in batches[0].labels if all(path in batch.labels for batch in batches)]
        labels = {path: torch.cat([batch.labels[path] for batch in batches]) for path in paths}
        alike = [step for step in steps if step.rows.shape == batches[0].matrix[:ROWS].shape]
        return cls(torch.cat([batch.matrix.cpu() for batch in batches]), labels, len(batches), alike)

    def calibration(self, rows: Tensor | None = None) -> Shift | None:
        """How its first rows, or these `rows`, were moved since they were first computed, by whatever means."""
        for number, step in enumerate(self.steps):
            shift = Shift.between(step.rows, self.matrix[: len(step.rows)] if rows is None else rows)
            if shift and shift.is_zero:
                return None
            if shift and shift.is_calibration:
                return shift._replace(operands=frozenset().union(*(later.operands for later in self.steps[number:])))
        return None


class Labels(NamedTuple):
    """Where a pass has its labels: in vectors or in loaders, one after the other."""

    paths: tuple[str, ...]
    item: int | str | None = None
    """Their place in a loader's batches."""


@dataclass(frozen=True, eq=False)
class Pass:
    """A call that handled matrices, trained nothing, and returned numbers."""

    target: str
    callers: frozenset[str]
    round: int
    figures: dict[str, float]
    has_loss: bool
    streams: dict[Place, Stream]
    around: Surroundings
    around_heads: dict[str, Surroundings]
    modules: dict[str, int]
    """For each function that is a method, which instance it was called on."""
    drawn: dict[Labels, Tensor]

    def labels(self, place: Place) -> dict[Labels, Tensor]:
        """Whatever has one of the place's columns for each of its samples, the likeliest first."""
        stream = self.streams[place]
        vectors = sorted(self.around.vectors.items(), key=lambda item: item[0].count("."))
        direct = [(Labels((path,)), vector) for path, vector in vectors if path.count(".") == 1]
        others = [(Labels((path,)), vector) for path, vector in [*stream.labels.items(), *vectors]]
        ways = {
            where: vector.long()
            for where, vector in [*direct, *self.drawn.items(), *others]
            if _are_columns(vector, place.width)
        }
        for (first, ours), (second, theirs) in permutations(list(ways.items()), 2):
            if len(ours) + len(theirs) == len(stream.matrix) and first.item == second.item:
                ways[Labels(first.paths + second.paths, first.item)] = torch.cat([ours, theirs])
        return {where: vector for where, vector in ways.items() if len(vector) == len(stream.matrix)}


def _are_columns(vector: Tensor, width: int) -> bool:
    is_whole = vector.dtype != torch.bool and vector.equal(vector.long().to(vector.dtype))
    return is_whole and bool(0 <= vector.min() <= vector.max() < width)
