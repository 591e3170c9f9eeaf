"""A linear discriminant in score space, fitted to soft assignments and never to labels."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shortlist import Shortlist, collect

RANK = 128
"""The most principal components of the scores that are kept."""
ENOUGH_ROWS = 20_000
"""To find those components."""
FOLDS = 5
SHRINKAGE = 0.3
"""Of the covariance, towards a multiple of the identity."""
PSEUDO_ROWS = 2.0
"""Each class mean is drawn towards the overall mean as if by this many rows."""


class Linear(NamedTuple):
    logits: Shortlist
    """Each row's scores under a discriminant that was fitted without that row."""
    expand: Tensor
    bias: Tensor
    """With `expand`, the mean of those discriminants, for new rows."""


class Discriminant:
    def __init__(self, scores: Scores) -> None:
        self.shard = shard = scores.shard
        self.project = _components(scores, scores.shortlist.scale)
        features = collect(
            (block @ self.project for block in _centred(scores, scores.shortlist.scale)), shard.count(scores.rows)
        )
        self.centre = shard.total(features.sum(0)) / scores.rows
        fold = shard.mine(torch.arange(scores.rows, device=features.device) % FOLDS)
        self.folds = [(fold == k).nonzero()[:, 0] for k in range(FOLDS)]
        self.features = [features[rows] - self.centre for rows in self.folds]
        self.scatter = torch.stack([shard.total(x.T @ x) for x in self.features])
        self.project = self.project / scores.shortlist.scale

    def fit(self, assignments: Shortlist) -> Linear:
        parts = [assignments.take(rows) for rows in self.folds]
        sums = torch.stack([part.class_sums(x) for part, x in zip(parts, self.features, strict=True)])
        counts = torch.stack([part.column_means() * part.rows for part in parts])[:, :, None]
        all_sums, all_counts, all_scatter = sums.sum(0), counts.sum(0), self.scatter.sum(0)
        held_out = torch.empty_like(assignments.values)
        expand, bias = torch.zeros_like(all_sums), torch.zeros_like(all_counts[:, 0])
        for k, part in enumerate(parts):
            weights, constant = _solve(all_sums - sums[k], all_counts - counts[k], all_scatter - self.scatter[k])
            held_out[self.folds[k]] = part.products(self.features[k], weights) + part.spread(constant)
            expand += weights / FOLDS
            bias += (constant - weights @ self.centre) / FOLDS
        return Linear(assignments.having(held_out), expand.T.contiguous(), bias)


def _solve(sums: Tensor, counts: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
    """Weights and constants of Gaussian classes that share one covariance."""
    counts = counts.clamp_min(0)
    within = (scatter - (sums / (counts + 1e-3)).T @ sums) / counts.sum().clamp_min(1)
    within *= 1 - SHRINKAGE
    within.diagonal().add_(SHRINKAGE / (1 - SHRINKAGE) * within.diagonal().mean().clamp_min(0) + 1e-4)
    means = sums / (counts + PSEUDO_ROWS)
    weights = means @ torch.linalg.inv(within)
    return weights, -(weights * means).sum(1) / 2


def _centred(scores: Scores, scale: float) -> Iterator[Tensor]:
    return ((block - block.mean(1, keepdim=True)).div_(scale) for block in scores.blocks())


def _components(scores: Scores, scale: float) -> Tensor:
    """The leading principal components, half whitened: classes x rank.

    Subspace iteration reads the matrix in a few passes and never forms a classes x classes covariance.
    """
    if scores.rows > ENOUGH_ROWS:
        scores = scores.select(
            torch.arange(scores.rows, device=scores.seen.device) % -(-scores.rows // ENOUGH_ROWS) == 0
        )
    width = min(scores.classes, 2 * RANK)
    basis = torch.randn(scores.classes, width, generator=torch.Generator().manual_seed(0)).to(scores.seen.device)
    image = basis
    for _ in range(1 if width == scores.classes else 2):
        basis = torch.linalg.qr(image).Q
        image, mean = torch.zeros_like(basis), torch.zeros_like(basis[:, 0])
        for block in _centred(scores, scale):
            image.addmm_(block.T, block @ basis)
            mean += block.sum(0)
        mean = scores.shard.total(mean) / scores.rows
        image = scores.shard.total(image) / scores.rows - mean[:, None] * (mean @ basis)
    variances, directions = torch.linalg.eigh((basis.T @ image).double())
    rank = min(RANK, scores.classes - 1)
    variances, directions = variances[-rank:].float(), directions[:, -rank:].float()
    return basis @ directions / variances.clamp_min(1e-6 * float(variances[-1]) + 1e-12) ** 0.25
