"""Between a model's own scores and plain logits in class order."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pc_plugins.errors import InputError, PatchError
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.calls import Calls, NotCalled
from pc_plugins.methods.zla import ZLA
from pc_plugins.scores.classes import check_columns, seen_mask
from pc_plugins.scores.kinds import from_logits, to_logits, widen

PARTIAL = "Calls that score only some classes, as in a ZSL pass or an episode, must be left out with `when` or `skip`"


class Columns:
    """Worked out once for many batches, since it has to wait for the device."""

    def __init__(self, adapter: Adapter, at: Calls, scores: Tensor, seen: Any, zla: ZLA | None) -> None:
        self.adapter, self.at, self.zla = adapter, at, zla
        self.device, self.width = scores.device, scores.shape[-1]
        try:
            declared = at._read("seen", adapter.seen)
        except NotCalled:
            declared = None
        try:
            own, self.seen = (x if x is None else seen_mask(x, self.width).to(self.device) for x in (declared, seen))
        except InputError as error:
            raise InputError(
                f"scores of {self.width} columns do not fit the seen classes ({error}). {PARTIAL}"
            ) from None
        self.order: Tensor | None = None
        """The class of each column."""
        if adapter.order == "seen-first":
            self.order = None if self.seen is None else (~self.seen).argsort(stable=True)
        elif adapter.order is not None:
            self.order = torch.as_tensor(at._read("order", adapter.order)).flatten().long().to(self.device)
            if self.order.sort().values.tolist() != list(range(self.width)):
                raise PatchError(f"the adapter's order must name each of the {self.width} classes once, from 0")
        self._inverse = None if self.order is None else self.order.argsort()
        if own is not None:
            if self.seen is not None and not self.seen.equal(self.to_classes(own)):
                raise InputError(
                    "the model's `seen` names other classes than those given to patch() or in the correction"
                )
            self.seen = self.to_classes(own)

    def to_classes(self, per_column: Tensor) -> Tensor:
        return per_column if self._inverse is None else per_column.index_select(-1, self._inverse)

    def to_columns(self, per_class: Tensor) -> Tensor:
        return per_class if self.order is None else per_class.index_select(-1, self.order)

    def classes_of(self, columns: Tensor) -> Tensor:
        return columns if self.order is None else self.order[columns.long()]

    def classes_of_labels(self, labels: Tensor) -> Tensor:
        return self.classes_of(check_columns(labels, self.width, "label"))

    def bias(self, field: str) -> Tensor | None:
        """A plain number stands for an offset on the seen columns."""
        value = self.at._read(field, getattr(self.adapter, field))
        if value is None or (isinstance(value, int | float) and not value):
            return None
        if isinstance(value, int | float):
            return value * self.to_columns(self.known_seen())
        return torch.as_tensor(value).detach().to(self.device)

    def known_seen(self) -> Tensor:
        if self.seen is None:
            raise InputError(
                "which classes are seen is not known: give patch(model, seen=...), or declare it in the adapter"
            )
        return self.seen

    def plain(self, scores: Tensor) -> Tensor:
        bias = self.bias("bias")
        return self.to_classes(to_logits(scores if bias is None else widen(scores) - bias, self.adapter.kind))

    def own(self, logits: Tensor, dtype: torch.dtype) -> Tensor:
        return from_logits(self.to_columns(logits), self.adapter.kind, dtype)

    def adjusted(self, scores: Tensor) -> Tensor:
        return from_logits(to_logits(scores, self.adapter.kind) + self._offset, self.adapter.kind, scores.dtype)

    @cached_property
    def _offset(self) -> Tensor:
        assert self.zla
        counts: Any = self.zla.train_counts
        if counts is None and self.adapter.counts is not None:
            counts = torch.as_tensor(self.at._read("counts", self.adapter.counts)).to(self.device)
            counts = self.to_classes(torch.nn.functional.pad(counts, (0, max(0, self.width - len(counts)))))
        if counts is not None and len(counts) != self.width:
            raise InputError(f"ZLA has counts for {len(counts)} classes, but the loss sees {self.width}. {PARTIAL}")
        return self.to_columns(checked_offset(replace(self.zla, train_counts=counts, seen=self.seen)).to(self.device))


def checked_offset(zla: ZLA) -> Tensor:
    offset = zla.offset()
    if offset.max() - offset.min() < 1e-5:
        raise InputError(f"ZLA with σ = {zla.sigma:g} would change nothing: it adds the same offset to every class")
    return offset
