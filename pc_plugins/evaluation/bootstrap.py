"""A paired, class-stratified bootstrap of H."""

import torch
from torch import Tensor

from pc_plugins.evaluation.protocols import Trial
from pc_plugins.scores.accuracy import Accuracy, harmonic
from pc_plugins.scores.blocks import BLOCK

REPLICATES = 1000


def replicates(accuracy: Accuracy, trials: list[Trial], seed: int) -> Tensor:
    """H of each trial on the same draws: replicates x trials."""
    generator = torch.Generator().manual_seed(seed)
    return _resampled(accuracy, trials, generator) + _refitting_noise(accuracy, trials, generator)


def interval(draws: Tensor) -> list[float]:
    """The central 95% of the draws."""
    return [float(draws.quantile(0.025)), float(draws.quantile(0.975))]


def _resampled(accuracy: Accuracy, trials: list[Trial], generator: torch.Generator) -> Tensor:
    labels = accuracy.labels
    hits = torch.stack([trial.winners.predictions() == labels for trial in trials], 1)
    earned = (accuracy.worth[:, :, None] * hits[:, None]).flatten(1)  # every trial's U, then every trial's S

    # A class of one sample has no variance of its own, so each group's such classes form one stratum.
    stratum = torch.where(accuracy.counts[labels] > 1, labels + 2, accuracy.of_seen)
    stratum, order = stratum.sort(stable=True)
    sizes = stratum.bincount()
    size = sizes[stratum]
    first = (sizes.cumsum(0) - sizes)[stratum]

    # Drawing n - 1 of a class's n samples (Rao and Wu) keeps the variance from shrinking by (n - 1) / n.
    weight = size / (size - 1).clamp_min(1).double()
    earned = (earned[order] * weight[:, None]).float()
    is_drawn = (torch.arange(len(size)) > first) | (size == 1)
    size = size[is_drawn]
    first = first[is_drawn]

    totals = []
    for batch in torch.arange(REPLICATES).split(max(1, BLOCK // len(size))):
        drawn = torch.rand(len(batch), len(size), generator=generator).mul_(size).long().add_(first)
        totals.append(torch.nn.functional.embedding_bag(drawn, earned, mode="sum"))
    u, s = torch.cat(totals).double().chunk(2, 1)
    return harmonic(u, s)


def _refitting_noise(accuracy: Accuracy, trials: list[Trial], generator: torch.Generator) -> Tensor:
    """Resampling holds the corrections fixed. The jackknife over the folds' corrections adds refitting."""
    h = [[accuracy.accuracies(predictions)[2] for predictions in trial.refits] for trial in trials]
    by_fold = torch.tensor(h, dtype=torch.float64).T
    folds = len(by_fold)
    noise = torch.randn(REPLICATES, folds, generator=generator, dtype=torch.float64)
    return noise @ (by_fold - by_fold.mean(0)) * ((folds - 1) / folds) ** 0.5
