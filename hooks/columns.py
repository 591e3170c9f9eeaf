"""Between a model's own columns and the classes."""

from functools import cached_property

import torch
from torch import Tensor

from pc_plugins.errors import InputError, PatchError
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.calls import Caller, NotCalled
from pc_plugins.scores.classes import Classes, check_columns, seen_mask

PARTIAL = "Calls that score only some classes, as in a ZSL pass or an episode, must be left out with `when` or `skip`"


class Columns:
    """The order of the columns and the seen classes: worked out once for many batches, since it waits for the device.

    Attributes:
        seen: The mask of seen classes in class order, or None if nobody has said.
        order: The class of each column, or None where the columns are in class order.
    """

    def __init__(self, adapter: Adapter, caller: Caller, scores: Tensor, seen: Classes | None) -> None:
        self.adapter = adapter
        self.device = scores.device
        self.width = scores.shape[-1]
        self.seen = self._mask(seen)
        self.order = self._order(caller)
        self._inverse = None if self.order is None else self.order.argsort()
        try:
            declared = self._mask(caller.read("seen", adapter.seen))
        except NotCalled:
            return
        if declared is None:
            return
        if self.seen is not None and not self.seen.equal(self.to_classes(declared)):
            raise InputError("the model's `seen` names other classes than those given to patch() or in the correction")
        self.seen = self.to_classes(declared)

    def _mask(self, seen: Classes | None) -> Tensor | None:
        try:
            return None if seen is None else seen_mask(seen, self.width).to(self.device)
        except InputError as error:
            message = f"the patch was made for other classes than these {self.width} columns ({error}). {PARTIAL}"
            raise InputError(message) from None

    def _order(self, caller: Caller) -> Tensor | None:
        if self.adapter.order == "seen-first":
            return None if self.seen is None else (~self.seen).argsort(stable=True)
        if self.adapter.order is None:
            return None
        order = torch.as_tensor(caller.read("order", self.adapter.order)).flatten().long()
        if sorted(order.tolist()) != list(range(self.width)):
            raise PatchError(f"the adapter's order must name each of the {self.width} classes once, from 0")
        return order.to(self.device)

    @cached_property
    def seen_for_plugins(self) -> Tensor | None:
        """A copy, so that no plugin can change what is captured."""
        with torch.inference_mode(False):
            return None if self.seen is None else self.seen.clone()

    def known_seen(self) -> Tensor:
        """`seen`, where nothing works without it."""
        if self.seen is None:
            raise InputError(
                "which classes are seen is not known: give patch(model, seen=...), or declare it in the adapter"
            )
        return self.seen

    def to_classes(self, per_column: Tensor) -> Tensor:
        """Put the last dimension in class order."""
        if self._inverse is None:
            return per_column
        return per_column.index_select(-1, self._inverse.to(per_column.device))

    def to_columns(self, per_class: Tensor) -> Tensor:
        """Put the last dimension in the model's own order."""
        return per_class if self.order is None else per_class.index_select(-1, self.order)

    def classes_of(self, columns: Tensor) -> Tensor:
        """The classes that these column numbers stand for."""
        return columns if self.order is None else self.order.to(columns.device)[columns]

    def classes_of_labels(self, labels: Tensor) -> Tensor:
        """Likewise, for numbers that have yet to be checked."""
        return self.classes_of(check_columns(labels, self.width, "label"))

    def bias(self, caller: Caller, field: str, dtype: torch.dtype) -> Tensor | None:
        """The adapter's `bias` or `later_bias`, by column. A plain number stands for an offset on the seen columns."""
        value = caller.read(field, getattr(self.adapter, field))
        if isinstance(value, int | float):
            return value * self.to_columns(self.known_seen()) if value else None
        return None if value is None else torch.as_tensor(value).detach().to(self.device, dtype)

    def counts(self, caller: Caller) -> Tensor | None:
        """The adapter's `counts` in class order, on the CPU. Columns that they leave out at the end count 0."""
        declared = caller.read("counts", self.adapter.counts)
        if declared is None:
            return None
        counts = torch.as_tensor(declared).cpu()
        if len(counts) > self.width:
            raise InputError(f"there are counts for {len(counts)} classes, but the loss sees {self.width}. {PARTIAL}")
        return self.to_classes(torch.nn.functional.pad(counts, (0, self.width - len(counts))))
