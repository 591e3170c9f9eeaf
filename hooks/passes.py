"""One call of a repo's evaluator: its batches, put together with their labels."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pc_plugins.errors import PatchError
from pc_plugins.hooks.adapter import Adapter, Batches
from pc_plugins.hooks.calls import Caller
from pc_plugins.hooks.samples import Samples, labels_for
from pc_plugins.scores.blocks import checksums


class _Batch(NamedTuple):
    position: int
    thread: threading.Thread
    samples: Samples
    known_by: Tensor | None
    """The values by which to know its samples again, where that is needed."""


class EvaluatorPass:
    """Labels and predictions stay in the numbering of the model's columns."""

    def __init__(self, adapter: Adapter, caller: Caller) -> None:
        self.adapter = adapter
        self.caller = caller
        self._batches: list[_Batch] = []
        self._drawn_labels: list[Tensor] = []
        self._labels_come_with_scores = isinstance(adapter.labels, str) and adapter.labels.startswith("head.")
        if isinstance(adapter.labels, Batches):
            paths = adapter.labels.loader
            for path in [paths] if isinstance(paths, str) else paths:
                noting = _NotingLoader(caller.read("labels", path), adapter.labels.item, self._drawn_labels.append)
                caller.write(path, noting)

    def add(self, caller: Caller, position: int, samples: Samples, known_by: Tensor | None) -> None:
        """Note one batch, while its call of the head is in progress."""
        if self._labels_come_with_scores:
            samples = replace(samples, labels=labels_for(samples.logits, [self._read_labels(caller)]))
        self._batches.append(_Batch(position, caller.thread, samples, known_by))

    def finish(self) -> Samples | None:
        """All its samples, or None if it scored none."""
        if not self._batches:
            return None
        batches = sorted(self._batches, key=lambda batch: batch.position)
        if self._labels_come_with_scores:
            return _joined(batches)
        samples = _joined(self._of_one_thread(batches))
        labels = self._drawn_labels or [self._read_labels(self.caller)]
        return replace(samples, labels=labels_for(samples.logits, labels))

    def _read_labels(self, caller: Caller) -> Any:
        labels = self.adapter.labels
        return [] if isinstance(labels, Batches) else caller.read("labels", labels)

    def _of_one_thread(self, batches: list[_Batch]) -> list[_Batch]:
        """If the evaluator scored batches itself, other threads' are other work. If not, it handed them on."""
        own = [batch for batch in batches if batch.thread is self.caller.thread]
        if not own and len({batch.thread for batch in batches}) > 1:
            raise PatchError(
                "the evaluator scores its batches in several threads, so they cannot be matched with its labels: "
                "declare the function that one thread calls as the evaluator, or read the labels from the head's call"
            )
        return own or batches


def _joined(batches: list[_Batch]) -> Samples:
    samples = Samples.join([batch.samples for batch in batches])
    known_by = [batch.known_by for batch in batches if batch.known_by is not None]
    return replace(samples, identities=checksums(known_by).to(samples.logits.device)) if known_by else samples


class _NotingLoader:
    """Stands in for a loader, and passes on each batch's labels as the evaluator draws it."""

    def __init__(self, loader: Any, item: int | str, note: Callable[[Tensor], None]) -> None:
        self._loader = loader
        self._item = item
        self._note = note

    def __iter__(self) -> Iterator[Any]:
        for batch in self._loader:
            self._note(torch.as_tensor(batch[self._item]).clone())
            yield batch

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)
