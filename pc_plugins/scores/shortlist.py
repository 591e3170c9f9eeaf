"""The scores that fitting looks at: all of them where they are few, otherwise each sample's most likely classes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from pc_plugins.scores.accuracy import GroupWinners
from pc_plugins.scores.blocks import collect, row_max
from pc_plugins.scores.shard import Shard

WHOLE = 2**25
"""Up to this many scores, all are kept."""
KEPT = 64
"""Beyond that, each sample keeps this many classes of each group."""
NARROW = 256
"""Up to this many classes, a CPU is several times faster on a matrix that is stored class by class."""


@dataclass(frozen=True, eq=False)
class Shortlist:
    """A samples x classes matrix, of which each sample holds some slots. The other entries count as absent."""

    values: Tensor
    """Samples x slots. The first `split` slots hold seen classes."""
    columns: Tensor
    """The class in each slot: one row for all samples where every class is kept."""
    split: int
    classes: int
    samples: int
    """Over all ranks."""
    shard: Shard
    by_class: list[Tensor] = field(default_factory=list)
    """The slots sorted by class: worked out once, and shared by all shortlists with these columns."""

    @classmethod
    def whole(cls, logits: Tensor, seen: Tensor) -> "Shortlist":
        """Every score of one matrix."""
        columns = (~seen).argsort(stable=True)[None]
        if logits.is_cpu and len(seen) <= NARROW:
            values = logits.T[columns[0]].T
        else:
            values = logits.gather(1, columns.expand(len(logits), -1))
        return cls(values, columns, int(seen.sum()), len(seen), len(logits), Shard())

    @classmethod
    def of(cls, blocks: Callable[[], Iterable[Tensor]], samples: int, seen: Tensor, shard: Shard) -> "Shortlist":
        """From a matrix that `blocks()` reads in pieces."""
        if samples * len(seen) <= WHOLE or len(seen) <= 2 * KEPT:
            parts = list(blocks())
            logits = parts[0] if len(parts) == 1 else torch.cat(parts)
            return replace(cls.whole(logits, seen), samples=samples, shard=shard)

        usual, spread = _usual_gaps(blocks(), samples, seen, shard)
        groups = [seen.nonzero()[:, 0], (~seen).nonzero()[:, 0]]
        sizes = [min(KEPT, len(group)) for group in groups]
        values = usual.new_empty(shard.count(samples), sum(sizes))
        columns = torch.empty_like(values, dtype=torch.long)
        start = 0
        for block in blocks():
            here = slice(start, start + len(block))
            gaps = block - block.amax(1, keepdim=True)
            columns[here] = torch.cat([_likely(gaps, group, usual, spread) for group in groups], 1)
            values[here] = block.gather(1, columns[here])
            start = here.stop
        return cls(values, columns, sizes[0], len(seen), samples, shard)

    @property
    def is_whole(self) -> bool:
        """Whether every class is kept."""
        return self.values.shape[1] == self.classes

    def select(self, positions: Tensor, samples: int, shard: Shard) -> "Shortlist":
        """Of the samples at these `positions` here, which are `samples` over all ranks. It must not be whole."""
        return Shortlist(self.values[positions], self.columns[positions], self.split, self.classes, samples, shard)

    def having(self, values: Tensor) -> "Shortlist":
        """Other values in the same slots."""
        return replace(self, values=values)

    def spread(self, per_class: Tensor) -> Tensor:
        """One value per class, laid out by slot."""
        return per_class.index_select(0, self.columns.flatten()).view(self.columns.shape)

    def plus(self, bias: Tensor) -> "Shortlist":
        """With one number added to each class."""
        return self.having(self.values + self.spread(bias))

    def softmax(self) -> "Shortlist":
        """Over each sample's slots."""
        gaps = self.values - self.values.amax(1, keepdim=True)
        odds = gaps.clamp_min_(-45).exp_()  # the floor keeps denormal numbers, which are slow, out of what follows
        return self.having(odds.div_(odds.sum(1, keepdim=True)))

    def sample_sums(self, per_class: Tensor) -> Tensor:
        """The matrix times a vector."""
        if self.is_whole:
            return self.values @ self.spread(per_class)[0]
        return self.spread(per_class).mul_(self.values).sum(1)

    def class_sums(self, per_sample: Tensor) -> Tensor:
        """The transposed matrix times a vector, or times one feature vector per sample."""
        if self.is_whole:
            by_slot = self.values.T @ per_sample
            return self.shard.total(torch.empty_like(by_slot).index_copy_(0, self.columns[0], by_slot))
        samples, starts, values = self._sorted_by_class
        table = per_sample if per_sample.ndim == 2 else per_sample[:, None]
        sums = functional.embedding_bag(samples, table, starts, mode="sum", per_sample_weights=values)
        return self.shard.total(sums.view(self.classes, *per_sample.shape[1:]))

    @cached_property
    def _sorted_by_class(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each slot's sample, where each class starts, and each slot's value."""
        if not self.by_class:
            classes = self.columns.flatten()
            order = classes.int().argsort(stable=True).int()
            counts = classes.bincount(minlength=self.classes)
            starts = (counts.cumsum(0) - counts).int()
            self.by_class.extend([order, order // self.values.shape[1], starts])
        order, samples, starts = self.by_class
        return samples, starts, self.values.flatten().index_select(0, order)

    def column_means(self, per_sample: Tensor | None = None) -> Tensor:
        """The mean of each class's column, with the samples weighted if asked."""
        if per_sample is None:
            per_sample = self.values.new_ones(len(self.values))
        return self.class_sums(per_sample) / self.samples

    def products(self, features: Tensor, per_class: Tensor) -> Tensor:
        """For each slot, its sample's feature vector times its class's."""
        if self.is_whole:
            return features @ per_class[self.columns[0]].T

        def multiply(columns: Tensor, part: Tensor) -> Tensor:
            return (torch.embedding(per_class, columns) @ part[:, :, None])[:, :, 0]

        return collect(map(multiply, self.columns.split(128), features.split(128)), len(features))

    @cached_property
    def scale(self) -> float:
        """The root mean square distance of a score from its sample's mean."""
        largest = self.values.abs().amax(1).cpu().sum(dtype=torch.float64)
        unit = float(self.shard.total(largest)) / self.samples or 1.0  # keeps the squares within single precision
        centred = (self.values - self.values.mean(1, keepdim=True)).div_(unit)
        variance = self.shard.total(centred.square_().mean(1).sum()) / self.samples
        return unit * float(variance) ** 0.5 or 1.0

    def winners(self) -> GroupWinners:
        """For the samples of all ranks, on the CPU."""
        seen_top, seen_class = self._best(slice(self.split))
        unseen_top, unseen_class = self._best(slice(self.split, None))
        fields = seen_top - unseen_top, seen_class, unseen_class
        return GroupWinners(*(self.shard.gather(values).cpu() for values in fields))

    def _best(self, group: slice) -> tuple[Tensor, Tensor]:
        """Each sample's top score among these slots, and its class."""
        top, slot = row_max(self.values[:, group])
        columns = self.columns[:, group]
        if self.is_whole:
            return top, columns[0].index_select(0, slot)
        return top, columns.gather(1, slot[:, None])[:, 0]


def _usual_gaps(blocks: Iterable[Tensor], samples: int, seen: Tensor, shard: Shard) -> tuple[Tensor, Tensor]:
    """For each class, the mean and the standard deviation of its gap to a sample's top score."""
    moments = torch.zeros(2, len(seen), device=seen.device)
    for block in blocks:
        gaps = block - block.amax(1, keepdim=True)
        moments[0] += gaps.sum(0)
        moments[1] += gaps.square_().sum(0)
    mean, square = shard.total(moments) / samples
    return mean, (square - mean**2).clamp_min(1e-6 * square + 1e-30).sqrt()


def _likely(gaps: Tensor, group: Tensor, usual: Tensor, spread: Tensor) -> Tensor:
    """A quarter by score, and the rest by how unusual the score is for its class, so that weak classes appear too."""
    size = min(KEPT, len(group))
    values = gaps.gather(1, group.expand(len(gaps), -1))
    top = values.topk(max(1, size // 4), sorted=False).indices
    unusual = values.sub_(usual[group]).div_(spread[group])
    kept = unusual.scatter_(1, top, torch.inf).topk(size, sorted=False).indices
    return group[kept.sort().values]
