"""How a score file refers to classes: by name, by a mask, or by ids that count from 0 or from 1.

Whatever is said twice must agree, and what could mean two things is settled by the scores or asked for.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pc_plugins.errors import InputError, some
from pc_plugins.evaluation.plausibility import Evidence, some_samples
from pc_plugins.files.names import bare, positions
from pc_plugins.scores.blocks import Stored
from pc_plugins.scores.classes import check_columns, is_mask, seen_mask
from pc_plugins.scores.masks import without_masks


@dataclass
class ClassReader:
    """Turns what a file says of classes into columns.

    Attributes:
        logits: The scores.
        names: Of the columns, if they have any.
        stated_base: The number of the first class, if the user or the file's format has said.
        notes: Clauses on how the labels were read are added here.
    """

    logits: Tensor | Stored
    names: Sequence[str] | None
    stated_base: int | None
    notes: list[str]
    _base: int | None = field(default=None, init=False)
    _numbers_are_names: bool = field(default=False, init=False)
    _labels: Tensor | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._base = self.stated_base
        if self.names is not None and len(self.names) != self.classes:
            raise InputError(f"class_names has {len(self.names)} entries, but the scores have {self.classes} classes")

    @property
    def classes(self) -> int:
        """The number of columns."""
        return self.logits.shape[1]

    def labels(self, given: np.ndarray, usual_base: int | None) -> Tensor:
        """The column of each label. `usual_base` is that of the file's form, for where the labels leave it open."""
        if len(given) != self.logits.shape[0]:
            raise InputError(f"scores have {self.logits.shape[0]} samples, but there are {len(given)} labels")
        self._numbers_are_names = given.dtype.kind != "U" and self._are_names(given)
        if given.dtype.kind == "U" or self._numbers_are_names:
            self._labels = self._by_name(given, "labels")
            self.notes.append("labels given by name")
            return self._labels
        if self._base is None:
            self._base = _base_from_range(given, self.classes)
        if self._base is None:
            self._base = usual_base
        if self._base is None:
            raise _open_base(given, self.classes, "labels")
        self.notes.append(f"labels counted from {self._base}")
        self._labels = self._by_id(given, self._base, "label")
        return self._labels

    def mask(self, given: np.ndarray, what: str, known: Tensor | None = None) -> Tensor:
        """Mark the classes that `given` lists. Of two readings of ids, the one that equals `known` is taken."""
        if given.dtype.kind == "U" or (self._numbers_are_names and not _is_mask(given, self.classes)):
            return seen_mask(self._by_name(given, f"the classes in {what}"), self.classes)
        if _is_mask(given, self.classes):
            if len(given) != self.classes:
                raise InputError(f"{what} has {len(given)} entries, but the scores have {self.classes} classes")
            return seen_mask(given.astype(bool), self.classes)
        if self._labels is None and self.stated_base is None and self._could_be_names(given):
            return seen_mask(self._by_name(given, what), self.classes)
        base = _base_from_range(given, self.classes) if self.stated_base is None else self.stated_base
        if base is not None:
            return seen_mask(self._by_id(given, base, f"in {what}, the id"), self.classes)
        readings = [seen_mask(self._by_id(given, base, f"in {what}, the id"), self.classes) for base in (0, 1)]
        if known is not None and any(map(known.equal, readings)):
            return known
        return readings[self._base_of_ids(given, readings, what)]

    def _base_of_ids(self, given: np.ndarray, readings: list[Tensor], what: str) -> int:
        """That of the labels, unless the other one picks the very classes that the model treats differently."""
        base = self._base
        if base is None and self._labels is None and self.names is None:
            base = 0
        contrasts = [_contrast(self._column_means, mask) for mask in readings]
        if base is None:
            raise _open_base(given, self.classes, f"the ids in {what}")
        if contrasts[1 - base] > max(2.0, 1.5 * contrasts[base]):
            change = "subtract 1 from" if base == 0 else "add 1 to"
            raise InputError(
                f"the ids in {what} seem to count from {1 - base}, going by the classes that the model favours, and "
                f"not from {base}: if so, {change} each, and if not, say --base {base}"
            )
        return base

    @cached_property
    def _column_means(self) -> Tensor:
        """How much the model likes each column, apart from the samples that belong there."""
        logits, labels = some_samples(self.logits, self._labels)
        logits = without_masks(logits)
        if labels is not None:
            logits = logits.scatter(1, labels[:, None], torch.nan)
        return (logits - logits.nanmean(1, keepdim=True)).nanmean(0).nan_to_num(0)

    def _by_id(self, ids: np.ndarray, base: int, what: str) -> Tensor:
        return check_columns(torch.from_numpy(ids.astype(np.float64)), self.classes, what, base)

    def _columns_of(self, given: np.ndarray) -> tuple[np.ndarray, list[int | None], np.ndarray]:
        """The distinct names or numbers, the column that is called as each is, and which of them each entry is."""
        distinct, inverse = np.unique(given, return_inverse=True)
        if given.dtype.kind == "U":
            return distinct, positions(distinct.tolist(), self.names or ()), inverse
        names = map(bare, self.names or ())
        numbers = {float(name): i for i, name in enumerate(names) if re.fullmatch(r"-?[0-9]+(\.0)?", name)}
        return distinct, [numbers.get(number) for number in distinct.tolist()], inverse

    def _by_name(self, given: np.ndarray, what: str) -> Tensor:
        if not self.names:
            raise InputError(f"{what} are names, so the file needs class_names, in column order, or --classes FILE")
        distinct, columns, inverse = self._columns_of(given)
        unknown = [str(name) for name, column in zip(distinct, columns, strict=True) if column is None]
        repeated = [name for name, count in Counter(self.names).items() if count > 1 and name in unknown]
        if repeated:
            raise InputError(f"{what} are names, but more than one column is named {some(repeated)}")
        if unknown:
            raise InputError(f"{what} name classes that have no column: {some(map(repr, unknown))}")
        return torch.from_numpy(np.array(columns)[inverse])

    def _could_be_names(self, numbers: np.ndarray) -> bool:
        return None not in self._columns_of(numbers)[1]

    def _are_names(self, labels: np.ndarray) -> bool:
        """Where the classes are named by numbers, whether the labels are those, and not the numbers of columns."""
        if self.stated_base is not None or not self._could_be_names(labels):
            return False
        by_name = self._by_name(labels, "labels")
        bases = [base for base in (0, 1) if labels.min() >= base and labels.max() < self.classes + base]
        by_place = [torch.from_numpy(labels.astype(np.int64) - base) for base in bases]
        if not by_place or any(map(by_name.equal, by_place)):
            return True
        logits, sampled = some_samples(self.logits, by_name)
        assert sampled is not None
        evidence = Evidence(logits, sampled)
        as_named = torch.arange(self.classes)
        for columns in by_place:
            as_placed = as_named.index_put((by_name,), columns)
            if evidence.supports(as_placed, against=as_named):
                return False
            if not evidence.supports(as_named, against=as_placed):
                raise InputError(
                    "the classes are named by numbers, so a label may be such a name or the number of a column: give "
                    "the labels as text in the first case, and say --base 0 or --base 1 in the second"
                )
        return True


def _is_mask(array: np.ndarray, classes: int) -> bool:
    return is_mask(torch.tensor(array if array.dtype == bool else array.astype(float)), classes)


def is_documented(labels: np.ndarray, seen: np.ndarray | None, classes: int) -> bool:
    """Whether the fields are in the plain form, which counts from 0: integer labels, and a mask for `seen`."""
    return labels.dtype.kind == "i" and seen is not None and seen.dtype.kind != "U" and _is_mask(seen, classes)


def _base_from_range(ids: np.ndarray, classes: int) -> int | None:
    """The number of the first class. It is open where the ids include neither 0 nor `classes`."""
    could_count_from_1 = ids.min() > 0 and ids.max() <= classes
    if not could_count_from_1:
        return 0
    return 1 if ids.max() == classes else None


def _open_base(ids: np.ndarray, classes: int, what: str) -> InputError:
    return InputError(
        f"{what} run from {ids.min():g} to {ids.max():g} with {classes} classes, so they may be 0-based or "
        "1-based: say --base 0 or --base 1"
    )


def _contrast(values: Tensor, group: Tensor) -> float:
    """By how many standard errors the values of a group differ from the others."""
    inside, outside = values[group], values[~group]
    residuals = torch.cat([inside - inside.mean(), outside - outside.mean()])
    variance = residuals.square().sum() / max(len(values) - 2, 1) * (1 / len(inside) + 1 / len(outside))
    return float((inside.mean() - outside.mean()).abs() / variance.sqrt().clamp_min(1e-12))
