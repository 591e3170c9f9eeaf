"""What `run` notes at each complete evaluation."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from pc_plugins.errors import InputError
from pc_plugins.hooks.capture import Rows
from pc_plugins.hooks.launch import Launch
from pc_plugins.hooks.tap import Tap
from pc_plugins.reports.findings import Aside
from pc_plugins.results import ResultsFolder
from pc_plugins.runner.snapshots import Snapshot, SnapshotWriter
from pc_plugins.scores.accuracy import Accuracy
from pc_plugins.scores.scores import labels_digest
from pc_plugins.scores.shard import world


class Recorder:
    def __init__(self, tap: Tap, launch: Launch, folder: ResultsFolder) -> None:
        self.tap, self.launch = tap, launch
        self.keeper: SnapshotWriter | None = None
        self.count, self.unusable, self.folder = 0, "", folder
        self.asides: dict[str, Aside] = {}
        self._pick = (0.0, 0.0, -1.0), 0

    def __call__(self, rows: Rows) -> None:
        tap, adapter = self.tap, self.tap.adapter
        self.count += 1
        try:
            scores = tap.as_scores(rows)
        except InputError as error:  # a model that has diverged is the script's business, and watching changes nothing
            self.unusable = f"Evaluation {self.count} could not be used: {error}."
            return
        self.unusable = ""
        assert rows.predictions is not None and scores.labels is not None
        shipped, given = map(Accuracy(scores.labels, scores.seen).accuracies, rows.predictions.unbind(1))
        if given[2] > self._pick[0][2]:
            self._pick = given, self.count
        if adapter.bias or adapter.later_bias:
            self.asides["as shipped"] = Aside(
                *shipped, "with the repo's own calibration left in, as its authors tuned it."
            )
        if correction := tap.correction:
            trained = " The script trained anew, so it fits only if that gave the same model." * tap.trained
            same = correction.fitted_on.get("labels_sha256") == labels_digest(scores)
            caveat = (
                "OPTIMISTIC, since it was fitted on rows with these very labels" if same else "it was fitted elsewhere"
            )
            self.asides["applied"] = Aside(
                *given, f"what the script saw under the {correction.method} correction; {caveat}.{trained}"
            )
        note = f"OPTIMISTIC, chosen on test: evaluation {self._pick[1]} of {self.count}. The methods use the last."
        self.asides["script's pick"] = Aside(*self._pick[0], note)

        rank = world()[0]
        first = not self.keeper
        self.keeper = self.keeper or SnapshotWriter(
            self.launch.out, f"scores.rank{rank}.npz" if rows.held is not None else "scores.npz"
        )
        tensors = (
            {"weights": self._weights(), "features": tap.at._read("features", adapter.features)} if not rank else {}
        )
        if tensors.get("features"):
            tensors["features"]["seen"] = scores.seen
            scores.train_counts = tensors["features"]["labels"].bincount(minlength=scores.classes) * scores.seen.cpu()
        if not rank or rows.held is not None:
            self.keeper.keep(Snapshot(self.count, scores, {what: named for what, named in tensors.items() if named}))
        if first and not rank and self.keeper.path.exists():
            self.folder.discard_earlier()

    def _weights(self) -> dict[str, Tensor]:
        found = self.tap.at._read("weights", self.tap.adapter.weights)
        modules = found if isinstance(found, Mapping) else {"model": found}
        return {
            f"{name}.{key}": value.to("cpu", copy=True)
            for name, module in modules.items()
            if isinstance(module, nn.Module)
            for key, value in module.state_dict().items()
            if isinstance(value, torch.Tensor)
        }
