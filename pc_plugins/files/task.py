"""A zero-shot task on feature vectors."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.scores.classes import rank_in_class

HELD_OUT = 0.2
"""The share of a seen class's samples that is kept for testing, as in xlsa17."""


def held_out(labels: Tensor, generator: torch.Generator) -> Tensor:
    """Mark a random fifth of each class's samples: at least one, unless that is all it has."""
    counts = labels.bincount()
    quotas = (counts * HELD_OUT).round().clamp_min(1).minimum(counts - 1)
    shuffled = torch.randperm(len(labels), generator=generator).to(labels.device)
    return rank_in_class(labels[shuffled])[shuffled.argsort()] < quotas[labels]


def playing_unseen(seen: Tensor, generator: torch.Generator) -> Tensor:
    """Seen classes that stand in for the unseen ones: the same share of their task, and at most half."""
    ids = seen.nonzero()[:, 0]
    unseen_share = int((~seen).sum()) / len(seen)
    wanted = max(2, round(len(ids) * unseen_share))
    count = min(wanted, len(ids) // 2)
    shuffled = ids[torch.randperm(len(ids), generator=generator)]
    return shuffled[:count]


@dataclass(frozen=True, eq=False)
class Task:
    """Training samples, test samples, and one row of attributes for each class."""

    features: Tensor
    labels: Tensor
    test_features: Tensor
    test_labels: Tensor
    attributes: Tensor
    class_names: list[str] | None = None

    @property
    def counts(self) -> Tensor:
        """How many training samples each class has."""
        return self.labels.bincount(minlength=len(self.attributes))

    @property
    def seen(self) -> Tensor:
        """A mask of the classes that have training samples."""
        return self.counts > 0

    def to(self, device: torch.device | str) -> "Task":
        """The same task on another device."""
        return replace(
            self,
            features=self.features.to(device),
            labels=self.labels.to(device),
            test_features=self.test_features.to(device),
            test_labels=self.test_labels.to(device),
            attributes=self.attributes.to(device),
        )

    def joined(self, features: Tensor, labels: Tensor) -> "Task":
        """The task with more training samples."""
        return replace(self, features=torch.cat([self.features, features]), labels=torch.cat([self.labels, labels]))

    def with_training_samples(self, kept: Tensor) -> "Task":
        """The task with only those training samples that `kept` selects."""
        return replace(self, features=self.features[kept], labels=self.labels[kept])

    def validation(self, seed: int) -> "Task":
        """A task of the same shape, made of training samples alone."""
        seen = self.seen
        if seen.sum() < 4 or self.counts.max() < 2:
            raise InputError("a validation task needs 4 or more training classes of several samples; give σ yourself")
        generator = torch.Generator().manual_seed(seed)
        stand_ins = playing_unseen(seen, generator)
        evaluated = torch.isin(self.labels, stand_ins) | held_out(self.labels, generator)
        id_among_seen = seen.cumsum(0) - 1
        labels = id_among_seen[self.labels]
        names = self.class_names
        if names:
            names = [name for name, is_seen in zip(names, seen, strict=True) if is_seen]
        return Task(
            features=self.features[~evaluated],
            labels=labels[~evaluated],
            test_features=self.features[evaluated],
            test_labels=labels[evaluated],
            attributes=self.attributes[seen],
            class_names=names,
        )
