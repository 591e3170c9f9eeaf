"""The methods that add one number to each class: `none`, calibrated stacking and prior correction."""

import math

import torch
from torch import Tensor

from pc_plugins.methods.correction import Correction
from pc_plugins.methods.targets import Target, class_mix, default_target, target_name
from pc_plugins.scores.accuracy import Accuracy
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shortlist import GroupWinners

ALPHAS = tuple(step / 10 for step in range(31))


class Offset:
    """Chooses the γ that is taken off the seen columns, and says what H it gives."""

    def __init__(self, scores: Scores, given: float | None) -> None:
        self.given = given
        self.accuracy = None if scores.labels is None else Accuracy(scores.labels, scores.seen)

    def __call__(self, winners: GroupWinners, seen_share: float | None = None) -> tuple[float, float]:
        """Without labels H is unknown, and γ lets `seen_share` of the rows go to seen classes, or else is 0."""
        if self.accuracy and self.given is None:
            return self.accuracy.curve(winners).best()
        if self.given is not None:
            shifted = winners._replace(margin=winners.margin - self.given)
            return self.accuracy.accuracies(shifted.predictions())[2] if self.accuracy else 0.0, self.given
        return 0.0, 0.0 if seen_share is None else float(winners.margin.quantile(1 - seen_share))


def none(scores: Scores) -> Correction:
    """The scores as they are."""
    return Correction(torch.zeros_like(scores.seen, dtype=torch.float))


def cs(scores: Scores, *, gamma: float | None = None, target: Target = "halves") -> Correction:
    """Calibrated stacking: one offset on the seen classes."""
    share = float(class_mix(target, scores)[scores.seen].sum()) if scores.labels is None else None
    gamma = Offset(scores, gamma)(scores.shortlist.winners(), share)[1]
    return Correction(-gamma * scores.seen, settings={"gamma": gamma})


def prior_term(scores: Scores, target: Target) -> Tensor:
    """log(target / prior), where the prior is the model's mean softmax."""
    prior = scores.shortlist.softmax().column_means()
    return class_mix(target, scores).log() - prior.clamp_min(prior[prior > 0].min()).log()  # 0: on no row's shortlist


def pc(
    scores: Scores,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    gamma: float | None = None,
    target: Target | None = None,
) -> Correction:
    """Prior correction: α log(target / prior) + β log(group's share of the classes)."""
    seen = scores.seen
    share = float(seen.double().mean())
    per_beta = math.log((1 - share) / share)  # β is γ in other units
    literal = gamma is None and beta is not None
    offset = Offset(scores, gamma if gamma is not None or beta is None else beta * per_beta)
    targets = [default_target(scores) if target is None else target]
    if target is None and offset.accuracy and not (alpha is not None and literal):
        targets.append("uniform")
    tried = []
    for aim in targets:
        term, seen_share = prior_term(scores, aim), float(class_mix(aim, scores)[seen].sum())
        for a in [alpha] if alpha is not None else ALPHAS if offset.accuracy else [1.0]:
            tried.append((*offset(scores.shortlist.plus(a * term).winners(), seen_share), a, aim, term))
    _, gamma, alpha, target, term = max(tried, key=lambda trial: trial[0])
    groups = beta * torch.where(seen, share, 1 - share).log() if literal and beta is not None else -gamma * seen
    if not literal:
        beta = gamma / per_beta if per_beta else None
    settings = {"alpha": alpha, "beta": beta, "gamma": gamma, "target": target_name(target)}
    return Correction(alpha * term + groups, settings=settings)
