"""The matrix of a score file, checked and turned into logits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.files.arrays import Array, Lazy
from pc_plugins.scores.blocks import Stored, spans
from pc_plugins.scores.kinds import Kind, check_kind, guess_kind, to_logits
from pc_plugins.scores.masks import without_masks
from pc_plugins.scores.scores import check_values


@dataclass
class _Survey:
    """What one pass over a matrix finds."""

    guessed_kinds: set[Kind] = field(default_factory=set)
    has_negatives: bool = False
    lowest_unmasked: float = math.inf
    smallest_probability: float = 1e-6
    """Above zero, and never more than this default."""

    def add(self, block: Tensor) -> None:
        self.guessed_kinds.add(guess_kind(block))
        lowest = float(block.min())
        self.has_negatives |= lowest < 0
        if lowest >= 0:
            smallest = lowest if lowest > 0 else float(block.where(block > 0, 1).min())
            self.smallest_probability = min(self.smallest_probability, smallest)
        unmasked = without_masks(block)
        if unmasked is not block:
            lowest = float(block.where(unmasked == block, math.inf).min())
        self.lowest_unmasked = min(self.lowest_unmasked, lowest)

    def kind(self) -> Kind:
        """The kind that all blocks look like. Where they disagree, they are logits."""
        if len(self.guessed_kinds) == 1:
            return next(iter(self.guessed_kinds))
        return "logits"

    def floor(self, kind: Kind) -> float | None:
        """The logit for a probability of zero: just below the file's smallest. Among logits, -inf is a mask."""
        if kind == "logits":
            return None
        lowest_logit = math.log(self.smallest_probability) if kind == "probabilities" else self.lowest_unmasked
        return lowest_logit - math.log(2)


def read_logits(matrix: Array, stated_kind: str | None) -> tuple[Tensor | Stored, Kind]:
    """Check every value, and return logits and the kind of the scores. A matrix on disk stays there."""
    survey = _survey(matrix)
    kind = check_kind(stated_kind) if stated_kind else survey.kind()
    if kind == "probabilities" and survey.has_negatives:
        raise InputError("scores were given as probabilities, but some are negative")
    floor = survey.floor(kind)

    def read(start: int, stop: int) -> Tensor:
        return to_logits(_read_block(matrix, start, stop), kind, floor)

    samples, classes = matrix.shape
    if isinstance(matrix, Lazy):
        return Stored((samples, classes), read), kind
    return read(0, samples), kind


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


def _survey(matrix: Array) -> _Survey:
    survey = _Survey()
    for span in spans(*matrix.shape):
        block = _read_block(matrix, span.start, span.stop).float()
        check_values(block, span.start)
        survey.add(block)
    return survey


def _read_block(matrix: Array, start: int, stop: int) -> Tensor:
    block = matrix[start:stop]
    if block.dtype.kind not in "fiu":
        raise InputError("scores must be numbers")
    dtype = np.float16 if block.dtype == np.float16 else np.float32
    return torch.from_numpy(np.ascontiguousarray(block, dtype))
