"""Commands that work on score files."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import pc_plugins
from pc_plugins.cli.options import (
    Alpha,
    Base,
    Beta,
    Force,
    Kind,
    Layout,
    Methods,
    Plugins,
    Seed,
    Settings,
    Target,
    Unseen,
    load_plugins,
    method_settings,
)
from pc_plugins.cli.output import Baseline, Figures, Formats, MaxDrop, Output, Require, planned, publish
from pc_plugins.errors import InputError
from pc_plugins.files.disk import check_free

if TYPE_CHECKING:
    from pc_plugins import Scores


def compare(
    scores: Annotated[list[Path], Argument(help="Score files: .npz, .mat, .pt, .safetensors or .csv.")],
    val: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Validation scores, one for each score file.")
    ] = None,
    methods: Methods = None,
    protocol: Annotated[
        str | None, Option(metavar="NAME", help="crossfit (default), holdout, transfer or oracle.")
    ] = None,
    seed: Seed = 0,
    require: Require = None,
    baseline: Baseline = None,
    max_drop: MaxDrop = 0.5,
    ablation: Annotated[bool, Option("--ablation", help="Add each of pc's two terms alone.")] = False,
    alpha: Alpha = None,
    beta: Beta = None,
    target: Target = None,
    settings: Settings = None,
    json: Output = None,
    markdown: Output = None,
    junit: Output = None,
    html: Output = None,
    latex: Output = None,
    formats: Formats = None,
    figures: Figures = None,
    kind: Kind = None,
    base: Base = None,
    layout: Layout = None,
    unseen: Unseen = None,
    plugin: Plugins = None,
    force: Force = False,
) -> None:
    """Compare the corrections with calibrated stacking."""
    load_plugins(plugin)
    outputs = planned(formats, force, json=json, markdown=markdown, junit=junit, html=html, latex=latex)
    if val and len(val) != len(scores):
        raise InputError(f"give --val once for each of the {len(scores)} score files, in the same order")
    baselines = pc_plugins.load_reports(baseline) if baseline else None
    reading: dict[str, Any] = {"kind": kind, "base": base, "layout": layout}
    stems = Counter(path.stem for path in scores)
    reports = []
    for i, path in enumerate(scores):
        test = pc_plugins.load_scores(path, unseen=unseen, **reading)
        test.name = path.stem if stems[path.stem] == 1 else str(path)
        validation = None
        if val:
            validation = pc_plugins.load_scores(val[i], unseen=unseen if protocol == "holdout" else None, **reading)
        report = pc_plugins.compare(
            test,
            methods,
            val=validation,
            protocol=protocol,
            seed=seed,
            require=require or (),
            ablation=ablation,
            figures=bool(figures or "html" in outputs),
            **method_settings(settings, alpha=alpha, beta=beta, target=_target(target, test)),
        )
        reports.append(report)
    if baselines:
        pc_plugins.against_baseline(reports, baselines, max_drop)
    publish(reports, outputs, figures, force)


def report(
    reports: Annotated[list[Path], Argument(help="JSON reports, as compare, run and train write them.")],
    require: Require = None,
    baseline: Baseline = None,
    max_drop: MaxDrop = 0.5,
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
    """Show, gate or convert stored reports."""
    load_plugins(plugin)
    outputs = planned(formats, force, json=json, markdown=markdown, junit=junit, html=html, latex=latex)
    loaded = [one for path in reports for one in pc_plugins.load_reports(path)]
    for one in loaded:
        one.checks += [pc_plugins.Rule.parse(text).check(one) for text in require or ()]
    if baseline:
        pc_plugins.against_baseline(loaded, pc_plugins.load_reports(baseline), max_drop)
    publish(loaded, outputs, figures, force)


def fit(
    scores: Annotated[Path, Argument(help="A score file, with labels or without.")],
    method: Annotated[str, Option(metavar="NAME", help="cs, pc, match, refine or a plugin's.")],
    out: Annotated[Path, Option(metavar="FILE", help="The correction, as safetensors.")],
    alpha: Alpha = None,
    beta: Beta = None,
    target: Target = None,
    settings: Settings = None,
    kind: Kind = None,
    base: Base = None,
    layout: Layout = None,
    unseen: Unseen = None,
    plugin: Plugins = None,
    force: Force = False,
) -> None:
    """Fit a correction on all samples, and save it."""
    load_plugins(plugin)
    check_free([out], force)
    loaded = pc_plugins.load_scores(scores, kind=kind, base=base, layout=layout, unseen=unseen)
    given = method_settings(settings, alpha=alpha, beta=beta, target=_target(target, loaded))
    correction = pc_plugins.fit(method, loaded, **given)
    pc_plugins.save_correction(correction, out, overwrite=force)
    shown = [correction.method]
    for name, value in correction.settings.items():
        shown.append(f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}")
    print(*loaded.notes, f"Wrote {out}: {', '.join(shown)}.", sep="\n")


def predict(
    scores: Annotated[Path, Argument(help="A score file; it needs no labels.")],
    correction: Annotated[Path, Option(metavar="FILE", help="From fit, run or train.")],
    out: Annotated[Path, Option(metavar="FILE", help=".csv for the top classes by name, .npz for corrected logits.")],
    top: Annotated[int, Option(help="How many classes to list for each sample.")] = 1,
    kind: Kind = None,
    base: Base = None,
    layout: Layout = None,
    force: Force = False,
) -> None:
    """Apply a saved correction to scores."""
    check_free([out], force)
    fitted = pc_plugins.load_correction(correction)
    loaded = pc_plugins.load_scores(scores, kind=kind, base=base, layout=layout, like=fitted)
    pc_plugins.predict(fitted, loaded, out, top=top, overwrite=force)
    print(*loaded.notes, f"Wrote {out}: {loaded.rows:,} samples.", sep="\n")


def _target(target: str | None, scores: "Scores") -> str | list[float] | None:
    """The name of a class mix, or the weights in a file."""
    if target is None:
        return None
    if Path(target).suffix or Path(target).is_file():
        return pc_plugins.load_class_mix(target, scores.names)
    return target.lower()
