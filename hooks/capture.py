"""Captured rows, from single batches up to a whole evaluation, on one rank or many."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from pc_plugins.errors import InputError, PatchError
from pc_plugins.scores.shard import Shard, world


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


class SamplerIndices:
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


def labels_for(logits: Tensor, parts: Sequence[Any]) -> Tensor:
    """A copy of the labels, one for each row."""
    labels = torch.cat([torch.as_tensor(part).detach().flatten() for part in parts])
    if len(labels) != len(logits):
        raise InputError(f"there are {len(labels)} labels for the {len(logits)} rows scored since the last labels")
    return labels.to(logits.device, non_blocking=logits.is_cuda)


class Buffer:
    """Rows scored outside an evaluator, which the user labels batch by batch."""

    def __init__(self, keeps_unlabelled: bool) -> None:
        """A patch that stays on must not grow, so there rows wait only one batch for their labels."""
        self.keeps_unlabelled = keeps_unlabelled
        self.waiting: list[Tensor] = []
        self.labelled: list[Rows] = []
        self._ids: list[Tensor] = []

    def add(self, logits: Tensor) -> None:
        if not self.keeps_unlabelled:
            self.waiting.clear()
        self.waiting.append(logits)

    def label(self, labels: Any, ids: Any) -> None:
        logits = torch.cat(self.waiting)
        self.labelled.append(Rows(logits, labels_for(logits, [labels])))
        self.waiting.clear()
        if ids is not None:
            self._ids.append(torch.as_tensor(ids).flatten())

    def rows(self) -> Rows | None:
        unlabelled = sum(map(len, self.waiting)) if self.keeps_unlabelled else 0
        if not self.labelled:
            return Rows(torch.cat(self.waiting), None) if unlabelled else None
        if unlabelled:
            raise PatchError(f"the last {unlabelled} rows have no labels: call label() after each batch")
        return Rows.join(self.labelled)

    def each_once(self, rows: Rows, dealt: SamplerIndices) -> Rows:
        if not self._ids and world()[1] == 1:
            return rows
        ids = torch.cat(self._ids) if self._ids else dealt.ids(len(rows.logits))
        if ids is None or len(ids) != len(rows.logits):
            raise PatchError(
                "rows that ranks share cannot be told apart: draw them with a DistributedSampler, give each row's id "
                "with label(labels, rows=ids), or ask for scores(local=True)"
            )
        return rows.across_ranks(ids)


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
