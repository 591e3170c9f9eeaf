"""Choosing σ on a task made of training classes alone."""

from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.maths.metrics import Grader
from pc_plugins.maths.scores import Scores
from pc_plugins.maths.task import Task
from pc_plugins.training.classifiers import fit_classifiers
from pc_plugins.training.recipe import Recipe

MULTIPLES = (1 / 3, 1, 3, 9, 27, 81, 243, 729)
"""Of the ratio of real to generated rows, which is the σ that merely undoes their imbalance."""


class Choice(NamedTuple):
    sigma: float | None
    tried: dict[str, float]
    scores: Scores


def validate(task: Task, seen: Tensor, recipe: Recipe) -> Choice:
    """`task` is the validation task with its generated rows. A σ that the recipe fixes is the only one tried."""
    ratio = float(task.counts[seen].sum() / task.counts[~seen].sum())
    searching = recipe.zla and recipe.sigma is None
    sigmas = [float(f"{ratio * multiple:.2g}") for multiple in MULTIPLES] if searching else [recipe.sigma]
    logits = [classifier(task.test_features) for classifier in fit_classifiers(task, seen, sigmas, recipe)]
    grader = Grader(task.test_labels, seen)
    h = [grader.accuracies(z.argmax(1))[2] for z in logits]
    best = int(torch.tensor(h).argmax())
    sigma = sigmas[best]
    if sigma and 0 < best < len(h) - 1 and (bend := 2 * h[best] - h[best - 1] - h[best + 1]) > 0:
        sigma = float(
            f"{sigma * 3 ** ((h[best + 1] - h[best - 1]) / (2 * bend)):.2g}"
        )  # the top of the parabola in log σ
    tried = {f"{s:g}": round(value, 2) for s, value in zip(sigmas, h, strict=True) if s}
    return Choice(sigma, tried, Scores(logits[best], task.test_labels, seen, class_names=task.class_names))
