"""A zero-shot task on feature vectors."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pc_plugins.errors import InputError

HELD_OUT = 0.2
"""The share of a seen class's rows that is kept for testing, as in xlsa17."""


def held_out(labels: Tensor, generator: torch.Generator) -> Tensor:
    """Mark a random fifth of each class's rows: at least one, unless that is all it has."""
    shuffled = torch.randperm(len(labels), generator=generator).to(labels.device)
    counts = labels.bincount()
    place = shuffled[labels[shuffled].argsort(stable=True)].argsort() - (counts.cumsum(0) - counts)[labels]
    return place < (counts * HELD_OUT).round().clamp_min(1).minimum(counts - 1)[labels]


def playing_unseen(seen: Tensor, generator: torch.Generator) -> Tensor:
    """Seen classes that stand in for the unseen ones: the same share of their task, and at most half."""
    ids = seen.nonzero()[:, 0]
    count = min(max(2, round(len(ids) * float((~seen).double().mean()))), len(ids) // 2)
    return ids[torch.randperm(len(ids), generator=generator)[:count]]


@dataclass(frozen=True, eq=False)
class Task:
    features: Tensor
    labels: Tensor
    test_features: Tensor
    test_labels: Tensor
    attributes: Tensor
    class_names: list[str] | None = None

    @property
    def counts(self) -> Tensor:
        return self.labels.bincount(minlength=len(self.attributes))

    @property
    def seen(self) -> Tensor:
        return self.counts > 0

    def to(self, device: torch.device | str) -> "Task":
        moved: dict[str, Any] = {
            name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return replace(self, **moved)

    def joined(self, features: Tensor, labels: Tensor) -> "Task":
        return replace(self, features=torch.cat([self.features, features]), labels=torch.cat([self.labels, labels]))

    def training_rows(self, kept: Tensor) -> "Task":
        return replace(self, features=self.features[kept], labels=self.labels[kept])

    def validation(self, seed: int) -> "Task":
        """A task of the same shape, made of training rows alone."""
        seen, generator = self.seen, torch.Generator().manual_seed(seed)
        if seen.sum() < 4 or self.counts.max() < 2:
            raise InputError("a validation task needs 4 or more training classes of several rows; give σ yourself")
        graded = torch.isin(self.labels, playing_unseen(seen, generator)) | held_out(self.labels, generator)
        labels = (seen.cumsum(0) - 1)[self.labels]
        names = self.class_names and [name for name, kept in zip(self.class_names, seen, strict=True) if kept]
        train, test = ((self.features[rows], labels[rows]) for rows in (~graded, graded))
        return Task(*train, *test, self.attributes[seen], names)
