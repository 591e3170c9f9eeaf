"""`refine`: samples of one class lie close together in score space, even where their top score is wrong."""

from dataclasses import replace

from torch import Tensor

from pc_plugins.methods.blend import Blender, Constants, as_affine, check_strength, plenty
from pc_plugins.methods.confidence import calibrated
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.embedding import Embedding
from pc_plugins.methods.match import UNTUNED, Matcher, match
from pc_plugins.methods.targets import Target, mix_is_known
from pc_plugins.scores.scores import Scores

KNOWN_MIX = Constants(rank=128, whitening=0.25, rounds=4, sharpness=12, share=0.8, scarce=4, prior_samples=2)
UNKNOWN_MIX = replace(KNOWN_MIX, sharpness=14, share=0.7, scarce=8, prior_samples=6, damping=0.2, kept=0)
SAMPLES_PER_COMPONENT = 8
MEDIAN_SHARE = 0.45
"""Where the class mix is unknown, this share of the seen classes' median lead is taken for the model's bias."""
FEW = 2.0
"""Samples per class at which that share is halved."""


def refine(
    scores: Scores,
    *,
    strength: float | None = None,
    sharpness: float | None = None,
    gamma: float | None = None,
    target: Target | None = None,
    damping: float | None = None,
    temperature: float | None = None,
) -> Correction:
    """`match`, blended with Gaussian classes that are fitted to its own soft assignments."""
    check_strength(strength)
    scores = scores.without_features()
    if not mix_is_known(scores, target):
        return _for_any_mix(scores, strength, sharpness, gamma, damping, temperature)

    def unrefined() -> Correction:
        plain = match(scores, sharpness=sharpness, gamma=gamma, target=target, damping=damping, temperature=temperature)
        return replace(plain, settings={"strength": 0.0, **plain.settings})

    if strength == 0:
        return unrefined()
    matcher = Matcher(scores, target, damping, gamma)
    embedding, places = _embedded(scores, KNOWN_MIX.rank, KNOWN_MIX.whitening)
    blender = Blender(scores, places, as_affine(scores, places), None, KNOWN_MIX, sharpness)
    result, settings, h = blender.tuned(matcher, strength)

    start = blender.base.logits.having(UNTUNED * blender.base.logits.values)
    if strength is None and scores.labels is not None and h < matcher.finish(start, matcher.scale(start)).h:
        return unrefined()
    return calibrated(result.correction(embedding, settings), result.logits, scores, temperature)


def _embedded(scores: Scores, rank: int, whitening: float) -> tuple[Embedding, Tensor]:
    """The embedding, and the samples' places. Parts of one set share the work."""
    whole, positions = scores.part_of or (scores, slice(None))
    embedding = whole.derived(
        ("embedding", rank, whitening), lambda: Embedding.of([whole.without_features()], rank, whitening)
    )
    return embedding, whole.derived(("places", rank, whitening), lambda: embedding(whole))[positions]


def _for_any_mix(
    scores: Scores,
    strength: float | None,
    sharpness: float | None,
    gamma: float | None,
    damping: float | None,
    temperature: float | None,
) -> Correction:
    """Every change shrinks with the number of samples, so that with too few nothing changes."""
    rank = min(UNKNOWN_MIX.rank, scores.rows // SAMPLES_PER_COMPONENT)
    embedding, places = _embedded(scores, max(rank, 1), UNKNOWN_MIX.whitening)
    base = as_affine(scores, places)
    lead = max(0.0, float(base.logits.winners().margin.median()))
    base = base.plus(-MEDIAN_SHARE * plenty(scores, FEW) * lead * scores.seen)
    result, settings = Blender(scores, places, base, None, UNKNOWN_MIX, sharpness).untuned(strength, gamma, damping)
    return calibrated(result.correction(embedding, settings), result.logits, scores, temperature)
