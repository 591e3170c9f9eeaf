"""Which samples a correction is fitted on, and which samples it is evaluated on."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pc_plugins.errors import InputError, NotApplicable
from pc_plugins.evaluation.inputs import FOLDED, Inputs
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.method import Method
from pc_plugins.scores.accuracy import GroupWinners
from pc_plugins.scores.blocks import collect, spans
from pc_plugins.scores.order import canonical_order
from pc_plugins.scores.scores import Scores

FOLDS = 5
Progress = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Takes some items, how many they are and what is done with them, and passes them on."""


class Fitted(NamedTuple):
    """A correction, and whether the form of the method that made it is transductive."""

    correction: Correction
    transductive: bool


@dataclass(frozen=True, eq=False)
class Trial:
    """One method's corrections, one per fold."""

    corrections: list[Correction]
    transductive: bool
    winners: GroupWinners
    """Each sample's under the correction of its own fold."""
    refits: list[Tensor]
    """The predictions of each correction for all samples, which show how much refitting matters."""


def fit_under(method: Method, inputs: Inputs) -> Fitted:
    """The one place where a method gets its samples, for `fit` and for `compare` alike."""
    source = inputs.source
    train = inputs.train
    if inputs.protocol == "inductive":
        return Fitted(_inductive(method, source, inputs.val), False)
    if inputs.protocol == "transfer":
        assert inputs.val
        return Fitted(_transfer(method, inputs.val, source.unlabelled(), train), method.transductive)
    if inputs.protocol == "crosstransfer":
        return Fitted(_crosstransfer(method, inputs.val or source, source.unlabelled(), train), method.transductive)
    if inputs.protocol != "unlabelled":
        return Fitted(method(source, train), method.transductive)
    try:
        return Fitted(method(source.unlabelled(), train), method.transductive)
    except NotApplicable:
        if train is None or method.inductive is None:
            raise
        return Fitted(_inductive(method, train, None), False)


def _inductive(method: Method, train: Scores, val: Scores | None) -> Correction:
    form = method.inductive_form()
    if val is not None and form.parameter("val"):
        val, stand_in = _split_off_training(val)
        form = form.with_settings(form.with_settings({"val": val})(stand_in).settings)
    return form(train)


def _transfer(method: Method, val: Scores, test: Scores, train: Scores | None) -> Correction:
    if not isinstance(method.settings.get("target", ""), str):
        raise InputError("under transfer the class mix is unknown: the target must be halves or uniform")
    stand_in = None
    if train and method.takes_train:
        val, stand_in = _split_off_training(val)
    return _with_scalars_from(method, val, stand_in)(test, train)


def _crosstransfer(method: Method, folds: Scores, test: Scores, train: Scores | None) -> Correction:
    if not method.transductive:
        return method(folds, train)
    return _with_scalars_from(method, folds, train)(test, train)


def _with_scalars_from(method: Method, scores: Scores, train: Scores | None) -> Method:
    """The method with the scalars that it tunes on these scores, for use where there are no labels."""
    target = method.settings.get("target", "halves")
    if isinstance(target, str) and target == "frequency":
        raise InputError("under this protocol the class mix is unknown: the target must be halves or uniform")
    method = method.with_settings({"target": target})
    scalars = {**method(scores, train).settings, "target": target}
    if method.settings.get("beta") is not None:
        scalars.pop("gamma", None)  # a given β stands for another offset where the groups have other sizes
    return method.with_settings(scalars)


def _split_off_training(val: Scores) -> tuple[Scores, Scores]:
    """The validation model's training scores are not at hand, so every other seen sample stands in for them."""
    labels = val.checked_labels(least=4)
    order = canonical_order(val).to(labels.device)
    rank = order[labels[order].argsort(stable=True)].argsort()
    stands_in = val.seen[labels] & (rank % 2 == 0)
    return val.select(~stands_in), val.select(stands_in)


def has_tiny_classes(labels: Tensor, seen: Tensor) -> bool:
    """Whether the other folds would give a fold away, by lacking its classes or half their samples."""
    counts = labels.bincount(minlength=len(seen))
    return any(bool(counts[group & (counts > 0)].median() < 3) for group in (seen, ~seen))


def stratified_folds(labels: Tensor, seen: Tensor, order: Tensor, seed: int) -> Tensor:
    """Deal each group's samples, class by class and shuffled within a class, to the folds in turn.

    The shuffle starts from the canonical `order` within each class, so a change in one sample stays in its class.
    """
    group_and_class = (labels + len(seen) * seen[labels]).cpu()
    by_class = order[group_and_class[order].argsort(stable=True)]
    shuffled = by_class[torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))]
    dealt = shuffled[group_and_class[shuffled].argsort(stable=True)]
    return (dealt.argsort() % FOLDS).to(labels.device)


def evaluate(
    methods: Mapping[str, Method],
    inputs: Inputs,
    folds: Tensor,
    optional: Collection[str] = (),
    progress: Progress = lambda items, total, what: items,
) -> tuple[dict[str, Trial], dict[str, str]]:
    """Fit and apply each method. `folds` gives each test sample's fold, and is all zero unless there are folds.

    Returns the trials, and the reason for each `optional` method that cannot be fitted on these inputs.
    """
    assert inputs.test
    fitted: dict[str, list[Fitted]] = {name: [] for name in methods}
    left_out = {}
    # Folds are outermost, since the methods share a fold's shortlist.
    fits = ((fold_inputs, name) for fold_inputs in _fold_inputs(inputs, folds) for name in methods)
    for fold_inputs, name in progress(fits, len(methods) * (int(folds.max()) + 1), "fitting"):
        if name in fitted:
            try:
                fitted[name].append(fit_under(methods[name], fold_inputs))
            except NotApplicable as error:
                if name not in optional:
                    raise
                left_out[name] = str(error)
                del fitted[name]
    corrections = [one.correction for each in fitted.values() for one in each]
    if not corrections:
        return {}, left_out
    winners = _winners(inputs.test, corrections, progress).chunk(len(fitted), 1)
    trials = (_trial(each, found, folds.cpu()) for each, found in zip(fitted.values(), winners, strict=True))
    return dict(zip(fitted, trials, strict=True)), left_out


def by_fold(corrections: Sequence[Correction], folds: Tensor, logits: Tensor, features: Tensor | None) -> Tensor:
    """Each sample's logits under the correction of its own fold."""
    corrected = torch.empty_like(logits)
    for fold, correction in enumerate(corrections):
        in_fold = folds == fold
        corrected[in_fold] = correction.on(logits[in_fold], None if features is None else features[in_fold])
    return corrected


def _fold_inputs(inputs: Inputs, folds: Tensor) -> Iterator[Inputs]:
    if inputs.protocol not in FOLDED:
        yield inputs
        return
    for fold in range(int(folds.max()) + 1):
        if inputs.protocol == "crossfit":
            yield replace(inputs, test=inputs.source.select(folds != fold))
        else:
            yield replace(inputs, val=inputs.source.part(folds != fold))


def _winners(test: Scores, corrections: Sequence[Correction], progress: Progress) -> Tensor:
    """Apply each correction to every score, in one pass.

    Returns samples x corrections x the fields of `GroupWinners`. Single precision holds any class number.
    """

    def winners_under(correction: Correction, logits: Tensor, features: Tensor | None) -> Tensor:
        own = logits if correction.is_affine else logits.clone()  # a subclass may return or change its input
        return torch.stack(GroupWinners.of(correction.on(own, features).float(), test.seen), 1)

    batches = progress(test.batches(), len(spans(*test.logits.shape)), "evaluating")
    found = (torch.stack([winners_under(one, *batch) for one in corrections], 1) for _, *batch in batches)
    return test.shard.gather(collect(found, test.shard.count(test.rows))).cpu()


def _trial(fitted: list[Fitted], found: Tensor, folds: Tensor) -> Trial:
    def unpacked(table: Tensor) -> GroupWinners:
        margin, seen, unseen = table.unbind(1)
        return GroupWinners(margin.contiguous(), seen.long(), unseen.long())

    own_fold = unpacked(found[torch.arange(len(folds)), folds])
    refits = [unpacked(table).predictions() for table in found.unbind(1)]
    return Trial([correction for correction, _ in fitted], fitted[0].transductive, own_fold, refits)
