"""Which classes are seen, and where a calibration's amount comes from."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.finder.passes import Pass, Place, Shift
from pc_plugins.finder.reachable import Surroundings
from pc_plugins.scores.classes import seen_mask

_SEEN = re.compile(r"(?<!un)seen|train|base|source")
_UNSEEN = re.compile(r"unseen|novel")
_OFFSET = re.compile(r"bias|gamma|calib|stack|offset|lam")
_COUNT = re.compile(r"(n|num|count)_?(seen|base|train_?class)|(seen|base)\w*_(num|count)")


class Seen(NamedTuple):
    """A mask, and the source text by which an adapter gets it."""

    mask: Tensor
    source: str
    is_literal: bool = False


def _around(done: Pass, place: Place) -> list[Surroundings]:
    return [done.around_heads[place.target], done.around]


def seen_candidates(
    passes: Sequence[Pass], labels: Sequence[Tensor], place: Place, trained: Mapping[int, set[int]]
) -> Iterator[Seen]:
    """What is called so, is the same in every pass, and fits the passes and the labels that the loss has had."""
    by_pass = [dict(_named(done, place)) for done in passes]
    shared = [
        source
        for source, mask in by_pass[0].items()
        if all(source in one and one[source].equal(mask) for one in by_pass)
    ]
    named = [Seen(by_pass[0][source], source) for source in sorted(shared, key=_preference)]
    in_loss = trained.get(place.width, set())
    for candidate in [*named, *_from_partition(labels, place.width, trained, named)]:
        if _divides(candidate.mask, labels) and _fits_the_loss(candidate.mask, in_loss):
            yield candidate


def _divides(seen: Tensor, labels: Sequence[Tensor]) -> bool:
    """Whether both groups were evaluated, and passes that share no class each have one group.

    A list of the seen classes fails this if the repo has renumbered its columns.
    """
    sides = {frozenset(one.tolist()) for one in labels}
    groups = {side: set(seen[sorted(side)].tolist()) for side in sides}
    apart = {side for side in sides for other in sides if side.isdisjoint(other)}
    return len(set.union(*groups.values())) == 2 and all(len(groups[side]) == 1 for side in apart)


def _fits_the_loss(seen: Tensor, in_loss: set[int]) -> bool:
    """The loss has had only seen classes or, with generated samples, all."""
    classes = set(seen.nonzero()[:, 0].tolist())
    return in_loss <= classes or len(in_loss) == len(seen)


def _preference(source: str) -> tuple[bool, bool, bool, int, int]:
    return (
        "lambda" in source,
        "seen" not in source.lower(),
        "class" not in source.lower(),
        source.count("."),
        len(source),
    )


def _named(done: Pass, place: Place) -> Iterator[tuple[str, Tensor]]:
    for around in _around(done, place):
        for path, vector in around.vectors.items():
            name = path.lower()
            if vector.is_floating_point() or not (_SEEN.search(name) or _UNSEEN.search(name)):
                continue
            try:
                mask = seen_mask(vector, place.width)
            except InputError:
                continue
            if not _UNSEEN.search(name):
                yield path, mask
            elif vector.dtype != torch.bool and mask.sum() == len(vector):
                yield f'lambda at: set(range({place.width})) - set(map(int, at.read("{path}")))', ~mask
        for path, number in around.numbers.items():
            if _COUNT.search(path.lower()) and number in range(1, place.width):
                yield f'lambda at: range(at.read("{path}"))', torch.arange(place.width) < number


def _from_partition(
    labels: Sequence[Tensor], width: int, trained: Mapping[int, set[int]], named: Sequence[Seen]
) -> Iterator[Seen]:
    """If the passes divide all classes in two, the seen ones are those of the loss, or as many as are known to be."""
    sides = {frozenset(one.tolist()) for one in labels}
    if len(sides) != 2 or sorted(label for side in sides for label in side) != list(range(width)):
        return
    in_loss = trained.get(width, set())
    counts = {int(one.mask.sum()) for one in named} or (set() if in_loss else set(trained))
    seen = [side for side in sides if in_loss and in_loss <= side] or [side for side in sides if len(side) in counts]
    if len(seen) == 1:
        yield Seen(seen_mask(sorted(seen[0]), width), f"lambda at: {sorted(seen[0])}", is_literal=True)


def amount(shift: Shift | None, seen: Tensor) -> float | None:
    """What a shift adds to the seen columns against the others, or None if it moves other columns."""
    if shift is None:
        return 0.0
    is_high = shift.offset > (shift.offset.min() + shift.offset.max()) / 2
    if not (is_high.equal(seen) or is_high.equal(~seen)):
        return None
    return float(shift.offset[seen].mean() - shift.offset[~seen].mean())


def amount_source(shifts: Mapping[Pass, Shift | None], seen: Tensor, place: Place, roles: int) -> str | None:
    """How an adapter reads each pass's offset on the seen columns: a vector that was added, a number, or a constant.

    `roles` is 1 to look only around the head, and 2 to look around the evaluator too.
    """
    found = [shift for shift in shifts.values() if shift]
    noise = max(shift.noise for shift in found)
    operands = {address for shift in found for address in shift.operands}
    amounts = [amount(shift, seen) or 0.0 for shift in shifts.values()]
    offers = [dict(_offsets(_around(done, place)[:roles], seen, operands)) for done in shifts]
    for source in offers[-1]:
        if all(abs(one.get(source, math.inf) - value) <= noise for one, value in zip(offers, amounts, strict=True)):
            return source
    return f"lambda at: {float(f'{amounts[0]:.4g}')}" if max(amounts) - min(amounts) <= noise else None


def _offsets(surroundings: list[Surroundings], seen: Tensor, operands: set[int]) -> Iterator[tuple[str, float]]:
    """Whatever may hold a calibration, with its amount."""
    for around in surroundings:
        for path, vector in around.vectors.items():
            is_called_so = _OFFSET.search(path.lower()) and "mask" not in path.lower()  # it may be made anew each time
            was_used = around.addresses[path] in operands or not operands or is_called_so
            is_offset = vector.shape == seen.shape and vector.is_floating_point()
            if was_used and is_offset and all(len(vector[group].unique()) == 1 for group in (seen, ~seen)):
                yield path, float(vector[seen][0] - vector[~seen][0])
    for around in surroundings:
        for path, number in around.numbers.items():
            if _OFFSET.search(path.lower()):
                yield f'lambda at: -float(at.read("{path}"))', -number
                yield f'lambda at: float(at.read("{path}"))', number
