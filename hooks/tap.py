"""A live patch: it captures scores and rewrites them, as the adapter declares."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from pc_plugins.errors import PatchError
from pc_plugins.hooks.adapter import Adapter, Batches, Rewrite
from pc_plugins.hooks.calls import Call, Calls
from pc_plugins.hooks.capture import Buffer, NotingLoader, Rows, SamplerIndices, labels_for
from pc_plugins.hooks.columns import Columns
from pc_plugins.hooks.evaluations import Evaluations
from pc_plugins.hooks.patches import Patches
from pc_plugins.hooks.wrap import Around
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.zla import ZLA
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shard import Shard, world

IN_TRAINING = "as the model ran in training mode: use eval() or torch.no_grad()"


class Tap:
    """What `patch()` returns: a handle, and a context manager that removes the patch."""

    def __init__(
        self,
        adapter: Adapter,
        sites: Patches,
        correction: Correction | None = None,
        zla: ZLA | None = None,
        seen: Any = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        self.adapter, self.correction, self.zla = adapter, correction, zla
        self.seen, self.class_names = seen, class_names
        self.adjusted = 0
        """How many training steps got the ZLA offset."""
        self.at, self.evaluations = Calls(), Evaluations()
        self.on_evaluation: Callable[[Rows], None] | None = None
        self._sites, self._dealt = sites, SamplerIndices()
        self._columns: Columns | None = None
        self._stale = self.trained = False
        self._buffer = Buffer(keeps_unlabelled=not (correction or zla))
        self._pass: dict[str, list[Tensor]] = {}
        if world()[1] > 1 or "WORLD_SIZE" in os.environ:
            sites.wrap("torch.utils.data.distributed:DistributedSampler.__iter__", self._dealt.note)

    def label(self, labels: Any, rows: Any = None) -> None:
        """Give the labels of the rows scored since the last call. Rows with the same id in `rows` count once."""
        if not self._buffer.waiting:
            raise self._nothing_captured()
        self._buffer.label(labels, rows)

    def scores(self, *, local: bool = False) -> Scores:
        """The labelled rows; failing those the evaluator's latest evaluation; failing that the unlabelled rows.

        Under `torch.distributed` every rank calls it, unless it asks for its `local` rows only.
        """
        evaluated = self.evaluations.latest or next(iter(self.evaluations.partial.values()), None)
        if evaluated and not self._buffer.labelled:
            return self.as_scores(evaluated)
        if not (rows := self._buffer.rows()) or not self._columns:
            raise self._nothing_captured()
        if rows.labels is not None:
            rows = Rows(rows.logits, self._columns.classes_of_labels(rows.labels))
        return self.as_scores(rows if local else self._buffer.each_once(rows, self._dealt))

    def classes(self, seen: Any = None, names: Sequence[str] | None = None) -> None:
        """Say what has become known of the classes since the patch was made."""
        if self.correction:
            self.correction.check_classes(len(self.correction.bias if seen is None else seen), seen, names)
        self.seen, self.class_names, self._stale = self.seen if seen is None else seen, names, True

    def as_scores(self, rows: Rows) -> Scores:
        assert self._columns
        names = self.class_names or (self.correction and self.correction.class_names) or None
        return Scores(rows.logits, rows.labels, self._columns.known_seen(), class_names=names, shard=Shard(rows.held))

    def remove(self) -> None:
        """Give the model back as it was. What was captured stays."""
        self._sites.close()
        self._sites.attached.clear()
        self.at._latest.clear()

    def __enter__(self) -> "Tap":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.remove()
        if not error and self.correction and self.trained and not self._columns:
            warnings.warn(f"the correction never acted, {IN_TRAINING}", stacklevel=2)

    def __repr__(self) -> str:
        doing = [f"correcting with {self.correction.method}"] if self.correction else ["watching"]
        doing += [f"ZLA with σ = {self.zla.sigma:g}"] if self.zla else []
        attached = ", ".join(dict.fromkeys(self._sites.attached)) or "removed"
        return f"<Tap {self.adapter.name}, {', '.join(doing)}: {attached}>"

    def around(self, role: str, instance: object = None, function: Callable[..., Any] | None = None) -> Around:
        """The wrapper for one role. `function` gives the argument names where the wrapped callable hides them."""
        before, after = self._steps(role)
        if "torch._dynamo" in sys.modules:
            before, after = (step and torch.compiler.disable(step) for step in (before, after))
        at = self.at

        def wrapper(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if role in at._active or "skip" in at._active:
                return original(*args, **kwargs)
            call = at._latest[role] = Call(function or original, args, kwargs)
            if instance is not None:
                vars(call)["self"] = instance
            at._active.add(role)
            try:
                if before:
                    before()
                call.result = original(*call._args, **call._kwargs)
                if after:
                    after()
                return call.result
            finally:
                at._active.discard(role)
                if role in ("head", "loss"):  # their arguments and results would keep a whole graph alive
                    at._latest[role] = SimpleNamespace(self=_module(call))

        return wrapper

    def _steps(self, role: str) -> tuple[Callable[[], None] | None, Callable[[], None] | None]:
        """What happens before a call in this role, and after it."""
        if role == "evaluator":
            return self._start_pass, self._end_pass
        if role not in ("head", "loss"):
            return None, None
        step, place = (self._head, self.adapter.scores) if role == "head" else (self._loss, self.adapter.loss_scores)
        return (step, None) if isinstance(place, str) and place.split(".")[1] != "result" else (None, step)

    def _is_training(self, role: str) -> bool:
        if self.adapter.training is not None:
            return bool(self.at._read("training", self.adapter.training))
        in_mode = getattr(_module(self.at._latest[role]), "training", True)
        return in_mode and torch.is_grad_enabled() and not self.at.inside("evaluator")

    def _head(self) -> None:
        adapter, at = self.adapter, self.at
        if self._is_training("head"):
            self.trained = True
            self.evaluations.partial.clear()
            self._dealt.passes.clear()
            if adapter.loss is None:
                self._adjust("head", adapter.scores)
        elif adapter.when is None or at._read("when", adapter.when):
            self._evaluate(at.inside("evaluator"))

    def _loss(self) -> None:
        if self.adapter.loss_scores and self._is_training("loss"):
            self._adjust("loss", self.adapter.loss_scores)

    def _adjust(self, role: str, place: str | Rewrite) -> None:
        if self.zla:
            scores, columns = self._fetch(place)
            self._put(role, place, columns.adjusted(scores))
            self.adjusted += 1

    def _evaluate(self, in_pass: bool) -> None:
        if self.on_evaluation and not in_pass and not self.correction:
            return
        shipped, columns = self._fetch(self.adapter.scores)
        logits, later = columns.plain(shipped), columns.bias("later_bias") if in_pass else None
        given = shipped
        if self.correction:
            given = columns.own(self._moved(logits), shipped.dtype)
            given = given if later is None else (given - later).to(given.dtype)
            self._put("head", self.adapter.scores, given)
        logits = logits.detach().reshape(-1, columns.width)
        if in_pass:
            views = [shipped, given] if self.correction else [shipped]
            tops = [(x if later is None else x + later).argmax(-1).flatten() for x in views]
            self._pass["logits"].append(logits)
            self._pass["predictions"].append(torch.stack([tops[0], tops[-1]], 1))
            if isinstance(self.adapter.labels, str) and self.adapter.labels.startswith("head."):
                self._note_labels(self.at._read("labels", self.adapter.labels))
        else:
            self._buffer.add(logits)

    def _fetch(self, place: str | Rewrite) -> tuple[Tensor, Columns]:
        scores = self.at._read("scores", place if isinstance(place, str) else place.read)
        if not isinstance(scores, Tensor) or not scores.is_floating_point() or not scores.ndim:
            raise PatchError(
                f"expected a tensor of class scores, but got {getattr(scores, 'dtype', type(scores).__name__)}: "
                "an adapter must say where the scores are (see `pc-plugins find`)"
            )
        known = self._columns
        if self._stale or not known or (known.width, known.device) != (scores.shape[-1], scores.device):
            if self.correction:
                self.correction.check_classes(scores.shape[-1], names=self.class_names)
                self._moved = self.correction.to(scores.device)
            with torch.inference_mode(False):  # what is made here may later be used in training
                known = self._columns = Columns(self.adapter, self.at, scores, self.seen, self.zla)
            self._stale = False
        return scores, known

    def _put(self, role: str, place: str | Rewrite, scores: Tensor) -> None:
        if isinstance(place, str):
            self.at._write(place, scores)
        else:
            self.at._write(f"{role}.result", place.write(self.at, scores))

    def _start_pass(self) -> None:
        self._pass, self._stale = {"logits": [], "predictions": [], "labels": []}, True
        self._dealt.passes.clear()
        if isinstance(labels := self.adapter.labels, Batches):
            loader = self.at._read("labels", labels.loader)
            self.at._write(labels.loader, NotingLoader(loader, labels.item, self._note_labels))

    def _note_labels(self, labels: Any) -> None:
        self._pass["labels"].append(torch.as_tensor(labels).clone())

    def _end_pass(self) -> None:
        parts, self._pass, adapter, columns = self._pass, {}, self.adapter, self._columns
        if not parts["logits"] or not columns:
            return
        logits, seen = torch.cat(parts["logits"]), columns.known_seen()
        if not isinstance(adapter.labels, Batches) and not parts["labels"]:
            parts["labels"] = [self.at._read("labels", adapter.labels)]
        labels = columns.classes_of_labels(labels_for(logits, parts["labels"]))
        rows = Rows(logits, labels, columns.classes_of(torch.cat(parts["predictions"])))
        if adapter.accuracy is not None:
            self.evaluations.check(rows, seen, self.at._read("accuracy", adapter.accuracy))
        if world()[1] > 1 and (ids := self._dealt.ids(len(logits))) is not None:
            rows = rows.across_ranks(ids)
        complete = self.evaluations.add(rows, seen)
        if complete and self.on_evaluation and self.evaluations.latest:
            self.on_evaluation(self.evaluations.latest)
        if self.evaluations.disagreement and (complete or not self.on_evaluation):
            raise self.evaluations.disagreement

    def _nothing_captured(self) -> PatchError:
        if self.trained:
            return PatchError(f"no scores were captured, {IN_TRAINING}")
        return PatchError("no scores were captured: call the model inside the patch, and label() after each batch")


def _module(call: Call) -> Any:
    """The object whose method was called, without the cost of binding the arguments."""
    first = vars(call).get("self", call._args[0] if call._args else None)
    return first if isinstance(first, torch.nn.Module) else None
