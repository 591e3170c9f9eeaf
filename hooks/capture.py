"""Captured rows, from single batches up to a whole evaluation, on one rank or many."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from pc_plugins.maths.shard import Shard, world


@dataclass(frozen=True, eq=False)
class Rows:
    """`logits` are those held here. The rest has one entry for each row of every rank."""

    logits: Tensor
    labels: Tensor | None
    predictions: Tensor | None = None
    """Rows x 2: the class that the repo predicts as shipped, and the one that its evaluator did predict."""
    held: Tensor | None = None

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        fields: list[Any] = [[getattr(part, name) for part in parts] for name in cls.__annotations__]
        return cls(*(None if field[0] is None else torch.cat(field) for field in fields))  # type: ignore[arg-type]

    def across_ranks(self, ids: Tensor) -> "Rows":
        """All ranks' rows in the order of their ids, each id once. The logits stay where they are."""
        rank, ranks = world()
        gathered: list[Any] = [ids.tolist()] * ranks
        if ranks > 1:
            dist.all_gather_object(gathered, gathered[0])
        everyone, order = torch.tensor([i for part in gathered for i in part]).sort(stable=True)
        first = order[torch.cat([torch.tensor([True]), everyone[1:] != everyone[:-1]])] - sum(map(len, gathered[:rank]))
        held = ((first >= 0) & (first < len(ids))).to(self.logits.device)
        shard, mine = Shard(held if ranks > 1 else None), first.to(held.device)[held]
        labels, predictions = (None if x is None else shard.gather(x[mine]) for x in (self.labels, self.predictions))
        return Rows(self.logits[mine], labels, predictions, shard.held)


class Dealt:
    """The rows that DistributedSamplers dealt to this rank, padding included."""

    def __init__(self) -> None:
        self.passes: list[Tensor] = []
        self._datasets: dict[int, int] = {}

    def note(self, iterate: Callable[[Any], Iterator[int]], sampler: Any) -> Iterator[int]:
        indices = list(iterate(sampler))
        dataset = self._datasets.setdefault(id(sampler.dataset), len(self._datasets))
        self.passes.append(torch.tensor(indices) + (dataset << 32))
        return iter(indices)

    def ids(self, rows: int) -> Tensor | None:
        """Those of the latest passes, if together they have this many rows."""
        for start in range(len(self.passes)):
            if sum(map(len, self.passes[start:])) == rows:
                return torch.cat(self.passes[start:])
        return None


class NotingLoader:
    """Stands in for a loader, and passes on each batch's labels as the evaluator draws it."""

    def __init__(self, loader: Iterable[Any], item: int | str, note: Callable[[Any], None]) -> None:
        self._loader, self._item, self._note = loader, item, note

    def __iter__(self) -> Iterator[Any]:
        for batch in self._loader:
            self._note(batch[self._item])
            yield batch

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)
