"""`ZLA` as a plugin."""

from dataclasses import replace

import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.hooks.columns import PARTIAL
from pc_plugins.hooks.context import Context
from pc_plugins.hooks.specs import hookimpl
from pc_plugins.methods.zla import ZLA


class ZLAPlugin:
    """Adds the ZLA offset wherever the classification loss reads its scores."""

    def __init__(self, zla: ZLA) -> None:
        self.zla = zla
        self._known: dict[object, tuple[Tensor | None, Tensor]] = {}
        """For each device, the mask of seen classes and the offset that was made for it."""

    @hookimpl
    def pc_train_logits(self, logits: Tensor, context: Context) -> Tensor:
        """The adjusted logits."""
        key = logits.device, logits.shape[-1]
        # Each pass of the evaluator brings a new mask. A script may then have a new classifier, with other counts.
        if key not in self._known or self._known[key][0] is not context.seen:
            self._known[key] = context.seen, self._offset(logits, context)
        return logits + self._known[key][1]

    def _offset(self, logits: Tensor, context: Context) -> Tensor:
        counts = context.train_counts if self.zla.train_counts is None else self.zla.train_counts
        classes = logits.shape[-1]
        counted = torch.as_tensor(counts).numel()
        if counted != classes:
            raise InputError(f"ZLA has counts for {counted} classes, but the loss sees {classes}. {PARTIAL}")
        return checked_offset(replace(self.zla, train_counts=counts, seen=context.seen)).to(logits.device)


def checked_offset(zla: ZLA) -> Tensor:
    """The offset, provided that it changes the loss."""
    offset = zla.offset()
    if offset.max() - offset.min() < 1e-5:
        raise InputError(f"ZLA with σ = {zla.sigma:g} would change nothing: it adds the same offset to every class")
    return offset
