"""The class mix that a correction aims at."""

import torch
from torch import Tensor

from pc_plugins.errors import InputError, NotApplicable
from pc_plugins.scores.classes import Array
from pc_plugins.scores.scores import Scores

Target = str | Array
"""`frequency`, `uniform`, `halves` (each group half, evenly within it), or one weight per class."""


def class_mix(target: Target, scores: Scores) -> Tensor:
    """A positive share for each class."""
    weights = _weights(target, scores)
    # A class with no samples here may have some later, so it keeps a little mass.
    least = min(weights[weights > 0].min(), weights.sum() / scores.rows) / 2
    weights = torch.where(weights > 0, weights, least)
    return weights / weights.sum()


def _weights(target: Target, scores: Scores) -> Tensor:
    seen = scores.seen
    if not isinstance(target, str):
        weights = torch.as_tensor(target).float().to(seen.device)
        if weights.shape != seen.shape or not weights.isfinite().all() or weights.min() < 0 or not weights.any():
            raise InputError(f"a target needs {len(seen)} weights, one per class, none negative and not all zero")
        return weights
    if target == "frequency":
        if scores.labels is None:
            raise InputError("the frequency target needs labels; use halves, uniform or your own class mix")
        return scores.labels.bincount(minlength=len(seen)).float()
    if target == "uniform":
        return torch.ones_like(seen, dtype=torch.float)
    if target == "halves":
        return 1 / torch.where(seen, seen.sum(), (~seen).sum())
    raise InputError(f"the target must be frequency, uniform, halves or one weight per class, not {target!r}")


def mix_is_known(scores: Scores, target: Target | None) -> bool:
    """From the labels, or because the user has said."""
    return scores.labels is not None or target is not None


def known_target(scores: Scores, target: Target | None, method: str) -> Target:
    """For a method that does harm under a wrong guess of the class mix."""
    if not mix_is_known(scores, target):
        train = "" if method == "match" else "the model's scores on its training samples (--train), "
        raise NotApplicable(
            f"without labels, {method} can do worse than no correction. Give it {train}labelled validation scores "
            "(--val) or the class mix (--target), or use refine, which needs none of these"
        )
    return "frequency" if target is None else target


def target_name(target: Target) -> str:
    """What a correction's settings record."""
    return target if isinstance(target, str) else "given"
