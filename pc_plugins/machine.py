"""The device to work on, and progress bars for long work."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch
from tqdm import tqdm

from pc_plugins.errors import InputError

T = TypeVar("T")


def pick_device(name: str | None) -> str:
    """Check the name of a device. The default is a GPU if there is one."""
    gpus = torch.cuda.device_count()  # unlike is_available(), this leaves CUDA_VISIBLE_DEVICES open to change
    default = "cuda" if gpus else "cpu"
    name = (name or default).lower()
    numbered = [f"cuda:{i}" for i in range(gpus)]
    if name not in ["cpu", default, *numbered]:
        raise InputError(f"there is no device {name}: use cpu, or cuda:N for one of this machine's {gpus} GPUs")
    return name


def progress(items: Iterable[T], total: int, what: str, after: float = 0) -> Iterator[T]:
    """Yield the items under a bar on standard error, from `after` seconds on. A log gets an update every 10 seconds."""
    pause = 0.1 if sys.stderr.isatty() else 10
    yield from tqdm(items, desc=what, total=total, mininterval=pause, disable=total == 0, delay=after, leave=not after)


def progress_if_slow(items: Iterable[T], total: int, what: str) -> Iterator[T]:
    """For work that is usually done at once."""
    return progress(items, total, what, after=2)
