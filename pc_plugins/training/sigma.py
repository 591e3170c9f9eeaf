"""Choosing σ on a task made of training classes alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pc_plugins.files.task import Task, held_out
from pc_plugins.scores.accuracy import Accuracy
from pc_plugins.scores.scores import Scores
from pc_plugins.training.classifiers import fit_classifiers
from pc_plugins.training.recipe import Recipe

MULTIPLES = (1 / 3, 1, 3, 9, 27, 81, 243, 729)
"""Of the ratio of real to generated rows, which is the σ that merely undoes their imbalance."""
WIDE_MULTIPLES = tuple(3.0**power for power in range(-1, 10))


class Choice(NamedTuple):
    sigma: float | None
    tried: dict[str, float]
    """Validation H by σ."""
    scores: Scores
    lost: float
    """The share of seen rows that go to an unseen class at that σ."""


def _candidates(task: Task, seen: Tensor, multiples: Sequence[float]) -> list[float]:
    ratio = float(task.counts[seen].sum() / task.counts[~seen].sum())
    return [_rounded(ratio * multiple) for multiple in multiples]


def _rounded(sigma: float) -> float:
    return float(f"{sigma:.2g}")


def validate(task: Task, seen: Tensor, recipe: Recipe) -> Choice:
    """`task` is the validation task with its generated rows. A σ that the recipe fixes is the only one tried."""
    sigmas: Sequence[float | None] = _candidates(task, seen, MULTIPLES) if recipe.chooses_sigma else [recipe.sigma]
    logits = [classifier(task.test_features) for classifier in fit_classifiers(task, seen, sigmas, recipe)]
    accuracy = Accuracy(task.test_labels, seen)
    h = [accuracy.accuracies(z.argmax(1))[2] for z in logits]
    best = int(torch.tensor(h).argmax())
    sigma, step = sigmas[best], 0.0
    if sigma and 0 < best < len(h) - 1 and (bend := 2 * h[best] - h[best - 1] - h[best + 1]) > 0:
        step = (h[best + 1] - h[best - 1]) / (2 * bend)  # to the top of the parabola, in log σ
        sigma = _rounded(sigma * 3**step)
    lost = float(np.interp(best + step, range(len(h)), [_lost(z, task.test_labels, seen) for z in logits]))
    tried = {f"{s:g}": round(value, 2) for s, value in zip(sigmas, h, strict=True) if s}
    return Choice(sigma, tried, Scores(logits[best], task.test_labels, seen, class_names=task.class_names), lost)


def _lost(logits: Tensor, labels: Tensor, seen: Tensor) -> float:
    """The share of seen rows that go to an unseen class."""
    return float((~seen[logits.argmax(1)])[seen[labels]].double().mean())


def carried_over(choice: Choice, task: Task, seen: Tensor, recipe: Recipe) -> float:
    """The σ for rows from another generator than validation had: the one that costs the seen classes as many rows.

    How large σ must be depends on how real the generated rows look, by orders of magnitude. What it costs does not.
    """
    held = held_out(task.labels, torch.Generator().manual_seed(recipe.seed)) & seen[task.labels]
    sigmas = _candidates(task, seen, WIDE_MULTIPLES)
    classifiers = fit_classifiers(task.training_rows(~held), seen, sigmas, recipe)
    lost = [_lost(classifier(task.features[held]), task.labels[held], seen) for classifier in classifiers]
    return _rounded(math.exp(np.interp(choice.lost, np.maximum.accumulate(lost), np.log(sigmas))))
