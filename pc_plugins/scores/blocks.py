"""Working through a large matrix a few megabytes at a time."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

BLOCK = 2**22
"""Scores handled at a time."""
SKETCH = 64


@dataclass(frozen=True)
class Stored:
    """A matrix that is too large to hold: `read(start, stop)` returns some of its rows."""

    shape: tuple[int, int]
    read: Callable[[int, int], Tensor]
    device = torch.device("cpu")

    def __getitem__(self, rows: slice) -> Tensor:
        start, stop, _ = rows.indices(self.shape[0])
        return self.read(start, stop)

    def select(self, rows: Tensor) -> "Stored":
        """The matrix of these rows, given in ascending order."""

        def read(start: int, stop: int) -> Tensor:
            wanted = rows[start:stop]
            if not len(wanted):
                return self.read(0, 1)[:0].clone()
            first, last = int(wanted[0]), int(wanted[-1])
            return self.read(first, last + 1).index_select(0, wanted - first)

        return Stored((len(rows), self.shape[1]), read)


def spans(rows: int, columns: int) -> list[slice]:
    """The rows of each block. A matrix without rows has one empty block, so that its rank joins every sum."""
    step = max(1, BLOCK // columns)
    return [slice(start, start + step) for start in range(0, max(rows, 1), step)]


def collect(parts: Iterator[Tensor], rows: int) -> Tensor:
    """`torch.cat`, without keeping the parts: between large temporaries they would fragment gigabytes of heap."""
    first = next(parts)
    joined = first.new_empty(rows, *first.shape[1:])
    start = 0
    for part in chain([first], parts):
        joined[start : start + len(part)] = part
        start += len(part)
    return joined


def evenly_spaced(rows: int, at_most: int) -> Tensor:
    """A mask of every n-th row."""
    return torch.arange(rows) % math.ceil(rows / at_most) == 0


def sketch(values: Tensor) -> Tensor:
    """A view of about `SKETCH` values along the last dimension, by which to know them again."""
    odd_stride = (values.shape[-1] // SKETCH) | 1  # an even one could stay in one column of an image
    return values[..., ::odd_stride]


def checksums(blocks: Iterable[Tensor]) -> Tensor:
    """One number per row, which is the same for rows that are the same bit for bit."""
    rows = (row for block in blocks for row in block.contiguous().cpu().numpy())
    return torch.tensor([zlib.crc32(row) for row in rows], dtype=torch.long)


def row_max(values: Tensor) -> tuple[Tensor, Tensor]:
    """`values.max(1)`, ties included. On a CPU that is not vectorised, as NumPy's `argmax` and pooling are."""
    if values.is_cpu and values.stride(1) == 1:
        slot = torch.from_numpy(values.detach().numpy().argmax(1))
        return values.gather(1, slot[:, None])[:, 0], slot
    if values.stride(0) != 1 or len(values) < 2:
        return values.max(1)
    rows_as_channels = values.T[None, :, None].permute(0, 3, 1, 2)
    top, slot = torch.nn.functional.adaptive_max_pool2d(rows_as_channels, (1, 1), True)
    return top.flatten(), slot.flatten()
