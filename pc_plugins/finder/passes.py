"""What the finder knows of one call that returned figures."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.finder.reachable import Surroundings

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
    precision = max(TOLERANCE, 4 * torch.finfo(scores.dtype).eps)
    return precision * float(scores.nan_to_num(0, 0, 0).abs().max()) + 1e-12


class Shift(NamedTuple):
    """Some columns were moved by one amount against the others, as a calibration does."""

    offset: Tensor
    operands: frozenset[int]
    """The addresses of the tensors that were added."""
    result: Tensor
    """Its first rows, by which it is known again."""

    @classmethod
    def between(cls, before: Tensor, after: Tensor, operands: frozenset[int] = frozenset()) -> "Shift | None":
        """None unless all rows differ alike, and by exactly two amounts."""
        change = (after.float() - before.float()).cpu()
        offset = change.mean(0)
        noise = max(tolerance(before), tolerance(after))
        is_at_an_end = ((offset - offset.min()).abs() <= noise) | ((offset - offset.max()).abs() <= noise)
        is_uniform = (change - offset).abs().max() <= noise
        if not (is_uniform and is_at_an_end.all() and offset.max() - offset.min() > 4 * noise):
            return None
        return cls(offset, operands, after[:2].float().to("cpu", copy=True))

    def gave(self, rows: Tensor) -> bool:
        """Whether these are its result, but for a constant in each row such as `log_softmax` takes off."""
        if rows.shape != self.result.shape:
            return False
        difference = rows - self.result
        return bool((difference - difference[:, :1]).abs().max() <= 2 * tolerance(self.result))


class Batch(NamedTuple):
    """One matrix at one place."""

    matrix: Tensor
    labels: dict[str, Tensor]
    """The call's arguments that are whole numbers."""
    shifts: list[Shift]
    """Those made during the call."""


class Stream(NamedTuple):
    """All batches at one place."""

    matrix: Tensor
    labels: dict[str, Tensor]
    shifts: list[Shift]
    """Those of the first call."""
    calls: int

    def calibration(self) -> list[Shift]:
        """The shifts that reached this place, last first. Others of its call went into another result."""
        found = []
        rows = self.matrix[:2].float()
        for shift in reversed(self.shifts):
            if shift.gave(rows[: len(shift.result)]):
                found.append(shift)
                rows = rows - shift.offset
        return found

    @classmethod
    def of(cls, batches: list[Batch]) -> "Stream":
        """Join the batches, on the CPU."""
        paths = [path for path in batches[0].labels if all(path in batch.labels for batch in batches)]
        labels = {path: torch.cat([batch.labels[path] for batch in batches]) for path in paths}
        return cls(torch.cat([batch.matrix.cpu() for batch in batches]), labels, batches[0].shifts, len(batches))


Labels = str | tuple[str, int | str]
"""A path, or a loader's path and the labels' item in its batches."""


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
    drawn: dict[tuple[str, int | str], Tensor]

    def labels(self, place: Place) -> dict[Labels, Tensor]:
        """Whatever has one of the place's columns for each of its samples, the likeliest first."""
        stream = self.streams[place]
        direct = {path: vector for path, vector in self.around.vectors.items() if path.count(".") == 1}
        deeper = dict(sorted(self.around.vectors.items(), key=lambda item: item[0].count(".")))
        found: dict[Labels, Tensor] = {}
        ways: list[tuple[Labels, Tensor]] = [
            *direct.items(),
            *self.drawn.items(),
            *stream.labels.items(),
            *deeper.items(),
        ]
        for path, vector in ways:
            fits = len(vector) == len(stream.matrix) and vector.dtype != torch.bool
            if (
                fits
                and vector.equal(vector.long().to(vector.dtype))
                and 0 <= vector.min() <= vector.max() < place.width
            ):
                found.setdefault(path, vector.long())
        return found
