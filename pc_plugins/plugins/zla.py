"""`ZLA` as a plugin."""

from dataclasses import replace

import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.hooks.columns import PARTIAL
from pc_plugins.hooks.context import Context
from pc_plugins.hooks.specs import hookimpl
from pc_plugins.methods.zla import ZLA

NO_UNSEEN_LABEL = (
    "No unseen label reached the loss, as in a model without generated samples. ZLA then cannot teach the unseen "
    "classes: σ only limits how far the loss pushes their scores down. At best it matches a loss over the seen "
    "classes alone, for which σ should be 1e6 or more. The ZLA paper's values, 30 to 1,000, can cost most of H."
)


class ZLAPlugin:
    """Adds the ZLA offset wherever the classification loss reads its scores."""

    def __init__(self, zla: ZLA) -> None:
        self.zla = zla
        self._known: dict[object, tuple[Tensor | None, Tensor]] = {}
        """For each device, the mask of seen classes and the offset that was made for it."""
        self._had_unseen: dict[torch.device, Tensor] = {}
        """Whether the loss has had a sample of an unseen class. It stays on its device, so no step waits for it."""

    @hookimpl
    def pc_train_logits(self, logits: Tensor, context: Context) -> Tensor:
        """The adjusted logits."""
        key = logits.device, logits.shape[-1]
        # Each pass of the evaluator brings a new mask. A script may then have a new classifier, with other counts.
        if key not in self._known or self._known[key][0] is not context.seen:
            self._known[key] = context.seen, self._offset(logits, context)
        self._watch_labels(context)
        return logits + self._known[key][1]

    def notes(self) -> list[str]:
        """What a report should say about the training so far."""
        if self._had_unseen and not any(self._had_unseen.values()):
            return [NO_UNSEEN_LABEL]
        return []

    def _watch_labels(self, context: Context) -> None:
        """Where the adapter declares no labels, its counts say which classes the loss sees."""
        seen = context.seen
        if seen is None:
            return
        if context.labels is not None:
            present = context.labels[..., None] == torch.arange(len(seen), device=seen.device)
        elif context.train_counts is not None:
            present = (context.train_counts > 0).to(seen.device, non_blocking=seen.is_cuda)
        else:
            return
        has_unseen = (present & ~seen).any()
        self._had_unseen[seen.device] = has_unseen | self._had_unseen.get(seen.device, False)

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
