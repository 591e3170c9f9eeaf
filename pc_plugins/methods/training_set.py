"""What a model's scores on its labelled training samples say of every class, the unseen ones included."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pc_plugins.methods.gaussians import Moments
from pc_plugins.scores.scores import Scores

RIDGE = 0.005
MOST_CLASSES = 2000
"""The regression learns from at most this many seen classes."""
ATTRIBUTES = 0.5
"""Their share in the likeness of two classes, where there are any."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """In the space of one embedding.

    Attributes:
        moments: Of the training samples.
        means: Of each class: measured where it has samples, and otherwise predicted.
        error: The covariance of such a prediction's error, from leaving each seen class out in turn.
    """

    moments: Moments
    means: Tensor
    error: Tensor

    @classmethod
    def of(cls, train: Scores, places: Tensor) -> "TrainingSet":
        """The unseen means come from the seen ones by kernel ridge regression."""
        assert train.labels is not None
        counts = train.labels.bincount(minlength=train.classes).to(places.dtype)
        sums = places.new_zeros(train.classes, places.shape[1]).index_add_(0, train.shard.mine(train.labels), places)
        moments = Moments(counts, train.shard.total(sums), train.shard.total(places.T @ places))
        measured = moments.sums / counts.clamp_min(1)[:, None]

        known = counts.nonzero()[:, 0]
        known = known[:: math.ceil(len(known) / MOST_CLASSES)]
        kernel = (_likeness(train, places, moments, known) - 1).exp()
        inverse = torch.linalg.inv(kernel[known] + RIDGE * torch.eye(len(known), device=places.device))
        centre = measured[known].mean(0)
        coefficients = inverse @ (measured[known] - centre)
        errors = coefficients / inverse.diagonal()[:, None]
        means = measured.where(counts[:, None] > 0, centre + kernel @ coefficients)
        return cls(moments, means, errors.T @ errors / len(known))


def _likeness(train: Scores, places: Tensor, moments: Moments, known: Tensor) -> Tensor:
    """Of each class to each known one: how their scores correlate over the training samples, and their attributes."""
    centre = moments.sums.sum(0) / train.rows
    covariance = (moments.scatter / train.rows - centre[:, None] * centre).cpu()
    variances, directions = torch.linalg.eigh(covariance)
    whitening = directions / variances.clamp_min(1e-4 * float(variances[-1]) + 1e-12).sqrt()

    loadings = places.new_zeros(train.classes, places.shape[1])
    start = 0
    for block in train.blocks():
        centred = (block - block.mean(1, keepdim=True)) / train.shortlist.scale
        loadings.addmm_(centred.T, places[start : start + len(block)] - centre)
        start += len(block)
    described = normalize(train.shard.total(loadings) @ whitening.to(places.device))
    likeness = described @ described[known].T
    if train.attributes is None:
        return likeness
    attributes = normalize(train.attributes.to(places.device))
    attributes = normalize(attributes - attributes.mean(0))
    return likeness.lerp(attributes @ attributes[known].T, ATTRIBUTES)
