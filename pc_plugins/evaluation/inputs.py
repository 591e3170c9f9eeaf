"""The scores that a protocol works with, checked against it and against each other."""

from dataclasses import dataclass

import torch

from pc_plugins.errors import InputError, lookup
from pc_plugins.evaluation.likeness import are_of_two_models
from pc_plugins.evaluation.plausibility import check_plausible
from pc_plugins.evaluation.repeats import repeated_share
from pc_plugins.scores.masks import without_masks
from pc_plugins.scores.order import in_canonical_order
from pc_plugins.scores.prompts import difference
from pc_plugins.scores.scores import Scores

COVERED = 0.75
"""The least share of the seen classes that training scores must have samples of."""
SPREAD = 1.6
"""The largest factor by which the spread of one model's training and test scores may differ."""
ENOUGH = 100
"""Samples, to compare two sets by."""
PROTOCOLS = {
    "inductive": "fitted on the training samples and any validation task; no test sample or label is used",
    "holdout": "fitted on the validation samples, evaluated on the test samples",
    "unlabelled": "fitted on the test samples, without their labels or counts",
    "transfer": "scalars from the validation task; per-class terms from the test scores, without labels or counts",
    "crossfit": "every method, cs too, is fitted on four test folds and their labels, and evaluated on the fifth",
    "crosstransfer": "scalars from four test folds and their labels, for the fifth; "
    "per-class terms from all test scores, without labels or counts",
    "oracle": "OPTIMISTIC: fitted on the very samples that are evaluated",
}
FOLDED = ("crossfit", "crosstransfer")


def protocol_name(protocol: str) -> str:
    """In lower case, and in either spelling."""
    name = protocol.lower().replace("unlabeled", "unlabelled")
    lookup("protocol", PROTOCOLS, name)
    return name


@dataclass(frozen=True)
class Inputs:
    """`test` may be absent only where a correction is fitted without it."""

    protocol: str
    test: Scores | None
    val: Scores | None = None
    train: Scores | None = None

    @classmethod
    def checked(cls, protocol: str | None, test: Scores | None, val: Scores | None, train: Scores | None) -> "Inputs":
        """Refuse what was misread, leaks test samples or mixes two models. Features count if the test has them too."""
        name = protocol_name(protocol) if protocol else _implied(test, val, train)
        _check_presence(name, test, val, train)
        test, val, train = (scores and in_canonical_order(scores) for scores in (test, val, train))
        for scores in filter(None, [test, val, train]):
            check_plausible(scores)
        if val:
            _check_validation(name, val, test or train)
        if val and test:
            _check_apart(val, test)
        if train:
            _check_training(train)
            for other in filter(None, [test, val if name == "holdout" else None]):
                _check_same_model(train, other)
                _check_alike(train, other)
                _check_apart(train, other)
        if train and test and test.features is None:
            train = train.without_features()
        return cls(name, test, val, train)

    @property
    def source(self) -> Scores:
        """The scores that the per-class terms come from."""
        source = {"inductive": self.train, "holdout": self.val}.get(self.protocol, self.test)
        assert source
        return source


def _implied(test: Scores | None, val: Scores | None, train: Scores | None) -> str:
    if test is None and train and not (val and _same_classes(val, train)):
        return "inductive"
    if val is None:
        return "unlabelled" if test and test.labels is None else "crossfit"
    if test and not _same_classes(val, test):
        return "transfer"
    raise InputError(
        "with --val, name the protocol: --protocol holdout if both files come from one model, or "
        "--protocol transfer if the validation model was trained on a class-disjoint split"
    )


def _check_presence(protocol: str, test: Scores | None, val: Scores | None, train: Scores | None) -> None:
    if val is None and protocol in ("holdout", "transfer"):
        raise InputError(f"the {protocol} protocol needs validation scores (--val)")
    if val and protocol not in ("holdout", "transfer", "inductive"):
        raise InputError(f"the {protocol} protocol takes no validation scores (--val)")
    if train is None and protocol == "inductive":
        raise InputError("the inductive protocol needs the model's scores on its training samples (--train)")
    if test is None and protocol not in ("inductive", "holdout"):
        raise InputError("give the scores to fit on, or the model's scores on its training samples with --train")


def _check_validation(protocol: str, val: Scores, other: Scores | None) -> None:
    val.checked_labels()
    if other is None:
        return
    if protocol == "holdout":
        if not _same_classes(val, other):
            raise InputError(
                f"holdout needs the same classes in {val.name} and {other.name}; for another model's, use transfer"
            )
        _check_same_model(val, other)
    elif protocol == "inductive" and _shares_unseen_classes(val, other):
        raise InputError(
            f"{val.name} has samples of the unseen classes of {other.name}, so a fit on it is not inductive: use "
            "--protocol holdout, or validation scores from a class-disjoint split of the training classes"
        )


def _shares_unseen_classes(val: Scores, other: Scores) -> bool:
    assert val.labels is not None
    if val.class_names and other.class_names:
        unseen = {name for name, is_seen in zip(other.class_names, other.seen.tolist(), strict=True) if not is_seen}
        return any(val.class_names[label] in unseen for label in val.labels.unique().tolist())
    return val.classes == other.classes and not other.seen.cpu()[val.labels.cpu()].all()


def _check_training(train: Scores) -> None:
    if train.labels is None:
        raise InputError(f"{train.name} has no labels, which training scores need")
    of_unseen = int((~train.seen[train.labels]).sum())
    if of_unseen:
        raise InputError(
            f"{of_unseen} samples of {train.name} are of unseen classes: --train takes the model's scores on its real "
            "training samples, and no test or generated ones"
        )
    present = len(train.labels.unique())
    seen = int(train.seen.sum())
    if present < max(2, COVERED * seen):
        raise InputError(f"{train.name} has samples of only {present} of the {seen} seen classes: score some of each")
    _, logits, _ = next(train.batches())
    hides_unseen = (without_masks(logits) != logits)[:, ~train.seen].all(1)
    if train.shard.total(hides_unseen.sum()) > train.shard.total(torch.ones_like(hides_unseen).sum()) / 2:
        raise InputError(f"{train.name} masks the unseen classes: score the training samples as the test samples are")


def _check_alike(train: Scores, other: Scores) -> None:
    """One model's scores are of one size, and it is no worse on its training samples than on others."""
    if min(train.rows, other.rows) < ENOUGH:
        return
    ratio = train.shortlist.scale / other.shortlist.scale
    if not 1 / SPREAD < ratio < SPREAD:
        raise InputError(
            f"the scores of {train.name} are {ratio:.2g} times as spread out as those of {other.name}: both must come "
            "from one model, at one temperature, and not as rounded probabilities"
        )
    on_train = _accuracy_among_seen(train)
    on_other = _accuracy_among_seen(other)
    if on_train < on_other / 2 - 0.05:
        raise InputError(
            f"the model is right on {on_train:.0%} of {train.name} and on {on_other:.0%} of the seen samples of "
            f"{other.name}: the training labels do not belong to these scores"
        )
    is_vouched_for = bool(train.model and other.model) or (train.captured and other.captured)
    if not is_vouched_for and are_of_two_models(train, other):
        raise InputError(
            f"{train.name} and {other.name} score the seen classes so differently that they seem to come from two "
            "models: score both sets with the same weights or, if you did, give both files the same `model`"
        )


def _accuracy_among_seen(scores: Scores) -> float:
    """0 where there are too few labelled samples to tell."""
    if scores.labels is None:
        return 0.0
    of_seen = scores.seen[scores.labels].cpu()
    right = scores.shortlist.winners().seen == scores.labels.cpu()
    return float(right[of_seen].float().mean()) if of_seen.sum() >= ENOUGH else 0.0


def _check_same_model(fitted: Scores, other: Scores) -> None:
    problem = None
    other_prompts = difference(fitted.prompt_digests, other.prompt_digests)
    if not _same_classes(fitted, other):
        problem = "their classes differ"
    elif other_prompts:
        problem = other_prompts
    elif fitted.model and other.model and fitted.model != other.model:
        problem = f"they record the models {fitted.model} and {other.model}"
    elif fitted.features is not None and other.features is not None:
        widths = fitted.features.shape[1], other.features.shape[1]
        problem = None if widths[0] == widths[1] else f"their features are {widths[0]} and {widths[1]} wide"
    if problem:
        raise InputError(f"{fitted.name} and {other.name} must come from one model, but {problem}")


def _check_apart(fitted: Scores, test: Scores) -> None:
    share = repeated_share(fitted, test)
    if share:
        count = round(share * min(fitted.rows, test.rows))
        raise InputError(
            f"about {count} samples of {test.name} are also in {fitted.name}: they would be fitted on, then evaluated"
        )


def _same_classes(first: Scores, second: Scores) -> bool:
    both_named = first.class_names and second.class_names
    if both_named and first.class_names != second.class_names:
        return False
    return first.seen.tolist() == second.seen.tolist()
