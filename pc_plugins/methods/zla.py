"""Zero-shot logit adjustment (Chen et al. 2022): class priors inside the training loss."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pc_plugins.errors import InputError
from pc_plugins.scores.kinds import widen
from pc_plugins.scores.scores import seen_mask


@dataclass(frozen=True, eq=False)
class ZLA:
    """The offset log p(y | group) + log p0(group), with σ = p0(seen) / p0(unseen).

    >>> with patch(model, ZLA(train_counts, sigma=30)):
    ...     train(model)

    `train_counts` says how often the loss sees each class, with 0 for unseen classes. Where it also counts generated
    rows, give `seen`. Left out, it comes from the model's adapter.
    """

    train_counts: Any = None
    sigma: float = 1.0
    seen: Any = None

    def __post_init__(self) -> None:
        if not 0 < self.sigma < math.inf:
            raise InputError(f"σ must be a positive number, not {self.sigma}")

    def offset(self) -> Tensor:
        if self.train_counts is None:
            raise InputError("ZLA needs train_counts: how often the loss sees each class")
        counts = torch.as_tensor(self.train_counts).double().flatten()
        if self.seen is None and (counts > 0).all():
            raise InputError("train_counts leaves no class unseen: give the unseen classes a count of 0, or give seen")
        seen = seen_mask(counts > 0 if self.seen is None else self.seen, len(counts)).to(counts.device)
        if not (counts[seen] > 0).all() or not counts.isfinite().all():
            raise InputError("train_counts must be positive for every seen class")
        within = torch.where(seen, self.sigma * counts / counts[seen].sum(), 1 / (~seen).sum().double())
        return (within / (1 + self.sigma)).log().float()


class ZLALoss(nn.Module):
    """Cross-entropy with the ZLA offset, for logits or log-probabilities over all classes.

    >>> loss = ZLALoss(train_counts, sigma=30)(model(features), labels)
    """

    offset: Tensor

    def __init__(self, train_counts: Any, sigma: float, seen: Any = None) -> None:
        super().__init__()
        self.register_buffer("offset", ZLA(train_counts, sigma, seen).offset())

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(widen(scores) + self.offset.to(scores.device), labels)
