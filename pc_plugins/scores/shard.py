"""Which samples of a score matrix this process holds.

Under `torch.distributed` the matrix stays spread over the ranks. Only per-sample and per-class values travel.
"""

from dataclasses import dataclass

import torch.distributed as dist
from torch import Tensor


def world() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return 0, 1


def is_first_rank() -> bool:
    """Whether this is the process that writes the results."""
    return world()[0] == 0


@dataclass(frozen=True, eq=False)
class Shard:
    """One rank's share of the samples."""

    held: Tensor | None = None
    """A mask over all samples, on the device through which the ranks talk. None where one process holds them all."""

    def count(self, samples: int) -> int:
        """How many of all the samples are held here."""
        return samples if self.held is None else int(self.held.sum())

    def mine(self, per_sample: Tensor) -> Tensor:
        """Of one value per sample, those of the samples held here."""
        return per_sample if self.held is None else per_sample[self.held.to(per_sample.device)]

    def total(self, partial: Tensor) -> Tensor:
        """The sum over ranks."""
        if self.held is None:
            return partial
        summed = partial.to(self.held.device).contiguous()
        dist.all_reduce(summed)
        return summed.to(partial.device)

    def gather(self, mine: Tensor) -> Tensor:
        """The inverse of `mine`."""
        if self.held is None:
            return mine
        per_sample = mine.new_zeros(len(self.held), *mine.shape[1:])
        per_sample[self.held.to(mine.device)] = mine
        return self.total(per_sample)

    def select(self, chosen: Tensor) -> "Shard":
        """The share of the samples that a mask marks."""
        return self if self.held is None else Shard(self.held[chosen])
