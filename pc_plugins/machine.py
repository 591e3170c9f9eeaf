"""The device to work on, and progress bars for long work."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch

from pc_plugins.errors import InputError

T = TypeVar("T")


def pick_device(name: str | None) -> str:
    """By default a GPU if there is one. Unlike is_available(), device_count() leaves CUDA_VISIBLE_DEVICES open."""
    gpus = torch.cuda.device_count()
    name = (name or ("cuda" if gpus else "cpu")).lower()
    if name not in ["cpu", *["cuda"] * bool(gpus), *(f"cuda:{i}" for i in range(gpus))]:
        raise InputError(f"there is no device {name}: use cpu, or cuda:N for one of this machine's {gpus} GPUs")
    return name


def progress(items: Iterable[T], total: int, what: str) -> Iterator[T]:
    """A bar on a terminal, and a line every few seconds in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        yield from track(items, what, total, console=Console(stderr=True))
        return
    shown = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if done == total or time.monotonic() - shown > 10:
            shown = time.monotonic()
            print(f"{what}: {done}/{total}", file=sys.stderr)
