"""How features and attributes are scaled before a network sees them."""

from typing import NamedTuple

import torch
from torch import Tensor


class Scaler(NamedTuple):
    shift: Tensor
    scale: Tensor

    @classmethod
    def of(cls, values: Tensor, centred: bool) -> "Scaler":
        """Centred with one scale for all columns, or each column from 0 to 1."""
        if centred:
            shift, scale = values.mean(0), values.var(0, correction=0).mean().sqrt()
        else:
            shift, scale = values.amin(0), values.amax(0) - values.amin(0)
        return cls(shift, torch.where(scale > 0, scale, 1))

    def __call__(self, values: Tensor) -> Tensor:
        return (values - self.shift) / self.scale

    def undo(self, values: Tensor) -> Tensor:
        return values * self.scale + self.shift


def scaled_attributes(attributes: Tensor, centred: bool) -> Tensor:
    """Of about unit length, as xlsa17's are."""
    unit = torch.nn.functional.normalize(attributes, dim=1)
    return Scaler.of(unit, centred)(unit) / attributes.shape[1] ** 0.5 if centred else unit
