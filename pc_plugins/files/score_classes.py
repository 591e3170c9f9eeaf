"""How a score file refers to classes: by name, by a mask, or by ids that count from 0 or from 1."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pc_plugins.errors import InputError, some
from pc_plugins.files.tables import positions
from pc_plugins.scores.blocks import BLOCK, Stored
from pc_plugins.scores.classes import is_mask, seen_mask


def columns_by_name(given: np.ndarray, names: Sequence[str] | None, what: str) -> np.ndarray:
    """The column of each class name in `given`."""
    if not names:
        raise InputError(f"{what} are names, so the file needs class_names, in column order")
    distinct, inverse = np.unique(given, return_inverse=True)
    columns = positions(distinct.tolist(), names)
    unknown = [repr(str(name)) for name, column in zip(distinct, columns, strict=True) if column is None]
    if unknown:
        raise InputError(f"{what} name classes that have no column: {some(unknown)}")
    return np.array(columns)[inverse]


def class_mask(given: np.ndarray, classes: int, names: Sequence[str] | None, base: int | None, what: str) -> Tensor:
    """Mark the classes that `given` lists, as names, as a mask or as ids."""
    if given.dtype.kind == "U":
        return seen_mask(columns_by_name(given, names, f"{what} classes"), classes)
    if _is_mask(given, classes):
        return seen_mask(given.astype(bool), classes)
    first_id = _base_from_range(given, classes, f"the ids in {what}", base)
    return seen_mask(given.astype(np.float64) - first_id, classes)


def label_base(labels: np.ndarray, logits: Tensor | Stored, seen: np.ndarray | None, is_npz: bool) -> int:
    """Whether the labels count from 0 or from 1.

    The documented format, an .npz file with integer labels and a mask for `seen`, counts from 0. It is taken at its
    word unless the range of the labels or the predictions speak against that.
    """
    classes = logits.shape[1]
    is_documented = is_npz and labels.dtype.kind == "i" and _is_mask(seen, classes)
    if is_documented and not _fits_better_from_1(labels, logits):
        return _base_from_range(labels, classes, "labels", if_unclear=0)
    return _base_from_range(labels, classes, "labels")


def _is_mask(array: np.ndarray | None, classes: int) -> bool:
    if array is None or array.dtype.kind == "U":
        return False
    return is_mask(torch.tensor(array if array.dtype == bool else array.astype(float)), classes)


def _base_from_range(ids: np.ndarray, classes: int, what: str, if_unclear: int | None = None) -> int:
    """The number of the first class. It is unclear where the ids include neither 0 nor `classes`."""
    could_count_from_1 = ids.min() > 0 and ids.max() <= classes
    if not could_count_from_1:
        return 0
    if ids.max() == classes:
        return 1
    if if_unclear is None:
        raise InputError(
            f"{what} run from {ids.min():g} to {ids.max():g} with {classes} classes, so they may be 0-based or "
            "1-based: say --base 0 or --base 1"
        )
    return if_unclear


def _fits_better_from_1(labels: np.ndarray, logits: Tensor | Stored) -> bool:
    """Whether the first block's predictions are right far more often if the labels count from 1."""
    block_size = max(1, BLOCK // logits.shape[1])
    predictions = logits[:block_size].argmax(1).numpy()
    count = min(len(predictions), len(labels))
    right_from_0 = (predictions[:count] == labels[:count]).sum()
    right_from_1 = (predictions[:count] == labels[:count] - 1).sum()
    return bool(right_from_1 > 2 * right_from_0 + 5)
