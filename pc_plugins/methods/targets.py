"""The class mix that a correction aims at."""

from typing import Any

import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.scores.scores import Scores

Target = Any
"""`frequency`, `uniform`, `halves` (each group half, evenly within it), or one weight per class."""


def class_mix(target: Target, scores: Scores) -> Tensor:
    """A positive share for each class."""
    seen = scores.seen
    if not isinstance(target, str):
        weights = torch.as_tensor(target).to(seen.device).float()
        if weights.shape != seen.shape or not weights.isfinite().all() or weights.min() < 0 or not weights.any():
            raise InputError(f"a target needs {len(seen)} weights, one per class, none negative and not all zero")
    elif target == "frequency":
        if scores.labels is None:
            raise InputError("the frequency target needs labels; use halves, uniform or your own class mix")
        weights = scores.labels.bincount(minlength=len(seen)).float()
    elif target == "uniform":
        weights = torch.ones_like(seen, dtype=torch.float)
    elif target == "halves":
        weights = 1 / torch.where(seen, seen.sum(), (~seen).sum())
    else:
        raise InputError(f"the target must be frequency, uniform, halves or one weight per class, not {target!r}")
    # A class with no rows here may have some later, so it keeps a little mass.
    weights = torch.where(weights > 0, weights, min(weights[weights > 0].min(), weights.sum() / scores.rows) / 2)
    return weights / weights.sum()


def default_target(scores: Scores) -> str:
    return "halves" if scores.labels is None else "frequency"


def target_name(target: Target) -> str:
    return target if isinstance(target, str) else "given"
