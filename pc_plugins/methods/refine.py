"""`refine`: samples of one class lie close together in score space, even where their top score is wrong."""

from dataclasses import replace

from pc_plugins.errors import InputError
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.discriminant import Discriminant, Linear
from pc_plugins.methods.match import UNTUNED, Matcher, match, standardised
from pc_plugins.methods.targets import Target
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shortlist import Shortlist

ROUNDS = 4
SHARPNESS = 12.0
BLEND = 0.8
"""The discriminant's share with plenty of samples."""
SCARCE = 4.0
"""Samples per class at which that share, and the sharpness beyond `match`'s, are halved."""
STRENGTHS = (0.5, 1.0, 1.2)
"""Candidate multiples of that share for the last round. Strength 0 is `match`."""


def refine(
    scores: Scores,
    *,
    strength: float | None = None,
    sharpness: float | None = None,
    gamma: float | None = None,
    target: Target | None = None,
    damping: float | None = None,
) -> Correction:
    """`match`, blended with a linear discriminant that is fitted to its own soft assignments."""
    if strength is not None and not 0 <= strength <= 1 / BLEND:
        raise InputError(f"strength must lie between 0 and {1 / BLEND}, not {strength}")
    if strength == 0:
        plain = match(scores, sharpness=sharpness, gamma=gamma, target=target, damping=damping)
        return replace(plain, settings={"strength": 0.0, **plain.settings})
    matcher = Matcher(scores, target, damping, gamma)
    unit = standardised(scores)
    plenty = scores.rows / (scores.rows + SCARCE * scores.classes)
    t = UNTUNED + (SHARPNESS - UNTUNED) * plenty if sharpness is None else sharpness

    def blended(linear: Linear, share: float) -> Shortlist:
        return unit.having(t * (1 - share) * unit.values + t * share / linear.logits.scale * linear.logits.values)

    discriminant = Discriminant(scores)
    logits = unit.having(UNTUNED * unit.values)
    scaled = matcher.scale(logits)
    unrefined = matcher.finish(logits, scaled)
    for _ in range(ROUNDS):
        linear = discriminant.fit(logits.plus(scaled).softmax())
        logits = blended(linear, BLEND * plenty)
        scaled = matcher.scale(logits, scaled)

    # Every sample's discriminant scores come from the other folds, so this H is free of the fit's optimism.
    tried = {}
    for candidate in _strengths(strength, scores):
        logits = blended(linear, candidate * BLEND * plenty)
        tried[candidate] = matcher.finish(logits, matcher.scale(logits, scaled))
    chosen = max(tried, key=lambda candidate: tried[candidate].h)
    best = tried[chosen]
    if strength is None and best.h < unrefined.h:
        return refine(scores, strength=0, sharpness=sharpness, gamma=gamma, target=target, damping=damping)

    share = chosen * BLEND * plenty
    weight = t * share / linear.logits.scale
    return Correction(
        bias=best.bias + weight * linear.bias,
        scale=t * (1 - share) / scores.shortlist.scale,
        project=discriminant.project,
        expand=weight * linear.expand,
        settings={"strength": chosen, "sharpness": t, "gamma": best.gamma, **matcher.settings},
    )


def _strengths(given: float | None, scores: Scores) -> tuple[float, ...]:
    if given is not None:
        return (given,)
    return (1.0,) if scores.labels is None else STRENGTHS
