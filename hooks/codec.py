"""Between the scores in a call and plain logits in class order."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.errors import PatchError
from pc_plugins.hooks.adapter import Adapter, Rewrite
from pc_plugins.hooks.calls import Caller, Calls
from pc_plugins.hooks.columns import Columns
from pc_plugins.hooks.samples import Samples
from pc_plugins.scores.classes import Classes
from pc_plugins.scores.kinds import Kind, checked_kind, from_logits, to_logits, widen
from pc_plugins.scores.masks import has_values
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shard import Shard


class Decoded(NamedTuple):
    """A batch, as the model gave it and as plain logits."""

    shipped: Tensor
    logits: Tensor
    columns: Columns
    kind: Kind

    def encode(self, logits: Tensor) -> Tensor:
        """Other logits, in the model's own kind, order and dtype."""
        return from_logits(self.columns.to_columns(logits), self.kind, self.shipped.dtype)


class Codec:
    """Reads and writes one model's scores, and remembers what it has learnt of their columns and their kind."""

    def __init__(self, adapter: Adapter, seen: Classes | None, class_names: Sequence[str] | None) -> None:
        self.adapter = adapter
        self.seen = seen
        self.class_names = class_names
        self.columns: Columns | None = None
        """Those of the latest scores."""
        self._known_columns: dict[tuple[int, torch.device], Columns] = {}
        self._kinds: dict[bool, Kind] = {}

    def describe_classes(self, seen: Classes | None = None, names: Sequence[str] | None = None) -> None:
        """Take what has become known of the classes, and read the adapter's again at the next batch."""
        if seen is not None:
            self.seen = seen
        if names is not None:
            self.class_names = names
        self._known_columns = {}

    def place(self, role: str) -> str | Rewrite:
        """Where the scores are in a call of the head or the loss."""
        return self.adapter.loss_scores if role == "loss" and self.adapter.loss_scores else self.adapter.scores

    def read(self, caller: Caller, role: str, *, training: bool) -> Decoded:
        """In evaluation, the repo's own calibration is taken out."""
        place = self.place(role)
        scores = caller.read("scores", place if isinstance(place, str) else place.read)
        if not isinstance(scores, Tensor) or not scores.is_floating_point() or not scores.ndim:
            raise PatchError(
                f"expected a tensor of class scores, but got {getattr(scores, 'dtype', type(scores).__name__)}: "
                "an adapter must say where the scores are (see `pc-plugins find`)"
            )
        columns = self.columns = self._columns(caller, scores)
        bias = None if training else columns.bias(caller, "bias", widen(scores).dtype)
        unbiased = scores if bias is None else scores - bias
        kind = self._kind(unbiased, training)
        return Decoded(scores, columns.to_classes(to_logits(unbiased, kind)), columns, kind)

    def write(self, caller: Caller, role: str, scores: Tensor) -> None:
        """Put new scores into the call in progress."""
        place = self.place(role)
        if isinstance(place, str):
            caller.write(place, scores)
        else:
            caller.write(f"{role}.result", place.write(Calls(caller), scores))

    def as_scores(self, samples: Samples) -> Scores:
        """Captured samples, with what is known of the classes."""
        assert self.columns
        seen = self.columns.known_seen()
        scores = Scores(
            samples.logits,
            samples.labels,
            seen,
            class_names=self.class_names,
            features=samples.features,
            prompt_digests=samples.prompts,
            captured=True,
            shard=Shard(samples.held),
        )
        scores.metrics = self.adapter.metrics
        return scores

    def _columns(self, caller: Caller, scores: Tensor) -> Columns:
        key = scores.shape[-1], scores.device
        columns = self._known_columns.get(key)
        if columns is None:
            with torch.inference_mode(False):  # what is made here may later be used in training
                columns = Columns(self.adapter, caller, scores, self.seen)
            self._known_columns[key] = columns
        return columns

    def _kind(self, scores: Tensor, training: bool) -> Kind:
        """It looks at one telling batch of training and one of evaluation, since a look waits for the device."""
        if training not in self._kinds and has_values(scores) and not scores.isnan().any() and scores.any():
            self._kinds[training] = checked_kind(self.adapter.kind, scores.detach().float(), training=training)
        return self._kinds.get(training) or self.adapter.kind or "logits"
