"""The matrix of a score file, checked and turned into logits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.files.arrays import Array, Lazy
from pc_plugins.machine import progress_if_slow
from pc_plugins.methods.correction import Correction
from pc_plugins.scores.blocks import Stored, spans
from pc_plugins.scores.kinds import RANGES, Kind, check_kind, check_range, guess_saved_kind, to_logits, widen
from pc_plugins.scores.masks import without_masks
from pc_plugins.scores.scores import check_values


@dataclass
class _Survey:
    """What one pass over a matrix finds."""

    guessed_kinds: set[Kind] = field(default_factory=set)
    lowest: float = math.inf
    highest: float = -math.inf
    lowest_unmasked: float = math.inf
    smallest_positive: float = math.inf
    largest_below_1: float = 0.5

    def add(self, block: Tensor) -> None:
        lowest = float(block.min())
        highest = float(block.max())
        self.guessed_kinds.add(guess_saved_kind(block))
        self.lowest = min(self.lowest, lowest)
        self.highest = max(self.highest, highest)
        if lowest >= 0:
            smallest = lowest if lowest > 0 else float(block.where(block > 0, 1).min())
            largest = highest if highest < 1 else float(block.where(block < 1, 0).max())
            self.smallest_positive = min(self.smallest_positive, smallest)
            self.largest_below_1 = max(self.largest_below_1, largest)
        unmasked = without_masks(block)
        if unmasked is not block:
            lowest = float(block.where(unmasked == block, math.inf).min())
        self.lowest_unmasked = min(self.lowest_unmasked, lowest)

    @property
    def could_be_sigmoids(self) -> bool:
        return self.lowest >= 0 and self.highest <= 1

    def kind(self) -> Kind:
        """The kind that all blocks look like. Where they disagree, they are sigmoids if they can be, or logits."""
        if len(self.guessed_kinds) == 1:
            return next(iter(self.guessed_kinds))
        return "sigmoids" if "sigmoids" in self.guessed_kinds and self.could_be_sigmoids else "logits"

    def logits(self, block: Tensor, kind: Kind) -> Tensor:
        """A probability that was rounded to 0 or to 1 goes just beyond the file's others. Among logits, -inf masks."""
        floor = None
        if kind == "sigmoids":
            block = block.double().clamp(self.smallest_positive / 2, (1 + self.largest_below_1) / 2)
        elif kind == "log-probabilities":
            floor = self.lowest_unmasked - math.log(2)
        elif kind in RANGES:
            smallest = self.smallest_positive / (100 if kind == "percentages" else 1)
            floor = math.log(min(smallest, 1e-6) / 2)
        return to_logits(block, kind, floor).float()


def read_logits(matrix: Array, stated_kind: str | None, like: Correction | None) -> tuple[Tensor | Stored, Kind]:
    """Check every value, and return logits and the kind of the scores. A matrix on disk stays there."""
    stated = check_kind(stated_kind) if stated_kind else None
    survey = _Survey()
    blocks = spans(*matrix.shape)
    for span in progress_if_slow(blocks, len(blocks), "checking scores"):
        block = widen(_read_block(matrix, span.start, span.stop))
        check_values(-block if stated == "distances" else block, span.start)
        survey.add(block)
    kind = stated or _unstated_kind(survey, like)
    check_range(kind, survey.lowest, survey.highest)

    def read(start: int, stop: int) -> Tensor:
        return survey.logits(_read_block(matrix, start, stop), kind)

    samples, classes = matrix.shape
    if isinstance(matrix, Lazy):
        return Stored((samples, classes), read), kind
    return read(0, samples), kind


def _unstated_kind(survey: _Survey, like: Correction | None) -> Kind:
    """A few new samples may look like another kind than the scores that a correction was fitted on."""
    guess = survey.kind()
    if like is None or not like.fitted_on:
        return guess
    fitted = like.fitted_on.get("kind")
    if fitted == "sigmoids" and survey.could_be_sigmoids:
        return "sigmoids"
    if fitted == "percentages" and guess == "logits" and survey.lowest >= 0 and survey.highest <= 100:
        return "percentages"
    if fitted == "distances":
        raise InputError("the correction was fitted on distances: say --kind distances, or --kind logits if negated")
    if guess in ("sigmoids", "percentages") and fitted != guess:
        raise InputError(
            f"the scores look like {guess}, but the correction was not fitted on scores that were read so: say "
            f"--kind {guess}, or --kind logits if it was fitted on values like these as they are"
        )
    return guess


def read_vectors(arrays: Mapping[str, Array], name: str, count: int, notes: list[str]) -> Tensor | Stored | None:
    """Optional vectors, one per sample or class, stored either way round. What else has that name is noted and left."""
    if name not in arrays:
        return None
    matrix = arrays[name]
    if len(matrix.shape) != 2 or count not in matrix.shape or matrix[:1].dtype.kind not in "fiub":
        notes.append(f"without its {name}, which are not {count} vectors of numbers")
        return None
    if matrix.shape[0] != count:
        matrix = matrix.T

    def read(start: int, stop: int) -> Tensor:
        return torch.from_numpy(np.array(matrix[start:stop], np.float32))

    if not all(read(span.start, span.stop).isfinite().all() for span in spans(*matrix.shape)):
        notes.append(f"without its {name}, which hold NaN or infinite values")
        return None
    return Stored((count, matrix.shape[1]), read) if isinstance(matrix, Lazy) else read(0, count)


def _read_block(matrix: Array, start: int, stop: int) -> Tensor:
    block = matrix[start:stop]
    if block.dtype.kind not in "fiu":
        raise InputError("scores must be numbers")
    dtype = block.dtype.newbyteorder("=") if block.dtype.kind == "f" and block.dtype.itemsize <= 8 else np.float32
    return torch.from_numpy(np.ascontiguousarray(block, dtype))
