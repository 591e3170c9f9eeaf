"""The data behind a report's figures."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pc_plugins.evaluation.protocols import Trial, by_fold
from pc_plugins.methods.offsets import ALPHAS, gamma_per_beta, prior_term
from pc_plugins.scores.accuracy import Accuracy, harmonic
from pc_plugins.scores.scores import Scores

POINTS = 120


def diagnostics(scores: Scores, accuracy: Accuracy, trials: Mapping[str, Trial], folds: Tensor) -> dict[str, Any]:
    """Plain lists and numbers, ready for JSON."""
    true_shares = _listed(100 * accuracy.counts / scores.rows)
    return {
        "curves": {name: _curve(accuracy, trial) for name, trial in trials.items()},
        "confusion": {name: _confusion(accuracy, trial) for name, trial in trials.items()},
        "priors": _priors(scores, trials, folds) | {"true": true_shares},
        "surface": _surface(scores, accuracy, trials),
    }


def _listed(values: Tensor) -> list[float]:
    return [float(f"{value:.4g}") for value in values.tolist()]


def _curve(accuracy: Accuracy, trial: Trial) -> dict[str, list[float]]:
    curve = accuracy.curve(trial.winners)
    kept = torch.linspace(0, len(curve.U) - 1, POINTS).long()
    return {"U": _listed(curve.U[kept]), "S": _listed(curve.S[kept])}


def _confusion(accuracy: Accuracy, trial: Trial) -> dict[str, list[float]]:
    """For each group, the shares that go to the right class, to another of the group, and to the other group."""
    predicted = trial.winners.predictions()
    is_wrong = predicted != accuracy.labels
    leaves_group = accuracy.seen[predicted] != accuracy.of_seen
    shares = accuracy.worth.new_zeros(3, 2).index_add_(0, is_wrong.long() + leaves_group, accuracy.worth)
    return {"seen": _listed(shares[:, 1]), "unseen": _listed(shares[:, 0])}


def _priors(scores: Scores, trials: Mapping[str, Trial], folds: Tensor) -> dict[str, list[float]]:
    """The mean softmax in percent, of the model itself and under each method's corrections."""
    sums = torch.zeros(len(trials) + 1, scores.classes, device=folds.device)
    folds = scores.shard.mine(folds)
    for span, logits, features in scores.batches():
        sums[0] += logits.softmax(1).sum(0)
        for row, trial in enumerate(trials.values(), 1):
            sums[row] += by_fold(trial.corrections, folds[span], logits, features).softmax(1).sum(0)
    means = 100 * scores.shard.total(sums) / scores.rows
    return dict(zip(["model", *trials], map(_listed, means), strict=True))


def _surface(scores: Scores, accuracy: Accuracy, trials: Mapping[str, Trial]) -> dict[str, Any]:
    """H of prior correction on all samples, over α and β. Where the groups are equally large, γ stands in for β."""
    target = trials["pc"].corrections[0].settings.get("target") if "pc" in trials else None
    if target in (None, "given"):
        target = "frequency"
    term = prior_term(scores, target)
    alphas = ALPHAS[::2]
    curves = [accuracy.curve(scores.shortlist.plus(alpha * term).winners()) for alpha in alphas]

    peaks = [curve.best()[1] for curve in curves]
    width = scores.shortlist.scale
    gammas = torch.linspace(min(peaks) - width, max(peaks) + width, 41)
    h = [_listed(harmonic(curve.U, curve.S)[torch.searchsorted(curve.margins, gammas)]) for curve in curves]
    per_beta = gamma_per_beta(scores.seen)
    return {
        "alphas": list(alphas),
        "H": h,
        "target": target,
        "name": "β" if per_beta else "γ",
        "offsets": _listed(gammas / (per_beta or 1)),
    }
