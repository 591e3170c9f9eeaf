"""Columns that stand among the scores but are no class's: ids, folds, predictions and confidences."""

import math

import torch
from torch import Tensor

from pc_plugins.scores.kinds import guess_saved_kind

ENOUGH = 8
"""Samples. In fewer, a class's scores may look like anything."""
BY_CHANCE = 1e-6


def stray_column(column: Tensor, others: Tensor) -> str | None:
    """What a column holds, if its values show that it is not a class like those of `others`."""
    if len(column) < ENOUGH or others.shape[1] < 2 or not column.isfinite().all():
        return None
    if holds_whole_numbers(column, others):
        return "whole numbers"
    if others.shape[1] > 2 and column.std() > 0 and any(_is_close(column, one) for one in _confidences(others)):
        return "a confidence"
    return None


def holds_whole_numbers(column: Tensor, others: Tensor) -> bool:
    """Whether it has only whole numbers, where the others have few. A class may have 0 throughout, or a mask."""
    if (column != column.round()).any() or column.max() <= 0:
        return False
    others = others[(others != 0) & others.isfinite()]
    usual_share = (float((others == others.round()).sum()) + 1) / (len(others) + 2)
    return int((column != 0).sum()) * math.log(usual_share) < math.log(BY_CHANCE)


def is_out_of_family(column: Tensor, others: Tensor) -> bool:
    """Whether a column lies between 0 and 1 unlike any other, or spoils probabilities that sum to 1 without it."""
    if len(column) < 4 * ENOUGH or others.shape[1] < 2:
        return False
    in_unit_range = (others.amin(0) >= 0) & (others.amax(0) <= 1)
    if column.min() >= 0 and 0 < column.max() <= 1 and in_unit_range.float().mean() < 0.5:
        return guess_saved_kind(others) != "percentages"
    sums = others.sum(1)
    return bool(in_unit_range.all() and (sums - 1).abs().max() < 0.02 and column.abs().median() > 0.05)


def _confidences(scores: Tensor) -> list[Tensor]:
    """What people compute from a sample's scores, and save beside them."""
    sums = scores.sum(1)
    is_share = scores.min() >= 0 and sums.max() < 1.1 * sums.min()
    probabilities = scores / sums[:, None] if is_share else scores.softmax(1)
    best, second = scores.topk(2).values.unbind(1)
    likeliest, next_likeliest = probabilities.topk(2).values.unbind(1)
    entropy = torch.special.entr(probabilities).sum(1)
    return [best, best - second, scores.amin(1), likeliest, 100 * likeliest, likeliest - next_likeliest, entropy]


def _is_close(column: Tensor, computed: Tensor) -> bool:
    """Within what rounding explains, which is far less than the column varies."""
    return bool(((column - computed).abs() <= 0.1 * column.std()).all())
