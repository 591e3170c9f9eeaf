"""`run`: a repo's own script, unmodified, under its adapter."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from pc_plugins.errors import InputError
from pc_plugins.files.disk import PathLike
from pc_plugins.files.tensors import load_correction
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.launch import Shim
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.zla import ZLA
from pc_plugins.plugins import registry
from pc_plugins.plugins.lineup import Lineup
from pc_plugins.reports.findings import Aside
from pc_plugins.reports.report import ZLAP, Report
from pc_plugins.request import Request
from pc_plugins.results import ResultsFolder
from pc_plugins.runner.ending import process_group_kept
from pc_plugins.runner.repos import recognise, roots_of, with_shims
from pc_plugins.runner.watched import WatchedScript
from pc_plugins.scores.shard import is_first_rank
from pc_plugins.training.recipe import Recipe
from pc_plugins.training.train import train


class Run(NamedTuple):
    """What `run` returns."""

    status: int
    """The script's exit status."""
    report: Report | None
    """None if the script failed before its first evaluation, and on every rank but the first."""
    out: Path
    """The results folder."""


def run(
    script: PathLike,
    args: Sequence[str] = (),
    *,
    out: PathLike | None = None,
    adapter: Adapter | str | None = None,
    correction: Correction | PathLike | None = None,
    zla: float | None = None,
    zlap: bool = False,
    plugins: Sequence[object] = (),
    shims: Sequence[Shim | str] = (),
    settings: Mapping[str, object] | None = None,
    methods: str | Sequence[str] | None = None,
    method_settings: Mapping[str, Any] | None = None,
    protocol: str = "crossfit",
    features: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> Run:
    """Run a script as `python` would, keep its latest evaluation, and compare the methods on it.

    Args:
        script: The repo's script.
        args: The script's own arguments.
        out: The results folder. By default `pc-plugins-runs/<time>`.
        adapter: An adapter or its name. By default the one that recognises the repo.
        correction: A correction or its file, which the script's evaluator then sees.
        zla: σ, to add the ZLA offset to the script's classification loss.
        zlap: Afterwards, train the prototype classifier on the script's last features.
        plugins: Whatever `register` takes, for this run alone. They act in this order, after `correction` and `zla`.
        shims: To add to the adapter's own: functions, or names as `--shim` takes them.
        settings: What the repo hard-codes, such as `data` and `device`.
        methods: Those to compare, as a list or as `cs,pc`. By default all.
        method_settings: Their settings, as `compare` takes them.
        protocol: `crossfit`, beside which the inductive figures are shown, or another that needs no `val`.
        features: Keep the vectors that the scores were made from, which `anchor` then reads.
        seed: Of the comparison. The setting `seed` is the script's.
        overwrite: Replace the results of an earlier run in `out`.

    Returns:
        The script's `status`, the `report`, and the folder `out`.

    Raises:
        InputError: If no adapter recognises the repo, or the request cannot work on it.
        PatchError: If the script does not behave as its adapter declares, or never reaches a plugin.

    Example:
        >>> done = run("CE-GZSL/CE_GZSL.py", ["--nepoch", "6"], settings={"data": "xlsa17/data/CUB"})
        >>> print(done.report)
    """
    script = Path(script)
    roots = roots_of(script)
    given = [correction, script, *plugins, *(settings or {}).values(), *(str(arg).split("=")[-1] for arg in args)]
    paths = [path for path in given if isinstance(path, str | os.PathLike)]
    if correction is not None and not isinstance(correction, Correction):
        correction = load_correction(correction)
    changes = [change for change in (correction, None if zla is None else ZLA(sigma=zla)) if change is not None]

    with process_group_kept(), registry.registered(plugins), ExitStack() as held:
        chosen, root = recognise(roots, adapter, script)
        chosen = with_shims(chosen, shims)
        request = Request(methods, method_settings or {}, protocol, seed)
        _check_request(chosen, request, correction, zlap, features)
        lineup = Lineup(changes)
        seen = lineup.seen(chosen, None)
        folder = held.enter_context(ResultsFolder(out, overwrite, request, chosen.outputs, paths))

        watched = WatchedScript(chosen, lineup, seen, folder, features)
        status = watched.run(root, script, args, settings or {}, needs_training=zlap or zla is not None)
        scores = watched.scores()
        if scores is None:
            return Run(status, None, folder.path)

        inputs = request.inputs(scores, None, watched.train_scores(scores, request.needs_train))
        report = request.compare(inputs)
        watched.describe(report)
        folder.finish(report, inputs)
        if not is_first_rank():
            return Run(status, None, folder.path)
        if zlap and not status:
            _add_zlap(report, folder, Recipe.preset("upstream", sigma=zla, seed=seed), request)
        return Run(status, report, folder.path)


def _check_request(
    adapter: Adapter, request: Request, correction: Correction | None, zlap: bool, features: bool
) -> None:
    if not adapter.evaluator:
        raise InputError(f"the {adapter.name} adapter declares no evaluator and labels, which run needs")
    if correction and adapter.retrains:
        raise InputError(
            f"a correction belongs to one trained model, and {adapter.name} trains a new classifier each epoch. Run it "
            "without --correction: the folder then holds the last classifier's weights, with corrections fitted to them"
        )
    if zlap and adapter.features is None:
        raise InputError(f"--zlap needs generated features, and {adapter.name} makes none")
    if features and adapter.embedding is None:
        raise InputError(f"--features needs `embedding` in the {adapter.name} adapter")
    if request.needs_train and adapter.score_train is None:
        raise InputError(f"training scores need `train_labels` and `score_train` in the {adapter.name} adapter")
    if request.protocol == "transfer":
        raise InputError("transfer needs a second model's validation scores: give them to compare with --val")


def _add_zlap(report: Report, folder: ResultsFolder, recipe: Recipe, request: Request) -> None:
    print("pc-plugins: training ZLAP on the last real and generated features", file=sys.stderr)
    zlap = train(
        folder.file("features.safetensors"),
        folder.path / ZLAP,
        recipe,
        methods=["none", *report.methods],
        method_settings=request.settings,
        protocol=request.protocol,
        device=report.run["device"],
        overwrite=True,
    )
    for name, result in zlap.methods.items():
        if name == "none":
            note = f"the prototype classifier on the script's last features, with σ = {zlap.run['sigma']:g}."
            report.asides["ZLAP"] = Aside(result.U, result.S, result.H, note)
        else:
            report.asides[f"ZLAP + {name}"] = Aside(result.U, result.S, result.H, "")
    folder.save_report(report)
