"""Scores that rule a class out: -inf, and the large negative numbers that models write in its place."""

import torch
from torch import Tensor

SIZE = 90.0
"""The least size that a sample's real scores are taken to have."""
GAP = 10.0
"""One shared value is a mask if it is this many times as large as every other score of its sample."""
HUGE = 1e4
"""Any value is a mask if it is this many times as large as the sample's top score."""


def without_masks(logits: Tensor) -> Tensor:
    """The logits, with each mask raised to a little below its sample's lowest real score.

    A mask would otherwise swamp every mean and variance. Each sample is treated alone, and without waiting for a
    device, so that fitting, a patched model and an exported one all see the same values.
    """
    if _has_none(logits):
        return logits
    values = logits.detach()
    top = values.amax(-1, keepdim=True)
    size = top.abs().clamp_min(SIZE)
    values = values.where(values > -HUGE * size, top)

    deepest = values.amin(-1, keepdim=True)
    next_deepest = values.where(values > 0.9 * deepest, top).amin(-1, keepdim=True)  # an added mask varies a little
    is_mask = deepest < -GAP * size.maximum(-next_deepest)
    lowest = next_deepest.where(is_mask, deepest)
    return logits.clamp_min(lowest - (top - lowest) / 4)


def _has_none(logits: Tensor) -> bool:
    """A shortcut, for where a look at the values is free."""
    if not logits.is_cpu or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return not logits.numel() or bool(logits.min() >= -GAP * SIZE)
