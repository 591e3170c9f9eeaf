"""A script while it runs under its adapter, and what it leaves."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import torch.distributed as dist

from pc_plugins.errors import InputError, PatchError, some
from pc_plugins.files.disk import sha256
from pc_plugins.files.scores import write_scores
from pc_plugins.files.snapshots import Snapshot, SnapshotWriter
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.attach import attach
from pc_plugins.hooks.forward import ForwardPath
from pc_plugins.hooks.launch import Launch
from pc_plugins.hooks.patches import Patches
from pc_plugins.hooks.plugin import LOGIT_HOOKS, TRAIN, Plugin
from pc_plugins.hooks.sample_sets import SampleSets
from pc_plugins.plugins.lineup import Lineup
from pc_plugins.plugins.recorder import Recorder
from pc_plugins.reports.report import Report
from pc_plugins.results import ResultsFolder
from pc_plugins.runner.ending import exit_status
from pc_plugins.scores.classes import Classes
from pc_plugins.scores.origin import script_origin
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shard import is_first_rank, world


class WatchedScript:
    """Call `run`, then `scores`, then `describe`."""

    launch: Launch
    status: int

    def __init__(
        self, adapter: Adapter, lineup: Lineup, seen: Classes | None, folder: ResultsFolder, keeps_features: bool
    ) -> None:
        self.adapter = adapter
        self.lineup = lineup
        self.folder = folder
        self.recorder = Recorder(self._keep, next(iter(lineup.corrections), None))
        self.sample_sets = SampleSets()
        plugins = [Plugin(self.recorder, "recorder"), *lineup.plugins]  # a plugin that fails then loses no evaluation
        self.path = ForwardPath(
            adapter, plugins, seen, lineup.class_names(), keeps_features=keeps_features, sample_sets=self.sample_sets
        )
        self._process = os.getpid()
        self.train: Scores | None = None
        self._without_training = ""
        self.writer: SnapshotWriter | None = None

    def run(
        self, root: Path, script: Path, args: Sequence[str], settings: Mapping[str, object], *, needs_training: bool
    ) -> int:
        """Returns the script's exit status."""
        args = [str(arg) for arg in args]
        given = {name: str(value) for name, value in settings.items()}
        with Patches(script=script.stem) as patches:
            launch = self.launch = Launch(
                root,
                patches,
                script,
                args=list(args),
                settings=dict(given),
                out=self.folder.path,
                needs_training=needs_training,
                classes=self._describe_classes,
                record={"adapter": self.adapter.name, "script": str(script), "args": args, "settings": given},
            )
            launch.enter(self.adapter.shims)
            if self.adapter.configure:
                self.adapter.configure(launch)
            if launch.settings:
                raise InputError(f"--set {some(launch.settings)}: this adapter has no such setting")
            attach(self.path, patches)
            patches.wrap("os:_exit", self._exit_at_once)
            try:
                self.status = exit_status(lambda: launch.execute(script, launch.args))
            finally:
                if self.writer:
                    self.writer.finish()
            self._score_training_samples()
        return self.status

    def scores(self) -> Scores | None:
        """The latest evaluation, or None where having none is no error of the patch."""
        asked_for_help = {"-h", "--help"} & set(self.launch.args)
        if not self.path.evaluations.count and (self.status or asked_for_help):
            return None
        self._check_outcome()
        if not self.writer or not self.writer.latest:
            return None
        scores = self.writer.latest.scores
        scores.name = self.adapter.name
        scores.sha256 = sha256(self.folder.file(self.writer.scores_name))
        return scores

    def describe(self, report: Report) -> None:
        """Add how the scores were made."""
        zla = self.lineup.zla
        report.asides |= self.recorder.asides
        report.run = self.launch.record | {
            "status": self.status,
            "evaluations": self.path.evaluations.count,
            "zla": zla.sigma if zla else None,
            "plugins": {plugin.name: sorted(plugin.changed) for plugin in self.lineup.plugins},
        }
        if self.path.evaluations.unusable:
            report.notes.append(f"{self.path.evaluations.unusable} The last usable one is compared.")
        if self.status:
            report.notes.append(f"The script ended early, with status {self.status}.")
        in_training = self._changed_training()
        if in_training:
            report.notes.append(f"Training logits were changed by {', then '.join(in_training)}.")
        report.notes += self.lineup.notes()
        if self.adapter.accuracy is None:
            report.notes.append("These figures were not checked against the script's own: the adapter has no accuracy.")
        report.notes += self.sample_sets.notes()
        if self._without_training:
            report.notes.append(self._without_training)
        report.notes += self.launch.notes
        if report.run["shims"]:
            report.notes.append(f"Shims: {', '.join(report.run['shims'])}.")

    def _changed_training(self) -> list[str]:
        return [plugin.name for plugin in self.lineup.plugins if TRAIN in plugin.changed]

    def _score_training_samples(self) -> None:
        """After the script, so that nothing of its own changes. A failure here must not cost the run its report."""
        try:
            self.train = self.recorder.train_scores()
        except Exception as error:  # the repo's own code runs here, and may raise anything
            self._without_training = f"The training samples could not be scored: {type(error).__name__}: {error}."
        if self.train:
            self.folder.write({"train_scores.npz": partial(write_scores, scores=self.train)})

    def train_scores(self, test: Scores, required: bool) -> Scores | None:
        """Where the ranks share the test samples, each gets the first one's training scores."""
        path = self.folder.file("train_scores.npz")
        if self.train:
            self.train.sha256 = sha256(path)
        train = self.train
        if test.shard.held is not None:
            shared = [train.to("cpu") if train else None]
            dist.broadcast_object_list(shared)
            train = shared[0].to(test.seen.device) if shared[0] else None
        if required and not train:
            raise PatchError(f"{self._without_training} The test scores are kept in {self.folder.path}")
        return train

    def _describe_classes(self, seen: Classes | None = None, names: Sequence[str] | None = None) -> None:
        self.lineup.check_classes(seen, names)
        self.path.codec.describe_classes(seen, names)

    def _keep(self, snapshot: Snapshot) -> None:
        if os.getpid() != self._process:  # a forked child's evaluations are not the script's own
            return
        if self.writer is None:
            is_shared = snapshot.scores.shard.held is not None
            name = f"scores.rank{world()[0]}.npz" if is_shared else "scores.npz"
            self.writer = SnapshotWriter(self.folder.write, name)
        zla = self.lineup.zla
        snapshot.scores.origin = script_origin(self.launch.record, zla.sigma if zla else None, self._changed_training())
        self.writer.keep(snapshot)

    def _exit_at_once(self, original: Callable[[int], None], status: int) -> None:
        """Stands in for `os._exit`, after which nothing could be saved."""
        try:
            if os.getpid() == self._process and self.writer:
                self.writer.finish()
                scores = self.folder.file(self.writer.scores_name)
                print(f"pc-plugins: the script called os._exit; compare its last evaluation, {scores}", file=sys.stderr)
                sys.stderr.flush()
        finally:
            original(status)

    def _check_outcome(self) -> None:
        """A patch that attached to nothing, or a plugin that was never reached, is an error."""
        evaluations = self.path.evaluations
        if evaluations.disagreement:
            raise evaluations.disagreement
        self.sample_sets.end_round()
        if not is_first_rank():
            return
        if not evaluations.count:
            needed = [target for _, target in self.adapter.targets("head", "evaluator")]
            missing = [target for target in needed if target not in self.launch.sites.attached]
            cause = "it made no GZSL evaluation, of seen and unseen samples with the same weights"
            if missing:
                cause = f"it never loaded {some(missing)}"
            raise PatchError(
                f"no scores were captured from this script: {'. '.join([cause, *self.sample_sets.notes()])}"
                " (a stage without such an evaluation runs with --shims-only)"
            )
        if not self.writer:
            raise InputError(evaluations.unusable)
        for plugin in self.lineup.plugins:
            if plugin.hooks & LOGIT_HOOKS and not plugin.called and not self.status:
                raise PatchError(
                    f"{plugin.name} changed nothing: the script never reached the loss that the adapter declares"
                )
