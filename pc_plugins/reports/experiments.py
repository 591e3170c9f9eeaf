"""Reports, gathered into experiments: the runs of one model on one data set, compared in one way."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, NamedTuple

from pc_plugins.errors import InputError
from pc_plugins.reports.findings import Aside, Result, run_ids
from pc_plugins.reports.report import Report
from pc_plugins.reports.splits import split_difference
from pc_plugins.reports.student import interval_of_mean

SHIPPED = "as shipped"
_INDUCTIVE = "inductive "
_OF_ONE_RUN = re.compile(r"seed|dir|path|root|file|out|name|device|gpu|checkpoint|model$", re.IGNORECASE)
"""Options that differ between the runs of one recipe."""


class Block(NamedTuple):
    """What some rows of a table share."""

    model: str
    variant: str | None
    protocol: str
    settings: str
    """Those that the methods were given."""


class Estimate(NamedTuple):
    """A mean over runs. With one run it has no deviation, and any interval is that run's own."""

    mean: float
    deviation: float | None
    interval: list[float] | None


@dataclass
class Experiment:
    """For each distinct score file, each method's figures."""

    runs: dict[str, dict[str, Result | Aside]] = field(default_factory=dict)
    reports: list[Report] = field(default_factory=list)
    """Empty if it has only the inductive figures that other reports show beside their own."""

    @property
    def methods(self) -> list[str]:
        """Those of any run."""
        return list(dict.fromkeys(name for run in self.runs.values() for name in run))

    def count(self, method: str) -> int:
        """How many runs have the method."""
        return sum(method in run for run in self.runs.values())

    def figure(self, method: str, metric: str) -> Estimate | None:
        """None unless every run of the method has the metric."""
        results = [run[method] for run in self.runs.values() if method in run]
        values = [_metric(result, metric) for result in results]
        if not values or None in values:
            return None
        own = results[0].interval if metric == "H" and isinstance(results[0], Result) else None
        return _estimate([value for value in values if value is not None], own)

    def gain(self, method: str, other: str) -> Estimate | None:
        """In H, paired by run."""
        pairs = [(run[method], run[other]) for run in self.runs.values() if method in run and other in run]
        if not pairs or method == other:
            return None
        first = pairs[0][0]
        own = first.versus.get(other) if isinstance(first, Result) else None
        return _estimate([ours.H - theirs.H for ours, theirs in pairs], own)

    def differences(self) -> list[str]:
        """The options, other than the seed, in which its runs were not trained alike."""
        options = [_options(report) for report in self.reports if report.run]
        names = dict.fromkeys(name for one in options for name in one if not _OF_ONE_RUN.search(name))
        return [name for name in names if len({json.dumps(one.get(name), sort_keys=True) for one in options}) > 1]


def _options(report: Report) -> dict[str, Any]:
    return (report.run.get("recipe") or report.run.get("config") or {}) | report.run.get("inputs", {})


def _metric(result: Result | Aside, metric: str) -> float | None:
    figures = {**vars(result), **getattr(result, "metrics", {})}
    value = figures.get(metric)
    return value if isinstance(value, int | float) else None


def _estimate(values: list[float], own_interval: list[float] | None) -> Estimate:
    if len(values) == 1:
        return Estimate(values[0], None, own_interval)
    return Estimate(fmean(values), stdev(values), interval_of_mean(values))


def gather(reports: Sequence[Report]) -> dict[tuple[Block, str], Experiment]:
    """The experiments, by their block of rows and their data set. Of one run's reports, the lowest seed counts."""
    experiments: dict[tuple[Block, str], Experiment] = {}
    ids = run_ids(reports)
    named = zip(reports, ids, _models(reports, ids), _datasets(reports), strict=True)
    for report, run_id, model, dataset in sorted(named, key=lambda one: (ids.index(one[1]), one[0].seed)):
        if report.ended_early:
            raise InputError(f"the script of {model} on {dataset} ended early, so it is no whole run: leave it out")
        settings = ", ".join(f"{name}={_brief(value)}" for name, value in sorted(report.settings.items()))
        block = Block(model, report.variant, report.protocol, settings)
        experiment = experiments.setdefault((block, dataset), Experiment())
        experiment.reports.append(report)
        run = experiment.runs.setdefault(run_id, {})
        if SHIPPED in report.asides:
            run[SHIPPED] = report.asides[SHIPPED]
        run |= {name: result for name, result in report.methods.items() if not isinstance(run.get(name), Result)}

        inductive = {
            name.removeprefix(_INDUCTIVE): aside for name, aside in report.asides.items() if name.startswith(_INDUCTIVE)
        }
        if inductive:
            beside = experiments.setdefault((block._replace(protocol="inductive"), dataset), Experiment())
            beside.runs[run_id] = inductive | beside.runs.get(run_id, {})
    return experiments


def _brief(value: object) -> str:
    if isinstance(value, list) and len(value) > 4:
        return f"{len(value)} values summing to {sum(value):g}"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _first_spellings(names: Iterable[str | None]) -> dict[str, str]:
    spellings: dict[str, str] = {}
    for name in filter(None, names):
        spellings.setdefault(name.casefold(), name)
    return spellings


def _models(reports: Sequence[Report], ids: Sequence[str]) -> list[str]:
    """Score files that name no model may come from any, so each has rows of its own."""
    spellings = _first_spellings(report.model for report in reports)
    keys = list(zip((report.name for report in reports), ids, strict=True))
    files = list(dict.fromkeys(key for key, report in zip(keys, reports, strict=True) if not report.model))
    uses = Counter([*(name.casefold() for name, _ in files), *spellings])
    own = {(name, sha): name if uses[name.casefold()] == 1 else f"{name} {sha[:6]}" for name, sha in files}
    return [spellings[one.model.casefold()] if one.model else own[key] for one, key in zip(reports, keys, strict=True)]


def _datasets(reports: Sequence[Report]) -> list[str]:
    """One name stands for one split. A report that names none is on the data set whose split it has."""
    spellings = _first_spellings(report.dataset for report in reports)
    examples: dict[str, Report] = {}
    for report in reports:
        if report.dataset:
            name = spellings[report.dataset.casefold()]
            difference = split_difference(examples.setdefault(name, report), report)
            if difference:
                raise InputError(f"{examples[name].name} and {report.name} are on two splits of {name}: {difference}")

    def name_of(report: Report) -> str:
        if report.dataset:
            return spellings[report.dataset.casefold()]
        same = [name for name, example in examples.items() if not split_difference(example, report)]
        if len(same) > 1:
            raise InputError(f"{report.name} could be on {' or '.join(same)}: name its data set with --dataset")
        name = same[0] if same else f"data set {len(examples) + 1}"
        examples.setdefault(name, report)
        return name

    return [name_of(report) for report in reports]
