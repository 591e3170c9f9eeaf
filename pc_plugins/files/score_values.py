"""The matrix of a score file, checked and turned into logits."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.files.arrays import Array, Lazy
from pc_plugins.scores.kinds import Kind, check_kind, guess_kind, to_logits
from pc_plugins.scores.scores import Stored, check_values
from pc_plugins.scores.shortlist import BLOCK


@dataclass
class _Survey:
    """What one pass over a matrix finds."""

    guessed_kinds: set[Kind] = field(default_factory=set)
    has_minus_infinity: bool = False
    lowest_finite: float = math.inf
    smallest_probability: float = 1e-6
    """Above zero, and never more than this default."""

    def add(self, block: Tensor) -> None:
        self.guessed_kinds.add(guess_kind(block))
        lowest = float(block.min())
        if lowest >= 0:
            smallest = lowest if lowest > 0 else float(block.where(block > 0, 1).min())
            self.smallest_probability = min(self.smallest_probability, smallest)
        if lowest == -math.inf:
            self.has_minus_infinity = True
            lowest = float(block.nan_to_num(neginf=math.inf).min())
        self.lowest_finite = min(self.lowest_finite, lowest)

    def kind(self) -> Kind:
        """The kind that all blocks look like. Where they disagree, they are logits."""
        if len(self.guessed_kinds) == 1:
            return next(iter(self.guessed_kinds))
        return "logits"

    def floor(self, kind: Kind) -> float:
        """The logit for a probability of zero: just below the smallest score in the file."""
        lowest_logit = math.log(self.smallest_probability) if kind == "probabilities" else self.lowest_finite
        return lowest_logit - math.log(2)


def read_logits(matrix: Array, stated_kind: str | None) -> tuple[Tensor | Stored, Kind]:
    """Check every value, and return finite logits and the kind of the scores. A matrix on disk stays there."""
    survey = _survey(matrix)
    kind = check_kind(stated_kind) if stated_kind else survey.kind()
    if kind == "probabilities" and (survey.lowest_finite < 0 or survey.has_minus_infinity):
        raise InputError("scores were given as probabilities, but some are negative")
    floor = survey.floor(kind)

    def read(start: int, stop: int) -> Tensor:
        return to_logits(_read_block(matrix, start, stop), kind, floor)

    samples, classes = matrix.shape
    if isinstance(matrix, Lazy):
        return Stored((samples, classes), read), kind
    return read(0, samples), kind


def _survey(matrix: Array) -> _Survey:
    samples, classes = matrix.shape
    step = max(1, BLOCK // classes)
    survey = _Survey()
    for start in range(0, samples, step):
        block = _read_block(matrix, start, start + step).float()
        check_values(block, start)
        survey.add(block)
    return survey


def _read_block(matrix: Array, start: int, stop: int) -> Tensor:
    block = matrix[start:stop]
    if block.dtype.kind not in "fiu":
        raise InputError("scores must be numbers")
    dtype = np.float16 if block.dtype == np.float16 else np.float32
    return torch.from_numpy(np.ascontiguousarray(block, dtype))
