"""Whether two sets of scores hold the same samples, even in another precision or as another kind."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from pc_plugins.scores.blocks import checksums, collect, evenly_spaced
from pc_plugins.scores.scores import Scores

BY_CHANCE = 0.05
"""The share of the samples that duplicate images may explain."""
TOP = 8
DEPTH = 9.0
"""Only a sample's `TOP` scores count, and only this far below its best, since small probabilities are rounded away."""
WIDTH = 32
QUERIES = 300
LEAST_TWINS = 8
CHANCE = 0.002
"""How often a sample of another set may be taken for a repeat."""


def repeated_share(first: Scores, second: Scores) -> float:
    """The share of the smaller set that recurs in the other, or 0 if duplicate images could explain it."""
    if first.classes != second.classes:
        return 0.0
    smaller, larger = sorted((first, second), key=lambda scores: scores.rows)
    share = max(_exact_share(smaller, larger, Scores.blocks), _near_share(smaller, larger))
    if first.features is not None and second.features is not None:
        share = max(share, _exact_share(smaller, larger, _rounded_features))
    return share if share > BY_CHANCE else 0.0


def _exact_share(smaller: Scores, larger: Scores, read: Callable[[Scores], Iterable[Tensor]]) -> float:
    distinct = smaller.shard.gather(checksums(read(smaller))).unique()
    return float(torch.isin(distinct, larger.shard.gather(checksums(read(larger)))).float().mean())


def _rounded_features(scores: Scores) -> Iterable[Tensor]:
    return (features.half() for _, _, features in scores.batches() if features is not None)


def _near_share(smaller: Scores, larger: Scores) -> float:
    """A repeat is far closer to its twin than to any other sample, which needs no tolerance in the scores' units."""
    if larger.rows < 3:
        return 0.0
    others = _profiles(larger)
    queries = _profiles(smaller.select(evenly_spaced(smaller.rows, QUERIES)))
    twins = _twins(queries, others, skip=0)
    if twins < LEAST_TWINS:
        return 0.0
    # Scores of low rank have near twins by chance, but then they have them within one set too.
    own_queries = others[:: math.ceil(len(others) / QUERIES)]
    by_chance = _twins(own_queries, others, skip=1) / len(own_queries)
    return twins / len(queries) - 2 * by_chance


def _twins(queries: Tensor, others: Tensor, skip: int) -> int:
    """How many queries have a twin among the others, after their `skip` nearest."""
    places = others[:, 1:].double()
    parts = queries[:, 1:].double().split(50)
    nearest = [torch.cdist(part, places).topk(skip + 2, largest=False).values[:, skip:] for part in parts]
    closest, next_closest = torch.cat(nearest).unbind(1)
    # In d dimensions, a stranger is r times as close as the next with a chance of r ** d.
    ratio = (CHANCE ** (1 / queries[:, 0].clamp_min(1))).clamp_max(0.25)
    return int((closest < ratio * next_closest).sum())


def _profiles(scores: Scores) -> Tensor:
    """For each sample: how many of its scores are free to vary, then a random projection of its top scores."""
    directions = torch.randn(scores.classes, WIDTH, generator=torch.Generator().manual_seed(0))

    def profile(block: Tensor) -> Tensor:
        top, columns = (values.cpu() for values in block.topk(min(TOP, scores.classes)))
        heights = (top - top[:, -1:].maximum(top[:, :1] - DEPTH)).clamp_min(0)
        freedom = (heights > 0).sum(1, keepdim=True) - (heights[:, :1] > DEPTH - 1e-3).long()
        return torch.cat([freedom, (heights[:, :, None] * directions[columns]).sum(1)], 1)

    return scores.shard.gather(collect(map(profile, scores.blocks()), scores.shard.count(scores.rows)))
