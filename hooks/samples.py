"""Captured samples, on one rank or many."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import DistributedSampler

from pc_plugins.errors import InputError, PatchError
from pc_plugins.hooks.context import Context
from pc_plugins.scores.classes import Array
from pc_plugins.scores.prompts import Prompts, difference
from pc_plugins.scores.shard import Shard, world


@dataclass(frozen=True, eq=False)
class Samples:
    """`logits` and `features` are those held here. The other tensors have one entry for each sample of every rank."""

    logits: Tensor
    labels: Tensor | None
    shipped: Tensor | None = None
    """The class that the repo predicts without plugins."""
    predictions: Tensor | None = None
    """The class that its evaluator did predict."""
    held: Tensor | None = None
    changed_by: tuple[str, ...] = ()
    """The plugins that changed what the evaluator saw."""
    features: Tensor | None = None
    identities: Tensor | None = None
    """A number for each sample, by which to know it again."""
    prompts: Prompts | None = None

    @classmethod
    def of(cls, logits: Tensor, context: Context, keeps_features: bool) -> "Samples":
        """One batch, without labels."""
        features = context.features if keeps_features else None
        if keeps_features and features is None:
            raise PatchError(
                "the features behind these scores are not known: patch the module that takes them as its input, "
                "or declare them as `embedding` in an adapter"
            )
        if features is not None:
            features = features.detach().reshape(-1, features.shape[-1])
        return cls(logits.detach().reshape(-1, logits.shape[-1]), None, features=features, prompts=context.prompts)

    @classmethod
    def join(cls, parts: Sequence["Samples"]) -> "Samples":
        """One after the other. Tensors that were made on several devices go to the first's."""
        device = parts[0].logits.device
        for part in parts:
            change = difference(parts[0].prompts, part.prompts)
            if change:
                raise PatchError(
                    f"the prompts changed between batches, so a column is not one class: {change}. Score every batch "
                    "against the prompts of all classes, and call clear() before you try others"
                )

        def joined(name: str) -> Tensor | None:
            tensors = [getattr(part, name) for part in parts]
            return None if tensors[0] is None else torch.cat([tensor.to(device) for tensor in tensors])

        logits = torch.cat([part.logits.to(device) for part in parts])
        changed_by = tuple(dict.fromkeys(name for part in parts for name in part.changed_by))
        return cls(
            logits,
            joined("labels"),
            shipped=joined("shipped"),
            predictions=joined("predictions"),
            held=joined("held"),
            changed_by=changed_by,
            features=joined("features"),
            identities=joined("identities"),
            prompts=parts[0].prompts,
        )

    def each_once(self, ids: Tensor) -> "Samples":
        """All ranks' samples in the order of their ids, each id once. The logits stay where they are."""
        rank, ranks = world()
        ids_by_rank = [ids.tolist()] * ranks
        if ranks > 1:
            dist.all_gather_object(ids_by_rank, ids.tolist())
        all_ids, order = torch.tensor([i for part in ids_by_rank for i in part]).sort(stable=True)
        is_first = torch.cat([torch.tensor([True]), all_ids[1:] != all_ids[:-1]])
        on_earlier_ranks = sum(map(len, ids_by_rank[:rank]))
        positions = (order[is_first] - on_earlier_ranks).to(self.logits.device)
        held = (positions >= 0) & (positions < len(ids))
        mine = positions[held]
        shard = Shard(held if ranks > 1 else None)

        def gathered(values: Tensor | None) -> Tensor | None:
            return None if values is None else shard.gather(values[mine])

        return replace(
            self,
            logits=self.logits[mine],
            features=None if self.features is None else self.features[mine],
            labels=gathered(self.labels),
            shipped=gathered(self.shipped),
            predictions=gathered(self.predictions),
            identities=gathered(self.identities),
            held=shard.held,
        )


class SamplerIndices:
    """The samples that DistributedSamplers dealt to this rank, padding included."""

    def __init__(self) -> None:
        self.passes: list[Tensor] = []
        self._datasets: dict[int, int] = {}

    def note(self, iterate: Callable[[object], Iterator[int]], sampler: DistributedSampler[int]) -> Iterator[int]:
        """Stands in for the sampler's `__iter__`."""
        indices = list(iterate(sampler))
        dataset = self._datasets.setdefault(id(sampler.dataset), len(self._datasets))
        self.passes.append(torch.tensor(indices) + (dataset << 32))
        return iter(indices)

    def ids(self, samples: int) -> Tensor | None:
        """Those of the latest passes, if together they have this many samples."""
        for start in range(len(self.passes)):
            if sum(map(len, self.passes[start:])) == samples:
                return torch.cat(self.passes[start:])
        return None


def labels_for(logits: Tensor, parts: Sequence[Array]) -> Tensor:
    """A copy of the labels, one for each sample, on the logits' device."""
    labels = torch.cat([torch.as_tensor(part).detach().flatten() for part in parts])
    if len(labels) != len(logits):
        raise InputError(
            f"there are {len(labels)} labels for the {len(logits)} samples scored since the last labels: "
            "each labelled sample needs exactly one forward pass"
        )
    if labels.is_floating_point():
        labels = labels.float()  # not every device has double precision
    return labels.to(logits.device, non_blocking=logits.is_cuda)
