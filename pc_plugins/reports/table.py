"""The table that a paper needs: models and methods down, data sets across, and means over runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pc_plugins.errors import InputError, lookup, some
from pc_plugins.files.disk import PathLike
from pc_plugins.reports.experiments import Block, Experiment, gather
from pc_plugins.reports.findings import Check
from pc_plugins.reports.gate import Rule, check_protocol, no_evidence
from pc_plugins.reports.layout import MINOR_COLUMNS
from pc_plugins.reports.report import Report, load_reports
from pc_plugins.reports.table_formats import FORMATS
from pc_plugins.reports.table_layout import BASELINE, Entry, grid, label


@dataclass(repr=False)
class Table:
    """What `table` returns. `print()` shows it.

    Attributes:
        entries: For each model, method and data set: its `runs`, its `figures` by metric, and its `gain` over `cs`.
        checks: The verdict on each requirement. `passed` says whether all are met.
        notes: What a reader of the terminal should know. They are in no other format.

    Example:
        >>> summary = table(["runs/a-1", "runs/a-2", "runs/b-1", "runs/b-2"], require="pc>cs")
        >>> Path("table.tex").write_text(summary.render("latex"))
    """

    entries: list[Entry]
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Table of {some(dict.fromkeys(entry.model for entry in self.entries))}>"

    def __str__(self) -> str:
        return self.render()

    @property
    def passed(self) -> bool:
        """Whether every requirement is met."""
        return all(check.passed for check in self.checks)

    def render(self, format: str = "text") -> str:
        """Return the table as `text`, `markdown`, `csv` or `latex`, whichever `format` names."""
        return lookup("format", FORMATS, format)(grid(self.entries, self.checks, self.notes))


def table(
    reports: Iterable[Report | PathLike] | Report | PathLike,
    *,
    methods: str | Sequence[str] | None = None,
    metrics: str | Sequence[str] = ("U", "S", "H"),
    require: str | Sequence[str] = (),
) -> Table:
    """Gather runs into one table, with their mean and standard deviation.

    Each distinct score file is one run. Runs are averaged only if they share their model, data set, protocol and
    settings, and were trained alike with or without ZLA.

    Args:
        reports: Reports, their JSON files, or results folders of `run` and `train`.
        methods: The rows to show, as a list or as `cs,pc`. By default all.
        metrics: The columns of each data set: of `U`, `S`, `H`, `A`, `accuracy`, `UU`, `SS`, `AUSUC` and a plugin's.
        require: Rules such as `pc>cs`. Each must hold for every model and data set, by the interval over its runs
            and under the protocol that they were compared with.

    Returns:
        The table.

    Raises:
        InputError: If one data set has two splits, a run's script ended early, or no report has a method or metric.

    Example:
        >>> print(table(Path("runs").glob("*"), methods="cs,pc,anchor"))
    """
    given = reports if isinstance(reports, Iterable) and not isinstance(reports, str) else [reports]
    loaded = [one for item in given for one in ([item] if isinstance(item, Report) else load_reports(item))]
    if not loaded:
        raise InputError("there is no report to show")
    experiments = gather(loaded)
    all_methods = list(dict.fromkeys(name for one in experiments.values() for name in one.methods))
    results = [result for report in loaded for result in report.methods.values()]
    all_metrics = ["U", "S", "H", *MINOR_COLUMNS.values(), *(name for result in results for name in result.metrics)]
    shown = _chosen("method", methods or all_methods, all_methods)
    columns = _chosen("metric", metrics, all_metrics)

    entries = []
    for (block, dataset), one in experiments.items():
        for method in (name for name in shown if name in one.methods):
            figures = {metric: one.figure(method, metric) for metric in columns}
            entries.append(Entry(*block, method, dataset, one.count(method), figures, one.gain(method, BASELINE)))
    rules = [Rule.parse(text, all_methods) for text in ([require] if isinstance(require, str) else require)]
    checks = [_check(rule, *key, one) for rule in rules for key, one in experiments.items() if one.reports]
    return Table(entries, checks, _notes(loaded, experiments))


def _chosen(what: str, given: str | Sequence[str], known: list[str]) -> list[str]:
    names = given.split(",") if isinstance(given, str) else given
    spellings = {name.casefold(): name for name in known}
    return list(dict.fromkeys(lookup(what, spellings, name.strip().casefold()) for name in names))


def _check(rule: Rule, block: Block, dataset: str, experiment: Experiment) -> Check:
    check_protocol(block.protocol)
    where = f"{label(block.model, block.variant, block.settings)} on {dataset} under {block.protocol}"
    estimate = experiment.gain(rule.method, rule.other) if rule.other else experiment.figure(rule.method, "H")
    if estimate is None or estimate.interval is None:
        raise InputError(f"the rule {rule.text} needs {' and '.join(rule.methods)} in one report of {where}")
    check = rule.verdict(estimate.mean, estimate.interval, no_evidence(experiment.reports[0]))
    return Check(f"{check.rule} for {where}", check.passed, check.message)


def _notes(reports: list[Report], experiments: dict[tuple[Block, str], Experiment]) -> list[str]:
    notes = []
    if not all(report.model for report in reports):
        notes.append("A score file that names no model has rows of its own: name it with compare --model NAME.")
    for (block, dataset), experiment in experiments.items():
        if experiment.differences():
            notes.append(
                f"The runs of {block.model} on {dataset} differ in {some(experiment.differences())}. "
                "To keep them apart, rename some with report --model NAME."
            )
    return notes
