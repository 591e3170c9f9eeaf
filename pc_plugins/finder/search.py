"""The head that reproduces an evaluator's figures, proved on an evaluation that did not choose it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from torch import Tensor

from pc_plugins.errors import PatchError, some
from pc_plugins.finder.figures import Match, is_above_chance, match
from pc_plugins.finder.groups import Seen, amount, seen_candidates
from pc_plugins.finder.heads import Head, Reading, heads_in, readings
from pc_plugins.finder.passes import Labels, Pass


class Unproved(PatchError):
    """No draft can be vouched for. The message says what is missing."""


class Fit(NamedTuple):
    """How a head's scores give at least one figure of a pass."""

    done: Pass
    reading: Reading
    where: Labels
    labels: Tensor
    match: Match


@dataclass(frozen=True)
class Proof:
    """A head, and its fit to every pass."""

    head: Head
    seen: Seen
    fits: list[Fit]


def prove(passes: Sequence[Pass], trained: Mapping[int, set[int]]) -> Proof:
    """Choose a head on the earlier passes, and check it on all.

    Args:
        passes: Calls that returned figures, in their order.
        trained: The labels that a loss over so many columns has had.

    Raises:
        Unproved: If that fails.
    """
    if not passes:
        raise Unproved(
            "no function returned a figure from scores that it computed, and one that prints it cannot be checked"
        )
    heads = list(dict.fromkeys(head for done in passes for head in heads_in(done)))
    if not heads:
        raise Unproved(
            f"no argument of {_names(passes)}, and no loader that is one, has a label for each row of scores"
        )
    fits = {head: _evaluations(_fits(head, passes, trained)) for head in heads}
    informative = [
        fit.done for its_fits in fits.values() for fit in its_fits if is_above_chance(fit.reading.scores, fit.labels)
    ]
    if not informative and (not any(fits.values()) or any(_has_learnt(head, passes[-1]) for head in heads)):
        raise Unproved(f"no matrix, and no weighted sum of two, gives the figures that {_names(passes)} returned")
    if not informative:
        raise Unproved(
            "no evaluation was above chance, where any scores give the same figures: let it train for longer"
        )
    held_out = max(informative, key=passes.index)
    head = _choose({head: its_fits for head, its_fits in fits.items() if its_fits}, held_out, passes)
    return _check(head, fits[head], held_out, passes, trained)


def _has_learnt(head: Head, done: Pass) -> bool:
    found = readings(head, done)
    return any(is_above_chance(one.scores, labels) for one in found for labels in done.labels(head.place).values())


def _names(passes: Sequence[Pass]) -> str:
    return some(dict.fromkeys(done.target for done in passes), 4)


def _fit(head: Head, done: Pass, seen: Tensor | None) -> Fit | None:
    """The reading and the labels that explain most of its figures."""
    options = [
        Fit(done, reading, where, labels, match(done, reading.scores, labels, seen))
        for reading in readings(head, done)
        for where, labels in done.labels(head.place).items()
    ]
    fitting = [fit for fit in options if fit.match.explained]
    return max(fitting, key=lambda fit: (len(fit.match.explained), fit.reading.is_predicted), default=None)


def _fits(head: Head, passes: Sequence[Pass], trained: Mapping[int, set[int]]) -> list[Fit]:
    """An evaluator that returns only each group's figure is explained once the groups are known."""
    fits = []
    for done in passes:
        fit = _fit(head, done, None)
        if not fit and head.scores(done) is not None:
            masks = (
                seen.mask
                for labels in done.labels(head.place).values()
                for seen in seen_candidates([done], [labels], head.place, trained)
            )
            fit = next(filter(None, (_fit(head, done, mask) for mask in masks)), None)
        fits += [fit] if fit else []
    return fits


def _evaluations(fits: list[Fit]) -> list[Fit]:
    """Those of the outermost functions that evaluate whole sets, in the latest rounds in which they did."""
    targets = {fit.done.target for fit in fits}
    fits = [fit for fit in fits if not fit.done.callers & targets and not _is_a_part(fit.labels, fits)]
    by_round = Counter((fit.done.target, fit.done.round) for fit in fits if _is_one_batch(fit))
    per_batch = {target for (target, _), count in by_round.items() if count > 2}
    by_target = {target: [fit for fit in fits if fit.done.target == target] for target in targets - per_batch}
    return [
        fit for fit in fits if fit.done.target in by_target and not _changes_its_samples(by_target[fit.done.target])
    ]


def _is_a_part(labels: Tensor, fits: list[Fit]) -> bool:
    """Whether these are some samples of two passes that share no class, such as the hardest. `run` leaves them out."""
    sizes = {frozenset(fit.labels.tolist()): len(fit.labels) for fit in fits}
    touched = [classes for classes in sizes if not classes.isdisjoint(labels.tolist())]
    pairs = combinations(touched, 2)
    return any(first.isdisjoint(second) and len(labels) < sizes[first] + sizes[second] for first, second in pairs)


def _is_one_batch(fit: Fit) -> bool:
    return all(stream.calls == 1 for stream in fit.done.streams.values() if len(stream.matrix) == len(fit.labels))


def _changes_its_samples(fits: list[Fit]) -> bool:
    """As a function does that scores training batches."""
    sets = [
        {tuple(fit.labels.sort().values.tolist()) for fit in fits if fit.done.round == number}
        for number in {fit.done.round for fit in fits}
    ]
    return len(sets) > 1 and not set.intersection(*sets) and all(map(_is_one_batch, fits))


def _choose(fits: Mapping[Head, list[Fit]], held_out: Pass, passes: Sequence[Pass]) -> Head:
    """By the figures of the other passes, and by what an argmax was taken of. Of equal scores, the handiest place."""

    def evidence(head: Head) -> tuple[int, bool]:
        others = [fit for fit in fits[head] if fit.done is not held_out]
        return sum(len(fit.match.explained) for fit in others), all(fit.reading.is_predicted for fit in fits[head])

    best = max(map(evidence, fits))
    rivals = sorted(
        (head for head in fits if evidence(head) == best), key=lambda head: _handiness(head, fits[head]), reverse=True
    )
    exact = [head for head in rivals if len(head.parts) > 1]  # the larger part alone may give the same predictions
    chosen, *others = exact or rivals
    for other in others:
        if not ranks_alike(fits[chosen][-1].reading.scores, fits[other][-1].reading.scores):
            places = (f"{head.place.path} of {head.place.target}" for head in (chosen, other))
            raise Unproved(f"{' and '.join(places)} explain the evaluations equally well: let it evaluate more often")
    return chosen


def _handiness(head: Head, fits: list[Fit]) -> tuple[int, ...]:
    """The higher, the likelier that an adapter wants this one of several places with the same scores."""
    place = head.place
    done = fits[-1].done
    is_calibrated_later = any(fit.reading.later for fit in fits)
    beside = [one for other, one in done.streams.items() if other.target == place.target and not other.is_prediction]
    has_raw_part = not all(done.streams[part].calibration() for part, _ in head.parts)
    is_bypassed = is_calibrated_later and has_raw_part and any(stream.calibration() for stream in beside)
    return (
        not is_bypassed,  # its call also made the calibrated scores, and the evaluator reads those
        is_calibrated_later,
        not place.target.startswith("torch."),
        place.path.startswith("head.result"),
        place.target.endswith(".forward"),
        list(done.streams).index(place),
    )


def ranks_alike(ours: Tensor, theirs: Tensor) -> bool:
    """Whether two matrices are the same but for a softmax or the like, which may tie the lowest scores."""
    if ours.shape != theirs.shape:
        return False
    in_our_order = theirs.gather(1, ours.argsort(dim=1, stable=True))
    is_tied = ours.sort(1).values.diff(dim=1) <= 1e-6
    return bool(((in_our_order.diff(dim=1) >= -1e-5) | is_tied).float().mean() > 0.999)


def _check(
    head: Head, fits: list[Fit], held_out: Pass, passes: Sequence[Pass], trained: Mapping[int, set[int]]
) -> Proof:
    targets = {fit.done.target for fit in fits}
    fitted = {fit.done for fit in fits}
    what = f"{' + '.join(place.path for place, _ in head.parts)} of {head.place.target}"
    sizes = {len(fit.labels) for fit in fits}
    for done in passes:
        scores = head.scores(done)
        is_whole = scores is not None and len(scores) in sizes
        if done not in fitted and (done is held_out or (done.target in targets and is_whole)):
            figures = some(f"{figure:.4g}" for figure in done.figures.values())
            raise Unproved(f"{what} gives some figures of {done.target}, but not {figures}")

    labels = [fit.labels for fit in fits]
    problem = f"{what} gives the figures, but which classes are seen could not be told, or only one group was evaluated"
    for seen in seen_candidates([fit.done for fit in fits], labels, head.place, trained):
        refits = [_fit(head, fit.done, seen.mask) or fit for fit in fits]
        left = [(fit.done, path) for fit in refits for path in fit.match.unexplained]
        if left:
            done, path = left[0]
            problem = f"{what} does not give {done.figures[path]:.4g}, which {done.target} returned as its {path[10:]}"
        elif any(amount(fit.reading.later, seen.mask) is None for fit in refits):
            problem = f"the evaluator shifts {what} by what is not one offset on the seen classes"
        else:
            _check_one_test_set(head, refits, seen.mask)
            return Proof(head, seen, refits)
    raise Unproved(problem)


def _check_one_test_set(head: Head, fits: list[Fit], seen: Tensor) -> None:
    """`run` cannot tell validation samples from test samples where one model meets both, time after time."""
    largest: dict[tuple[int, int | None], Tensor] = {}
    for fit in sorted(fits, key=lambda fit: -len(fit.labels)):
        scores = fit.reading.scores[~seen[fit.labels]][:, ~seen]
        is_alone = {one.done.round for one in fits if one.done.target == fit.done.target} == {fit.done.round}
        if len(scores) and scores.shape[1] > 1 and not (is_alone and len({one.done.target for one in fits}) > 1):
            gaps = scores[:, 1] - scores[:, 0]  # no calibration changes them
            known = largest.setdefault((fit.done.round, fit.done.modules.get(head.place.target)), gaps)
            if (gaps[:100, None] - known).abs().amin(1).median() > 1e-4 * known.std():
                raise Unproved(
                    f"{fit.done.target} evaluates two sets of unseen samples, and which is the test set is not known: "
                    "run the script with only one, or leave the other out with the adapter's `when`"
                )
