"""Captured batches, and whether they make one whole evaluation: every sample once, from one model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pc_plugins.errors import InputError, PatchError
from pc_plugins.hooks.samples import Samples, labels_for
from pc_plugins.scores.blocks import checksums
from pc_plugins.scores.classes import Array
from pc_plugins.scores.shard import world

REPEATS = 0.05
"""The share of the samples that may be repeats by chance."""
COARSE = 0.01
"""Where more than this share is alike within a batch, equal values do not mean the same sample."""


@dataclass(frozen=True)
class Batch:
    """Samples, with what tells them apart: some values of their inputs, and the user's ids."""

    samples: Samples
    sketch: Tensor | None
    ids: Tensor | None = None

    @classmethod
    def labelled(cls, parts: Sequence["Batch"], labels: Array, ids: Array | None) -> "Batch":
        """The forward passes that one call of `label()` covers."""
        joined = Samples.join([part.samples for part in parts])
        logits = joined.logits
        samples = replace(joined, labels=labels_for(logits, [labels]))
        sketches = [part.sketch.to(logits.device) for part in parts if part.sketch is not None]
        can_join = len(sketches) == len(parts) and len({sketch.shape[1] for sketch in sketches}) == 1
        id_list = None if ids is None else torch.as_tensor(ids).flatten().clone()
        if id_list is not None and len(id_list) != len(logits):
            raise InputError(f"there are {len(id_list)} ids in rows= for {len(logits)} samples")
        return cls(samples, torch.cat(sketches) if can_join else None, id_list)

    def identities(self) -> list[int]:
        """One number per sample, which is the same when that sample comes again."""
        if self.ids is not None:
            return self.ids.tolist()
        return checksums([self.samples.logits if self.sketch is None else self.sketch]).tolist()


@dataclass
class Epoch:
    """The batches that one version of the model scored."""

    model_version: int
    batches: list[Batch]
    earlier: "Epoch | None" = None
    announced: bool = False

    def samples(self) -> Samples:
        """All of them, in order."""
        return Samples.join([batch.samples for batch in self.batches])

    def ids(self) -> Tensor | None:
        """Those that the user gave."""
        given = [batch.ids for batch in self.batches if batch.ids is not None]
        return torch.cat(given) if given else None

    def check_whole(self, ids: Tensor | None) -> None:
        """Refuse a part of an evaluation, and more than one. Samples with `ids` will count once."""
        if self.earlier and not self._covers(self.earlier):
            raise PatchError(
                "the model changed during capture, and what it has scored since does not cover the samples that it "
                "scored before: finish the evaluation, or call clear() before one of other samples"
            )
        total = sum(len(batch.samples.logits) for batch in self.batches)
        repeats = self._repeats(total) if ids is None else self._rescored(ids)
        if repeats > REPEATS * total:
            remedy = ", or give each sample's id with label(labels, rows=ids)" if ids is None else ""
            raise PatchError(
                f"{repeats:,} of the {total:,} captured samples repeat earlier ones, as after several passes over one "
                f"set: call clear() before each pass{remedy}"
            )

    def _covers(self, earlier: "Epoch") -> bool:
        """By the samples' identities or, since augmentation or a trained backbone changes those, by their numbers."""
        if earlier.identities() <= self.identities():
            return True
        return len(self.batches) > 1 and self.counts() == earlier.counts()

    def identities(self) -> set[int]:
        """Those of all its samples."""
        return {key for batch in self.batches for key in batch.identities()}

    def counts(self) -> Counter[int | None]:
        """Samples by class. Without labels, or on a rank that gets other samples each time, only their number."""
        samples = self.samples()
        if samples.labels is None or world()[1] > 1:
            return Counter({None: len(samples.logits)})
        return Counter(samples.labels.tolist())

    def _repeats(self, total: int) -> int:
        """A second pass shows as batches that are mostly repeats. Duplicates in a data set are scattered."""
        known: set[int] = set()
        repeats = 0
        alike = 0
        for batch in self.batches:
            distinct = set(batch.identities())
            again = len(distinct & known)
            if 2 * again > len(distinct):
                repeats += again
            alike += len(batch.samples.logits) - len(distinct)
            known |= distinct
        return 0 if alike > COARSE * total else repeats

    def _rescored(self, ids: Tensor) -> int:
        """How many samples came again with other scores."""
        logits = self.samples().logits
        ids, order = ids.to(logits.device).sort(stable=True)
        again = (ids[1:] == ids[:-1]).nonzero()[:, 0]
        first = logits[order[again]]
        return int((~first.isclose(logits[order[again + 1]], rtol=0.02, atol=0.02)).any(1).sum())
