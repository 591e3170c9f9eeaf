"""Which samples a correction is fitted on, and which samples it is evaluated on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from pc_plugins.errors import InputError, lookup
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.method import Method
from pc_plugins.scores.accuracy import GroupWinners
from pc_plugins.scores.blocks import checksums, collect
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shortlist import Shortlist

FOLDS = 5
PROTOCOLS = {
    "crossfit": "each of five folds is evaluated under a correction fitted on the other four and their labels",
    "holdout": "fitted on the validation samples, evaluated on the test samples",
    "transfer": "scalars from the validation task; per-class terms from the test scores, without labels or counts",
    "oracle": "OPTIMISTIC: fitted on the very samples that are evaluated",
}


@dataclass(frozen=True, eq=False)
class Trial:
    """One method's corrections, one per fold."""

    corrections: list[Correction]
    winners: GroupWinners
    """Each sample's under the correction of its own fold."""
    refits: list[Tensor]
    """The predictions of each correction for all samples, which show how much refitting matters."""


def choose_protocol(protocol: str | None, test: Scores, val: Scores | None) -> str:
    """The protocol's name, once it is clear that these scores suit it."""
    if protocol is None and val is not None:
        raise InputError(
            "with --val, name the protocol: --protocol holdout if both files come from one model, or "
            "--protocol transfer if the validation model was trained on a class-disjoint split"
        )
    protocol = (protocol or "crossfit").lower()
    lookup("protocol", PROTOCOLS, protocol)
    if (val is not None) != (protocol in ("holdout", "transfer")):
        raise InputError(f"the {protocol} protocol {'takes no' if val else 'needs'} validation scores (--val)")
    if val is None:
        return protocol
    val.checked_labels()
    if protocol == "holdout" and not _same_classes(val, test):
        raise InputError(
            f"holdout needs the same classes in {val.name} and {test.name}; for another model's, use transfer"
        )
    shared = _shared_samples(val, test)
    if shared:
        raise InputError(
            f"{shared} samples of {test.name} are also in {val.name}: they would be fitted on and then evaluated"
        )
    return protocol


def stratified_folds(labels: Tensor, seen: Tensor, seed: int) -> Tensor:
    """Deal each group's samples, class by class and shuffled within a class, to the folds in turn."""
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed)).to(labels.device)
    group_and_class = labels + len(seen) * seen[labels]
    order = shuffled[group_and_class[shuffled].argsort(stable=True)]
    return order.argsort() % FOLDS


def evaluate(
    methods: Mapping[str, Method], test: Scores, protocol: str, folds: Tensor, val: Scores | None = None
) -> dict[str, Trial]:
    """Fit and apply each method. `folds` gives each test sample's fold, and is all zero except under `crossfit`."""
    fitted: dict[str, list[Correction]] = {name: [] for name in methods}
    for fitting in _fitting_sets(test, protocol, folds, val):  # folds outermost: the methods share a fold's shortlist
        for name, method in methods.items():
            correction = _transfer(method, fitting, test) if protocol == "transfer" else method(fitting)
            fitted[name].append(correction)
    return {name: _trial(test, corrections, folds.cpu()) for name, corrections in fitted.items()}


def _fitting_sets(test: Scores, protocol: str, folds: Tensor, val: Scores | None) -> Iterator[Scores]:
    if protocol == "crossfit":
        for fold in range(int(folds.max()) + 1):
            yield test.select(folds != fold)
    else:
        yield test if val is None else val


def _transfer(method: Method, val: Scores, test: Scores) -> Correction:
    target = method.settings.get("target", "halves")
    if not isinstance(target, str) or target == "frequency":
        raise InputError("under transfer the class mix is unknown: the target must be halves or uniform")
    method = method.with_settings({"target": target})
    scalars = dict(method(val).settings)
    if method.settings.get("beta") is not None:
        scalars.pop("gamma", None)  # a given β stands for another offset where the groups have other sizes
    return method.with_settings(scalars)(test.unlabelled())


def _trial(test: Scores, corrections: list[Correction], folds: Tensor) -> Trial:
    """Apply each correction to every score, in one pass."""

    def winners_in(block: Tensor) -> Tensor:
        """Samples x corrections x the three fields. Single precision holds any class number."""
        found = [Shortlist.whole(correction(block), test.seen).winners() for correction in corrections]
        return torch.stack([torch.stack(winners, 1) for winners in found], 1)

    def unpacked(table: Tensor) -> GroupWinners:
        margin, seen, unseen = table.unbind(1)
        return GroupWinners(margin.contiguous(), seen.long(), unseen.long())

    held_here = collect(map(winners_in, test.blocks(keep_masks=True)), test.shard.count(test.rows))
    found = test.shard.gather(held_here)
    own_fold = found[torch.arange(test.rows), folds]
    return Trial(corrections, unpacked(own_fold), [unpacked(table).predictions() for table in found.unbind(1)])


def _same_classes(first: Scores, second: Scores) -> bool:
    both_named = first.class_names and second.class_names
    if both_named and first.class_names != second.class_names:
        return False
    return first.seen.tolist() == second.seen.tolist()


def _shared_samples(val: Scores, test: Scores) -> int:
    """How many test samples recur in the validation scores, if more than duplicate images would explain."""
    if val.classes != test.classes:
        return 0
    distinct = test.shard.gather(checksums(test.blocks())).unique()
    shared = int(torch.isin(distinct, val.shard.gather(checksums(val.blocks()))).sum())
    return shared if shared > 0.05 * len(distinct) else 0
