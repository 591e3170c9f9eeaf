"""Commands that work on score files."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    Protocol,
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
    train: Annotated[
        list[Path] | None, Option(metavar="FILE", help="The model's scores on its training samples, one for each file.")
    ] = None,
    methods: Methods = None,
    protocol: Protocol = None,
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
    inputs = [*scores, *(val or ()), *(train or ()), *(plugin or ()), unseen, target, *_unless_json(baseline, json)]
    outputs = planned(formats, force, inputs, json=json, markdown=markdown, junit=junit, html=html, latex=latex)
    for option, files in ("--val", val), ("--train", train):
        if files and len(files) != len(scores):
            raise InputError(f"give {option} once for each of the {len(scores)} score files, in the same order")
    baselines = pc_plugins.load_reports(baseline) if baseline else None
    load = partial(pc_plugins.load_scores, kind=kind, base=base, layout=layout)
    stems = Counter(path.stem for path in scores)
    reports = []
    for i, path in enumerate(scores):
        test = load(path, unseen=unseen)
        test.name = path.stem if stems[path.stem] == 1 else str(path)
        report = pc_plugins.compare(
            test,
            methods,
            train=load(train[i], unseen=unseen) if train else None,
            val=load(val[i], unseen=unseen if protocol == "holdout" else None) if val else None,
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
    inputs = [*(plugin or ()), *reports, *_unless_json(baseline, json)]
    outputs = planned(formats, force, inputs, json=json, markdown=markdown, junit=junit, html=html, latex=latex)
    loaded = [one for path in reports for one in pc_plugins.load_reports(path)]
    for one in loaded:
        one.checks += [pc_plugins.Rule.parse(text).check(one) for text in require or ()]
    if baseline:
        pc_plugins.against_baseline(loaded, pc_plugins.load_reports(baseline), max_drop)
    publish(loaded, outputs, figures, force)


def fit(
    method: Annotated[str, Option(metavar="NAME", help="cs, pc, match, refine, anchor or a plugin's.")],
    out: Annotated[Path, Option(metavar="FILE", help="The correction, as safetensors.")],
    scores: Annotated[Path | None, Argument(help="A score file, with labels or without.")] = None,
    train: Annotated[Path | None, Option(metavar="FILE", help="The model's scores on its training samples.")] = None,
    val: Annotated[Path | None, Option(metavar="FILE", help="Validation scores.")] = None,
    protocol: Protocol = None,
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
    """Fit a correction, and save it."""
    load_plugins(plugin)
    check_free([out], force, [scores, train, val, unseen, target, *(plugin or ())])
    load = partial(pc_plugins.load_scores, kind=kind, base=base, layout=layout)
    test = load(scores, unseen=unseen) if scores else None
    training = load(train, unseen=unseen) if train else None
    validation = load(val, unseen=unseen if protocol == "holdout" else None) if val else None
    loaded = [one for one in (test, training, validation) if one]
    mix = _target(target, loaded[0]) if loaded else None
    given = method_settings(settings, alpha=alpha, beta=beta, target=mix)
    correction = pc_plugins.fit(method, test, train=training, val=validation, protocol=protocol, **given)
    pc_plugins.save_correction(correction, out, overwrite=force)
    shown = [correction.method]
    for name, value in correction.settings.items():
        shown.append(f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}")
    notes = [note for one in loaded for note in one.notes]
    if correction.reads_features:
        notes.append("It reads the features, and so needs them wherever it is applied.")
    print(*notes, f"Wrote {out}: {', '.join(shown)}.", sep="\n")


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
    check_free([out], force, [scores, correction])
    fitted = pc_plugins.load_correction(correction)
    loaded = pc_plugins.load_scores(scores, kind=kind, base=base, layout=layout, like=fitted)
    pc_plugins.predict(fitted, loaded, out, top=top, overwrite=force)
    print(*loaded.notes, f"Wrote {out}: {loaded.rows:,} samples.", sep="\n")


def _unless_json(baseline: Path | None, json: str | None) -> list[Path | None]:
    """A new JSON report may take its baseline's place."""
    return [] if baseline and json and baseline.resolve() == Path(json).resolve() else [baseline]


def _target(target: str | None, scores: "Scores") -> str | list[float] | None:
    """The name of a class mix, or the weights in a file."""
    if target is None:
        return None
    if Path(target).suffix or Path(target).is_file():
        return pc_plugins.load_class_mix(target, scores.names)
    return target.lower()
