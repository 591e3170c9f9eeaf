"""Commands that work on stored reports."""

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
    inputs = [*(plugin or ()), *report_files(reports), *unless_json(baseline, json)]
    outputs = planned(formats, force, inputs, json=json, markdown=markdown, junit=junit, html=html, latex=latex)
    loaded = load_all(reports)
    for one in loaded:
        one.model = model or one.model
        one.dataset = dataset or one.dataset
        one.checks += [pc_plugins.Rule.parse(text, one.methods).check(one) for text in require or ()]
    if baseline:
        pc_plugins.against_baseline(loaded, load_all(baseline), max_drop)
    publish(loaded, outputs, figures, force)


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


def load_all(paths: list[Path] | None) -> list["Report"]:
    """Every report in these files and folders."""
    return [one for path in paths or () for one in pc_plugins.load_reports(path)]


def unless_json(baseline: list[Path] | None, json: str | None) -> list[Path]:
    """The baseline's files, as inputs. A new JSON report may take the place of a lone one."""
    is_replaced = baseline and json and [path.resolve() for path in baseline] == [Path(json).resolve()]
    return [] if is_replaced else report_files(baseline)
