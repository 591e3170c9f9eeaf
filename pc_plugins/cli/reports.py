"""Commands that work on stored reports."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import pc_plugins
from pc_plugins.cli.options import Force, Plugins, load_plugins
from pc_plugins.cli.output import (
    Baseline,
    Dataset,
    Figures,
    Formats,
    MaxDrop,
    Model,
    Output,
    Require,
    check_outputs,
    planned,
    publish,
    report_files,
    write_formats,
)
from pc_plugins.errors import InputError

if TYPE_CHECKING:
    from pc_plugins import Report

Reports = Annotated[list[Path], Argument(help="JSON reports, or results folders of run and train.")]


def report(
    reports: Reports,
    require: Require = None,
    baseline: Baseline = None,
    max_drop: MaxDrop = None,
    model: Model = None,
    dataset: Dataset = None,
    json: Output = None,
    markdown: Output = None,
    junit: Output = None,
    html: Output = None,
    latex: Output = None,
    formats: Formats = None,
    figures: Figures = None,
    plugin: Plugins = None,
    force: Force = False,
) -> None:
    """Show, gate, name or convert stored reports."""
    load_plugins(plugin)
    baselines = Baselines(baseline or [], max_drop, json)
    inputs = [*(plugin or ()), *report_files(reports), *baselines.inputs]
    outputs = planned(formats, force, inputs, json=json, markdown=markdown, junit=junit, html=html, latex=latex)
    loaded = _load_all(reports)
    for one in loaded:
        one.model = model or one.model
        one.dataset = dataset or one.dataset
        if require or baseline:  # stored verdicts belong to another gate
            one.checks = [pc_plugins.Rule.parse(text, one.methods).check(one) for text in require or ()]
    publish(loaded, baselines.check(loaded, outputs), figures, force)


def table(
    reports: Reports,
    methods: Annotated[str | None, Option(metavar="cs,pc", help="The rows to show.  [default: all]")] = None,
    metrics: Annotated[str, Option(help="Of U, S, H, A, accuracy, UU, SS, AUSUC and a plugin's.")] = "U,S,H",
    require: Require = None,
    text: Output = None,
    markdown: Output = None,
    csv: Output = None,
    latex: Output = None,
    force: Force = False,
) -> None:
    """Gather runs of several models and data sets into the table for a paper."""
    named = {"text": text, "markdown": markdown, "csv": csv, "latex": latex}
    outputs = {name: file for name, file in named.items() if file}
    check_outputs(outputs, force, report_files(reports))
    gathered = pc_plugins.table(reports, methods=methods, metrics=metrics, require=require or ())
    write_formats(gathered.render, outputs, force)
    if not gathered.passed:
        raise Exit(1)


def _load_all(paths: list[Path]) -> list["Report"]:
    return [one for path in paths for one in pc_plugins.load_reports(path)]


class Baselines:
    """`--baseline` and `--max-drop`, read before any long work. A new JSON report may replace a lone baseline."""

    def __init__(self, paths: list[Path], max_drop: float | None, json: str | None) -> None:
        if max_drop is not None and not paths:
            raise InputError("--max-drop needs a --baseline to drop from")
        self._reports = _load_all(paths)
        self._max_drop = max_drop
        self._is_replaced = json is not None and [path.resolve() for path in paths] == [Path(json).resolve()]
        self.inputs = [] if self._is_replaced else report_files(paths)

    def check(self, reports: list["Report"], outputs: dict[str, str]) -> dict[str, str]:
        """Add the verdicts to the reports, and return the outputs to write. A failure never becomes the baseline."""
        if self._reports:
            pc_plugins.against_baseline(reports, self._reports, self._max_drop)
        if self._is_replaced and not all(report.passed for report in reports):
            print(f"The gate failed, so the baseline {outputs['json']} stays as it is.", file=sys.stderr)
            return {name: file for name, file in outputs.items() if name != "json"}
        return outputs
