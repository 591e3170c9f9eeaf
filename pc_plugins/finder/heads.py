"""The ways in which a pass's class scores may have been made: one matrix or a mix of two, and a calibration."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.finder.passes import Pass, Place, Shift, tolerance


class Head(NamedTuple):
    """Places in one call, with their weights."""

    parts: tuple[tuple[Place, float], ...]
    lower_is_better: bool = False

    @property
    def place(self) -> Place:
        """The first, which has the target and the width of all."""
        return self.parts[0][0]

    def scores(self, done: Pass) -> Tensor | None:
        """None if the pass never reached it."""
        if not all(place in done.streams for place, _ in self.parts):
            return None
        if len(self.parts) == 1:
            return done.streams[self.place].matrix
        return torch.stack([weight * done.streams[place].matrix for place, weight in self.parts]).sum(0)

    def calibration(self, done: Pass) -> Shift | None:
        """All that had been added to its scores, as one shift."""
        parts = [(done.streams[place].calibration(), weight) for place, weight in self.parts]
        shifts = [(shift, weight) for shift, weight in parts if shift]
        if not shifts:
            return None
        offset = torch.stack([weight * shift.offset for shift, weight in shifts]).sum(0)
        return Shift(offset, shifts[0][0].noise, frozenset().union(*(shift.operands for shift, _ in shifts)))


class Reading(NamedTuple):
    """A head's scores as the evaluator may have judged them."""

    scores: Tensor
    """Higher is better."""
    later: Shift | None
    """What the evaluator added."""
    is_predicted: bool
    """Whether it took the argmax of scores that give the same predictions."""


def _predicted(done: Pass, shape: torch.Size) -> list[Tensor]:
    return [
        stream.matrix for place, stream in done.streams.items() if place.is_prediction and stream.matrix.shape == shape
    ]


def _judged(done: Pass, shape: torch.Size) -> list[Tensor]:
    """Those matrices, turned so that higher is better."""
    streams = {place: stream for place, stream in done.streams.items() if stream.matrix.shape == shape}
    return [one.matrix * (-1 if "min" in place.path else 1) for place, one in streams.items() if place.is_prediction]


def heads_in(done: Pass) -> Iterator[Head]:
    """Each matrix that has labels, and each weighted sum of two results of one call that an argmax was taken of."""
    places = [place for place in done.streams if not place.is_prediction and done.labels(place)]
    for place in places:
        yield Head(((place, 1.0),))
        yield Head(((place, 1.0),), lower_is_better=True)
    results = [place for place in places if place.path.startswith("head.result")]
    for first, second in combinations(results, 2):
        pair = [done.streams[place].matrix for place in (first, second)]
        if first.target == second.target and pair[0].shape == pair[1].shape:
            for predicted in _predicted(done, pair[0].shape):
                weights = _weights(pair, predicted)
                if weights:
                    yield Head(tuple(zip((first, second), weights, strict=True)))


def _weights(pair: list[Tensor], predicted: Tensor) -> list[float] | None:
    """By least squares, apart from an offset for each column. They are rounded as a person would have typed them."""
    parts, target = (
        torch.stack([(one - one.mean(0)).double().flatten() for one in ones], 1) for ones in (pair, [predicted])
    )
    if not (parts.isfinite().all() and target.isfinite().all()) or parts.T.corrcoef()[0, 1].abs() > 0.99999:
        return None
    exact = torch.linalg.lstsq(parts, target).solution[:, 0].tolist()
    for digits in range(1, 8):
        weights = [round(weight, digits) for weight in exact]
        residual = (parts @ parts.new_tensor(weights) - target[:, 0]).abs().max()
        if residual <= tolerance(predicted):
            return weights if all(weights) and sum(weights) > 0 else None
    return None


def readings(head: Head, done: Pass) -> list[Reading]:
    """The scores as they are, and with each calibration that turns them into what an argmax was taken of."""
    scores = head.scores(done)
    if scores is None or scores.isnan().any():
        return []
    sign = -1 if head.lower_is_better else 1
    predicted = _predicted(done, scores.shape)
    found = []
    for matrix in predicted:
        shift = Shift.between(scores, matrix)
        if shift and shift.is_calibration:
            found.append(Reading(sign * matrix.float(), shift, True))
    predictions = (sign * scores).argmax(1)
    agrees = any(predictions.equal(matrix.argmax(1)) for matrix in _judged(done, scores.shape))
    return [*found, Reading(sign * scores.float(), None, agrees)]
