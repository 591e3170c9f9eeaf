"""A linear discriminant in score space, fitted to soft assignments and never to labels."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.scores.blocks import collect
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shortlist import Shortlist

RANK = 128
"""The most principal components of the scores that are kept."""
ENOUGH_SAMPLES = 20_000
"""To find those components."""
FOLDS = 5
SHRINKAGE = 0.3
"""Of the covariance, towards a multiple of the identity."""
PSEUDO_SAMPLES = 2.0
"""Each class mean is drawn towards the overall mean as if by this many samples."""


class Linear(NamedTuple):
    """A fitted discriminant."""

    logits: Shortlist
    """Each sample's scores under a discriminant that was fitted without that sample."""
    expand: Tensor
    bias: Tensor
    """With `expand`, the mean of those discriminants, for new samples."""


class Discriminant:
    """The scores' principal components, dealt into folds, ready to be fitted to any assignments."""

    def __init__(self, scores: Scores) -> None:
        shard = scores.shard
        scale = scores.shortlist.scale
        components = _components(scores, scale)
        self.project = components / scale
        features = collect((block @ components for block in _centred(scores, scale)), shard.count(scores.rows))
        self.centre = shard.total(features.sum(0)) / scores.rows
        fold = shard.mine(torch.arange(scores.rows, device=features.device) % FOLDS)
        self.folds = [(fold == k).nonzero()[:, 0] for k in range(FOLDS)]
        self.features = [features[positions] - self.centre for positions in self.folds]
        self.scatter = torch.stack([shard.total(x.T @ x) for x in self.features])

    def fit(self, assignments: Shortlist) -> Linear:
        """Fit once without each fold."""
        parts = [assignments.take(positions) for positions in self.folds]
        sums = torch.stack([part.class_sums(x) for part, x in zip(parts, self.features, strict=True)])
        counts = torch.stack([part.column_means() * part.samples for part in parts])[:, :, None]
        all_sums = sums.sum(0)
        all_counts = counts.sum(0)
        all_scatter = self.scatter.sum(0)

        held_out = torch.empty_like(assignments.values)
        expand = torch.zeros_like(all_sums)
        bias = torch.zeros_like(all_counts[:, 0])
        for k, part in enumerate(parts):
            weights, constant = _solve(all_sums - sums[k], all_counts - counts[k], all_scatter - self.scatter[k])
            held_out[self.folds[k]] = part.products(self.features[k], weights) + part.spread(constant)
            expand += weights / FOLDS
            bias += (constant - weights @ self.centre) / FOLDS
        return Linear(assignments.having(held_out), expand.T.contiguous(), bias)


def _solve(sums: Tensor, counts: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
    """Weights and constants of Gaussian classes that share one covariance."""
    counts = counts.clamp_min(0)
    between = (sums / (counts + 1e-3)).T @ sums
    within = (scatter - between) / counts.sum().clamp_min(1)
    within *= 1 - SHRINKAGE
    within.diagonal().add_(SHRINKAGE / (1 - SHRINKAGE) * within.diagonal().mean().clamp_min(0) + 1e-4)
    means = sums / (counts + PSEUDO_SAMPLES)
    weights = means @ torch.linalg.inv(within)
    return weights, -(weights * means).sum(1) / 2


def _centred(scores: Scores, scale: float) -> Iterator[Tensor]:
    for block in scores.blocks():
        yield (block - block.mean(1, keepdim=True)).div_(scale)


def _components(scores: Scores, scale: float) -> Tensor:
    """The leading principal components, half whitened: classes x rank.

    Subspace iteration reads the matrix in a few passes and never forms a classes x classes covariance. The small
    decompositions run on the CPU, since not every device has them.
    """
    device = scores.seen.device
    if scores.rows > ENOUGH_SAMPLES:
        stride = math.ceil(scores.rows / ENOUGH_SAMPLES)
        scores = scores.select(torch.arange(scores.rows) % stride == 0)
    width = min(scores.classes, 2 * RANK)
    image = torch.randn(scores.classes, width, generator=torch.Generator().manual_seed(0))
    for _ in range(1 if width == scores.classes else 2):
        basis = torch.linalg.qr(image).Q
        image = _times_covariance(scores, scale, basis.to(device)).cpu()

    variances, directions = torch.linalg.eigh((basis.T @ image).double())
    rank = min(RANK, scores.classes - 1)
    variances = variances[-rank:].float()
    variances = variances.clamp_min(1e-6 * float(variances[-1]) + 1e-12)
    return (basis @ directions[:, -rank:].float() / variances**0.25).to(device)


def _times_covariance(scores: Scores, scale: float, basis: Tensor) -> Tensor:
    product = torch.zeros_like(basis)
    total = torch.zeros_like(basis[:, 0])
    for block in _centred(scores, scale):
        product.addmm_(block.T, block @ basis)
        total += block.sum(0)
    mean = scores.shard.total(total) / scores.rows
    return scores.shard.total(product) / scores.rows - mean[:, None] * (mean @ basis)
