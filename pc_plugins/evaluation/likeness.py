"""Whether two sets of labelled scores come from one model, going by the mean scores of each class's samples."""

import torch
from torch import Tensor

from pc_plugins.evaluation.plausibility import some_samples
from pc_plugins.scores.classes import rank_in_class
from pc_plugins.scores.masks import without_masks
from pc_plugins.scores.scores import Scores

LEAST_CLASSES = 10
RELIABLE = 0.8
"""How well the two halves of each set must agree, for the sets to be compared at all."""
ALIKE = 0.85
"""One model's two sets agree better than the halves of each, also where it has memorised one. This share must hold."""


def are_of_two_models(first: Scores, second: Scores) -> bool:
    """False where that cannot be told."""
    if any(scores.labels is None or scores.shard.held is not None for scores in (first, second)):
        return False
    samples = [some_samples(scores.logits, scores.labels) for scores in (first, second)]
    counts = torch.stack([labels.bincount(minlength=first.classes) for _, labels in samples if labels is not None])
    shared = (counts >= 4).all(0).nonzero()[:, 0]
    if len(shared) < LEAST_CLASSES:
        return False
    halves = [_halves(logits, labels, shared) for logits, labels in samples if labels is not None]
    within = min(float(pair.corrcoef()[0, 1]) for pair in halves)
    between = float(torch.stack([pair.mean(0) for pair in halves]).corrcoef()[0, 1])
    return within > RELIABLE and between < ALIKE * within


def _halves(logits: Tensor, labels: Tensor, classes: Tensor) -> Tensor:
    """For each half of the samples, how these classes' mean scores stand out from their common mean."""
    centred = without_masks(logits)
    centred = centred - centred.mean(1, keepdim=True)
    is_odd = rank_in_class(labels) % 2 == 1
    profiles = []
    for half in is_odd, ~is_odd:
        members = ((labels == classes[:, None]) & half).float()
        means = members @ centred / members.sum(1, keepdim=True)
        profiles.append((means - means.mean(0)).flatten())
    return torch.stack(profiles)
