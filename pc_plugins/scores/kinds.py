"""Conversion between logits and the other kinds of score that models return."""

import math
from typing import Literal, get_args

import torch
from torch import Tensor

from pc_plugins.errors import InputError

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
    """The kind that these rows look like. Rows of probabilities may sum to less than 1."""
    values = values.float()
    if values.min() >= 0 and values.sum(-1).max() <= 1.02:
        return "probabilities"
    if values.max() <= 0 and values.logsumexp(-1).abs().median() <= 0.1:
        return "log-probabilities"
    return "logits"


def widen(values: Tensor) -> Tensor:
    """At least single precision."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def to_logits(values: Tensor, kind: Kind, floor: float | None = None) -> Tensor:
    """Finite logits, always in a new tensor. A class with no probability at all gets the logit `floor`."""
    wide = widen(values)
    if kind == "probabilities":
        info = torch.finfo(values.dtype)
        return wide.log().clamp_min(math.log(info.tiny * info.eps) if floor is None else floor)
    if floor is not None:
        return wide.clamp_min(floor)
    lowest = wide.detach().nan_to_num(neginf=math.inf).amin(-1, keepdim=True)
    return wide.clamp_min(lowest - 20)


def from_logits(logits: Tensor, kind: Kind, dtype: torch.dtype) -> Tensor:
    """The inverse of `to_logits`, normalised again."""
    if kind != "logits":
        logits = logits.softmax(-1) if kind == "probabilities" else logits.log_softmax(-1)
    elif dtype.itemsize < 4:
        # Half precision is finest near zero: with the winner there, rounding cannot change the prediction.
        logits = (logits - logits.amax(-1, keepdim=True).detach()).clamp_min(torch.finfo(dtype).min)
    return logits.to(dtype)
