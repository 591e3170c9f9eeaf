"""A method's figures: the field's own, in percent, and those that plugins add."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pc_plugins.errors import PluginError, blaming
from pc_plugins.evaluation.protocols import by_fold
from pc_plugins.methods.correction import Correction
from pc_plugins.scores.accuracy import Accuracy, GroupWinners
from pc_plugins.scores.blocks import Stored
from pc_plugins.scores.scores import Metric, Scores


def standard_metrics(accuracy: Accuracy, winners: GroupWinners) -> dict[str, Any]:
    """U, S, H, A, U→U, S→S and AUSUC, and the accuracies per sample."""
    u, s, h = accuracy.accuracies(winners.predictions())
    curve = accuracy.curve(winners)
    seen_share = float(accuracy.of_seen.double().mean())
    of_seen = accuracy.of_seen
    hits = 100 * (winners.predictions() == accuracy.labels).double()
    hits_in_group = 100 * (torch.where(of_seen, winners.seen, winners.unseen) == accuracy.labels).double()
    per_sample = {"U": hits[~of_seen], "S": hits[of_seen], "UU": hits_in_group[~of_seen], "SS": hits_in_group[of_seen]}
    return {
        "U": u,
        "S": s,
        "H": h,
        "A": seen_share * s + (1 - seen_share) * u,
        "UU": float(curve.U[-1]),
        "SS": float(curve.S[0]),
        "AUSUC": curve.area(),
        "accuracy": float(hits.mean()),
        "per_sample": {name: float(values.mean()) for name, values in per_sample.items()},
    }


def plugin_metrics(
    metrics: Mapping[str, Metric], test: Scores, corrections: Sequence[Correction], folds: Tensor
) -> dict[str, float]:
    """Each metric of the test scores, with every sample under the correction of its own fold."""
    if not metrics:
        return {}
    corrected = _corrected(test, corrections, test.shard.mine(folds))
    found = {}
    for name, metric in metrics.items():
        with blaming(f"the metric {name}"):
            found[name] = float(metric(corrected.clone()))
        if not math.isfinite(found[name]):
            raise PluginError(f"the metric {name} must return a finite number, not {found[name]}")
    return found


def _corrected(test: Scores, corrections: Sequence[Correction], folds: Tensor) -> Scores:
    """Scores on disk stay there. Those on several ranks are brought together, since a metric needs all samples."""

    def read(start: int, stop: int) -> Tensor:
        features = None if test.features is None else test.features[start:stop]
        return by_fold(corrections, folds[start:stop], test.logits[start:stop], features)

    logits: Tensor | Stored
    if isinstance(test.logits, Stored):
        logits = Stored(test.logits.shape, read)
    else:
        logits = test.shard.gather(read(0, len(folds)))
    return Scores(logits, test.labels, test.seen, class_names=test.class_names, train_counts=test.train_counts)
