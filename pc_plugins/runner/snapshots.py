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
from pc_plugins.files.tensors import write_tensors
from pc_plugins.scores.scores import Scores

LEAST_PAUSE, PAUSE_PER_SECOND_WRITING = 2.0, 100


class Snapshot(NamedTuple):
    number: int
    scores: Scores
    tensors: Mapping[str, Mapping[str, Tensor | list[Tensor]]]
    """The contents of `weights.safetensors` and `features.safetensors`. A list is joined only when it is saved."""


class SnapshotWriter:
    """Saves the first evaluation at once, and later ones from a timer, spending about 1% of the time on it."""

    def __init__(self, out: Path, scores_name: str) -> None:
        self.out, self.path = out, out / scores_name
        self.latest: Snapshot | None = None
        self._saved, self._due, self._lock = 0, 0.0, threading.Lock()
        self._timer: threading.Timer | None = None

    def keep(self, snapshot: Snapshot) -> None:
        self.latest = snapshot
        if not self._saved:
            self._try()
        elif not self._timer:
            self._timer = threading.Timer(max(0, self._due - time.monotonic()), self._try)
            self._timer.daemon = True
            self._timer.start()

    def _try(self) -> None:
        self._timer = None
        try:
            self.save()
        except Error as error:  # a full disk must not end days of training; the last save reports it again
            print(f"pc-plugins: {error}", file=sys.stderr)

    def save(self) -> None:
        with self._lock:
            if not (latest := self.latest) or latest.number == self._saved:
                return
            started = time.monotonic()
            with ExitStack() as renames:  # all files are complete before the first takes its place
                for what, tensors in latest.tensors.items():
                    path = renames.enter_context(writing(self.out / f"{what}.safetensors", overwrite=True))
                    joined = {key: torch.cat(x) if isinstance(x, list) else x for key, x in tensors.items()}
                    record = {"evaluation": latest.number, "class_names": latest.scores.class_names}
                    write_tensors(path, what, joined, record)
                save_scores(latest.scores, self.path, overwrite=True)
            self._saved, now = latest.number, time.monotonic()
            self._due = now + max(LEAST_PAUSE, PAUSE_PER_SECOND_WRITING * (now - started))
