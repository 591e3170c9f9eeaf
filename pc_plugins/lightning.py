"""A Lightning callback. Nothing else imports this module, so only its users need the `lightning` extra."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import lightning.pytorch as pl
import pytorch_lightning
import torch
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DistributedSampler

from pc_plugins.comparison import compare
from pc_plugins.errors import InputError, PatchError
from pc_plugins.hooks.specs import hookimpl
from pc_plugins.methods.zla import ZLA
from pc_plugins.patching import patch
from pc_plugins.plugins.selection import choose_methods, method_names
from pc_plugins.reports.report import Report
from pc_plugins.scores.classes import Array, Classes
from pc_plugins.scores.scores import Scores
from pc_plugins.tap import Tap

Item = int | str | Callable[[Any], Array]
"""A position or key in a batch, or a function of the batch."""
_PER_LOADER = 1 << 48
"""Keeps the ids of different loaders apart."""


class _Gradients:
    """Follows ZLA as a plugin, and notes whether a gradient came back through the adjusted scores."""

    went_back = False
    reached = False

    @hookimpl
    def pc_train_logits(self, logits: torch.Tensor) -> torch.Tensor:
        if logits.requires_grad:
            logits.register_hook(lambda _: setattr(self, "reached", True))
        return logits


class GZSLCallback(pl.Callback, pytorch_lightning.Callback):  # type: ignore[misc]
    """Compares the methods after each validation epoch, and logs `val_<method>_U`, `_S` and `_H`, in percent.

    The protocol is `crossfit`, on the validation samples. It serves `lightning` and `pytorch_lightning` alike.

    Args:
        seen: The seen classes, as a mask or as ids.
        head: The name of the submodule that returns the scores, such as `net`. By default the LightningModule itself.
        labels: Their position or key in a validation batch, or a function of the batch.
        methods: Those to compare, as a list or as `cs,pc`.
        zla: Adjusts the head's scores in training.
        loaders: The positions of the validation loaders that together make the evaluation. By default all.
        ids: Like `labels`, a number for each sample. Several ranks need it if no `DistributedSampler` deals them.
        **options: For `patch()`: `adapter`, `kind`, `class_names` and `features`.

    Attributes:
        scores: Those of the latest validation epoch, or None.
        report: The comparison on them, or None.

    Raises:
        InputError: If there is no such method, or it needs training scores, or `zla` is no `ZLA`.

    Example:
        >>> gzsl = GZSLCallback(seen, head="net")
        >>> Trainer(callbacks=[gzsl, ModelCheckpoint(monitor="val_pc_H", mode="max")]).fit(module, train, val)
    """

    def __init__(
        self,
        seen: Classes,
        *,
        head: str = "",
        labels: Item = 1,
        methods: str | Sequence[str] = "none,cs,pc",
        zla: ZLA | None = None,
        loaders: Collection[int] | None = None,
        ids: Item | None = None,
        **options: Any,
    ) -> None:
        if zla is not None and not isinstance(zla, ZLA):
            raise InputError(f"zla takes ZLA(train_counts, sigma), not {zla!r}")
        chosen = choose_methods(method_names(methods), {})
        for name, method in chosen.items():
            if method.takes_train:
                raise InputError(f"{name} needs training scores: give this callback's scores to compare(train=...)")
        self.seen = seen
        self.head = head
        self.labels = labels
        self.methods = list(chosen)
        self.zla = zla
        self.loaders = loaders
        self.ids = ids
        self.options = options
        self.scores: Scores | None = None
        self.report: Report | None = None
        self._tap: Tap | None = None
        self._drawn: Counter[int] = Counter()
        """How many samples each loader has given this rank in this epoch."""
        self._batches = 0
        self._gradients = _Gradients()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tap": None, "scores": None}

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        """Put ZLA on, unless it is on."""
        self._gradients.went_back = self._gradients.reached = False
        if self.zla and not self._tap:
            self._patch(pl_module, self.zla, self._gradients)

    def on_after_backward(self, trainer: Any, pl_module: Any) -> None:
        """A step may also skip its batch."""
        self._gradients.went_back = True

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        """Stop if the step trained without ZLA."""
        if self.zla and self._gradients.went_back and not self._gradients.reached:
            raise PatchError(
                f"ZLA never acted on the loss of batch {batch_idx}: compute that from the scores of the head, in "
                "training mode, or name the submodule that gives them with GZSLCallback(head=...)"
            )

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        """Start watching. The sanity check is watched too, so that a wrong argument shows before training."""
        count = len(_validation_loaders(trainer))
        chosen = range(count) if self.loaders is None else self.loaders
        if not chosen or any(position not in range(count) for position in chosen):
            raise InputError(f"loaders={self.loaders} must name some of the {count} validation loaders, from 0")
        self._remove()
        self._drawn.clear()
        self._batches = 0
        self._patch(pl_module)

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """What was scored since the last labels is no part of the evaluation."""
        self._batches += 1
        if self._tap:
            self._tap.drop_unlabelled()

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Label what the step has scored."""
        if self._tap and (self.loaders is None or dataloader_idx in self.loaders):
            labels = _item(batch, self.labels, "labels")
            self._tap.label(labels, self._sample_ids(trainer, batch, dataloader_idx, len(labels)))

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Compare and log. Every rank gets the same figures."""
        tap = self._tap
        self._remove()
        if not tap or trainer.sanity_checking:
            return
        tap.drop_unlabelled()
        try:
            self.scores = tap.scores()
        except PatchError as error:
            error.add_note(
                "GZSLCallback takes its `loaders`, by default all, for one pass over the validation samples."
            )
            raise
        self.scores.name = "the validation epoch"
        if self._batches < _least_batches(trainer):
            warnings.warn("this validation epoch was resumed midway, so U, S and H are logged as NaN", stacklevel=1)
            self.scores = self.report = None
        else:
            self.report = self._compare(self.scores, trainer.limit_val_batches)
        for method in self.methods:
            for name in "USH":
                # Without a new value, whatever monitors this name would take the previous epoch's.
                value = getattr(self.report.methods[method], name) if self.report else math.nan
                pl_module.log(f"val_{method}_{name}", value, sync_dist=True)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """Give the model back."""
        self._remove()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Give the model back."""
        self._remove()

    def _compare(self, scores: Scores, limit: float) -> Report | None:
        """A trial run on a few batches may lack a group, and must not fail for that."""
        try:
            return compare(scores, self.methods, figures=False)
        except InputError as error:
            if isinstance(limit, float) and limit == 1:  # the integer 1 is one batch
                raise
            warnings.warn(f"with limit_val_batches={limit}, U, S and H are logged as NaN: {error}", stacklevel=1)
            return None

    def _patch(self, module: torch.nn.Module, *plugins: object) -> None:
        try:
            head = module.get_submodule(self.head)
        except AttributeError as error:
            raise InputError(f"head={self.head!r} names no submodule: {error}") from None
        self._tap = patch(head, *plugins, seen=self.seen, **self.options)

    def _remove(self) -> None:
        if self._tap:
            self._tap.remove()
        self._tap = None

    def _sample_ids(self, trainer: Any, batch: Any, loader: int, count: int) -> torch.Tensor | None:
        """Ids by which the samples that pad the ranks' shares count once."""
        if self.ids is not None:
            return _item(batch, self.ids, "ids").cpu().long() + loader * _PER_LOADER
        if trainer.world_size == 1:
            return None
        sampler = getattr(_validation_loaders(trainer)[loader], "sampler", None)
        if not isinstance(sampler, DistributedSampler):
            raise InputError(
                f"validation loader {loader} has no DistributedSampler, so samples that several ranks share cannot be "
                "told apart: give GZSLCallback(ids=...)"
            )
        drawn = torch.arange(count) + self._drawn[loader]
        self._drawn[loader] += count
        places = drawn * sampler.num_replicas + sampler.rank  # it deals in turn, and pads by starting over
        return places % len(sampler.dataset) + loader * _PER_LOADER  # type: ignore[arg-type]


def _least_batches(trainer: Any) -> float:
    """Of a whole validation epoch. A `CombinedLoader` may draw from its loaders together."""
    known = [count for count in trainer.num_val_batches if math.isfinite(count)]
    return min(known, default=0) if hasattr(trainer.val_dataloaders, "flattened") else sum(known)


def _validation_loaders(trainer: Any) -> list[Any]:
    loaders = trainer.val_dataloaders
    return (loaders if hasattr(loaders, "flattened") else CombinedLoader(loaders)).flattened


def _item(batch: Any, item: Item, what: str) -> torch.Tensor:
    try:
        return torch.as_tensor(item(batch) if callable(item) else batch[item]).flatten()
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{what}={item!r} finds no {what} in a validation batch: {error!r}") from error
