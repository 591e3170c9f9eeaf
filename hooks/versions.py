"""Telling when a model is no longer the one that gave the earlier scores."""

import threading
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from pc_plugins.scores.blocks import sketch


def count_writes(tensors: Iterable[Tensor]) -> int:
    """A number that grows when one of the tensors is changed in place."""
    return sum(tensor._version for tensor in tensors)  # noqa: SLF001 - torch has no public record of that


def weights_sketch(modules: Iterable[nn.Module]) -> bytes:
    """A few values of each parameter. The same checkpoint, loaded again, gives the same."""
    parameters = [p for module in modules for p in module.parameters() if not nn.parameter.is_lazy(p)]
    plain = [p.detach().flatten() for p in parameters if type(p.data) is Tensor and not p.is_sparse and p.numel()]
    values = [sketch(p).to("cpu", torch.float32) for p in plain if p.is_floating_point()]
    return b"".join(part.numpy().tobytes() for part in values)


class ModelVersion:
    """A number that grows with each training call or optimiser step, and when weights change between calls.

    The last catches loaded checkpoints. What a module changes during its own
    forward pass, as `Embedding(max_norm=...)` does, makes no new version.
    """

    def __init__(self) -> None:
        self.number = 0
        self.trained = False
        self.evaluated = False
        self._module: nn.Module | None = None
        self._parameters: list[nn.Parameter] = []
        self._writes = 0
        self._lock = threading.Lock()

    def note_training(self) -> None:
        """Call this on a training call."""
        self.trained = True
        self.number += 1

    def note_step(self, *_: object) -> None:
        """Call this when any optimiser has taken a step: it may have trained a part that the patch cannot see."""
        self.number += 1

    def before_call(self, module: nn.Module | None) -> None:
        """Call this before the head runs."""
        with self._lock:
            writes = count_writes(self._parameters)
            if module is not self._module:
                self.number += 1
                self._module = module
                parameters = [] if module is None else module.parameters()
                self._parameters = [p for p in parameters if not nn.parameter.is_lazy(p) and not p.is_inference()]
                writes = count_writes(self._parameters)
            elif writes != self._writes:
                self.number += 1
            self._writes = writes

    def after_call(self) -> None:
        """Call this once the head has run."""
        with self._lock:
            self._writes = count_writes(self._parameters)
