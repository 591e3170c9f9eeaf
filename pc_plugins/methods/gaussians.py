"""Gaussian classes that share one covariance: the model behind both `refine` and `anchor`."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.methods.correction import Correction
from pc_plugins.methods.embedding import Embedding
from pc_plugins.scores.shortlist import Shortlist


class Moments(NamedTuple):
    """Of samples that are assigned to classes, wholly or in part."""

    counts: Tensor
    sums: Tensor
    scatter: Tensor

    def plus(self, other: "Moments") -> "Moments":
        """Of both sets of samples."""
        return Moments(self.counts + other.counts, self.sums + other.sums, self.scatter + other.scatter)

    def covariance(self) -> Tensor:
        """Within the classes."""
        between = (self.sums / (self.counts[:, None] + 1e-3)).T @ self.sums
        return (self.scatter - between) / self.counts.sum().clamp_min(1)


class Gaussians(NamedTuple):
    """A sample's log-likelihood is `place @ weights.T + constant`, less a term that all classes share."""

    precision: Tensor
    weights: Tensor
    constant: Tensor

    @classmethod
    def of(cls, means: Tensor, covariance: Tensor, shrinkage: float) -> "Gaussians":
        """The covariance is shrunk towards a multiple of the identity."""
        shrunk = (1 - shrinkage) * covariance
        shrunk.diagonal().add_(shrinkage * covariance.diagonal().mean().clamp_min(0) + 1e-4)
        precision = torch.linalg.inv(shrunk)
        weights = means @ precision
        return cls(precision, weights, -(weights * means).sum(1) / 2)

    def shared_term(self, places: Tensor) -> Tensor:
        """Half of each sample's squared distance from the origin."""
        return ((places @ self.precision) * places).sum(1, keepdim=True) / 2

    def logits(self, places: Tensor, slots: Shortlist) -> "Affine":
        """For the classes on each sample's shortlist."""
        values = slots.products(places, self.weights) + slots.spread(self.constant)
        return Affine(slots.having(values), 0.0, self.weights, self.constant)


def left_out(logits: Tensor, shared_term: Tensor, share: Tensor) -> Tensor:
    """What the logits would be if each sample had not given its `share` of each mean.

    Taking a sample out moves the mean straight away from it, so its distance grows by 1 / (1 - share).
    """
    return (logits - shared_term).div_((1 - share).square_()).add_(shared_term)


@dataclass(frozen=True, eq=False)
class Affine:
    """Logits of the fitting samples, with the map `scale * z + place @ weights.T + bias` that gives those of others."""

    logits: Shortlist
    scale: float
    weights: Tensor
    bias: Tensor

    def mixed(self, own: float, other: "Affine", theirs: float) -> "Affine":
        """`own * self + theirs * other`."""
        return Affine(
            self.logits.having((own * self.logits.values).add_(other.logits.values, alpha=theirs)),
            own * self.scale + theirs * other.scale,
            own * self.weights + theirs * other.weights,
            own * self.bias + theirs * other.bias,
        )

    def standardised(self) -> "Affine":
        """With a spread of 1."""
        return self.mixed(1 / self.logits.scale, self, 0)

    def plus(self, bias: Tensor) -> "Affine":
        """With one number added to each class."""
        return Affine(self.logits.plus(bias), self.scale, self.weights, self.bias + bias)

    def correction(self, embedding: Embedding, settings: dict[str, object]) -> Correction:
        """The map alone."""
        return Correction(
            bias=self.bias - self.weights @ embedding.centre,
            scale=self.scale,
            project=embedding.project,
            expand=self.weights.T.contiguous(),
            reads_features=embedding.reads_features,
            settings=settings,
        )
