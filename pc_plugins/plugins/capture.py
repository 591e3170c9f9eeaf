"""The plugin behind `tap.label()` and `tap.scores()`: it keeps the batches that are scored outside an evaluator."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.errors import InputError, PatchError
from pc_plugins.hooks.context import Context
from pc_plugins.hooks.samples import Samples, labels_for
from pc_plugins.hooks.specs import hookimpl
from pc_plugins.scores.blocks import checksums
from pc_plugins.scores.classes import Array

MOST_WAITING = 8
"""How many batches wait for their labels in a patch that changes scores, which may stay on for good."""
REPEATS = 0.05
"""The share of the samples that may be repeats by chance."""


class _Batch(NamedTuple):
    position: int
    samples: Samples


@dataclass
class _Waiting:
    """One thread's batches since its last labels."""

    model_version: int
    batches: list[_Batch] = field(default_factory=list)
    dropped: int = 0

    def joined(self) -> Samples:
        return Samples.join([batch.samples for batch in sorted(self.batches, key=lambda batch: batch.position)])

    def count(self) -> int:
        return self.dropped + sum(len(batch.samples.logits) for batch in self.batches)


@dataclass
class Evaluation:
    """The labelled batches that one version of the model scored."""

    model_version: int
    batches: list[Samples] = field(default_factory=list)
    ids: list[Tensor] = field(default_factory=list)
    announced: bool = False


class Capture:
    """Each thread labels its own batches. Once the model has changed, a new evaluation takes the last one's place."""

    def __init__(self, keeps_unlabelled: bool) -> None:
        self.keeps_unlabelled = keeps_unlabelled
        self._lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        """Forget everything."""
        self.evaluation: Evaluation | None = None
        self._waiting: dict[threading.Thread, _Waiting] = {}
        self._earlier_labels: Tensor | None = None
        self._earlier_unlabelled = 0

    @hookimpl
    def pc_eval_logits(self, logits: Tensor, context: Context) -> None:
        """Keep the batch until its labels come."""
        if context.in_evaluator:
            return
        batch = _Batch(context.position, Samples(logits.detach().reshape(-1, logits.shape[-1]), None))
        with self._lock:
            waiting = self._waiting.get(context.thread)
            if waiting is None or waiting.model_version != context.model_version:
                self._earlier_unlabelled = waiting.count() if waiting else self._earlier_unlabelled
                waiting = self._waiting[context.thread] = _Waiting(context.model_version)
            waiting.batches.append(batch)
            if not self.keeps_unlabelled:
                self._make_room(waiting)

    def _make_room(self, waiting: _Waiting) -> None:
        self._waiting = {thread: other for thread, other in self._waiting.items() if thread.is_alive()}
        if len(waiting.batches) > MOST_WAITING:
            waiting.dropped += len(waiting.batches.pop(0).samples.logits)

    @property
    def is_waiting(self) -> bool:
        """Whether any batch has no labels yet."""
        return bool(self._waiting)

    def label(self, labels: Array, ids: Array | None) -> Evaluation | None:
        """Label the waiting batches. Returns the evaluation that they take the place of, if they start a new one."""
        with self._lock:
            thread = self._thread_to_label()
            waiting = self._waiting[thread]
            if waiting.dropped:
                raise PatchError(
                    f"{waiting.count()} samples were scored since the last labels, and a patch that changes scores "
                    f"keeps only {MOST_WAITING} batches waiting: call label() after each batch, or clear() first"
                )
            logits = waiting.joined().logits
            batch = Samples(logits, labels_for(logits, [labels]))
            batch_ids = None if ids is None else torch.as_tensor(ids).flatten().clone()
            if batch_ids is not None and len(batch_ids) != len(logits):
                raise InputError(f"there are {len(batch_ids)} ids in rows= for {len(logits)} samples")
            del self._waiting[thread]

            ended = None
            if self.evaluation and self.evaluation.model_version != waiting.model_version:
                ended = self.evaluation
                self._earlier_labels = Samples.join(ended.batches).labels
            if self.evaluation is None or ended:
                self.evaluation = Evaluation(waiting.model_version)
            self.evaluation.batches.append(batch)
            self.evaluation.announced = False
            if batch_ids is not None:
                self.evaluation.ids.append(batch_ids)
            return ended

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

    def unlabelled(self) -> Samples | None:
        """The waiting batches of the latest version of the model, if they were all kept."""
        if not self.keeps_unlabelled or not self._waiting:
            return None
        latest = max(waiting.model_version for waiting in self._waiting.values())
        return Samples.join([waiting.joined() for waiting in self._waiting.values() if waiting.model_version == latest])

    def check_whole(self, *, on_one_rank: bool) -> None:
        """Refuse what is not one whole evaluation. Several ranks get other samples in each epoch, with their ids."""
        waiting = sum(waiting.count() for waiting in self._waiting.values())
        if self.evaluation and waiting and self.keeps_unlabelled:
            raise PatchError(f"the last {waiting} samples have no labels: call label() after each batch")
        if not on_one_rank:
            return
        if self.evaluation:
            batches = self.evaluation.batches
            is_whole = _covers(Samples.join(batches).labels, self._earlier_labels)
        else:
            batches = [batch.samples for waiting in self._waiting.values() for batch in waiting.batches]
            is_whole = waiting >= self._earlier_unlabelled
        if not is_whole:
            raise PatchError(
                "the model changed during capture, and what it has scored since does not cover the samples that it "
                "scored before: finish the evaluation, or call clear() before one of other samples"
            )
        if not (self.evaluation and self.evaluation.ids):
            _check_no_repeats([batch.logits for batch in batches])


def _covers(labels: Tensor | None, earlier: Tensor | None) -> bool:
    """Whether every class has at least as many samples as it had before."""
    if labels is None or earlier is None:
        return True
    return not Counter(earlier.tolist()) - Counter(labels.tolist())


def _check_no_repeats(batches: list[Tensor]) -> None:
    """An unchanged model gives a sample the same scores again, so a second epoch shows as batches of repeats."""
    known: set[int] = set()
    repeats = 0
    ties = 0
    for batch in batches:
        distinct = set(checksums([batch]).tolist())
        again = len(distinct & known)
        if 2 * again > len(distinct):
            repeats += again
        ties += len(batch) - len(distinct)
        known |= distinct
    total = sum(map(len, batches))
    is_coarse = ties > 0.01 * total  # some models give many different samples the same scores
    if repeats > REPEATS * total and not is_coarse:
        raise PatchError(
            f"{repeats:,} of the {total:,} captured samples repeat earlier ones, as after several passes over one "
            "set: call clear() before each pass, or give each sample's id with label(labels, rows=ids)"
        )
