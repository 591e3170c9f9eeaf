"""Columns that stand among the scores but are no class's: ids, folds, predictions and confidences."""

import math

import torch
from torch import Tensor

from pc_plugins.scores.kinds import guess_saved_kind
from pc_plugins.scores.masks import without_masks

ENOUGH = 8
"""Samples. In fewer, a class's scores may look like anything."""
BY_CHANCE = 1e-6


def whole_columns(scores: Tensor) -> Tensor:
    """Mark the columns of whole numbers that are unlike the scores. A class may have 0 throughout, or a mask."""
    is_whole = scores == scores.round()
    counts = (scores != 0) & scores.isfinite()
    candidates = is_whole.all(0) & (scores.amax(0) > 0)
    others = counts & ~is_whole.all(0)
    if not others.any():
        return _beside_votes(scores)
    usual_share = (float(is_whole[others].sum()) + 1) / (int(others.sum()) + 2)
    return candidates & (counts.sum(0) * math.log(usual_share) < math.log(BY_CHANCE)) & (len(scores) >= ENOUGH)


def _beside_votes(votes: Tensor) -> Tensor:
    """Where all scores are whole: an outer column without which each sample has the same total, or an id."""
    is_stray = torch.zeros(votes.shape[1], dtype=torch.bool)
    totals = votes.sum(1)
    for column in (0, -1) if len(votes) >= 4 * ENOUGH else ():
        values = votes[:, column]
        spoils_the_total = len(totals.unique()) > 1 and len((totals - values).unique()) == 1
        is_id = len(values.unique()) == len(values) and len(votes[:, 1:-1].unique()) < len(values) / 2
        is_stray[column] = spoils_the_total or is_id
    return is_stray


def stray_column(column: Tensor, others: Tensor) -> bool:
    """Whether a column is computed from the scores in `others`, as a confidence is."""
    if len(column) < ENOUGH or others.shape[1] < 3 or not column.isfinite().all() or not column.std() > 0:
        return False
    if _completes(column, others):
        return False
    others = without_masks(others)
    confidences = torch.stack(_confidences(others))
    likeness = (
        torch.cat([column[None], others.T[:5], confidences]).corrcoef().abs().nan_to_num()[:, -len(confidences) :]
    )
    of_classes = likeness[1 : -len(confidences)].amax(0)  # scores may all rise and fall together
    least = 0.995 if len(column) >= 4 * ENOUGH else 0.99999
    return bool(((likeness[0] > least) & (of_classes < 0.9)).any())


def _completes(column: Tensor, others: Tensor) -> bool:
    """Whether it gives every sample the same total, as each class of probabilities or of votes does."""
    totals = column + others.sum(1), torch.logaddexp(column, others.logsumexp(1))
    return any(bool(total.std() < 0.05 * column.std()) for total in totals)


def is_out_of_family(column: Tensor, others: Tensor) -> bool:
    """Whether a column's range, level or spread is unlike that of any other. A class may be ruled out throughout."""
    if len(column) < 4 * ENOUGH or others.shape[1] < 2 or _completes(column, others):
        return False
    others = without_masks(others)
    in_unit_range = (others.amin(0) >= 0) & (others.amax(0) <= 1)
    if in_unit_range.all():
        sum_to_1 = (others.sum(1) - 1).abs().max() < 0.02
        return bool(sum_to_1 and column.abs().median() > 0.05)
    if guess_saved_kind(others) == "percentages" or (column <= others.amin(1)).all():
        return False
    if column.min() >= 0 and column.max() <= 1 and in_unit_range.float().mean() < 0.5:
        return True
    always_wins = (column > others.amax(1)).float().mean() > 0.95
    is_one_sided = column.min() >= 0 and (others < 0).float().mean(0).min() > 0.05
    return bool(always_wins or is_one_sided or column.std() < others.std(0).min() / 4)


def _confidences(scores: Tensor) -> list[Tensor]:
    """What people compute from a sample's scores, and save beside them."""
    sums = scores.sum(1)
    is_share = scores.min() >= 0 and sums.max() < 1.1 * sums.min()
    probabilities = scores / sums[:, None] if is_share else scores.softmax(1)
    best, second = scores.topk(2).values.unbind(1)
    likeliest, next_likeliest = probabilities.topk(2).values.unbind(1)
    entropy = torch.special.entr(probabilities).sum(1)
    return [best, best - second, scores.amin(1), scores.logsumexp(1), likeliest, likeliest - next_likeliest, entropy]
