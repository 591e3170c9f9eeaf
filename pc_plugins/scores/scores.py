"""A model's scores on some rows, with what is known about the rows and the classes."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.scores.kinds import check_kind, to_logits
from pc_plugins.scores.shard import Shard
from pc_plugins.scores.shortlist import BLOCK, Shortlist

MAX_ROWS, MAX_CLASSES, MAX_SCORES = 2_000_000, 50_000, 2**32


def check_size(rows: int, classes: int) -> None:
    if rows > MAX_ROWS or classes > MAX_CLASSES or rows * classes > MAX_SCORES:
        raise InputError(
            f"{rows:,} rows x {classes:,} classes is past the limit of {MAX_ROWS:,} rows, "
            f"{MAX_CLASSES:,} classes and {MAX_SCORES:,} scores"
        )


def check_values(values: Tensor, first_row: int = 0) -> None:
    """Refuse NaN and +inf. A -inf is a probability of zero, unless the row holds nothing else."""
    top = values.amax(1)
    if not top.isfinite().all():
        row = int((~top.isfinite()).nonzero()[0])
        raise InputError(
            f"scores hold {'NaN' if top[row].isnan() else 'infinite values'}, first in row {first_row + row}"
        )


def seen_mask(seen: Any, classes: int) -> Tensor:
    """`seen` as a mask, from a mask or from the 0-based ids of the seen classes."""
    given = torch.as_tensor(seen if hasattr(seen, "shape") else list(seen)).flatten()
    if given.dtype == torch.bool or (len(given) >= min(classes, 3) and ((given == 0) | (given == 1)).all()):
        if len(given) != classes:
            raise InputError(f"seen has {len(given)} entries, but the scores have {classes} classes")
        mask = given.bool()
    else:
        mask = torch.zeros(classes, dtype=torch.bool, device=given.device)
        mask[check_columns(given, classes, "seen class")] = True
    if mask.all() or not mask.any():
        raise InputError(
            f"there is no {'unseen' if mask.all() else 'seen'} class: seen must mark some classes, not all"
        )
    return mask


def check_columns(ids: Tensor, classes: int, what: str) -> Tensor:
    ids = ids.double()  # torch cannot compare unsigned integers with signed ones
    columns = ids.long()
    bad = (columns < 0) | (columns >= classes) | (columns != ids)
    if bad.any():
        raise InputError(
            f"{what} {ids[bad][0].item():g} is out of range: expected whole numbers from 0 to {classes - 1}"
        )
    return columns


@dataclass(frozen=True)
class Stored:
    """A matrix of finite logits that is too large to hold: `read(start, stop)` returns some of its rows."""

    shape: tuple[int, int]
    read: Callable[[int, int], Tensor]
    device = torch.device("cpu")

    def __getitem__(self, rows: slice) -> Tensor:
        return self.read(*rows.indices(self.shape[0])[:2])


class Scores:
    """Logits (N x C), the true column of each row if known, and which classes had training examples.

    >>> Scores(probabilities, labels, seen, kind="probabilities")

    Under `torch.distributed`, `logits` holds this rank's rows and `labels` those of all ranks.
    """

    def __init__(
        self,
        scores: Any,
        labels: Any,
        seen: Any,
        *,
        kind: str = "logits",
        class_names: Sequence[str] | None = None,
        train_counts: Any = None,
        shard: Shard | None = None,
        name: str = "scores",
        notes: Sequence[str] = (),
        sha256: str | None = None,
    ) -> None:
        logits = scores if isinstance(scores, Stored) else torch.as_tensor(scores).detach()
        if len(logits.shape) != 2 or not logits.shape[1]:
            raise InputError(f"scores must be a matrix of rows x classes, not of shape {tuple(logits.shape)}")
        self.shard = shard or Shard()
        self.rows, classes = logits.shape[0] if self.shard.held is None else len(self.shard.held), logits.shape[1]
        check_size(self.rows, classes)
        if not self.rows:
            raise InputError("scores have no rows")
        if isinstance(logits, Tensor):
            check_values(logits)
            if check_kind(kind) == "probabilities" and (logits < 0).any():
                raise InputError("scores were given as probabilities, but some are negative")
            logits = to_logits(logits, check_kind(kind)).float()
        self.logits: Tensor | Stored = logits
        self.seen = seen_mask(seen, classes).to(logits.device)
        self.labels: Tensor | None = None
        if labels is not None:
            self.labels = check_columns(torch.as_tensor(labels).flatten(), classes, "label").to(logits.device)
            if len(self.labels) != self.rows:
                raise InputError(f"scores have {self.rows} rows, but there are {len(self.labels)} labels")
        self.class_names = None if class_names is None else tuple(map(str, class_names))
        self.train_counts = None if train_counts is None else torch.as_tensor(train_counts).flatten()
        for field, values in ("class_names", self.class_names), ("train_counts", self.train_counts):
            if values is not None and len(values) != classes:
                raise InputError(f"{field} has {len(values)} entries, but the scores have {classes} classes")
        self.name = name
        self.notes = tuple(notes)
        """How the scores were read or made, for reports."""
        self.sha256 = sha256
        """Of the file that they came from."""
        self._chosen: Tensor | None = None

    @property
    def classes(self) -> int:
        return len(self.seen)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The class names, or failing those the column numbers."""
        return self.class_names or tuple(map(str, range(self.classes)))

    def blocks(self) -> Iterator[Tensor]:
        """The rows held here, a few megabytes at a time."""
        step = max(1, BLOCK // self.classes)
        for start in range(0, max(self.logits.shape[0], 1), step):
            block = self.logits[start : start + step]
            chosen = None if self._chosen is None else self._chosen[start : start + step].nonzero()[:, 0]
            yield block if chosen is None else block.index_select(0, chosen)

    @cached_property
    def shortlist(self) -> Shortlist:
        return Shortlist.of(self.blocks, self.rows, self.seen, self.shard)

    def select(self, rows: Tensor) -> "Scores":
        """The rows that a mask marks, without copying the matrix."""
        part = copy.copy(self)
        vars(part).pop("shortlist", None)
        mine = self.shard.mine(rows)
        part._chosen = mine if self._chosen is None else self._chosen.masked_scatter(self._chosen, mine)
        part.rows, part.shard, part.sha256 = int(rows.sum()), self.shard.select(rows), None
        part.labels = None if self.labels is None else self.labels[rows]
        return part

    def unlabelled(self) -> "Scores":
        bare = copy.copy(self)
        bare.labels = None
        return bare

    def checked_labels(self, least: int = 1) -> Tensor:
        """The labels, checked to be enough for U and S."""
        if self.labels is None:
            raise InputError(f"{self.name} has no labels, which are needed to grade it")
        of_seen = int(self.seen.take(self.labels).count_nonzero())
        for group, count in ("seen", of_seen), ("unseen", self.rows - of_seen):
            if count < least:
                raise InputError(f"{self.name} has {count} rows of {group} classes, and at least {least} are needed")
        return self.labels
