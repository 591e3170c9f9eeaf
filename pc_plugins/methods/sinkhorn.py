"""Sinkhorn scaling: the per-class bias under which the mean softmax is a given class mix."""

import torch
from torch import Tensor

from pc_plugins.scores.shortlist import Shortlist

STEPS = 1500
MOMENTUM = 0.8
"""At most. Damped scaling converges by itself, and would only swing with so much."""
REACH = 15.0
"""How far a bias may move before the softmax is taken afresh, so that single precision is enough."""


def scaling(
    logits: Shortlist, mix: Tensor, *, damping: float = 1.0, tolerance: float = 1e-4, start: Tensor | None = None
) -> Tensor:
    """Repeat prior correction until the root mean square of its next step, weighted by `mix`, is below `tolerance`.

    A `damping` below 1 raises the column factors to that power at each step, which stops short of the mix.
    """
    bias = torch.zeros_like(mix) if start is None else start
    base = bias
    kernel = logits.plus(base).softmax()
    velocity = torch.zeros_like(mix)
    wanted = mix.log()
    momentum = min(MOMENTUM, (1 - (1 - damping) ** 0.5) ** 2)  # critical for the slowest mode
    for _ in range(STEPS):
        if (bias - base).abs().max() > REACH:
            base = bias
            kernel = logits.plus(base).softmax()
        factors = (bias - base).exp()
        mass = factors * kernel.column_means(1 / kernel.sample_sums(factors))
        aim = damping * (wanted - mass.log() + bias)
        is_listed = mass > 0  # a class without mass is on no shortlist, and its bias stays as it is
        step = torch.where(is_listed, aim - bias, 0)
        step -= is_listed * (mix @ step) / (mix * is_listed).sum()
        weighted = mix * step
        if weighted @ step < tolerance**2:
            break
        # Momentum, dropped whenever it points uphill, cuts the number of steps severalfold.
        if weighted @ velocity > 0:
            step = step + momentum * velocity
        velocity = step.clamp(-REACH, REACH)
        bias = bias + velocity
    return bias
