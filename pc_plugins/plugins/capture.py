"""The plugin behind `tap.label()` and `tap.scores()`: it keeps the batches that are scored outside an evaluator."""

import threading
from dataclasses import dataclass, field

from torch import Tensor

from pc_plugins.errors import PatchError
from pc_plugins.hooks.context import Context
from pc_plugins.hooks.samples import Samples
from pc_plugins.hooks.specs import hookimpl
from pc_plugins.plugins.epochs import Batch, Epoch
from pc_plugins.scores.classes import Array

MOST_WAITING = 8
"""How many batches wait for their labels in a patch that changes scores, which may stay on for good."""


@dataclass
class _Waiting:
    """One thread's batches since its last labels, each with its position."""

    model_version: int
    batches: list[tuple[int, Batch]] = field(default_factory=list)
    dropped: int = 0

    def in_order(self) -> list[Batch]:
        return [batch for _, batch in sorted(self.batches, key=lambda pair: pair[0])]

    def count(self) -> int:
        return self.dropped + sum(len(batch.samples.logits) for _, batch in self.batches)


class Capture:
    """Each thread labels its own batches. Once the model has changed, a new epoch takes the last one's place."""

    def __init__(self, keeps_unlabelled: bool, keeps_features: bool) -> None:
        self.keeps_features = keeps_features
        self.keeps_unlabelled = keeps_unlabelled
        self._lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        """Forget everything."""
        self.labelled: Epoch | None = None
        self._waiting: dict[threading.Thread, _Waiting] = {}
        self._earlier_unlabelled: Epoch | None = None

    def drop_waiting(self) -> None:
        """Forget the batches that have no labels."""
        with self._lock:
            self._waiting = {}

    @hookimpl
    def pc_eval_logits(self, logits: Tensor, context: Context) -> None:
        """Keep the batch until its labels come."""
        if context.in_evaluator:
            return
        batch = Batch(Samples.of(logits, context, self.keeps_features), context.input_sketch)
        with self._lock:
            waiting = self._waiting.get(context.thread)
            # Only where unlabelled batches are a result can they belong to an earlier epoch.
            if waiting and self.keeps_unlabelled and waiting.model_version != context.model_version:
                self._earlier_unlabelled = Epoch(waiting.model_version, waiting.in_order())
            if waiting is None or waiting.model_version != context.model_version:
                waiting = self._waiting[context.thread] = _Waiting(context.model_version)
            waiting.batches.append((context.position, batch))
            if not self.keeps_unlabelled:
                self._make_room(waiting)

    def _make_room(self, waiting: _Waiting) -> None:
        self._waiting = {thread: other for thread, other in self._waiting.items() if thread.is_alive()}
        if len(waiting.batches) > MOST_WAITING:
            _, oldest = waiting.batches.pop(0)
            waiting.dropped += len(oldest.samples.logits)

    @property
    def is_waiting(self) -> bool:
        """Whether any batch has no labels yet."""
        return bool(self._waiting)

    def label(self, labels: Array, ids: Array | None) -> Epoch | None:
        """Label the waiting batches. Returns the epoch that they take the place of, if they start a new one."""
        with self._lock:
            thread = self._thread_to_label()
            waiting = self._waiting[thread]
            if waiting.dropped:
                raise PatchError(
                    f"{waiting.count()} samples were scored since the last labels, and a patch that changes scores "
                    f"keeps only {MOST_WAITING} batches waiting: call label() after each batch, or clear() first"
                )
            batch = Batch.labelled(waiting.in_order(), labels, ids)
            del self._waiting[thread]

            current = self.labelled
            if current and current.model_version == waiting.model_version:
                current.batches.append(batch)
                current.announced = False
                return None
            earlier = Epoch(current.model_version, current.batches) if current else None
            self.labelled = Epoch(waiting.model_version, [batch], earlier)
            return current

    def _thread_to_label(self) -> threading.Thread:
        """This one, or the only one that this one can have handed its batches to."""
        if threading.current_thread() in self._waiting:
            return threading.current_thread()
        if len(self._waiting) > 1:
            raise PatchError(
                "these samples were scored in several threads, so their order is not known: "
                "call label() in the thread that called the model"
            )
        return next(iter(self._waiting))

    def epoch(self) -> Epoch | None:
        """The labelled batches of the latest model. Failing those its unlabelled ones, if they were all kept."""
        if not self.keeps_unlabelled or not self._waiting:
            return self.labelled
        if self.labelled:
            unlabelled = sum(waiting.count() for waiting in self._waiting.values())
            raise PatchError(f"the last {unlabelled} samples have no labels: call label() after each batch")
        latest = max(waiting.model_version for waiting in self._waiting.values())
        current = [waiting for waiting in self._waiting.values() if waiting.model_version == latest]
        return Epoch(latest, [batch for waiting in current for batch in waiting.in_order()], self._earlier_unlabelled)
