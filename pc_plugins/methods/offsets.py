"""The methods that add one number to each class: `none`, calibrated stacking and prior correction."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.methods.correction import Correction
from pc_plugins.methods.targets import Target, class_mix, known_target, target_name
from pc_plugins.scores.accuracy import Accuracy, GroupWinners
from pc_plugins.scores.scores import Scores

ALPHAS = tuple(step / 10 for step in range(31))


class OffsetTuner:
    """Chooses the γ that is taken off the seen columns, and says what H it gives."""

    def __init__(self, scores: Scores, given: float | None) -> None:
        self.given = given
        self.accuracy = None if scores.labels is None else Accuracy(scores.labels, scores.seen)

    def __call__(self, winners: GroupWinners, seen_share: float | None = None) -> tuple[float, float]:
        """H and γ. Without labels H is 0, and γ lets `seen_share` of the samples go to seen classes, or else is 0."""
        if self.accuracy and self.given is None:
            return self.accuracy.curve(winners).best()
        if self.accuracy and self.given is not None:
            shifted = winners._replace(margin=winners.margin - self.given)
            return self.accuracy.accuracies(shifted.predictions())[2], self.given
        if self.given is not None:
            return 0.0, self.given
        if seen_share is None:
            return 0.0, 0.0
        return 0.0, float(winners.margin.quantile(1 - seen_share))


def none(scores: Scores) -> Correction:
    """The scores as they are."""
    return Correction(torch.zeros_like(scores.seen, dtype=torch.float))


def cs(scores: Scores, *, gamma: float | None = None, target: Target | None = None) -> Correction:
    """Calibrated stacking: one offset on the seen classes."""
    seen_share = None
    if scores.labels is None and gamma is None:
        seen_share = _seen_share(known_target(scores, target, "cs"), scores)
    _, gamma = OffsetTuner(scores, gamma)(scores.shortlist.winners(), seen_share)
    return Correction(-gamma * scores.seen, settings={"gamma": gamma})


def prior_term(scores: Scores, target: Target) -> Tensor:
    """log(target / prior), where the prior is the model's mean softmax."""
    prior = scores.shortlist.softmax().column_means()
    prior = prior.clamp_min(prior[prior > 0].min())  # 0 is a class on no sample's shortlist
    return class_mix(target, scores).log() - prior.log()


def gamma_per_beta(seen: Tensor) -> float:
    """The offset that β = 1 stands for. It is 0 where the groups are equally large."""
    share = int(seen.sum()) / len(seen)
    return math.log((1 - share) / share)


class _Candidate(NamedTuple):
    h: float
    gamma: float
    alpha: float
    target: Target
    term: Tensor


def pc(
    scores: Scores,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    gamma: float | None = None,
    target: Target | None = None,
    prior: bool = True,
) -> Correction:
    """Prior correction: α log(target / prior) + β log(group's share of the classes). `prior=False` leaves that out."""
    seen = scores.seen
    per_beta = gamma_per_beta(seen)
    if gamma is not None:
        beta = None
    elif beta is not None:
        gamma = beta * per_beta

    if target is None and scores.labels is None and alpha is not None and gamma is not None:
        target = "halves"  # the user has chosen how far to go
    targets = [known_target(scores, target, "pc")]
    is_the_papers_formula = alpha is not None and beta is not None
    if target is None and scores.labels is not None and not is_the_papers_formula:
        targets.append("uniform")
    if alpha is None and scores.labels is None:
        alpha = 1.0
    best = _best_candidate(scores, targets, ALPHAS if alpha is None else (alpha,), gamma, prior)

    if beta is None:
        group_term = -best.gamma * seen
        beta = best.gamma / per_beta if per_beta else None
    else:
        share = int(seen.sum()) / len(seen)
        group_term = beta * torch.where(seen, share, 1 - share).log()
    settings = {"alpha": best.alpha, "beta": beta, "gamma": best.gamma, "target": target_name(best.target)}
    return Correction(best.alpha * best.term + group_term, settings=settings)


def _best_candidate(
    scores: Scores, targets: list[Target], alphas: tuple[float, ...], gamma: float | None, prior: bool
) -> _Candidate:
    tune = OffsetTuner(scores, gamma)
    candidates = []
    for target in targets:
        term = prior_term(scores, target) if prior else class_mix(target, scores).log()
        seen_share = _seen_share(target, scores)
        for alpha in alphas:
            winners = scores.shortlist.plus(alpha * term).winners()
            candidates.append(_Candidate(*tune(winners, seen_share), alpha, target, term))
    return max(candidates, key=lambda candidate: candidate.h)


def _seen_share(target: Target, scores: Scores) -> float:
    return float(class_mix(target, scores)[scores.seen].sum())
