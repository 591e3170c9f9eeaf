"""Keeps a long run's latest evaluation on disk, so that even SIGKILL loses little."""

import sys
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.errors import Error
from pc_plugins.files.disk import writing
from pc_plugins.files.scores import save_scores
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

    def __init__(self, out: Path, scores_name: str) -> None:
        self.out = out
        self.path = out / scores_name
        self.latest: Snapshot | None = None
        self._saved_number = 0
        self._due = 0.0
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    @property
    def has_saved(self) -> bool:
        """Whether any evaluation is on disk."""
        return self._saved_number > 0

    def keep(self, snapshot: Snapshot) -> None:
        """Take this as the latest evaluation, to be saved when the next save is due."""
        self.latest = snapshot
        if not self.has_saved:
            self._save_or_warn()
        elif not self._timer:
            delay = max(0, self._due - time.monotonic())
            self._timer = threading.Timer(delay, self._save_or_warn)
            self._timer.daemon = True
            self._timer.start()

    def save(self) -> None:
        """Write the latest evaluation now, unless it is on disk already."""
        with self._lock:
            latest = self.latest
            if not latest or latest.number == self._saved_number:
                return
            started = time.monotonic()
            self._write(latest)
            self._saved_number = latest.number
            finished = time.monotonic()
            self._due = finished + max(LEAST_PAUSE, PAUSE_PER_SECOND_WRITING * (finished - started))

    def _save_or_warn(self) -> None:
        self._timer = None
        try:
            self.save()
        except Error as error:  # a full disk must not end days of training; the last save reports it again
            print(f"pc-plugins: {error}", file=sys.stderr)

    def _write(self, snapshot: Snapshot) -> None:
        record = {"evaluation": snapshot.number, "class_names": snapshot.scores.class_names}
        weights = {key: _joined(value) for key, value in snapshot.tensors.get("weights", {}).items()}
        snapshot.scores.model = fingerprint(weights) if weights else None
        with ExitStack() as renames:  # all files are complete before the first takes its place
            for what, tensors in snapshot.tensors.items():
                temporary = renames.enter_context(writing(self.out / f"{what}.safetensors", overwrite=True))
                joined = {key: _joined(value) for key, value in tensors.items()}
                write_tensors(temporary, what, joined, record)
            save_scores(snapshot.scores, self.path, overwrite=True)


def _joined(value: Tensor | list[Tensor]) -> Tensor:
    return torch.cat(value) if isinstance(value, list) else value
