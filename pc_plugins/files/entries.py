"""What the readers of array files hand over: arrays, matrices still on disk, and what cannot be read."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pc_plugins.scores.scores import MAX_SCORES

MAX_VALUES = 2**25
"""The limit for an array that is not a matrix."""
ALL = slice(None)


@dataclass(frozen=True)
class Lazy:
    """An array on disk: `read(rows, columns)` returns a piece of a matrix, and `read()` all of any array."""

    shape: tuple[int, ...]
    read: Callable[..., np.ndarray]

    @property
    def T(self) -> "Lazy":
        """The transpose, still on disk."""
        return Lazy(self.shape[::-1], lambda *index: self.read(*index[::-1]).T)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.read(rows, ALL)


@dataclass(frozen=True)
class Unreadable:
    """An entry that cannot be used. `why` goes on from its name, and says what to do."""

    why: str


Array = np.ndarray | Lazy
Entry: TypeAlias = "Array | Unreadable | dict[str, Entry]"


def past_limit(shape: tuple[int, ...]) -> Unreadable | None:
    """The refusal of an array of this shape, if it is too large."""
    limit = MAX_SCORES if len(shape) == 2 else MAX_VALUES
    if math.prod(shape) <= limit:
        return None
    return Unreadable(f"has shape {tuple(shape)}, which is past the limit of {limit:,} values")


def loaded(entry: Entry) -> "np.ndarray | Unreadable | dict[str, Entry]":
    """The entry, in memory if it is an array within the limit."""
    if isinstance(entry, Lazy):
        return past_limit(entry.shape) or entry.read()
    return entry
