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
from pc_plugins.training.fitting import fit_classifiers
from pc_plugins.training.recipe import Recipe

MULTIPLES = (1 / 3, 1, 3, 9, 27, 81, 243, 729)
"""Of the ratio of real to generated samples, which is the σ that merely undoes their imbalance."""
WIDE_MULTIPLES = tuple(3.0**power for power in range(-1, 10))


class Choice(NamedTuple):
    """What validation found.

    Attributes:
        sigma: The chosen σ, or None without ZLA.
        tried: Validation H by σ.
        scores: The validation scores of the best candidate.
        lost: The share of seen samples that go to an unseen class at the chosen σ.
    """

    sigma: float | None
    tried: dict[str, float]
    scores: Scores
    lost: float


def validate(task: Task, seen: Tensor, recipe: Recipe) -> Choice:
    """Choose σ on a validation task that has its generated samples. A σ that the recipe fixes is the only one tried."""
    sigmas: Sequence[float | None] = _candidates(task, seen, MULTIPLES) if recipe.chooses_sigma else [recipe.sigma]
    classifiers = fit_classifiers(task, seen, sigmas, recipe)

    # Accuracies are float64, which Apple's GPUs lack.
    logits = [classifier(task.test_features).cpu() for classifier in classifiers]
    labels = task.test_labels.cpu()
    seen = seen.cpu()
    accuracy = Accuracy(labels, seen)
    h_values = []
    lost_shares = []
    for candidate_logits in logits:
        predictions = candidate_logits.argmax(1)
        _, _, h = accuracy.accuracies(predictions)
        h_values.append(h)
        lost_shares.append(_lost(predictions, labels, seen))

    best = int(torch.tensor(h_values).argmax())
    step = _step_to_peak(h_values, best)
    sigma = sigmas[best]
    if sigma and step:
        sigma = _rounded(sigma * 3**step)  # each candidate is three times the one before
    return Choice(
        sigma=sigma,
        tried={f"{candidate:g}": round(h, 2) for candidate, h in zip(sigmas, h_values, strict=True) if candidate},
        scores=Scores(logits[best], labels, seen, class_names=task.class_names, captured=True),
        lost=float(np.interp(best + step, range(len(sigmas)), lost_shares)),
    )


def carried_over(choice: Choice, task: Task, seen: Tensor, recipe: Recipe) -> float:
    """Find the σ for another generator than validation had: the one that costs the seen classes as many samples.

    How large σ must be depends on how real the generated samples look, by orders of magnitude. What it costs does not.
    """
    generator = torch.Generator().manual_seed(recipe.seed)
    held = held_out(task.labels, generator) & seen[task.labels]
    sigmas = _candidates(task, seen, WIDE_MULTIPLES)
    lost_shares = []
    for classifier in fit_classifiers(task.with_training_samples(~held), seen, sigmas, recipe):
        predictions = classifier(task.features[held]).argmax(1)
        lost_shares.append(_lost(predictions, task.labels[held], seen))
    rising_shares = np.maximum.accumulate(lost_shares)
    log_sigma = np.interp(choice.lost, rising_shares, np.log(sigmas))
    return _rounded(math.exp(log_sigma))


def _candidates(task: Task, seen: Tensor, multiples: Sequence[float]) -> list[float]:
    """Multiples of the ratio of real to generated samples."""
    ratio = float(task.counts[seen].sum() / task.counts[~seen].sum())
    return [_rounded(ratio * multiple) for multiple in multiples]


def _rounded(sigma: float) -> float:
    """To two significant digits."""
    return float(f"{sigma:.2g}")


def _step_to_peak(values: Sequence[float], best: int) -> float:
    """How far from index `best` the parabola through it and its neighbours has its top; 0 where there is none."""
    if best in (0, len(values) - 1):
        return 0.0
    before, peak, after = values[best - 1 : best + 2]
    bend = 2 * peak - before - after
    return (after - before) / (2 * bend) if bend > 0 else 0.0


def _lost(predictions: Tensor, labels: Tensor, seen: Tensor) -> float:
    """The share of seen samples that go to an unseen class."""
    of_seen_samples = predictions[seen[labels]]
    went_unseen = ~seen[of_seen_samples]
    return float(went_unseen.cpu().double().mean())
