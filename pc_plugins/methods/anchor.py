"""`anchor`: the training samples fix the seen classes' Gaussians, and predict those of the unseen ones."""

from dataclasses import replace

from torch import Tensor

from pc_plugins.methods.blend import Blender, Constants, as_affine, check_strength
from pc_plugins.methods.confidence import calibrated
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.embedding import Embedding
from pc_plugins.methods.gaussians import Affine, Gaussians, left_out
from pc_plugins.methods.inductive import OffsetRule
from pc_plugins.methods.match import Matcher
from pc_plugins.methods.offsets import OffsetTuner
from pc_plugins.methods.targets import Target, mix_is_known
from pc_plugins.methods.training_set import TrainingSet
from pc_plugins.scores.scores import Scores

KNOWN_MIX = Constants(rank=256, whitening=0.35, rounds=8, sharpness=14, share=0.7, scarce=2, prior_samples=1)
UNKNOWN_MIX = replace(KNOWN_MIX, whitening=0.3, rounds=4, scarce=6, prior_samples=12, damping=0.2, kept=0.5)
OFFSET = OffsetRule(given_up=0.07, optimism=0.25)
INDUCTIVE_SHARE = 0.6
"""That of the Gaussians which come from the training samples alone."""
FEW = 4.0
"""Spare training samples per class at which that share is halved."""
INDUCTIVE_WHITENING = 0.4
INDUCTIVE_SPREAD = 3.7
"""That of the inductive logits where their probabilities are calibrated."""
SAMPLES_PER_COMPONENT = 4


def anchor(
    scores: Scores,
    *,
    train: Scores,
    features: bool = True,
    strength: float | None = None,
    sharpness: float | None = None,
    gamma: float | None = None,
    target: Target | None = None,
    damping: float | None = None,
    temperature: float | None = None,
) -> Correction:
    """The inductive form, which the samples without labels then update. With few of them it stays as it is."""
    check_strength(strength)
    is_known = mix_is_known(scores, target)
    constants = KNOWN_MIX if is_known else UNKNOWN_MIX
    if not features:
        train = train.without_features()
    embedding, prior, places = _prepared(scores, train, constants.whitening)
    base = prior.logits(scores, places)
    if not is_known:  # scaling to a known mix finds the offset by itself
        base = base.plus(-prior.gamma() * scores.seen)
    blender = Blender(scores, places, base.standardised(), prior.known, constants, sharpness)
    if is_known:
        result, settings, _ = blender.tuned(Matcher(scores, target, damping, gamma), strength)
    else:
        result, settings = blender.untuned(strength, gamma, damping)
    return calibrated(result.correction(embedding, settings), result.logits, scores, temperature)


def inductive_anchor(
    train: Scores, val: Scores | None = None, *, features: bool = True, gamma: float | None = None
) -> Correction:
    """The model's logits, blended with Gaussian classes from the training samples alone."""
    if not features:
        train = train.without_features()
    embedding = _embedding([train], INDUCTIVE_WHITENING)
    prior = _Prior(train, embedding)
    if gamma is None and val is not None:
        _, gamma = OffsetTuner(val, None)(prior.logits(val, embedding(val)).logits.winners())
    elif gamma is None:
        gamma = prior.gamma()
    result = prior.logits(train, prior.places).plus(-gamma * train.seen)
    return calibrated(
        result.correction(embedding, {"gamma": gamma}), result.logits, train, result.logits.scale / INDUCTIVE_SPREAD
    )


def _prepared(scores: Scores, train: Scores, whitening: float) -> tuple[Embedding, "_Prior", Tensor]:
    """The embedding, the prior and the samples' places. Parts of one set share the work."""
    whole, positions = scores.part_of or (scores, slice(None))

    def make() -> tuple[Embedding, _Prior, Tensor]:
        embedding = _embedding([train, whole], whitening)
        return embedding, _Prior(train, embedding), embedding(whole)

    training_set = train.derived("identity", object)  # its copies share that
    reads_features = train.features is not None and whole.features is not None
    embedding, prior, places = whole.derived(("anchor", training_set, reads_features, whitening), make)
    return embedding, prior, places[positions]


def _spare(train: Scores) -> int:
    """The training samples beyond one a class, which alone say how a class varies."""
    assert train.labels is not None
    return train.rows - len(train.labels.unique())


def _embedding(sets: list[Scores], whitening: float) -> Embedding:
    samples = _spare(sets[0]) + sum(scores.rows for scores in sets[1:])
    return Embedding.of(sets, max(1, min(KNOWN_MIX.rank, samples // SAMPLES_PER_COMPONENT)), whitening)


class _Prior:
    """The blend that needs no test sample. An unseen class's mean is only a prediction, so all are given its error."""

    def __init__(self, train: Scores, embedding: Embedding) -> None:
        self.train = train
        self.places = embedding(train)
        self.known = TrainingSet.of(train, self.places)
        covariance = self.known.moments.covariance() + self.known.error
        self.gaussians = Gaussians.of(self.known.means, covariance, KNOWN_MIX.shrinkage)
        spare = _spare(train) / int(train.seen.sum())
        self.share = INDUCTIVE_SHARE * spare / (spare + FEW)
        self._on_train = self.gaussians.logits(self.places, train.shortlist)

    def logits(self, scores: Scores, places: Tensor) -> Affine:
        """Before any offset. Both scales are those of the training samples."""
        return self._blend(scores, self.gaussians.logits(places, scores.shortlist))

    def gamma(self) -> float:
        """From the training samples, each scored by a mean that leaves it out."""
        train = self.train
        assert train.labels is not None
        slots = train.shortlist
        is_own = slots.columns == train.shard.mine(train.labels)[:, None]
        share = is_own * slots.spread(1 / self.known.moments.counts.clamp_min(2))
        values = left_out(self._on_train.logits.values, self.gaussians.shared_term(self.places), share)
        held_out = replace(self._on_train, logits=slots.having(values))
        return OFFSET.gamma(self._blend(train, held_out).logits.winners(), train.labels)

    def _blend(self, scores: Scores, gaussians: Affine) -> Affine:
        own = as_affine(scores, self.places)
        to_training_scale = scores.shortlist.scale / self.train.shortlist.scale
        weight = self.share / self._on_train.logits.scale
        return own.mixed((1 - self.share) * to_training_scale, gaussians, weight)
