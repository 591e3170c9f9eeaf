"""A model's scores on some samples, with what is known about the samples and the classes."""

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.scores.blocks import Stored, spans
from pc_plugins.scores.classes import Array, Classes, check_columns, seen_mask
from pc_plugins.scores.kinds import RANGES, Kind, check_kind, check_range, to_logits
from pc_plugins.scores.masks import without_masks
from pc_plugins.scores.origin import Origin
from pc_plugins.scores.shard import Shard
from pc_plugins.scores.shortlist import Shortlist

MAX_SAMPLES = 2_000_000
MAX_CLASSES = 50_000
MAX_SCORES = 2**32

T = TypeVar("T")
Metric = Callable[["Scores"], float]
"""Takes a method's corrected scores with their labels, and returns one number."""


def check_size(samples: int, classes: int) -> None:
    """Refuse a matrix that is past the limits."""
    if samples > MAX_SAMPLES or classes > MAX_CLASSES or samples * classes > MAX_SCORES:
        raise InputError(
            f"{samples:,} samples x {classes:,} classes is past the limit of {MAX_SAMPLES:,} samples, "
            f"{MAX_CLASSES:,} classes and {MAX_SCORES:,} scores"
        )


def check_values(values: Tensor, first_row: int = 0) -> None:
    """Refuse NaN and +inf. A -inf is a mask, unless the row holds nothing else."""
    top = values.amax(1)
    if not top.isfinite().all():
        row = int((~top.isfinite()).nonzero()[0])
        what = "NaN" if top[row].isnan() else "infinite values"
        raise InputError(f"scores hold {what}, first in row {first_row + row}")


class Scores:
    """A model's scores on N samples and C classes.

    Args:
        scores: N x C values, as a tensor or an array. They are copied.
        labels: The true column of each sample, from 0, or None.
        seen: The classes that had training samples, as a mask or as ids.
        kind: `logits`, `log-probabilities`, `probabilities`, `percentages`, `sigmoids` or `distances`. Left out, they
            are logits, and `compare` and `fit` refuse those that look like probabilities.
        class_names: One name per column.
        prompt_digests: What tells each column's prompt from others. `patch()` gives them for vision-language models.
        train_counts: How many training samples each class had.
        features: N x D, the vectors that the scores were made from.
        attributes: C x A, a description of each class.
        ids: What each sample is called, such as its file. `predict` writes them beside its predictions.
        model: Anything that tells the model from others, so that two models' scores are never fitted together.
        captured: Whether they come straight from a model, with its own labels. Then `compare` and `fit` do not ask
            whether the columns or the labels have been mixed up, however poor the accuracy is.
        shard: Under `torch.distributed`, which of all samples `scores` holds. `labels` covers those of all ranks.
        name: What reports call these scores.
        notes: How they were read or made, for reports.
        sha256: The hash of the file that they came from.

    Attributes:
        logits: The scores as logits. Those of a very large file stay on disk: use `blocks()` to read any size.
        kind: What they were before they became logits, or None if nobody has said.
        origin: The names of their `model`, `dataset` and `variant`, where `run` or `train` made them.
        rows: N, over all ranks.
        metrics: Further columns for a report on these scores, from the plugins of the patch that captured them.
        part_of: After `part`, all the scores without their labels, and where these lie among them.

    Raises:
        InputError: If the arguments do not fit each other, or the scores hold NaN.

    Example:
        >>> scores = Scores(probabilities, labels, seen, kind="probabilities")
    """

    def __init__(
        self,
        scores: Array | Stored,
        labels: Array | None,
        seen: Classes,
        *,
        kind: str | None = None,
        class_names: Sequence[str] | None = None,
        prompt_digests: Sequence[str] | None = None,
        train_counts: Array | None = None,
        features: Array | Stored | None = None,
        attributes: Array | None = None,
        ids: Sequence[object] | np.ndarray | None = None,
        model: str | None = None,
        captured: bool = False,
        shard: Shard | None = None,
        name: str = "scores",
        notes: Sequence[str] = (),
        sha256: str | None = None,
    ) -> None:
        matrix = scores if isinstance(scores, Stored) else _as_tensor(scores, "scores")
        if len(matrix.shape) != 2 or not matrix.shape[1]:
            raise InputError(f"scores must be a matrix of samples x classes, not of shape {tuple(matrix.shape)}")
        self.shard = shard or Shard()
        self.rows = matrix.shape[0] if self.shard.held is None else len(self.shard.held)
        classes = matrix.shape[1]
        check_size(self.rows, classes)
        if not self.rows:
            raise InputError("scores have no samples")
        self.kind = None if kind is None else check_kind(kind)
        self.logits = matrix if isinstance(matrix, Stored) else _checked_logits(matrix, self.kind or "logits")
        self.seen = seen_mask(seen, classes).to(matrix.device)

        self.labels: Tensor | None = None
        if labels is not None:
            self.labels = check_columns(_as_tensor(labels, "labels").flatten(), classes, "label").to(matrix.device)
            if len(self.labels) != self.rows:
                raise InputError(f"scores have {self.rows} samples, but there are {len(self.labels)} labels")

        self.class_names = None if class_names is None else tuple(map(str, class_names))
        self.train_counts = None if train_counts is None else torch.as_tensor(train_counts).flatten()
        self.prompt_digests = None if prompt_digests is None else tuple(map(str, prompt_digests))
        for field in "class_names", "train_counts", "prompt_digests":
            values = getattr(self, field)
            if values is not None and len(values) != classes:
                raise InputError(f"{field} has {len(values)} entries, but the scores have {classes} classes")

        self.features: Tensor | Stored | None = None
        if isinstance(features, Stored):
            self.features = features
        elif features is not None:
            self.features = _checked_vectors(features, "features").to(matrix.device)
        self.attributes = None if attributes is None else _checked_vectors(attributes, "attributes")
        for field, vectors, count in (
            ("features", self.features, matrix.shape[0]),
            ("attributes", self.attributes, classes),
        ):
            if vectors is not None and vectors.shape[0] != count:
                raise InputError(f"{field} has shape {tuple(vectors.shape)}, but the scores need {count} rows of them")

        self.ids = None if ids is None else np.asarray(ids).astype(str).ravel()
        if self.ids is not None and len(self.ids) != matrix.shape[0]:
            raise InputError(f"scores have {matrix.shape[0]} samples, but there are {len(self.ids)} ids")

        self.captured = captured
        self.model = model
        self.name = name
        self.notes = tuple(notes)
        self.sha256 = sha256
        self.origin = Origin()
        self.metrics: Mapping[str, Metric] = {}
        self.part_of: tuple[Scores, Tensor] | None = None
        self._derived: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        labelled = "unlabelled" if self.labels is None else "labelled"
        return f"<Scores {self.name}: {self.rows:,} {labelled} samples, {self.classes:,} classes>"

    @property
    def classes(self) -> int:
        """C, the number of columns."""
        return len(self.seen)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The class names, or failing those the column numbers."""
        return self.class_names or tuple(map(str, range(self.classes)))

    def blocks(self) -> Iterator[Tensor]:
        """Read the samples that this rank holds, in order, to fit on them.

        Yields:
            A few megabytes of logits at a time. A mask such as -1e9 is replaced by its sample's mean score.
        """
        for span in spans(self.logits.shape[0], self.classes):
            yield without_masks(self.logits[span])

    def batches(self) -> Iterator[tuple[slice, Tensor, Tensor | None]]:
        """Read the samples that this rank holds, as a correction takes them.

        Yields:
            The positions of a few megabytes of samples, their logits with any masks, and their features or None.
        """
        for span in spans(self.logits.shape[0], self.classes):
            yield span, self.logits[span], None if self.features is None else self.features[span]

    @property
    def shortlist(self) -> Shortlist:
        """The form that the built-in methods fit on. It is made once, and copies share it."""

        def make() -> Shortlist:
            if self.part_of and not self.part_of[0].shortlist.is_whole:
                return self.part_of[0].shortlist.select(self.part_of[1], self.rows, self.shard)
            return Shortlist.of(self.blocks, self.rows, self.seen, self.shard)

        return self.derived("shortlist", make)

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make()` gives, once for each `key`. Copies share it, whether or not they have the labels."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def part(self, rows: Tensor) -> "Scores":
        """Return `select(rows)`, for a fit that may also use what is derived from all scores without their labels."""
        positions = self.shard.mine(rows.to(self.seen.device)).nonzero()[:, 0]
        return self.select(rows)._with(part_of=(self.unlabelled(), positions))  # noqa: SLF001

    def select(self, rows: Tensor) -> "Scores":
        """Take some of the samples.

        Args:
            rows: A mask over the samples of all ranks.

        Returns:
            Scores that hold those samples and no others.
        """
        rows = rows.to(self.seen.device)
        mine = self.shard.mine(rows).nonzero()[:, 0]
        return self._with(
            logits=_select(self.logits, mine),
            features=None if self.features is None else _select(self.features, mine),
            labels=None if self.labels is None else self.labels[rows],
            ids=None if self.ids is None else self.ids[mine.cpu().numpy()],
            rows=int(rows.sum()),
            shard=self.shard.select(rows),
            sha256=None,
            part_of=None,
            _derived={},
        )

    def reordered(self, order: Tensor) -> "Scores":
        """Return the samples at the positions in `order`. The scores must be in memory, and on one rank."""
        per_sample = {name: getattr(self, name) for name in ("logits", "labels", "features")}
        moved = {name: values[order.to(values.device)] for name, values in per_sample.items() if values is not None}
        return self._with(
            **moved, ids=None if self.ids is None else self.ids[order.cpu().numpy()], part_of=None, _derived={}
        )

    def unlabelled(self) -> "Scores":
        """Return the same scores without their labels."""
        return self._with(labels=None)

    def without_features(self) -> "Scores":
        """Return the same scores without their features."""
        return self._with(features=None)

    def to(self, device: torch.device | str) -> "Scores":
        """Return the scores on `device`. They must be in memory, and on one rank."""
        moved = {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return self._with(**moved, part_of=None, _derived={})

    def clone(self) -> "Scores":
        """Return a copy that can be changed in place without changing these scores."""
        return self._with(**{name: value.clone() for name, value in vars(self).items() if isinstance(value, Tensor)})

    def checked_labels(self, least: int = 1) -> Tensor:
        """Return the labels, provided that there are `least` samples of each group, as U and S need."""
        if self.labels is None:
            raise InputError(f"{self.name} has no labels, which are needed to evaluate it: give them with --labels")
        of_seen = int(self.seen[self.labels].sum())
        for group, count in ("seen", of_seen), ("unseen", self.rows - of_seen):
            if count < least:
                advice = "" if count else ". If they are in a file of their own, give both files with --join"
                raise InputError(
                    f"{self.name} has {count} samples of {group} classes, and at least {least} are needed{advice}"
                )
        return self.labels

    def _with(self, **changes: object) -> "Scores":
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


def _as_tensor(given: Array, what: str) -> Tensor:
    """Also from a data frame, or a reversed view of an array."""
    if hasattr(given, "__array__") and not isinstance(given, Tensor):
        given = np.require(given, requirements=["C", "W"])
    try:
        return torch.as_tensor(given).detach()
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from None


def _select(matrix: Tensor | Stored, rows: Tensor) -> Tensor | Stored:
    return matrix.select(rows) if isinstance(matrix, Stored) else matrix.index_select(0, rows)


def _checked_vectors(given: Array, what: str) -> Tensor:
    vectors = _as_tensor(given, what).to(torch.float32, copy=True)
    if vectors.ndim != 2 or not vectors.shape[1]:
        raise InputError(f"{what} must be a matrix, not of shape {tuple(vectors.shape)}")
    if not vectors.isfinite().all():
        raise InputError(f"{what} hold NaN or infinite values")
    return vectors


def _checked_logits(values: Tensor, kind: Kind) -> Tensor:
    check_values(-values.float() if kind == "distances" else values)
    if kind in RANGES:
        check_range(kind, float(values.min()), float(values.max()))
    return to_logits(values, kind).float()


def labels_digest(scores: Scores) -> str | None:
    """Tells whether two sets of scores are for the same samples, even from different models."""
    if scores.labels is None:
        return None
    return hashlib.sha256(scores.labels.bincount().cpu().numpy().data).hexdigest()
