"""The data behind a report's figures."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pc_plugins.evaluation.protocols import Trial
from pc_plugins.methods.offsets import ALPHAS, prior_term
from pc_plugins.scores.accuracy import Accuracy, harmonic
from pc_plugins.scores.scores import Scores

POINTS = 120


def diagnostics(scores: Scores, accuracy: Accuracy, trials: Mapping[str, Trial], folds: Tensor) -> dict[str, Any]:
    curves, confusion = {}, {}
    for name, trial in trials.items():
        curve = accuracy.curve(trial.winners)
        kept = torch.linspace(0, len(curve.U) - 1, POINTS).long()
        curves[name] = {"U": _listed(curve.U[kept]), "S": _listed(curve.S[kept])}
        predicted = trial.winners.predictions()
        outcome = (predicted != accuracy.labels).long() + (scores.seen[predicted] != accuracy.of_seen)
        shares = accuracy.worth.new_zeros(3, 2).index_add_(0, outcome, accuracy.worth)
        confusion[name] = {"seen": _listed(shares[:, 1]), "unseen": _listed(shares[:, 0])}
    priors = _priors(scores, trials, folds) | {"true": _listed(100 * accuracy.counts / scores.rows)}
    return {"curves": curves, "confusion": confusion, "priors": priors, "surface": _surface(scores, accuracy, trials)}


def _listed(values: Tensor) -> list[Any]:
    return [float(f"{value:.4g}") for value in values.tolist()]


def _priors(scores: Scores, trials: Mapping[str, Trial], folds: Tensor) -> dict[str, list[float]]:
    """The mean softmax in percent, of the model itself and under each method's corrections."""
    sums, start, mine = torch.zeros(len(trials) + 1, scores.classes, device=folds.device), 0, scores.shard.mine(folds)
    for block in scores.blocks():
        here = mine[start : (start := start + len(block))]
        sums[0] += block.softmax(1).sum(0)
        for total, trial in zip(sums[1:], trials.values(), strict=True):
            for fold, correction in enumerate(trial.corrections):
                total += correction.apply(block[here == fold]).softmax(1).sum(0)
    return dict(zip(["model", *trials], map(_listed, 100 * scores.shard.total(sums) / scores.rows), strict=True))


def _surface(scores: Scores, accuracy: Accuracy, trials: Mapping[str, Trial]) -> dict[str, Any]:
    """H of prior correction on all rows, over α and β. Where the groups are equally large, γ stands in for β."""
    target = trials["pc"].corrections[0].settings["target"] if "pc" in trials else "frequency"
    target = "frequency" if target == "given" else target
    term, alphas = prior_term(scores, target), ALPHAS[::2]
    curves = [accuracy.curve(scores.shortlist.plus(alpha * term).winners()) for alpha in alphas]
    peaks, width = [curve.best()[1] for curve in curves], scores.shortlist.scale
    gammas = torch.linspace(min(peaks) - width, max(peaks) + width, 41, device=term.device)
    h = [_listed(harmonic(curve.U, curve.S)[torch.searchsorted(curve.margins, gammas)]) for curve in curves]
    per_beta = math.log(int((~scores.seen).sum()) / int(scores.seen.sum()))
    axis = {"name": "β" if per_beta else "γ", "offsets": _listed(gammas / (per_beta or 1))}
    return {"alphas": list(alphas), "H": h, "target": target, **axis}
