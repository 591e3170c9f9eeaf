"""Conversion between logits and the other kinds of score that models return."""

import math
from typing import Literal, get_args

import torch
from torch import Tensor

from pc_plugins.errors import InputError, PatchError

Kind = Literal["logits", "log-probabilities", "probabilities"]
KINDS: tuple[Kind, ...] = get_args(Kind)


def check_kind(kind: str) -> Kind:
    """Return the kind that `kind` spells, allowing for `log_probs` and the like."""
    spelt = "".join(filter(str.isalpha, kind.lower()))
    for known in KINDS:
        if len(spelt) >= 4 and known.replace("-", "").startswith(spelt.removesuffix("s")):
            return known
    raise InputError(f"the kind of scores must be one of {', '.join(KINDS)}, not {kind!r}")


def guess_kind(values: Tensor) -> Kind:
    """The kind that these scores look like. A sample's probabilities may sum to less than 1."""
    values = values.float()
    if values.min() >= 0 and values.sum(-1).max() <= 1.02:
        return "probabilities"
    if values.max() <= 0 and values.logsumexp(-1).abs().median() <= 0.1:
        return "log-probabilities"
    return "logits"


def checked_kind(declared: Kind | None, values: Tensor, *, training: bool) -> Kind:
    """The kind that a patch takes a model's scores for, unless they speak against the declaration."""
    guess = guess_kind(values)
    if declared == "probabilities" and values.min() < 0:
        raise PatchError("the scores were declared as probabilities, but some are negative")
    if declared in (None, "log-probabilities") and guess == "probabilities" and values.sum(-1).max() > 0.98:
        raise PatchError(
            'the model\'s scores look like probabilities: say kind="probabilities" in patch() or in the adapter, '
            'or kind="logits" if they are not'
        )
    # A loss that takes log-probabilities needs them normalised again, and to cross-entropy that makes no difference.
    return declared or (guess if training and guess == "log-probabilities" else "logits")


def widen(values: Tensor) -> Tensor:
    """At least single precision."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def to_logits(values: Tensor, kind: Kind, floor: float | None = None) -> Tensor:
    """Logits, always in a new tensor. If `floor` is given, a class with no probability at all gets that logit."""
    wide = widen(values)
    if kind != "probabilities":
        return wide.clone() if floor is None else wide.masked_fill(wide.isneginf(), floor)
    if floor is None:
        floor = _floor(values.dtype)
    is_zero = wide == 0
    return wide.masked_fill(is_zero, 1).log().masked_fill(is_zero, floor)  # log(0) would give a gradient of NaN


def _floor(dtype: torch.dtype) -> float:
    """In half precision, real probabilities underflow. Otherwise a zero is a mask."""
    if dtype != torch.float16:
        return -math.inf
    return math.log(torch.finfo(dtype).tiny * torch.finfo(dtype).eps)


def from_logits(logits: Tensor, kind: Kind, dtype: torch.dtype) -> Tensor:
    """The inverse of `to_logits`, normalised again."""
    if kind == "probabilities":
        logits = logits.softmax(-1)
    elif kind == "log-probabilities":
        logits = logits.log_softmax(-1)
    elif dtype.itemsize < 4:
        # Half precision is finest near zero: with the winner there, rounding cannot change the prediction.
        logits = (logits - logits.amax(-1, keepdim=True).detach()).clamp_min(torch.finfo(dtype).min)
    return logits.to(dtype)
