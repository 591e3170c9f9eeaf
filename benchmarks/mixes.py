"""The six class mixes under which a fit without labels is judged."""

import torch

import pc_plugins

MIXES = ("as published", "90% seen", "10% seen", "half the unseen absent", "30% of classes", "long tail")
DRAWS = 3


def shares_kept(scores: pc_plugins.Scores, mix: str, generator: torch.Generator) -> torch.Tensor:
    """For each class, the share of its samples that stay."""
    seen = scores.seen
    kept = torch.ones(scores.classes)
    if mix in ("90% seen", "10% seen"):
        wanted = 0.9 if mix == "90% seen" else 0.1
        present = float(seen[scores.labels].float().mean())
        kept = torch.where(seen, wanted / present, (1 - wanted) / (1 - present))
        return kept / kept.max()
    if mix == "long tail":
        return 0.02 ** (torch.randperm(scores.classes, generator=generator) / (scores.classes - 1))
    thinned = {"half the unseen absent": [(~seen, 0.5)], "30% of classes": [(~seen, 0.3), (seen, 0.3)]}
    for group, share in thinned.get(mix, []):
        classes = group.nonzero()[:, 0]
        shuffled = classes[torch.randperm(len(classes), generator=generator)]
        kept[shuffled[max(1, round(share * len(classes))) :]] = 0
    return kept


def draws(scores: pc_plugins.Scores, mix: str) -> list[pc_plugins.Scores]:
    """Subsets of the samples with this mix."""
    subsets = []
    for seed in range(1 if mix == "as published" else DRAWS):
        generator = torch.Generator().manual_seed(seed)
        chance = torch.rand(scores.rows, generator=generator)
        subsets.append(scores.select(chance < shares_kept(scores, mix, generator)[scores.labels]))
    return subsets
