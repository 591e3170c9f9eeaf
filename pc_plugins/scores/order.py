"""An order of the samples that follows from their scores, so that no result depends on the order in a file."""

import hashlib

import torch
from torch import Tensor

from pc_plugins.scores.blocks import collect
from pc_plugins.scores.scores import Scores


def _places(scores: Scores) -> Tensor:
    """Where the samples of all ranks lie along one fixed direction."""
    direction = torch.randn(scores.classes, generator=torch.Generator().manual_seed(0))
    direction = (direction - direction.mean()).to(scores.seen.device)
    places = ((block * direction).sum(1) for block in scores.blocks())
    return scores.shard.gather(collect(places, scores.logits.shape[0])).cpu()


def canonical_order(scores: Scores) -> Tensor:
    """The samples of all ranks, sorted along one fixed direction.

    Another scale, kind or precision of the same scores gives all but the same order, which a hash would not. Labels
    only order samples whose scores are equal, so the order tells a method nothing of them.
    """
    return order_and_fingerprint(scores)[0]


def order_and_fingerprint(scores: Scores) -> tuple[Tensor, str]:
    """The canonical order, and a hash that the same scores have in any order and in any file."""
    place = _places(scores)
    by_label = torch.arange(scores.rows) if scores.labels is None else scores.labels.cpu().argsort(stable=True)
    order = by_label[place[by_label].argsort(stable=True)]
    return order, hashlib.sha256(place[order].numpy().data).hexdigest()


def in_canonical_order(scores: Scores) -> Scores:
    """Then even sums are rounded alike. Scores on disk or on several ranks stay as they are."""
    is_in_memory = isinstance(scores.logits, Tensor) and isinstance(scores.features, Tensor | None)
    if not is_in_memory or scores.shard.held is not None:
        return scores
    return scores.reordered(canonical_order(scores))
