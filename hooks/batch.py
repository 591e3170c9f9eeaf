"""What a context tells of a batch only when a plugin asks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.calls import Caller
from pc_plugins.hooks.columns import Columns
from pc_plugins.scores.blocks import sketch


@dataclass(frozen=True)
class BatchReader:
    """Each method gives the attribute of `Context` with its name."""

    caller: Caller
    columns: Columns
    shape: torch.Size
    """That of the scores, without the classes."""
    training: bool

    def __call__(self, attribute: str) -> Tensor | None:
        """Read one attribute."""
        return getattr(self, f"_{attribute}")()

    def _features(self) -> Tensor | None:
        features = self.caller.read("embedding", self.columns.adapter.embedding)
        is_one_vector_each = isinstance(features, Tensor) and features.shape[:-1] == self.shape
        return features.clone() if is_one_vector_each else None

    def _labels(self) -> Tensor | None:
        labels = self.caller.read("loss_labels", self.columns.adapter.loss_labels) if self.training else None
        if labels is None:
            return None
        return self.columns.classes_of(torch.as_tensor(labels).long().to(self.columns.device, copy=True))

    def _train_counts(self) -> Tensor | None:
        return self.columns.counts(self.caller) if self.training else None

    def _input_sketch(self) -> Tensor | None:
        values = None if self.training else sketch_of(self.caller, self.columns.adapter)
        return values if values is not None and values.shape[:1] == self.shape else None


def sketch_of(caller: Caller, adapter: Adapter) -> Tensor | None:
    """A few values of each sample that the head is being given."""
    if isinstance(adapter.scores, str) and not adapter.scores.startswith("head.result"):
        return None  # a head that receives the scores may receive the labels first
    inputs = caller.invocation("head").first_argument
    if not isinstance(inputs, Tensor) or inputs.layout != torch.strided or inputs.is_nested:
        return None
    if not inputs.ndim or not inputs.numel():
        return None
    return sketch(inputs.detach().reshape(len(inputs), -1)).to(torch.float32, copy=True)
