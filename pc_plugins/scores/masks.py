"""Scores that rule a class out: -inf, and the large negative numbers that models write in its place."""

import torch
from torch import Tensor

SIZE = 90.0
"""The least size that a sample's real scores are taken to have."""
GAP = 10.0
"""A mask is at least this many times as large as every real score of its sample."""
WIDE_GAP = 100.0
"""Masks that are less than this many times the top score must share one value, as real scores do not."""
HUGE = 1e4
"""Any value is a mask if it is this many times as large as the top score."""


def without_masks(logits: Tensor) -> Tensor:
    """The logits, with each mask replaced by the mean of its sample's real scores, which says nothing of its class.

    A mask would otherwise swamp every mean and variance. Each sample is treated alone, and without waiting for a
    device, so that fitting, a patched model and an exported one all see the same values.
    """
    if logits.is_cpu and has_values(logits) and logits.min() >= -GAP * SIZE:
        return logits
    is_real = ~_masks(logits.detach())
    mean = logits.detach().where(is_real, 0).sum(-1, keepdim=True) / is_real.sum(-1, keepdim=True)
    return logits.where(is_real, mean)


def _masks(logits: Tensor) -> Tensor:
    top = logits.amax(-1, keepdim=True)
    size = top.abs().clamp_min(SIZE)
    is_huge = logits < -HUGE * size
    others = top.where(is_huge, logits)
    is_deep = others < -GAP * size

    lowest_real = top.where(is_deep, others).amin(-1, keepdim=True)
    highest_deep = others.where(is_deep, -torch.inf).amax(-1, keepdim=True)
    share_a_value = highest_deep < 0.9 * others.amin(-1, keepdim=True)  # a mask that is added varies a little
    stand_apart = (highest_deep < GAP * lowest_real) & (share_a_value | (highest_deep < -WIDE_GAP * size))
    return is_huge | (is_deep & stand_apart)


def has_values(tensor: Tensor) -> bool:
    """Whether code may branch on its values: not if it has none, or is being traced or mapped over."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    is_mapped = torch._C._are_functorch_transforms_active()  # noqa: SLF001 - torch has no public test for vmap
    return tensor.numel() > 0 and not is_mapped
