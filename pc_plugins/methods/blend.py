"""EM for the Gaussian classes on samples without labels, blended with the logits that it starts from."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.methods.gaussians import Affine, Gaussians, Moments, left_out
from pc_plugins.methods.match import UNTUNED, Matcher, check_sharpness, standardised
from pc_plugins.methods.training_set import TrainingSet
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shortlist import Shortlist

STRENGTHS = (0.5, 1.0, 1.2)
"""Candidate multiples of the Gaussians' share for the last round."""


@dataclass(frozen=True)
class Constants:
    """What differs between `refine` and `anchor`, and between a class mix that is known and one that is not."""

    rank: int
    """The most principal components that are kept."""
    whitening: float
    rounds: int
    sharpness: float
    """t, with plenty of samples."""
    share: float
    """The Gaussians' share of the logits, with plenty of samples."""
    scarce: float
    """Samples per class at which that share, and the sharpness beyond `match`'s, are halved."""
    prior_samples: float
    """Each class mean is drawn towards its prior as if by this many samples."""
    shrinkage: float = 0.3
    damping: float = 1.0
    """Of the scaling, where the class mix is unknown and each group is guessed to be half of it."""
    kept: float = 1.0
    """How much of that scaling stays in the result."""


class Blender:
    """Each round fits the Gaussians to soft assignments, scores each sample by means that leave it out, and blends."""

    def __init__(
        self,
        scores: Scores,
        places: Tensor,
        base: Affine,
        known: TrainingSet | None,
        constants: Constants,
        sharpness: float | None,
    ) -> None:
        check_sharpness(sharpness)
        self.scores = scores
        self.places = places
        self.base = base
        self.known = known
        self.constants = constants
        self.scatter = scores.shard.total(places.T @ places)
        self.plenty = plenty(scores, constants.scarce)
        usual_sharpness = UNTUNED + (constants.sharpness - UNTUNED) * self.plenty
        self.sharpness = usual_sharpness if sharpness is None else sharpness

    def fit(self, matcher: Matcher) -> tuple[Affine, Tensor]:
        """The last round's Gaussians, and the bias that scales their blend to the class mix."""
        logits = self.base.logits.having(UNTUNED * self.base.logits.values)
        scaled = matcher.scale(logits)
        for _ in range(self.constants.rounds):
            gaussians = self._gaussians(logits.plus(scaled).softmax())
            logits = self.blended(gaussians, 1.0).logits
            scaled = matcher.scale(logits, scaled)
        return gaussians, scaled

    def blended(self, gaussians: Affine, strength: float) -> Affine:
        """Both at equal scale, with `strength` times the usual share for the Gaussians."""
        share = min(strength * self.constants.share * self.plenty, 1)
        return self.base.mixed(self.sharpness * (1 - share), gaussians, self.sharpness * share / gaussians.logits.scale)

    def tuned(self, matcher: Matcher, strength: float | None) -> tuple[Affine, dict[str, object], float]:
        """For a known class mix: the result, its settings, and its H, which no sample's own weight flatters."""
        gaussians, scaled = self.fit(matcher)
        strengths = STRENGTHS if self.scores.labels is not None else (1.0,)
        tried = []
        for candidate in strengths if strength is None else (strength,):
            blend = self.blended(gaussians, candidate)
            tried.append((blend, candidate, matcher.finish(blend.logits, matcher.scale(blend.logits, scaled))))
        blend, chosen, matched = max(tried, key=lambda trial: trial[2].h)
        settings = {"strength": chosen, "sharpness": self.sharpness, "gamma": matched.gamma, **matcher.settings}
        return blend.plus(matched.bias), settings, matched.h

    def untuned(
        self, strength: float | None, gamma: float | None, damping: float | None
    ) -> tuple[Affine, dict[str, object]]:
        """For an unknown class mix, where scaling to a guess steadies the assignments but little of it may stay."""
        strength = 1.0 if strength is None else strength
        gamma = gamma or 0.0
        matcher = Matcher(self.scores, "halves", self.constants.damping if damping is None else damping, gamma)
        gaussians, scaled = self.fit(matcher)
        bias = self.constants.kept * self.plenty * scaled - gamma * self.scores.seen
        settings = {"strength": strength, "sharpness": self.sharpness, "gamma": gamma, "damping": matcher.damping}
        return self.blended(gaussians, strength).plus(bias), dict(settings)

    @cached_property
    def _directions(self) -> Tensor:
        """For each class, where its logit grows. Without training samples, that is the best guess at its mean."""
        logits = self.base.logits
        centred = logits.having(logits.values - logits.values.mean(1, keepdim=True))
        return torch.nn.functional.normalize(centred.class_sums(self.places))

    def _gaussians(self, assignments: Shortlist) -> Affine:
        counts = assignments.column_means() * assignments.samples
        moments = Moments(counts, assignments.class_sums(self.places), self.scatter)
        if self.known:
            moments = moments.plus(self.known.moments)
            prior = self.known.means
        else:
            prior = self._directions * (moments.sums * self._directions).sum() / counts.sum()
        weight = moments.counts + self.constants.prior_samples
        means = (moments.sums + self.constants.prior_samples * prior) / weight[:, None]
        gaussians = Gaussians.of(means, moments.covariance(), self.constants.shrinkage)

        fitted = gaussians.logits(self.places, assignments)
        share = assignments.values / assignments.spread(weight)
        values = left_out(fitted.logits.values, gaussians.shared_term(self.places), share)
        return replace(fitted, logits=assignments.having(values))


def check_strength(strength: float | None) -> None:
    """Refuse a share for the Gaussians that cannot be."""
    if strength is not None and not 0 <= strength <= 1.25:
        raise InputError(f"strength must lie between 0 and 1.25, not {strength}")


def plenty(scores: Scores, scarce: float) -> float:
    """From 0 with no samples towards 1 with many. It is a half at `scarce` samples per class."""
    return scores.rows / (scores.rows + scarce * scores.classes)


def as_affine(scores: Scores, places: Tensor) -> Affine:
    """The model's own logits, with a spread of 1."""
    weights = places.new_zeros(scores.classes, places.shape[1])
    return Affine(standardised(scores), 1 / scores.shortlist.scale, weights, places.new_zeros(scores.classes))
