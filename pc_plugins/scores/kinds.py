"""Conversion between logits and the other kinds of score that models return."""

import math
from typing import Literal, get_args

import torch
from torch import Tensor

from pc_plugins.errors import InputError, PatchError

Kind = Literal["logits", "log-probabilities", "probabilities", "percentages", "sigmoids", "distances"]
KINDS: tuple[Kind, ...] = get_args(Kind)
RANGES: dict[Kind, tuple[float, float]] = {
    "probabilities": (0, math.inf),
    "percentages": (0, math.inf),
    "sigmoids": (0, 1),
}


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


def guess_saved_kind(values: Tensor) -> Kind:
    """`guess_kind` for scores that a person has saved, which may also be percentages or sigmoids."""
    values = values.float()
    kind = guess_kind(values)
    if kind != "logits" or values.min() < 0:
        return kind
    if _are_rounded_shares(values):
        return "probabilities"
    stand_out = values.sum(-1).max() >= 95 and values.amax(-1).mean() > 150 / values.shape[-1]
    if stand_out and _are_rounded_shares(values / 100):
        return "percentages"
    return "sigmoids" if values.max() <= 1 and _are_squashed(values) else "logits"


def _are_rounded_shares(values: Tensor) -> bool:
    """Whether no sample's values sum to more than 1, but for rounding them to a few decimals."""
    steps = [step for step in (0.1, 0.01, 0.001) if ((values / step).round() - values / step).abs().max() < 0.01]
    rounding = max(steps, default=0) / 2 * (values > 0).sum(-1)
    return bool(values.max() <= 1 and (values.sum(-1) <= 1.02 + rounding).all())


def _are_squashed(values: Tensor) -> bool:
    """Whether values from 0 to 1 are more nearly normal as logits, over a range that similarities do not reach."""
    inner = values[(values > 0) & (values < 1)].double()
    if len(inner) < 8:
        return False
    logits = inner.logit()
    stretch = -(inner * (1 - inner)).log().mean()
    return bool(logits.max() - logits.min() > 5 and logits.std().log() - stretch < inner.std().log())


def check_range(kind: Kind, lowest: float, highest: float) -> None:
    """Refuse values that scores of this kind cannot have."""
    least, most = RANGES.get(kind, (-math.inf, math.inf))
    if lowest < least or highest > most:
        problem = "negative" if lowest < least else f"above {most:g}"
        raise InputError(f"scores were given as {kind}, but some are {problem}")


def checked_kind(declared: Kind | None, values: Tensor, *, training: bool) -> Kind:
    """The kind that a patch takes a model's scores for, unless they speak against the declaration."""
    guess = guess_kind(values)
    if declared in RANGES and values.min() < 0:
        raise PatchError(f"the scores were declared as {declared}, but some are negative")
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
    if kind == "distances":
        return -wide
    if kind == "sigmoids":
        precision = torch.finfo(values.dtype if values.is_floating_point() else wide.dtype)
        return wide.clamp(precision.tiny, 1 - precision.eps / 2).logit()
    if kind == "percentages":
        wide = wide / 100
    elif kind != "probabilities":
        own = wide.clone() if wide is values else wide
        return own if floor is None else own.masked_fill_(own.isneginf(), floor)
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
    elif kind == "percentages":
        logits = 100 * logits.softmax(-1)
    elif kind == "log-probabilities":
        logits = logits.log_softmax(-1)
    elif kind == "sigmoids":  # with the winner at one half, it cannot saturate into a tie
        logits = (logits - logits.amax(-1, keepdim=True).detach()).sigmoid()
    elif kind == "distances":
        logits = logits.amax(-1, keepdim=True).detach() - logits
    elif dtype.itemsize < 4:
        # Half precision is finest near zero: with the winner there, rounding cannot change the prediction.
        logits = (logits - logits.amax(-1, keepdim=True).detach()).clamp_min(torch.finfo(dtype).min)
    return logits.to(dtype)
