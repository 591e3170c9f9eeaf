"""A paired, class-stratified bootstrap of H."""

import torch
from torch import Tensor

from pc_plugins.evaluation.protocols import Trial
from pc_plugins.scores.accuracy import Accuracy, harmonic
from pc_plugins.scores.shortlist import BLOCK

REPLICATES = 1000


def replicates(accuracy: Accuracy, trials: list[Trial], seed: int) -> Tensor:
    """H of each trial on the same resampled rows: replicates x trials."""
    generator = torch.Generator().manual_seed(seed)
    hits = torch.stack([trial.winners.predictions() == accuracy.labels for trial in trials], 1)
    earned = (accuracy.worth[:, :, None] * hits[:, None]).flatten(1).cpu()  # every trial's U, then every trial's S

    # A class of one row has no variance of its own, so each group's such classes form one stratum.
    stratum = torch.where(accuracy.counts[accuracy.labels] > 1, accuracy.labels + 2, accuracy.of_seen).cpu()
    stratum, order = stratum.sort(stable=True)
    sizes = stratum.bincount()
    size, first = sizes[stratum], (sizes.cumsum(0) - sizes)[stratum]
    # Drawing n - 1 of a class's n rows (Rao and Wu) keeps the variance from shrinking by (n - 1) / n.
    earned = (earned[order] * (size / (size - 1).clamp_min(1).double())[:, None]).float()
    drawn = (torch.arange(len(size)) > first) | (size == 1)
    size, first = size[drawn], first[drawn]
    totals = []
    for batch in torch.arange(REPLICATES).split(max(1, BLOCK // len(size))):
        rows = torch.rand(len(batch), len(size), generator=generator).mul_(size).long().add_(first)
        totals.append(torch.nn.functional.embedding_bag(rows, earned, mode="sum"))
    h = harmonic(*torch.cat(totals).double().chunk(2, 1))

    # Resampling rows holds the corrections fixed. The jackknife over the folds' corrections adds refitting.
    refits = torch.tensor(
        [[accuracy.accuracies(p)[2] for p in trial.refits] for trial in trials], dtype=torch.float64
    ).T
    noise = torch.randn(REPLICATES, len(refits), generator=generator, dtype=torch.float64)
    return h + noise @ (refits - refits.mean(0)) * ((len(refits) - 1) / len(refits)) ** 0.5


def interval(draws: Tensor) -> list[float]:
    """The central 95% of the draws."""
    return [float(draws.quantile(0.025)), float(draws.quantile(0.975))]
