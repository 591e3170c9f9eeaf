"""Keeps a long run's latest evaluation on disk, so that even SIGKILL loses little."""

import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.errors import Error
from pc_plugins.files.folder import Writer
from pc_plugins.files.scores import write_scores
from pc_plugins.files.tensors import fingerprint, write_tensors
from pc_plugins.scores.scores import Scores

LEAST_PAUSE = 2.0
PAUSE_PER_SECOND_WRITING = 100


class Snapshot(NamedTuple):
    """What one evaluation leaves on disk."""

    number: int
    scores: Scores
    tensors: Mapping[str, Mapping[str, Tensor | list[Tensor]]]
    """The contents of `weights.safetensors` and `features.safetensors`. A list is joined only when it is saved."""


class SnapshotWriter:
    """Saves the first evaluation at once, and later ones from a timer, spending about 1% of the time on it."""

    def __init__(self, write: Callable[[Mapping[str, Writer]], None], scores_name: str) -> None:
        self.write = write
        self.scores_name = scores_name
        self.latest: Snapshot | None = None
        self._due = 0.0
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self._has_ended = False

    def keep(self, snapshot: Snapshot) -> None:
        """Take this as the latest evaluation, to be saved when the next save is due."""
        is_first = self.latest is None
        self.latest = snapshot
        if is_first:
            self._save_or_warn()
        elif not self._timer:
            self._timer = threading.Timer(max(0, self._due - time.monotonic()), self._save_or_warn)
            self._timer.daemon = True
            self._timer.start()

    def finish(self) -> None:
        """Write the latest evaluation as the script's last."""
        with self._lock:
            self._has_ended = True
            self._save(note=None)

    def _save_or_warn(self) -> None:
        with self._lock:
            self._timer = None
            if self._has_ended:
                return
            started = time.monotonic()
            try:
                self._save(note="Evaluation {} was saved while the script still ran, so it may not be the last.")
            except Error as error:  # a full disk must not end days of training; the last save reports it again
                print(f"pc-plugins: {error}", file=sys.stderr)
            finished = time.monotonic()
            self._due = finished + max(LEAST_PAUSE, PAUSE_PER_SECOND_WRITING * (finished - started))

    def _save(self, note: str | None) -> None:
        snapshot = self.latest
        assert snapshot
        tensors = {what: _joined(named) for what, named in snapshot.tensors.items()}
        snapshot.scores.model = fingerprint(tensors["weights"]) if "weights" in tensors else None
        record = {
            "evaluation": snapshot.number,
            "class_names": snapshot.scores.class_names,
            "origin": snapshot.scores.origin,
        }
        note = note and note.format(snapshot.number)
        writers: dict[str, Writer] = {self.scores_name: partial(write_scores, scores=snapshot.scores, note=note)}
        for what, named in tensors.items():
            writers[f"{what}.safetensors"] = partial(write_tensors, what=what, tensors=named, record=record)
        self.write(writers)


def _joined(named: Mapping[str, Tensor | list[Tensor]]) -> dict[str, Tensor]:
    return {key: torch.cat(value) if isinstance(value, list) else value for key, value in named.items()}
