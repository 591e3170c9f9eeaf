"""Whether scores make sense as they were read, or a simple other reading is far better.

A model that is at chance may still send each class to a column of its own choosing. So the evidence is counted in
classes, and not only in samples.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.errors import InputError, some
from pc_plugins.scores.blocks import BLOCK, Stored
from pc_plugins.scores.classes import agreed, rank_in_class
from pc_plugins.scores.kinds import guess_saved_kind
from pc_plugins.scores.masks import without_masks
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.strays import stray_column, whole_columns

BY_CHANCE = 1e-4
"""How often a model that is at chance may seem to favour a given other reading."""
PIECES = 50
"""A large matrix is judged by this many runs of samples, from all over it."""
MASK_GAP = 5.0
"""How many times their usual spread a group's scores lie below the other's, where they are masked."""


class Reading(NamedTuple):
    """Another way to read the scores: the column of each label, and whether lower scores are better."""

    columns: Tensor
    advice: str
    sign: int = 1


def check_plausible(scores: Scores) -> None:
    """Refuse scores that contradict themselves, leak their labels, or were evidently misread."""
    if scores.shard.held is not None:  # captured on several ranks, which must not judge differently
        return
    logits, labels = some_samples(scores.logits, scores.labels)
    if labels is not None:
        _check_groups_compete(scores, logits, labels)
    if scores.captured:
        return
    if scores.train_counts is not None:
        agreed({"train_counts": scores.train_counts.cpu() > 0, "seen": scores.seen.cpu()}, scores.names)
    _check_columns(scores, logits)
    evidence = None if labels is None else Evidence(logits, labels)
    _check_kind(scores, logits, evidence)
    if evidence:
        _check_readings(scores, evidence)
    if labels is not None:
        _check_order(scores, logits, labels)


def some_samples(logits: Tensor | Stored, labels: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Enough samples to judge by, from all over the scores, on the CPU."""
    samples, classes = logits.shape
    most = max(4, BLOCK // classes // PIECES)
    length = max(min(20, most), most // 4)
    spans = [slice(start, start + length) for start in range(0, samples, max(length, samples // PIECES))]
    taken = torch.cat([logits[span] for span in spans]).cpu()
    return taken, None if labels is None else torch.cat([labels[span] for span in spans]).cpu()


def _check_groups_compete(scores: Scores, logits: Tensor, labels: Tensor) -> None:
    """A group that is ruled out for exactly the other group's samples tells each sample's true group."""
    seen = scores.seen.cpu()
    of_seen = seen[labels]
    if min(int(of_seen.sum()), int((~of_seen).sum())) < 5 or (logits.argmax(1) == labels).all():
        return
    if logits.topk(2).values[:, 1].equal(logits.amin(1)):  # only the top class is marked
        return
    for group, name, other in (seen, "seen", "unseen"), (~seen, "unseen", "seen"):
        if _is_ruled_out(logits[:, group], logits[:, ~group]).equal(~group[labels]):
            raise InputError(
                f"{scores.name}: the scores mask the {name} classes for every sample of the {other} ones and for no "
                "other, which gives each sample's group away: save them from before the mask, where all classes compete"
            )


def _is_ruled_out(group: Tensor, rest: Tensor) -> Tensor:
    """For each sample, whether the group's scores are one filler, or lie far below all others."""
    highest = group.amax(1)
    is_filler = (highest == group.amin(1)) & (group.shape[1] > 1)
    spread = torch.cat([group - highest[:, None], rest - rest.amax(1, keepdim=True)], 1).amin(1).neg()
    usual_spread = spread[spread.isfinite()].median().nan_to_num(0)
    return is_filler | (rest.amin(1) - highest > MASK_GAP * usual_spread) | highest.isneginf()


def _check_columns(scores: Scores, logits: Tensor) -> None:
    few = logits[:: max(1, len(logits) // 500)]
    strays = dict.fromkeys(whole_columns(few).nonzero()[:, 0].tolist(), "holds whole numbers")
    for column, others in (0, few[:, 1:]), (scores.classes - 1, few[:, :-1]):
        has_no_samples = scores.labels is not None and column not in scores.labels
        if stray_column(few[:, column], others):
            strays[column] = "holds a confidence"
        elif has_no_samples and len(few) > 30 and (few[:, column] > others.amax(1)).float().mean() > 0.95:
            strays.setdefault(column, "has no samples, yet nearly always has the top score")
    for column, what in strays.items():
        raise InputError(f"{scores.name}: column {scores.names[column]} {what}, so it is no class: remove it")


def _check_kind(scores: Scores, logits: Tensor, evidence: "Evidence | None") -> None:
    """Noise between 0 and 1 looks like sigmoids too, so those count only if the model has learnt something."""
    if scores.kind is not None or len(logits) < 20:
        return
    guess = guess_saved_kind(logits)
    is_normalised = guess in ("probabilities", "percentages") and logits.sum(1).median() > 0.9
    if is_normalised or (guess == "sigmoids" and evidence and evidence.supports(torch.arange(scores.classes))):
        raise InputError(
            f'{scores.name}: the scores look like {guess}: say kind="{guess}", or kind="logits" if they are not'
        )


class Evidence:
    """Which column the samples of each class favour, once the model's liking for some columns is taken out."""

    def __init__(self, logits: Tensor, labels: Tensor) -> None:
        self.present, self._place = labels.unique(return_inverse=True)
        self._labels = labels
        scores = without_masks(logits)
        scores = scores - scores.mean(1, keepdim=True)
        self._scores = scores - self._class_means(scores, self._place).mean(0)
        self._means = self._class_means(self._scores, self._place)
        self._favourites: dict[int, Tensor] = {}

    def _class_means(self, scores: Tensor, place: Tensor) -> Tensor:
        sums = scores.new_zeros(len(self.present), scores.shape[1]).index_add_(0, place, scores)
        return sums / place.bincount(minlength=len(self.present)).clamp_min(1)[:, None]

    def favourites(self, sign: int = 1) -> Tensor:
        """The column with the highest mean score, or the lowest, for each class that is present."""
        if sign not in self._favourites:
            self._favourites[sign] = (sign * self._means).argmax(1)
        return self._favourites[sign]

    def supports(self, columns: Tensor, sign: int = 1, *, against: Tensor | None = None) -> bool:
        """Whether the labels belong to these columns beyond doubt, judged where `against` has other columns."""
        differs = torch.ones_like(self.present, dtype=torch.bool)
        if against is not None and sign > 0:
            differs = columns[self.present] != against[self.present]
        hits = int((self.favourites(sign) == columns[self.present])[differs].sum())
        rival_hits = 0 if against is None else int((self.favourites() == against[self.present])[differs].sum())
        classes = int(differs.sum())
        width = self._scores.shape[1]
        is_unanimous = hits == classes and 2 * classes > len(self.present)
        if hits <= 4 * rival_hits or not (is_unanimous or binomial_tail(hits, classes, 1 / width) < BY_CHANCE):
            return False
        counted = differs[self._place]
        predictions = (sign * self._scores[counted]).argmax(1)
        expected = columns[self._labels[counted]]
        chance = float((predictions.bincount(minlength=width)[expected.clamp(0, width - 1)] / len(expected)).mean())
        return binomial_tail(int((predictions == expected).sum()), len(expected), chance) < BY_CHANCE

    def is_another_order(self) -> bool:
        """Whether the classes favour columns of their own, far more than random choices would, but not theirs."""
        favourites = self.favourites()
        classes = len(favourites)
        width = self._scores.shape[1]
        distinct = len(favourites.unique())
        if classes < 8 or 4 * int((favourites == self.present).sum()) > classes:
            return False
        missed = (1 - 1 / width) ** classes
        variance = width * missed + width * (width - 1) * (1 - 2 / width) ** classes - (width * missed) ** 2
        excess = (distinct - width * (1 - missed)) / math.sqrt(max(variance, 1e-9))
        is_one_to_one = distinct == width or excess > 4.5 or (excess > 2 and classes > 15 and self._symmetry() > 0.5)
        if not is_one_to_one:
            return False
        is_odd = rank_in_class(self._place) % 2 == 1
        halves = [self._class_means(self._scores[half], self._place[half]).argmax(1) for half in (is_odd, ~is_odd)]
        return 2 * int((halves[0] == halves[1]).sum()) > classes

    def _symmetry(self) -> float:
        """A trained model confuses similar classes both ways: the correlation of the two, under the favoured order."""
        favourites = self.favourites()
        confusion = self._means[:, favourites]
        pairs = favourites[:, None] != favourites
        return float(torch.stack([confusion[pairs], confusion.T[pairs]]).corrcoef()[0, 1])


def binomial_tail(hits: int, tries: int, chance: float) -> float:
    """The probability of at least so many hits."""
    if hits <= tries * chance:
        return 1.0
    binomial = torch.distributions.Binomial(tries, torch.tensor(chance, dtype=torch.float64))
    return float(binomial.log_prob(torch.arange(hits, tries + 1, dtype=torch.float64)).exp().sum())


def _check_readings(scores: Scores, evidence: Evidence) -> None:
    as_read = torch.arange(scores.classes)
    problem = f"{scores.name}: the scores make no sense as they were read"
    for reading in _other_readings(scores):
        if evidence.supports(reading.columns, reading.sign, against=as_read):
            raise InputError(f"{problem}, but do if {reading.advice}")


def _check_order(scores: Scores, logits: Tensor, labels: Tensor) -> None:
    """Among all columns, and among those of each group."""
    seen = scores.seen.cpu()
    for group, what in (torch.ones_like(seen), "the"), (seen, "the seen"), (~seen, "the unseen"):
        columns = group.nonzero()[:, 0]
        samples = group[labels]
        if len(columns) < 8 or not samples.any():
            continue
        evidence = Evidence(logits[samples][:, group], (group.cumsum(0) - 1)[labels[samples]])
        if evidence.is_another_order():
            pairs = zip(columns[evidence.present].tolist(), columns[evidence.favourites()].tolist(), strict=True)
            listed = some((f"label {label} in column {column}" for label, column in pairs), 3)
            raise InputError(
                f"{scores.name}: the scores make no sense as they were read: {what} columns are in another order than "
                f"the labels, with {listed}"
            )


def _other_readings(scores: Scores) -> Iterator[Reading]:
    columns = torch.arange(scores.classes)
    if scores.kind == "distances":
        yield Reading(columns, "higher scores are better: leave out --kind distances", sign=-1)
    else:
        yield Reading(columns, 'lower scores are better: say --kind distances (kind="distances")', sign=-1)
    yield Reading(columns - 1, "each label is 1 too high: say --base 1, or subtract 1 from the labels")
    yield Reading(columns + 1, "each label is 1 too low: say --base 0, or remove a first column that is no class")

    seen = scores.seen.cpu()
    orders = {
        "with the seen classes first": (~seen).int().argsort(stable=True),
        "with the unseen classes first": seen.int().argsort(stable=True),
        "in the order of the class numbers as text": _order([str(column) for column in range(scores.classes)]),
        "in the order of the class names": _order(scores.names),
    }
    for how, order in orders.items():
        yield Reading(order.argsort(), f"the columns are arranged {how}, and the labels are not: put both in one order")
        yield Reading(order, f"the labels are numbered {how}, and the columns are not: put both in one order")


def _order(names: tuple[str, ...] | list[str]) -> Tensor:
    return torch.tensor(sorted(range(len(names)), key=names.__getitem__))
