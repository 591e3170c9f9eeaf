"""Which rows of a score matrix this process holds.

Under `torch.distributed` the matrix stays spread over the ranks. Only per-row and per-class values travel.
"""

from dataclasses import dataclass

import torch.distributed as dist
from torch import Tensor


def world() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)


@dataclass(frozen=True, eq=False)
class Shard:
    held: Tensor | None = None
    """A mask over all rows, or None where one process holds them all."""

    def count(self, rows: int) -> int:
        """How many of all the rows are held here."""
        return rows if self.held is None else int(self.held.sum())

    def mine(self, per_row: Tensor) -> Tensor:
        """Of one value per row, those of the rows held here."""
        return per_row if self.held is None else per_row[self.held]

    def total(self, partial: Tensor) -> Tensor:
        """The sum over ranks."""
        if self.held is not None:
            partial = partial.contiguous()
            dist.all_reduce(partial)
        return partial

    def gather(self, mine: Tensor) -> Tensor:
        """The inverse of `mine`."""
        if self.held is None:
            return mine
        per_row = mine.new_zeros(len(self.held), *mine.shape[1:])
        per_row[self.held] = mine
        return self.total(per_row)

    def select(self, rows: Tensor) -> "Shard":
        return self if self.held is None else Shard(self.held[rows])
