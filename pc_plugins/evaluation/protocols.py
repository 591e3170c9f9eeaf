"""Which rows a correction is fitted on, and which rows it is graded on."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.methods.correction import Correction, Method
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shortlist import GroupWinners, Shortlist, collect

FOLDS = 5
PROTOCOLS = {
    "crossfit": "each of five folds is graded by a correction fitted on the other four, with their labels and counts",
    "holdout": "fitted on the validation rows, graded on the test rows",
    "transfer": "scalars from the validation task; per-class terms from the test scores, without labels or counts",
    "oracle": "OPTIMISTIC: fitted on the very rows that are graded",
}


@dataclass(frozen=True, eq=False)
class Trial:
    """One method's corrections, one per fold."""

    corrections: list[Correction]
    winners: GroupWinners
    """Each row under the correction of its own fold."""
    refits: list[Tensor]
    """The predictions of each correction for all rows, which show how much refitting matters."""


def stratified_folds(labels: Tensor, seen: Tensor, seed: int) -> Tensor:
    """Deal each group's rows, class by class and shuffled within a class, to the folds in turn."""
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed)).to(labels.device)
    order = shuffled[(labels + len(seen) * seen[labels])[shuffled].argsort(stable=True)]
    return order.argsort() % FOLDS


def accepts(method: Method, setting: str) -> bool:
    return setting in inspect.signature(method).parameters


def evaluate(
    methods: Mapping[str, Method], test: Scores, protocol: str, folds: Tensor, val: Scores | None = None
) -> dict[str, Trial]:
    """Fit and apply each method. `folds` gives each test row's fold, and is all zero except under `crossfit`."""
    fitted: dict[str, list[Correction]] = {name: [] for name in methods}
    for rows in _fitting_rows(test, protocol, folds, val):  # folds outermost: the methods share a fold's shortlist
        for name, method in methods.items():
            fitted[name].append(_transfer(method, rows, test) if protocol == "transfer" else method(rows))
    trials = {}
    for name, corrections in fitted.items():
        each = duels(test, corrections)
        graded = GroupWinners(*(torch.stack(field).gather(0, folds[None])[0] for field in zip(*each, strict=True)))
        trials[name] = Trial(corrections, graded, [winners.predictions() for winners in each])
    return trials


def duels(scores: Scores, corrections: list[Correction]) -> list[GroupWinners]:
    """Apply each correction to every score, in one pass."""

    def per_row(block: Tensor) -> Tensor:
        found = (Shortlist.whole(correction.apply(block), scores.seen).winners() for correction in corrections)
        return torch.stack([torch.stack(winners, 1) for winners in found], 1)  # single precision holds any class number

    found = scores.shard.gather(collect(map(per_row, scores.blocks()), scores.shard.count(scores.rows)))
    return [
        GroupWinners(margin.contiguous(), seen.long(), unseen.long()) for margin, seen, unseen in found.permute(1, 2, 0)
    ]


def _fitting_rows(test: Scores, protocol: str, folds: Tensor, val: Scores | None) -> Iterator[Scores]:
    if protocol == "crossfit":
        yield from (test.select(folds != fold) for fold in range(int(folds.max()) + 1))
    else:
        yield test if val is None else val


def _transfer(method: Method, val: Scores, test: Scores) -> Correction:
    given = method.keywords if isinstance(method, partial) else {}
    if accepts(method, "target") and "target" not in given:
        method = partial(method, target="halves")
    elif "target" in given and not (isinstance(given["target"], str) and given["target"] != "frequency"):
        raise InputError("under transfer the class mix is unknown: the target must be halves or uniform")
    scalars = {name: value for name, value in method(val).settings.items() if accepts(method, name)}
    if given.get("beta") is not None:
        scalars.pop("gamma", None)
    return method(test.unlabelled(), **scalars)
