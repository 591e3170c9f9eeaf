"""Fit a method, or compare several under a protocol."""

import hashlib
import math
import platform
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from pc_plugins import __version__
from pc_plugins.errors import InputError, some
from pc_plugins.evaluation import bootstrap
from pc_plugins.evaluation.diagnostics import diagnostics
from pc_plugins.evaluation.protocols import PROTOCOLS, accepts, evaluate, stratified_folds
from pc_plugins.files.disk import PathLike, writing
from pc_plugins.files.scores import load_scores
from pc_plugins.hooks import registry
from pc_plugins.methods.correction import Correction, Method
from pc_plugins.reports.gate import Rule, check_protocol
from pc_plugins.reports.report import Report, Result
from pc_plugins.scores.accuracy import Accuracy
from pc_plugins.scores.scores import Scores

ABLATIONS = {"pc-prior": {"beta": 0.0}, "pc-share": {"alpha": 0.0}}
"""Each of prior correction's two terms alone."""


def fit(method: str, scores: Scores | PathLike, **settings: Any) -> Correction:
    """Fit a method on all the rows. Settings that are not given are tuned on the labels, if there are any.

    >>> correction = fit("pc", tap.scores())
    """
    scores = _loaded(scores)
    if scores.labels is not None:
        scores.checked_labels()
    ((name, function),) = _configured([method], settings).items()
    fitted_on = {"name": scores.name, "rows": scores.rows, "labelled": scores.labels is not None}
    fitted_on |= {"sha256": scores.sha256, "labels_sha256": labels_digest(scores), "pc-plugins": __version__}
    return replace(
        function(scores), method=name, seen=scores.seen.clone(), class_names=scores.class_names, fitted_on=fitted_on
    )


def compare(
    scores: Scores | PathLike,
    methods: str | Sequence[str] | None = None,
    *,
    val: Scores | PathLike | None = None,
    protocol: str | None = None,
    seed: int = 0,
    require: str | Sequence[str] = (),
    ablation: bool = False,
    figures: bool = True,
    **settings: Any,
) -> Report:
    """Grade methods, by default all of them, with intervals. Each setting goes to the methods that take it.

    >>> report = compare("scores.npz", require="pc>cs")
    >>> report.methods["pc"].H, report.passed
    """
    rules = [Rule.parse(text) for text in ([require] if isinstance(require, str) else require)]
    if rules:
        check_protocol(protocol)
    names = method_names(methods)
    names += [name for rule in rules for name in rule.methods]
    if ablation:
        at = names.index("pc") if "pc" in names else len(names)
        names[at:at] = [*ABLATIONS, "pc"]
    chosen = _configured(names, settings)
    test, val = _loaded(scores), None if val is None else _loaded(val)
    protocol = _protocol(protocol, test, val)
    labels = test.checked_labels(least=2 if protocol == "crossfit" else 1)
    folds = stratified_folds(labels, test.seen, seed) * (protocol == "crossfit")
    trials, accuracy = evaluate(chosen, test, protocol, folds, val), Accuracy(labels, test.seen)

    draws = dict(zip(trials, bootstrap.replicates(accuracy, list(trials.values()), seed).T, strict=True))
    results = {
        name: Result(
            **accuracy.metrics(trial.winners),
            interval=bootstrap.interval(draws[name].clamp(0, 100)),
            versus={other: bootstrap.interval(draws[name] - draws[other]) for other in trials if other != name},
            fitted=[dict(correction.settings) for correction in trial.corrections],
            per_class=[
                None if math.isnan(x) else round(x, 2) for x in accuracy.per_class(trial.winners.predictions()).tolist()
            ],
        )
        for name, trial in trials.items()
    }
    notes = [*test.notes, *(val.notes if val else ())]
    if empty := [test.names[column] for column in (accuracy.counts == 0).nonzero()[:, 0].tolist()]:
        notes.append(f"Classes without rows compete for predictions, but are left out of the means: {some(empty, 4)}.")
    if protocol == "crossfit" and accuracy.counts[accuracy.counts > 0].median() < 3:
        notes.append("Most classes have under three rows, so per-class terms can move H by several points either way.")
    report = Report(
        name=test.name,
        protocol=protocol,
        seed=seed,
        methods=results,
        rows=test.rows,
        seen=test.seen.tolist(),
        class_names=list(test.names),
        sha256=_digest(test),
        val_sha256=None if val is None else _digest(val),
        versions={"pc-plugins": __version__, "torch": str(torch.__version__), "python": platform.python_version()},
        settings={key: _plain(value) for key, value in settings.items() if value is not None},
        notes=notes,
        figures=diagnostics(test, accuracy, trials, folds) if figures else {},
    )
    report.checks = [rule.check(report) for rule in rules]
    return report


def render(reports: Report | Sequence[Report], format: str = "text") -> str:
    return registry.get("format", registry.formats(), format)([reports] if isinstance(reports, Report) else reports)


def save_report(
    reports: Report | Sequence[Report], path: PathLike, format: str = "json", *, overwrite: bool = False
) -> None:
    """Write one report, or one table of several, as json, markdown, junit, latex, html, text or a plugin's format."""
    with writing(path, overwrite) as temporary:
        temporary.write_text(render(reports, format), encoding="utf-8")


def method_names(methods: str | Sequence[str] | None) -> list[str]:
    """Checked, from a list or from `cs,pc`. By default all."""
    names = methods.replace(",", " ").split() if isinstance(methods, str) else methods
    return list(_configured(names or list(registry.methods()), {}))


def labels_digest(scores: Scores) -> str | None:
    """Tells whether two sets of scores are for the same rows, even from different models."""
    return None if scores.labels is None else hashlib.sha256(scores.labels.bincount().cpu().numpy().data).hexdigest()


def _digest(scores: Scores) -> str:
    if scores.sha256:
        return scores.sha256
    digest = hashlib.sha256(
        f"{scores.seen.tolist()}{None if scores.labels is None else scores.labels.tolist()}".encode()
    )
    for block in scores.blocks():
        digest.update(block.contiguous().cpu().numpy().data)
    return digest.hexdigest()


def _plain(setting: Any) -> Any:
    return setting.tolist() if hasattr(setting, "tolist") else setting


def _loaded(scores: Scores | PathLike) -> Scores:
    return scores if isinstance(scores, Scores) else load_scores(scores)


def _configured(names: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Method]:
    known, given = registry.methods(), {key: value for key, value in settings.items() if value is not None}
    chosen: dict[str, Method] = {}
    for name in map(str.lower, names):
        method = registry.get("method", known, "pc" if name in ABLATIONS else name)
        chosen[name] = partial(
            method, **{k: v for k, v in given.items() if accepts(method, k)} | ABLATIONS.get(name, {})
        )
    for key, value in given.items():
        if not any(accepts(method, key) for method in chosen.values()):
            raise InputError(f"{key} is not a setting of {' or '.join(chosen)}")
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"{key} must be a finite number, not {value}")
    return chosen


def _protocol(protocol: str | None, test: Scores, val: Scores | None) -> str:
    if protocol is None and val is not None:
        raise InputError(
            "with --val, name the protocol: --protocol holdout if both files come from one model, or "
            "--protocol transfer if the validation model was trained on a class-disjoint split"
        )
    protocol = (protocol or "crossfit").lower()
    registry.get("protocol", PROTOCOLS, protocol)
    if (val is not None) != (protocol in ("holdout", "transfer")):
        raise InputError(f"the {protocol} protocol {'takes no' if val else 'needs'} validation scores (--val)")
    if val is not None:
        val.checked_labels()
        if protocol == "holdout" and not (val.seen.tolist() == test.seen.tolist() and _same_names(val, test)):
            raise InputError(
                f"holdout needs the same classes in {val.name} and {test.name}; for another model's, use transfer"
            )
        if shared := _shared_rows(val, test):
            raise InputError(
                f"{shared} rows of {test.name} are also in {val.name}: they would be fitted on and then graded"
            )
    return protocol


def _same_names(a: Scores, b: Scores) -> bool:
    return not (a.class_names and b.class_names) or a.class_names == b.class_names


def _shared_rows(val: Scores, test: Scores) -> int:
    """How many test rows recur in the validation scores, if more than duplicate pictures would explain."""
    if val.classes != test.classes:
        return 0

    def keys(scores: Scores) -> torch.Tensor:
        rows = (row for block in scores.blocks() for row in block.cpu().numpy())
        return scores.shard.gather(torch.tensor([zlib.crc32(row) for row in rows], device=scores.seen.device))

    mine, theirs = keys(test).unique(), keys(val)
    shared = int(torch.isin(mine, theirs).sum())
    return shared if shared > 0.05 * len(mine) else 0
