"""Zero-shot logit adjustment (Chen et al. 2022): class priors inside the training loss."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pc_plugins.errors import InputError
from pc_plugins.scores.classes import Array, Classes, seen_mask
from pc_plugins.scores.kinds import widen


@dataclass(frozen=True, eq=False, repr=False)
class ZLA:
    """The offset log p(y | group) + log p0(group) on a model's training logits, for `patch()`.

    Attributes:
        train_counts: How often the loss sees each class, with 0 for unseen classes. By default the adapter's.
        sigma: p0(seen) / p0(unseen). A larger σ raises U and lowers S. The paper's values are for a loss that sees
            generated samples of the unseen classes. Without any, take 1e6: a small σ suppresses those classes.
        seen: The seen classes, as a mask or as ids. Needed where the counts include generated samples.

    Example:
        >>> with patch(model, ZLA(train_counts, sigma=30, seen=seen)):
        ...     train(model, real_and_generated_samples)
    """

    train_counts: Array | None = None
    sigma: float = 1.0
    seen: Classes | None = None

    def __post_init__(self) -> None:
        if not 0 < self.sigma < math.inf:
            raise InputError(f"σ must be a positive number, not {self.sigma}")

    def __repr__(self) -> str:
        return f"<ZLA σ = {self.sigma:g}>"

    def offset(self) -> Tensor:
        """Return the offset of each class, on the device of `train_counts`."""
        if self.train_counts is None:
            raise InputError("ZLA needs train_counts: how often the loss sees each class")
        given = torch.as_tensor(self.train_counts).flatten()
        counts = np.array(given.tolist(), dtype=float)  # not every device has double precision
        if self.seen is None and (counts > 0).all():
            raise InputError("train_counts leaves no class unseen: give the unseen classes a count of 0, or give seen")
        seen = seen_mask(counts > 0 if self.seen is None else self.seen, len(counts)).cpu().numpy()
        if not (counts[seen] > 0).all() or not np.isfinite(counts).all():
            raise InputError("train_counts must be positive for every seen class")
        prior = np.where(seen, self.sigma * counts / counts[seen].sum(), 1 / (~seen).sum()) / (1 + self.sigma)
        return torch.from_numpy(np.log(prior).astype(np.float32)).to(given.device)


class ZLALoss(nn.Module):
    """Cross-entropy with the ZLA offset, for a training loop of your own.

    Args:
        train_counts: How often the loss sees each class, with 0 for unseen classes.
        sigma: p0(seen) / p0(unseen). Without generated samples of the unseen classes, take 1e6: see `ZLA`.
        seen: The seen classes, as a mask or as ids. Needed where the counts include generated samples.

    Example:
        >>> loss = ZLALoss(train_counts, sigma=30, seen=seen)(model(real_and_generated_features), labels)
    """

    offset: Tensor

    def __init__(self, train_counts: Array, sigma: float, seen: Classes | None = None) -> None:
        super().__init__()
        self.sigma = sigma
        self.register_buffer("offset", ZLA(train_counts, sigma, seen).offset())

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            scores: Logits or log-probabilities over all classes.
            labels: The true column of each sample.

        Returns:
            The mean over the batch.
        """
        return nn.functional.cross_entropy(widen(scores) + self.offset.to(scores.device), labels)

    def extra_repr(self) -> str:
        """Return what `print(loss)` shows."""
        return f"classes={len(self.offset)}, sigma={self.sigma:g}"
