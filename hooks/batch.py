"""What a context tells of a batch only when a plugin asks."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pc_plugins.errors import PatchError
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.calls import Caller
from pc_plugins.hooks.columns import Columns
from pc_plugins.scores.blocks import sketch
from pc_plugins.scores.prompts import Prompts, digests


@dataclass(frozen=True)
class BatchReader:
    """Each method gives the attribute of `Context` with its name."""

    caller: Caller
    columns: Columns
    shape: torch.Size
    """That of the scores, without the classes."""
    training: bool

    def __call__(self, attribute: str) -> Any:
        """Read one attribute."""
        return getattr(self, f"_{attribute}")()

    def _features(self) -> Tensor | None:
        features = self.caller.read("embedding", self.columns.adapter.embedding)
        is_one_vector_each = isinstance(features, Tensor) and features.shape[:-1] == self.shape
        return features.clone() if is_one_vector_each else None

    def _prompts(self) -> Prompts | None:
        tokens = self.caller.read("prompts", self.columns.adapter.prompts)
        if tokens is None:
            return None
        by_column = digests(tokens)
        if len(by_column) != self.columns.width:
            raise PatchError(f"the adapter gives {len(by_column)} prompts for {self.columns.width} columns")
        if self.columns.order is None:
            return by_column
        return tuple(by_column[column] for column in self.columns.order.argsort().tolist())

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
    if adapter.inputs is not None:
        inputs = caller.read("inputs", adapter.inputs)
    elif isinstance(adapter.scores, str) and not adapter.scores.startswith("head.result"):
        return None  # a head that receives the scores may receive the labels first
    else:
        inputs = caller.invocation("head").first_argument
    if not isinstance(inputs, Tensor) or inputs.layout != torch.strided or inputs.is_nested:
        return None
    if not inputs.ndim or not inputs.numel():
        return None
    return sketch(inputs.detach().reshape(len(inputs), -1)).to(torch.float32, copy=True)
