"""`match`: prior correction repeated to its fixed point, at a tuned temperature."""

from typing import NamedTuple

from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.methods.confidence import calibrated
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.offsets import OffsetTuner
from pc_plugins.methods.sinkhorn import scaling
from pc_plugins.methods.targets import Target, class_mix, known_target, target_name
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shortlist import Shortlist

SHARPNESS = (2.0, 4.0, 8.0, 16.0)
"""Candidates for t, in units of one over the spread of the scores."""
UNTUNED = 6.0
DAMPING = 0.8
"""For a class mix that is a guess."""
ROUGH = 0.02
"""The tolerance of scaling while searching."""


class Matched(NamedTuple):
    """The final bias, with the γ in it and the H that it gives."""

    h: float
    gamma: float
    bias: Tensor


class Matcher:
    """Scales scores to one class mix, and tunes the offset that follows."""

    def __init__(self, scores: Scores, target: Target | None, damping: float | None, gamma: float | None) -> None:
        target = known_target(scores, target, "match")
        if damping is None:
            damping = DAMPING if target_name(target) == "halves" else 1.0
        if not 0 < damping <= 1:
            raise InputError(f"damping must be above 0 and at most 1, not {damping}")
        self.mix = class_mix(target, scores)
        self.damping = damping
        self.tune = OffsetTuner(scores, gamma)
        self.seen = scores.seen
        self.settings = {"target": target_name(target), "damping": damping}

    def scale(self, logits: Shortlist, start: Tensor | None = None, tolerance: float = ROUGH) -> Tensor:
        """The bias under which the mean softmax is the class mix."""
        return scaling(logits, self.mix, damping=self.damping, tolerance=tolerance, start=start)

    def finish(self, logits: Shortlist, scaled: Tensor) -> Matched:
        """H weighs classes equally, so Bayes' rule divides the class mix out again."""
        bias = scaled - self.mix.log()
        h, gamma = self.tune(logits.plus(bias).winners())
        return Matched(h, gamma, bias - gamma * self.seen)


def check_sharpness(sharpness: float | None) -> None:
    """Refuse one that would erase the scores, or reverse them."""
    if sharpness is not None and sharpness <= 0:
        raise InputError(f"sharpness must be above 0, not {sharpness}")


def standardised(scores: Scores) -> Shortlist:
    """The scores with a spread of 1, each sample's best at 0."""
    logits = scores.shortlist
    return logits.having((logits.values - logits.values.amax(1, keepdim=True)) / logits.scale)


def match(
    scores: Scores,
    *,
    sharpness: float | None = None,
    gamma: float | None = None,
    target: Target | None = None,
    damping: float | None = None,
    temperature: float | None = None,
) -> Correction:
    """Prior correction repeated until the mean softmax is the class mix."""
    check_sharpness(sharpness)
    matcher = Matcher(scores, target, damping, gamma)
    unit = standardised(scores)
    aim = matcher.mix.cpu().numpy().tobytes(), matcher.damping  # `refine` and the folds ask for the same fit again
    if sharpness is None and scores.labels is not None:
        sharpness = scores.derived(("sharpness", aim, gamma), lambda: _best_sharpness(matcher, unit))
    elif sharpness is None:
        sharpness = UNTUNED
    logits = unit.having(sharpness * unit.values)
    scaled = scores.derived(("scaling", aim, sharpness), lambda: matcher.scale(logits, tolerance=1e-3))
    matched = matcher.finish(logits, scaled)
    settings = {"sharpness": sharpness, "gamma": matched.gamma, **matcher.settings}
    correction = Correction(matched.bias, sharpness / scores.shortlist.scale, settings=settings)
    return calibrated(correction, logits.plus(matched.bias), scores, temperature)


def _best_sharpness(matcher: Matcher, unit: Shortlist) -> float:
    h = {}
    per_unit: Tensor | None = None  # the last candidate's bias is a good start for the next
    for t in SHARPNESS:
        logits = unit.having(t * unit.values)
        per_unit = matcher.scale(logits, start=None if per_unit is None else t * per_unit) / t
        h[t] = matcher.finish(logits, t * per_unit).h
    return max(h, key=h.__getitem__)
