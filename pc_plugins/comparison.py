"""Compare several methods under a protocol."""

import hashlib
import math
import platform
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pc_plugins import __version__
from pc_plugins.errors import InputError, some
from pc_plugins.evaluation import bootstrap
from pc_plugins.evaluation.diagnostics import diagnostics
from pc_plugins.evaluation.inputs import FOLDED, Inputs
from pc_plugins.evaluation.metrics import plugin_metrics, standard_metrics
from pc_plugins.evaluation.protocols import Trial, evaluate, has_tiny_classes, stratified_folds
from pc_plugins.files.disk import PathLike
from pc_plugins.files.plain import plain
from pc_plugins.files.scores import as_scores
from pc_plugins.machine import progress_if_slow
from pc_plugins.methods.method import Method
from pc_plugins.plugins import registry
from pc_plugins.plugins.selection import ABLATIONS, choose_methods, method_names
from pc_plugins.reports.findings import Aside, Result
from pc_plugins.reports.gate import Rule, check_protocol
from pc_plugins.reports.report import Report
from pc_plugins.scores.accuracy import Accuracy
from pc_plugins.scores.order import order_and_fingerprint
from pc_plugins.scores.scores import Scores


def compare(
    scores: Scores | PathLike,
    methods: str | Sequence[str] | None = None,
    *,
    train: Scores | PathLike | None = None,
    val: Scores | PathLike | None = None,
    protocol: str | None = None,
    seed: int = 0,
    require: str | Sequence[str] = (),
    ablation: bool = False,
    figures: bool = True,
    model: str | None = None,
    dataset: str | None = None,
    **settings: Any,
) -> Report:
    """Evaluate methods on samples that they were not fitted on, with intervals.

    Args:
        scores: The labelled test scores, or their file.
        methods: Names, as a list or as `cs,pc`. By default all that can be fitted on these inputs.
        train: The same model's scores on its labelled training samples, for `anchor` and for `inductive`.
        val: Validation scores, for `holdout`, `transfer` or `inductive`.
        protocol: `crossfit` (the default), `inductive`, `unlabelled`, `holdout`, `transfer`, `crosstransfer`
            or `oracle`.
        seed: Of the folds and the intervals.
        require: Rules such as `pc>cs`, whose verdicts go into the report.
        ablation: Add each of `pc`'s terms alone.
        figures: Keep the data that `save_figures` and the HTML page draw.
        model: The model's name, for `table` and baselines. Scores from `run` and `train` know theirs.
        dataset: The data set's name, likewise.
        **settings: Each goes to the methods that take it, or as `**{"pc.alpha": 1}` to one method.

    Returns:
        The report.

    Raises:
        InputError: If the scores do not suit the protocol, or there is no such method or setting.

    Example:
        >>> report = compare("scores.npz", require="pc>cs")
        >>> report.methods["pc"].H, report.passed
    """
    rules = [Rule.parse(text, registry.methods()) for text in ([require] if isinstance(require, str) else require)]
    if rules:
        check_protocol(protocol)
    chosen = choose_methods(_names(methods, rules, ablation), settings)
    inputs = Inputs.checked(protocol, as_scores(scores), as_scores(val), as_scores(train))
    optional = set() if methods else chosen.keys() - {name for rule in rules for name in rule.methods}
    report = compare_methods(chosen, inputs, optional, settings, seed=seed, figures=figures)
    report.model = model or report.model
    report.dataset = dataset or report.dataset
    report.checks = [rule.check(report) for rule in rules]
    return report


def compare_methods(
    chosen: Mapping[str, Method],
    inputs: Inputs,
    optional: Collection[str],
    settings: Mapping[str, object],
    *,
    seed: int,
    figures: bool,
) -> Report:
    """`compare`, for methods that have their settings and inputs that are checked."""
    test = inputs.test
    assert test
    labels = test.checked_labels(least=2 if inputs.protocol in FOLDED else 1)
    notes = []
    if inputs.protocol == "crossfit" and has_tiny_classes(labels, test.seen):
        inputs = replace(inputs, protocol="crosstransfer")
        notes.append("Most classes of a group have under three samples, which is too few for crossfit.")
    protocol = inputs.protocol

    order, fingerprint = order_and_fingerprint(test)
    folds = stratified_folds(labels, test.seen, order, seed) if protocol in FOLDED else torch.zeros_like(labels)
    trials, left_out = evaluate(chosen, inputs, folds, optional, progress_if_slow)
    if not trials:
        raise InputError("; ".join(left_out.values()))
    accuracy = Accuracy(labels, test.seen)
    draws = dict(zip(trials, bootstrap.replicates(accuracy, list(trials.values()), order, seed), strict=True))
    results = {name: _result(name, trial, accuracy, draws) for name, trial in trials.items()}
    metrics = {**registry.metrics(), **test.metrics}
    for name, trial in trials.items():
        results[name].metrics = plugin_metrics(metrics, test, trial.corrections, folds)

    return Report(
        name=test.name,
        protocol=protocol,
        seed=seed,
        methods=results,
        rows=test.rows,
        seen=test.seen.tolist(),
        class_names=list(test.names),
        sha256=_digest(test),
        val_sha256=_digest(inputs.val) if inputs.val else None,
        train_sha256=_digest(inputs.train) if inputs.train else None,
        versions={"pc-plugins": __version__, "torch": str(torch.__version__), "python": platform.python_version()},
        settings=plain({key: value for key, value in settings.items() if value is not None}),
        notes=[*_input_notes(inputs, trials, left_out), *_empty_classes(test, accuracy.counts), *notes],
        figures=diagnostics(test, accuracy, trials, folds) if figures else {},
        counts=accuracy.counts.tolist(),
        model=test.origin.model,
        dataset=test.origin.dataset,
        variant=test.origin.variant,
        fingerprint=fingerprint,
    )


def _names(methods: str | Sequence[str] | None, rules: Sequence[Rule], ablation: bool) -> list[str]:
    """Those asked for, and those that the rules and the ablation need."""
    names = method_names(methods)
    for rule in rules:
        names += rule.methods
    if ablation:
        position = names.index("pc") if "pc" in names else len(names)
        names[position:position] = [*ABLATIONS, "pc"]
    return names


def _result(name: str, trial: Trial, accuracy: Accuracy, draws: dict[str, bootstrap.Draws]) -> Result:
    per_class = accuracy.per_class(trial.winners.predictions()).tolist()
    return Result(
        **standard_metrics(accuracy, trial.winners),
        interval=draws[name].interval(),
        versus={other: draws[name].versus(draws[other]) for other in draws if other != name},
        fitted=[plain(correction.settings) for correction in trial.corrections],
        per_class=[None if math.isnan(value) else round(value, 2) for value in per_class],
        transductive=trial.transductive,
    )


def inductive_asides(methods: Mapping[str, Method], inputs: Inputs) -> dict[str, Aside]:
    """The figures of those methods that have an inductive form, to show beside those of another protocol."""
    assert inputs.test
    labels = inputs.test.checked_labels()
    corrections = {name: method for name, method in methods.items() if name != "none"}
    trials, _ = evaluate(corrections, replace(inputs, protocol="inductive"), torch.zeros_like(labels), corrections)
    accuracy = Accuracy(labels, inputs.test.seen)
    asides: dict[str, Aside] = {}
    for name, trial in trials.items():
        note = "" if asides else "like each inductive row, fitted on the training samples alone."
        asides[f"inductive {name}"] = Aside(*accuracy.accuracies(trial.winners.predictions()), note)
    return asides


def _input_notes(inputs: Inputs, trials: Mapping[str, Trial], left_out: Mapping[str, str]) -> list[str]:
    notes = [note for scores in (inputs.test, inputs.val, inputs.train) if scores for note in scores.notes]
    notes += [f"{name} reads the features." for name, trial in trials.items() if trial.corrections[0].reads_features]
    return notes + [f"Left out: {reason}." for reason in left_out.values()]


def _empty_classes(test: Scores, counts: Tensor) -> list[str]:
    empty = [name for name, count in zip(test.names, counts.tolist(), strict=True) if not count]
    note = f"Classes without samples still compete, but are left out of the means: {some(empty, 4)}."
    return [note] if empty else []


def _digest(scores: Scores) -> str:
    if scores.sha256:
        return scores.sha256
    labels = None if scores.labels is None else scores.labels.tolist()
    digest = hashlib.sha256(f"{scores.seen.tolist()}{labels}".encode())
    for _, block, _ in scores.batches():
        digest.update(block.contiguous().cpu().numpy().data)
    return digest.hexdigest()
