"""Whether H has fallen since earlier runs, by more than retraining and sampling explain."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from pc_plugins.errors import InputError, some
from pc_plugins.reports.findings import Check, Result, run_ids
from pc_plugins.reports.gate import check_protocol
from pc_plugins.reports.report import Report
from pc_plugins.reports.splits import split_difference
from pc_plugins.reports.student import NORMAL_QUANTILE, t_quantile

FALSE_ALARMS = 0.05
"""How often an unchanged recipe may fail, over all methods."""


def against_baseline(reports: Sequence[Report], baselines: Sequence[Report], max_drop: float | None = None) -> None:
    """Add a check to each report, for each method that its baseline also has, that H has not fallen.

    Args:
        reports: The new reports. Their `checks` are extended in place.
        baselines: Earlier reports. A report's baseline is the mean of those with its model and data set, or else
            with its name. Where none match any report, all are taken for runs of one recipe.
        max_drop: By how many points H may fall. By default, what the spread of the baseline's runs and the sampling
            error explain.

    Raises:
        InputError: A report was made under `oracle`, or has no baseline with its test set, its protocol and one of
            its methods. Or a script ended early, or the baseline's runs differ so much that no drop would fail.

    Example:
        >>> baselines = pc_plugins.load_reports("baseline.json")
        >>> pc_plugins.against_baseline([report], baselines)
        >>> assert report.passed
    """
    matches = [_matching(report, baselines) for report in reports]
    is_one_recipe = len({baseline.origin for baseline in baselines}) == len({report.origin for report in reports}) == 1
    if is_one_recipe and not any(matches):
        matches = [list(baselines)] * len(reports)
    for report, runs in zip(reports, matches, strict=True):
        check_protocol(report.protocol)
        if not runs:
            known = dict.fromkeys(map(_called, baselines))
            raise InputError(f"the baseline has no report named {_called(report)}, only {some(known)}")
        report.checks.extend(_checks(report, _comparable(report, runs), max_drop))


def _called(report: Report) -> str:
    return ", ".join(filter(None, report.origin)) if report.model else report.name


def _matching(report: Report, baselines: Sequence[Report]) -> list[Report]:
    def matches(baseline: Report) -> bool:
        if not (report.model and baseline.model):
            return report.name == baseline.name
        datasets = {name.casefold() for name in (report.dataset, baseline.dataset) if name}
        is_the_model = report.model.casefold() == baseline.model.casefold() and report.variant == baseline.variant
        return is_the_model and len(datasets) < 2

    return list(filter(matches, baselines))


def _comparable(report: Report, runs: list[Report]) -> list[Report]:
    """Those that were compared as the report was: under its protocol, and with its settings if any were."""
    alike = [run for run in runs if run.protocol == report.protocol]
    if not alike:
        raise InputError(
            f"the baseline was made under {runs[0].protocol}, and this under {report.protocol}: "
            f"compare the baseline's scores again with --protocol {report.protocol}"
        )
    for one in report, *alike:
        if one.ended_early:
            raise InputError(f"the script of {_called(one)} ended early, and a baseline compares whole runs")
    for run in alike:
        difference = split_difference(report, run)
        if report.dataset and run.dataset and report.dataset.casefold() != run.dataset.casefold():
            difference = f"they are on {report.dataset} and {run.dataset}"
        if difference:
            raise InputError(f"{report.name} and its baseline {run.name} are not on the same split: {difference}")
    return [run for run in alike if run.settings == report.settings] or alike


def _checks(report: Report, runs: list[Report], max_drop: float | None) -> list[Check]:
    tail = FALSE_ALARMS / max(2, len(report.methods))
    source = some(dict.fromkeys(map(_called, runs)), 3)
    checks = []
    is_blind = max_drop is None
    ids = run_ids(runs)
    for name, result in report.methods.items():
        by_run = {id_: run.methods[name] for id_, run in zip(ids, runs, strict=True) if name in run.methods}
        earlier = list(by_run.values())
        if not earlier:
            continue
        before = fmean(one.H for one in earlier)
        allowed = _explained_drop(result, earlier, tail) if max_drop is None else max_drop
        is_blind &= 0 < before <= allowed
        was = f"was {before:.2f}" + (f" in the mean of {len(earlier)} runs" if len(earlier) > 1 else "")
        change = f"a change of {result.H - before:+.2f}"
        caught = f"the smallest drop that this gate catches is {allowed:.2f}"
        message = f"H is {result.H:.2f} and {was} ({source}): {change}, and {caught}"
        checks.append(Check(f"{name} holds its baseline", before - result.H <= allowed, message))
    if not checks:
        raise InputError(f"the baseline has none of these methods, only {some(runs[0].methods)}")
    if is_blind:
        raise InputError(
            f"the baseline ({source}) is so uncertain that even H 0 would pass: add runs to it, or give --max-drop"
        )
    return checks


def _explained_drop(result: Result, earlier: list[Result], tail: float) -> float:
    """The end of a prediction interval for one more run, with Welch and Satterthwaite's degrees of freedom."""
    runs = len(earlier)
    sampling = fmean(((one.interval[1] - one.interval[0]) / 2 / NORMAL_QUANTILE) ** 2 for one in [result, *earlier])
    retraining = variance(one.H for one in earlier) if runs > 1 else 0.0
    total = sampling + retraining
    degrees_of_freedom = (runs - 1) * (total / retraining) ** 2 if retraining > 1e-9 else math.inf
    return t_quantile(degrees_of_freedom, tail) * math.sqrt(total * (1 + 1 / runs))
