"""How features and attributes are scaled before a network sees them."""

from typing import NamedTuple

import torch
from torch import Tensor


class Scaler(NamedTuple):
    """A shift, and then a division."""

    shift: Tensor
    scale: Tensor

    @classmethod
    def of(cls, values: Tensor, centred: bool) -> "Scaler":
        """Fit to the values: centred with one scale for all columns, or each column from 0 to 1."""
        if centred:
            shift = values.mean(0)
            scale = values.var(0, correction=0).mean().sqrt()
        else:
            shift = values.amin(0)
            scale = values.amax(0) - shift
        return cls(shift, torch.where(scale > 0, scale, 1))

    def __call__(self, values: Tensor) -> Tensor:
        """Scale the values."""
        return (values - self.shift) / self.scale

    def undo(self, values: Tensor) -> Tensor:
        """Bring scaled values back to their own units."""
        return values * self.scale + self.shift


def scaled_attributes(attributes: Tensor, centred: bool) -> Tensor:
    """Centre the classes' attributes and scale them to about unit length. The ZLA authors take them as they are."""
    if not centred:
        return attributes
    unit = torch.nn.functional.normalize(attributes, dim=1)
    scaler = Scaler.of(unit, centred=True)
    return scaler(unit) / attributes.shape[1] ** 0.5


def unit_length(vectors: Tensor) -> Tensor:
    """Scale to a length of 1 along the last dimension."""
    squared_length = vectors.square().sum(-1, keepdim=True)
    return vectors * squared_length.clamp_min(1e-24).rsqrt()
