"""Intervals of H and of its differences, from a paired, class-stratified bootstrap."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pc_plugins.evaluation.protocols import Trial
from pc_plugins.scores.accuracy import Accuracy, harmonic
from pc_plugins.scores.blocks import BLOCK

REPLICATES = 1000
TAIL = 0.025


@dataclass(frozen=True)
class Draws:
    """H of one trial in each replicate: as drawn, and with one more sample of each group that is a miss or a hit.

    Resampling cannot show what the test set lacks: a class whose few samples are all missed seems to have no
    variance. So each end of an interval allows for one sample that goes against it, in the group's smallest class.
    """

    plain: Tensor
    with_miss: Tensor
    with_hit: Tensor

    def interval(self) -> list[float]:
        """Of H."""
        return [max(0.0, _quantile(self.with_miss, TAIL)), min(100.0, _quantile(self.with_hit, 1 - TAIL))]

    def versus(self, other: "Draws") -> list[float]:
        """Of this H minus the other. The extra sample counts half against the one, and half for the other."""
        gain = self.plain - other.plain
        low = (gain + self.with_miss - other.with_hit) / 2
        high = (gain + self.with_hit - other.with_miss) / 2
        return [_quantile(low, TAIL), _quantile(high, 1 - TAIL)]


def replicates(accuracy: Accuracy, trials: list[Trial], order: Tensor, seed: int) -> list[Draws]:
    """Every trial meets the same draws. `order` is the samples' canonical one."""
    generator = torch.Generator().manual_seed(seed)
    u, s = _resampled(accuracy, trials, order, generator)
    u_share, s_share = _unobserved_shares(accuracy, generator)
    refitting = _refitting_noise(accuracy, trials, generator)
    with_miss, with_hit = (
        harmonic(u.lerp(torch.full_like(u, end), u_share), s.lerp(torch.full_like(s, end), s_share)) + refitting
        for end in (0, 100)
    )
    plain = harmonic(u, s) + refitting
    return [Draws(*draws) for draws in zip(plain.T, with_miss.T, with_hit.T, strict=True)]


def _quantile(draws: Tensor, share: float) -> float:
    return float(draws.quantile(share))


def _resampled(
    accuracy: Accuracy, trials: list[Trial], order: Tensor, generator: torch.Generator
) -> tuple[Tensor, ...]:
    """U and S: replicates x trials."""
    labels = accuracy.labels
    hits = torch.stack([trial.winners.predictions() == labels for trial in trials], 1)
    earned = (accuracy.worth[:, :, None] * hits[:, None]).flatten(1)  # every trial's U, then every trial's S

    # A class of one sample has no variance of its own, so each group's such classes form one stratum.
    stratum = torch.where(accuracy.counts[labels] > 1, labels + 2, accuracy.of_seen)
    stratum, by_stratum = stratum[order].sort(stable=True)
    sizes = stratum.bincount()
    size = sizes[stratum]
    first = (sizes.cumsum(0) - sizes)[stratum]

    # Drawing n - 1 of a class's n samples (Rao and Wu) keeps the variance from shrinking by (n - 1) / n.
    weight = size / (size - 1).clamp_min(1).double()
    earned = (earned[order[by_stratum]] * weight[:, None]).float()
    is_drawn = (torch.arange(len(size)) > first) | (size == 1)
    size = size[is_drawn]
    first = first[is_drawn]

    totals = []
    for batch in torch.arange(REPLICATES).split(max(1, BLOCK // len(size))):
        drawn = torch.rand(len(batch), len(size), generator=generator).mul_(size).long().add_(first)
        totals.append(torch.nn.functional.embedding_bag(drawn, earned, mode="sum"))
    return torch.cat(totals).double().chunk(2, 1)


def _unobserved_shares(accuracy: Accuracy, generator: torch.Generator) -> Tensor:
    """The share of U and of S that the extra sample has in each replicate.

    It is Beta(1, n), where the weightiest sample is 1 / n of its group. With n equal samples that are all right, that
    gives Clopper and Pearson's exact bound.
    """
    largest_share = accuracy.worth.amax(0) / 100
    uniform = torch.rand(2, REPLICATES, 1, generator=generator, dtype=torch.float64)
    return 1 - uniform ** largest_share[:, None, None]


def _refitting_noise(accuracy: Accuracy, trials: list[Trial], generator: torch.Generator) -> Tensor:
    """Resampling holds the corrections fixed. The jackknife over the folds' corrections adds refitting."""
    h = [[accuracy.accuracies(predictions)[2] for predictions in trial.refits] for trial in trials]
    by_fold = torch.tensor(h, dtype=torch.float64).T
    folds = len(by_fold)
    noise = torch.randn(REPLICATES, folds, generator=generator, dtype=torch.float64)
    return noise @ (by_fold - by_fold.mean(0)) * ((folds - 1) / folds) ** 0.5
