"""The plugin through which `run` notes each complete evaluation."""

from collections.abc import Callable

import torch
from torch import Tensor

from pc_plugins.errors import PatchError
from pc_plugins.files.snapshots import Snapshot
from pc_plugins.hooks.context import EvaluationContext
from pc_plugins.hooks.specs import hookimpl
from pc_plugins.methods.correction import Correction
from pc_plugins.reports.findings import Aside
from pc_plugins.scores.accuracy import Accuracy
from pc_plugins.scores.scores import Scores, labels_digest
from pc_plugins.scores.shard import is_first_rank


class Recorder:
    """Hands each evaluation to `keep`, and notes what the script itself saw.

    `correction` is the one that the script runs under, so that the report can say what it was fitted on.
    """

    def __init__(self, keep: Callable[[Snapshot], None], correction: Correction | None) -> None:
        self.keep = keep
        self.correction = correction
        self.asides: dict[str, Aside] = {}
        self._best = (0.0, 0.0, -1.0)
        self._best_number = 0
        self._latest: tuple[Scores, EvaluationContext, dict[str, Tensor]] | None = None

    @hookimpl
    def pc_evaluation(self, scores: Scores, context: EvaluationContext) -> None:
        """Only the first rank keeps weights, and another keeps scores only if it has samples of its own."""
        self._note_asides(scores, context)
        if not is_first_rank():
            if scores.shard.held is not None:
                self.keep(Snapshot(context.number, scores, {}))
            return
        weights = _weights(context)
        self._latest = scores, context, weights
        tensors: dict[str, dict] = {"weights": weights}
        features = context.training_data()
        if features:
            tensors["features"] = features | {"seen": scores.seen}
            scores.attributes = features["attributes"].detach().float()
            scores.train_counts = features["labels"].bincount(minlength=scores.classes).cpu() * scores.seen.cpu()
        self.keep(Snapshot(context.number, scores, {what: named for what, named in tensors.items() if named}))

    def train_scores(self) -> Scores | None:
        """With the weights of the latest evaluation, which the script may have trained further or replaced since.

        It scores no more samples than that evaluation did, and leaves the weights as it found them.
        """
        if self._latest is None:
            return None
        scores, context, weights = self._latest
        if not weights and context.trained and context.adapter.score_train:
            raise PatchError("the adapter's `weights` name no module, so the evaluated model cannot be brought back")
        current = _weights(context)
        _load(context, weights)
        try:
            train = context.train_scores(scores.rows)
        finally:
            _load(context, current)
        if train:
            train.model = scores.model
            train.attributes = scores.attributes
            train.name = "train_scores"
        return train

    def _note_asides(self, scores: Scores, context: EvaluationContext) -> None:
        assert scores.labels is not None and context.predictions is not None and context.shipped is not None
        accuracy = Accuracy(scores.labels, scores.seen)
        found = accuracy.accuracies(context.predictions)
        is_another_set = self._latest is not None and self._latest[0].rows != scores.rows
        if found[2] > self._best[2] or is_another_set:
            self._best = found
            self._best_number = context.number

        self.asides = {}
        if context.adapter.bias or context.adapter.later_bias:
            note = "with the repo's own calibration left in, as this run had it."
            self.asides["as shipped"] = Aside(*accuracy.accuracies(context.shipped), note)
        if context.changed_by:
            self.asides["applied"] = Aside(*found, self._applied_note(scores, context))
        chosen = f"evaluation {self._best_number} of {context.number}"
        self.asides["script's pick"] = Aside(
            *self._best, f"OPTIMISTIC, chosen on test: {chosen}. The methods use the last."
        )

    def _applied_note(self, scores: Scores, context: EvaluationContext) -> str:
        sentences = [f"what the script saw under {', then '.join(context.changed_by)}."]
        if self.correction:
            if self.correction.fitted_on.get("labels_sha256") == labels_digest(scores):
                sentences.append("OPTIMISTIC, since the correction was fitted on samples with these very labels.")
            else:
                sentences.append("The correction was fitted elsewhere.")
            if context.trained:
                sentences.append("The script trained anew, so it fits only if that gave the same model.")
        sentences.append("The methods use the model's own scores.")
        return " ".join(sentences)


def _load(context: EvaluationContext, weights: dict[str, Tensor]) -> None:
    for name, module in context.modules().items():
        own = {key.removeprefix(f"{name}."): value for key, value in weights.items() if key.startswith(f"{name}.")}
        module.load_state_dict(own, strict=False)  # what is not a tensor was not kept


def _weights(context: EvaluationContext) -> dict[str, Tensor]:
    weights = {}
    for name, module in context.modules().items():
        for key, value in module.state_dict().items():
            if isinstance(value, torch.Tensor):
                weights[f"{name}.{key}"] = value.to("cpu", copy=True)
    return weights
