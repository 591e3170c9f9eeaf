"""`run`: a repo's own script, unmodified, under its adapter."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pc_plugins import results
from pc_plugins.comparison import compare
from pc_plugins.errors import InputError, PatchError, some
from pc_plugins.files.disk import PathLike, sha256
from pc_plugins.files.tensors import load_correction
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.launch import Launch
from pc_plugins.hooks.patch import given_seen
from pc_plugins.hooks.patches import Patches
from pc_plugins.hooks.tap import Tap
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.zla import ZLA
from pc_plugins.plugins.selection import choose_methods, method_names
from pc_plugins.rendering import save_report
from pc_plugins.reports.findings import Aside
from pc_plugins.reports.report import Report
from pc_plugins.runner.ending import exit_status, process_group_kept
from pc_plugins.runner.recorder import Recorder
from pc_plugins.runner.repos import recognise
from pc_plugins.scores.shard import world
from pc_plugins.training.recipe import Recipe
from pc_plugins.training.train import train


class Run(NamedTuple):
    status: int
    """The script's exit status."""
    report: Report | None
    """None if the script failed before its first evaluation, and on every rank but the first."""
    out: Path


@process_group_kept()
def run(
    script: PathLike,
    args: Sequence[str] = (),
    *,
    out: PathLike | None = None,
    adapter: Adapter | str | None = None,
    correction: Correction | PathLike | None = None,
    zla: float | None = None,
    zlap: bool = False,
    settings: Mapping[str, Any] | None = None,
    methods: str | Sequence[str] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Run:
    """Run a script as `python` would, keep its latest evaluation in `out`, and compare the methods on it."""
    if not (script := Path(script)).is_file():
        raise InputError(f"{script}: no such script")
    chosen, root = recognise([*script.resolve().parents[:2], Path.cwd()], adapter, script)
    loaded = correction if correction is None or isinstance(correction, Correction) else load_correction(correction)
    adjustment = None if zla is None else ZLA(sigma=zla)
    _check_request(chosen, loaded, zlap)
    seen, methods = given_seen(chosen, None, loaded, adjustment), method_names(methods)
    fitted = choose_methods(methods, {})
    folder = results.ResultsFolder(out, overwrite, ["psvma/*"])
    out = folder.path

    with Patches(script=script.stem) as sites:
        given = {key: str(value) for key, value in (settings or {}).items()}
        record = {"adapter": chosen.name, "script": str(script), "args": list(map(str, args)), "settings": dict(given)}
        tap = Tap(chosen, sites, loaded, adjustment, seen)
        launch = Launch(root, sites, script, list(map(str, args)), given, out, zlap or bool(zla), tap.classes, record)
        launch.enter(chosen.shims)
        if chosen.configure:
            chosen.configure(launch)
        launch.check_settings()
        tap.on_evaluation = recorder = Recorder(tap, launch, folder)
        for role, target in chosen.targets():
            sites.wrap(target, tap.around(role), optional=role in chosen.watch)
        try:
            status = exit_status(lambda: launch.execute(script, launch.args))
        finally:
            if recorder.keeper:
                recorder.keeper.save()
    if not recorder.count and (status or {"-h", "--help"} & set(launch.args)):
        return Run(status, None, out)
    _check_outcome(tap, recorder, sites, status)
    if not recorder.keeper or not recorder.keeper.latest:
        return Run(status, None, out)

    scores = recorder.keeper.latest.scores
    scores.name, scores.sha256 = chosen.name, sha256(recorder.keeper.path)
    report = compare(scores, methods, seed=seed)
    report.asides = recorder.asides
    report.run = launch.record | {"status": status, "evaluations": recorder.count, "zla": zla}
    report.notes += _notes(report.run, recorder.unusable)
    folder.finish(scores, report, fitted)
    if zlap and not status and not world()[0]:
        _add_zlap(report, out, Recipe(sigma=zla, seed=seed), launch.device)
    return Run(status, None if world()[0] else report, out)


def _check_request(adapter: Adapter, correction: Correction | None, zlap: bool) -> None:
    if not adapter.evaluator:
        raise InputError(f"the {adapter.name} adapter declares no evaluator and labels, which run needs")
    if correction and adapter.retrains:
        raise InputError(
            f"a correction belongs to one trained model, and {adapter.name} trains a new classifier each epoch. Run it "
            "without --correction: the folder then holds the last classifier's weights, with corrections fitted to them"
        )
    if zlap and adapter.features is None:
        raise InputError(f"--zlap needs generated features, and {adapter.name} makes none")


def _check_outcome(tap: Tap, recorder: Recorder, sites: Patches, status: int) -> None:
    """A patch that attached to nothing is an error."""
    if tap.evaluations.disagreement:
        raise tap.evaluations.disagreement
    if not recorder.count and not world()[0]:
        needed = [target for role, target in tap.adapter.targets() if role in ("head", "evaluator")]
        missing = [target for target in needed if target not in sites.attached]
        cause = f"it never loaded {some(missing)}" if missing else "it made no GZSL evaluation, of seen and unseen rows"
        raise PatchError(f"no scores were captured from this script: {cause}")
    if recorder.count and not recorder.keeper:
        raise InputError(recorder.unusable)
    if tap.zla and not tap.adjusted and not status:
        raise PatchError("--zla changed nothing: the script never reached the loss that the adapter declares")


def _notes(record: dict[str, Any], unusable: str) -> list[str]:
    notes = [f"{unusable} The last usable one is compared."] if unusable else []
    if record["status"]:
        notes.append(f"The script ended early, with status {record['status']}.")
    if record["zla"]:
        notes.append(f"Trained with ZLA, σ = {record['zla']:g}.")
    if vectors := record.get("word_vectors"):
        notes.append(f"Word vectors: {vectors['file']} (SHA-256 {vectors['sha256'][:12]}).")
    return notes + ([f"Shims: {', '.join(record['shims'])}."] if record["shims"] else [])


def _add_zlap(report: Report, out: Path, recipe: Recipe, device: str) -> None:
    print("pc-plugins: training ZLAP on the last real and generated features", file=sys.stderr)
    features, methods = out / "features.safetensors", ["none", *report.methods]
    zlap = train(features, out / "zlap", recipe, methods=methods, device=device, overwrite=True)
    note = f"the prototype classifier on the script's last features, with σ = {zlap.run['sigma']:g}."
    for name, result in zlap.methods.items():
        row = "ZLAP" if name == "none" else f"ZLAP + {name}"
        report.asides[row] = Aside(result.U, result.S, result.H, note if name == "none" else "")
    save_report(report, out / "report.json", overwrite=True)
