"""The scores that fitting looks at: all of them where they are few, otherwise each row's most likely classes."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.scores.shard import Shard

BLOCK = 2**22
"""Scores handled at a time."""
WHOLE = 2**25
"""Up to this many scores, all are kept."""
KEPT = 64
"""Beyond that, each row keeps this many classes of each group."""
NARROW = 256
"""Up to this many classes, a CPU is several times faster on a matrix that is stored class by class."""


def collect(parts: Iterator[Tensor], rows: int) -> Tensor:
    """`torch.cat`, without keeping the parts: between large temporaries they would fragment gigabytes of heap."""
    first = next(parts)
    joined, start = first.new_empty(rows, *first.shape[1:]), 0
    for part in chain([first], parts):
        joined[start : (start := start + len(part))] = part
    return joined


class GroupWinners(NamedTuple):
    """Each row's best seen and best unseen class, and by how much the seen one leads."""

    margin: Tensor
    seen: Tensor
    unseen: Tensor

    def predictions(self) -> Tensor:
        """As `argmax` predicts: a tie goes to the lower column."""
        seen_wins = (self.margin > 0) | ((self.margin == 0) & (self.seen < self.unseen))
        return torch.where(seen_wins, self.seen, self.unseen)


@dataclass(frozen=True, eq=False)
class Shortlist:
    values: Tensor
    """Rows x slots. The first `split` slots hold seen classes."""
    columns: Tensor
    """The class in each slot: one row for all where every class is kept."""
    split: int
    classes: int
    rows: int
    """Over all ranks."""
    shard: Shard
    by_class: list[Tensor] = field(default_factory=list)
    """The slots sorted by class: worked out once, and shared by all shortlists with these columns."""

    @classmethod
    def whole(cls, logits: Tensor, seen: Tensor) -> "Shortlist":
        columns = (~seen).argsort(stable=True)[None]
        narrow = len(seen) <= NARROW and not logits.is_cuda
        values = logits.T[columns[0]].T if narrow else logits.gather(1, columns.expand(len(logits), -1))
        return cls(values, columns, int(seen.sum()), len(seen), len(logits), Shard())

    @classmethod
    def of(cls, blocks: Callable[[], Iterable[Tensor]], rows: int, seen: Tensor, shard: Shard) -> "Shortlist":
        if rows * len(seen) <= WHOLE or len(seen) <= 2 * KEPT:
            parts = list(blocks())
            return replace(cls.whole(parts[0] if len(parts) == 1 else torch.cat(parts), seen), rows=rows, shard=shard)
        moments = torch.zeros(2, len(seen), device=seen.device)
        for block in blocks():
            behind = block - block.amax(1, keepdim=True)
            moments[0] += behind.sum(0)
            moments[1] += behind.square_().sum(0)
        usual, square = shard.total(moments) / rows
        spread = (square - usual**2).clamp_min(1e-6 * square + 1e-30).sqrt()
        groups = [seen.nonzero()[:, 0], (~seen).nonzero()[:, 0]]
        sizes = [min(KEPT, len(group)) for group in groups]
        values, start = usual.new_empty(shard.count(rows), sum(sizes)), 0
        columns = torch.empty_like(values, dtype=torch.long)
        for block in blocks():
            here = slice(start, start := start + len(block))
            behind = block - block.amax(1, keepdim=True)
            kept = [_likely(behind, group, usual, spread, size) for group, size in zip(groups, sizes, strict=True)]
            columns[here] = torch.cat(kept, 1)
            values[here] = block.gather(1, columns[here])
        return cls(values, columns, sizes[0], len(seen), rows, shard)

    @property
    def is_whole(self) -> bool:
        return self.values.shape[1] == self.classes

    def having(self, values: Tensor) -> "Shortlist":
        return replace(self, values=values)

    def spread(self, per_class: Tensor) -> Tensor:
        """One value per class, laid out by slot."""
        return per_class.index_select(0, self.columns.flatten()).view(self.columns.shape)

    def plus(self, bias: Tensor) -> "Shortlist":
        return self.having(self.values + self.spread(bias))

    def softmax(self) -> "Shortlist":
        # The floor keeps denormal numbers, which are slow, out of what follows.
        odds = (self.values - self.values.amax(1, keepdim=True)).clamp_min_(-45).exp_()
        return self.having(odds.div_(odds.sum(1, keepdim=True)))

    @cached_property
    def _sparse(self) -> Tensor:
        starts = torch.arange(len(self.values) + 1, device=self.values.device) * self.values.shape[1]
        return _csr(starts, self.columns.flatten(), self.values.flatten(), self.classes)

    @cached_property
    def _transposed(self) -> Tensor:
        if not self.by_class:
            order = self.columns.flatten().int().argsort(stable=True).int()
            starts = torch.nn.functional.pad(self.columns.flatten().bincount(minlength=self.classes).cumsum(0), (1, 0))
            self.by_class.extend([order, starts, order // self.values.shape[1]])
        order, starts, rows = self.by_class
        return _csr(starts, rows, self.values.flatten().index_select(0, order), len(self.values))

    def row_sums(self, per_class: Tensor) -> Tensor:
        """The matrix times a vector."""
        return self.values @ self.spread(per_class)[0] if self.is_whole else self._sparse @ per_class

    def class_sums(self, per_row: Tensor) -> Tensor:
        """The transposed matrix times a vector, or times one feature vector per row."""
        if not self.is_whole:
            return self.shard.total(self._transposed @ per_row)
        sums = self.values.T @ per_row
        return self.shard.total(torch.empty_like(sums).index_copy_(0, self.columns[0], sums))

    def column_means(self, per_row: Tensor | None = None) -> Tensor:
        """The mean of each class's column, with the rows weighted if asked."""
        return self.class_sums(self.values.new_ones(len(self.values)) if per_row is None else per_row) / self.rows

    def products(self, features: Tensor, per_class: Tensor) -> Tensor:
        """For each slot, its row's feature vector times its class's."""
        if self.is_whole:
            return features @ per_class[self.columns[0]].T
        parts = zip(self.columns.split(128), features.split(128), strict=True)
        found = ((torch.embedding(per_class, columns) @ part[:, :, None])[:, :, 0] for columns, part in parts)
        return collect(found, len(features))

    def take(self, rows: Tensor) -> "Shortlist":
        """Some of the rows held here, by position."""
        columns = self.columns if self.is_whole else self.columns[rows]
        return replace(self, values=self.values[rows], columns=columns, by_class=[])

    @cached_property
    def scale(self) -> float:
        """The root mean square distance of a score from its row's mean."""
        unit = float(self.shard.total(self.values.abs().amax(1).sum(dtype=torch.float64))) / self.rows or 1.0
        variance = (self.values / unit).var(1, correction=0).sum()
        return unit * float(self.shard.total(variance) / self.rows) ** 0.5 or 1.0

    def winners(self) -> GroupWinners:
        tops, winners = [], []
        for group in slice(self.split), slice(self.split, None):
            top, slot = _row_max(self.values[:, group])
            tops.append(top)
            columns = self.columns[:, group]
            winners.append(
                columns[0].index_select(0, slot) if self.is_whole else columns.gather(1, slot[:, None])[:, 0]
            )
        return GroupWinners(*map(self.shard.gather, (tops[0] - tops[1], *winners)))


def _csr(starts: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that sparse tensors are in beta
        return torch.sparse_csr_tensor(starts.int(), columns.int(), values, (len(starts) - 1, width))


def _row_max(values: Tensor) -> tuple[Tensor, Tensor]:
    """`values.max(1)`. Where rows are adjacent in memory, pooling gives the same, ties included, and is vectorised."""
    if values.stride(0) != 1 or len(values) < 2:
        return values.max(1)
    top, slot = torch.nn.functional.adaptive_max_pool2d(values.T[None, :, None].permute(0, 3, 1, 2), (1, 1), True)
    return top.flatten(), slot.flatten()


def _likely(behind: Tensor, group: Tensor, usual: Tensor, spread: Tensor, size: int) -> Tensor:
    """A quarter by score, and the rest by how unusual the score is for its class, so that weak classes appear too."""
    values = behind.gather(1, group.expand(len(behind), -1))
    top = values.topk(max(1, size // 4), sorted=False).indices
    unusual = values.sub_(usual[group]).div_(spread[group]).scatter_(1, top, torch.inf)
    return group[unusual.topk(size, sorted=False).indices.sort().values]
