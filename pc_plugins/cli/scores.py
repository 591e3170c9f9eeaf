"""Commands that work on score files."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import pc_plugins
from pc_plugins.cli.options import (
    Alpha,
    Base,
    Beta,
    Classes,
    Force,
    Join,
    Key,
    Kind,
    Labels,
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
from pc_plugins.cli.output import Baseline, Dataset, Figures, Formats, MaxDrop, Model, Output, Require, planned, publish
from pc_plugins.cli.reports import Baselines
from pc_plugins.errors import InputError
from pc_plugins.files.disk import check_free

if TYPE_CHECKING:
    from pc_plugins import Scores


def compare(
    scores: Annotated[list[Path], Argument(help="Score files: .npz, .mat, .pt, .safetensors, .csv or .xlsx.")],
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
    max_drop: MaxDrop = None,
    model: Model = None,
    dataset: Dataset = None,
    ablation: Annotated[bool, Option("--ablation", help="Add each of pc's terms alone.")] = False,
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
    key: Key = None,
    labels: Labels = None,
    join: Join = False,
    classes: Classes = None,
    unseen: Unseen = None,
    plugin: Plugins = None,
    force: Force = False,
) -> None:
    """Compare the corrections with calibrated stacking."""
    load_plugins(plugin)
    inputs = [*scores, *(val or ()), *(train or ()), *(labels or ()), *(plugin or ()), classes, unseen, target]
    baselines = Baselines(baseline or [], max_drop, json)
    inputs += baselines.inputs
    outputs = planned(formats, force, inputs, json=json, markdown=markdown, junit=junit, html=html, latex=latex)
    files = _ScoreFiles(kind, base, layout, key, classes, unseen, protocol)
    test_sets = _test_sets(scores, labels, join)
    for option, given in ("--val", val), ("--train", train):
        if given and len(given) != len(test_sets):
            raise InputError(f"give {option} once for each of the {len(test_sets)} score files, in the same order")
    stems = Counter(path.stem for path in scores)
    reports = []
    for i, (paths, its_labels) in enumerate(test_sets):
        test = files.load(paths, its_labels)
        if stems[test.name] > 1:
            test.name = str(paths[0])
        report = pc_plugins.compare(
            test,
            methods,
            train=files.load(train[i]) if train else None,
            val=files.validation(val[i]) if val else None,
            protocol=protocol,
            seed=seed,
            require=require or (),
            ablation=ablation,
            model=model,
            dataset=dataset,
            figures=bool(figures or "html" in outputs),
            **method_settings(settings, alpha=alpha, beta=beta, target=_target(target, test)),
        )
        reports.append(report)
    publish(reports, baselines.check(reports, outputs), figures, force)


def fit(
    method: Annotated[str, Option(metavar="NAME", help="cs, pc, match, refine, anchor or a plugin's.")],
    out: Annotated[Path, Option(metavar="FILE", help="The correction, as safetensors.")],
    scores: Annotated[list[Path] | None, Argument(help="A score file, with labels or without.")] = None,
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
    key: Key = None,
    labels: Labels = None,
    join: Join = False,
    classes: Classes = None,
    unseen: Unseen = None,
    plugin: Plugins = None,
    force: Force = False,
) -> None:
    """Fit a correction, and save it."""
    load_plugins(plugin)
    check_free([out], force, [*(scores or ()), *(labels or ()), train, val, classes, unseen, target, *(plugin or ())])
    files = _ScoreFiles(kind, base, layout, key, classes, unseen, protocol)
    test_sets = _test_sets(scores or [], labels, join)
    if len(test_sets) > 1:
        raise InputError("fit takes one score file, or the parts of one test set with --join")
    test = files.load(*test_sets[0]) if test_sets else None
    training = files.load(train) if train else None
    validation = files.validation(val) if val else None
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
    key: Key = None,
    force: Force = False,
) -> None:
    """Apply a saved correction to scores."""
    check_free([out], force, [scores, correction])
    fitted = pc_plugins.load_correction(correction)
    loaded = pc_plugins.load_scores(scores, kind=kind, base=base, layout=layout, key=key, like=fitted)
    pc_plugins.predict(fitted, loaded, out, top=top, overwrite=force)
    print(*loaded.notes, f"Wrote {out}: {loaded.rows:,} samples.", sep="\n")


@dataclass(frozen=True)
class _ScoreFiles:
    """The options that say how a command's score files are read."""

    kind: str | None
    base: int | None
    layout: str | None
    key: str | None
    classes: Path | None
    unseen: Path | None
    protocol: str | None

    def load(self, paths: Path | list[Path], labels: list[str] | None = None) -> "Scores":
        options = {name: value for name, value in vars(self).items() if name != "protocol"}
        return pc_plugins.load_scores(paths, labels=labels, **options)

    def validation(self, path: Path) -> "Scores":
        """Only under `holdout` does it have the classes of the test set."""
        is_holdout = (self.protocol or "").lower() == "holdout"
        return (self if is_holdout else replace(self, classes=None, unseen=None)).load(path)


def _test_sets(scores: list[Path], labels: list[str] | None, join: bool) -> list[tuple[list[Path], list[str] | None]]:
    """The files of each test set, and their labels. One `--labels` serves all files."""
    if labels and len(labels) == 1:
        labels = labels * len(scores)
    if labels and len(labels) != len(scores):
        raise InputError(f"give --labels once, or once for each of the {len(scores)} score files in the same order")
    if join and scores:
        return [(scores, labels)]
    return [([path], [labels[i]] if labels else None) for i, path in enumerate(scores)]


def _target(target: str | None, scores: "Scores") -> str | list[float] | None:
    """The name of a class mix, or the weights in a file."""
    if target is None:
        return None
    if Path(target).suffix or Path(target).is_file():
        return pc_plugins.load_class_mix(target, scores.names)
    return target.lower()
