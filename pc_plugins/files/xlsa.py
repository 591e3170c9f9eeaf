"""xlsa17 folders (Xian et al. 2017): features in `res101.mat`, attributes and row lists in `att_splits.mat`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import Array, read_arrays, whole
from pc_plugins.files.disk import PathLike, reading
from pc_plugins.files.task import Task

MAX_VALUES = 2**30


@dataclass(frozen=True, eq=False)
class Folder:
    """`train_loc` and `val_loc` are never read: the published ones often contain test rows."""

    features: Array
    """Rows x width."""
    labels: Tensor
    attributes: Tensor
    class_names: list[str] | None
    train: Tensor
    test: Tensor
    image_files: list[str]

    @property
    def seen(self) -> Tensor:
        return self.labels[self.train].bincount(minlength=len(self.attributes)) > 0

    def task(self) -> Task:
        features = torch.from_numpy(np.ascontiguousarray(whole(self.features), np.float32))
        if not (finite := features.isfinite().all(1)).all():
            raise InputError(f"the features of {int((~finite).sum())} rows hold NaN or infinite values")
        train, test = ((features[rows], self.labels[rows]) for rows in (self.train, self.test))
        return Task(*train, *test, self.attributes, self.class_names)


def read_xlsa(folder: PathLike, embedding: str | None = None, features: str = "res101") -> Folder:
    """`embedding` picks `<embedding>_splits.mat`: by default `att`, or the only one there."""
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    there = sorted(path.name.removesuffix("_splits.mat") for path in folder.glob("*_splits.mat"))
    embedding = embedding or (there[0] if len(there) == 1 else "att")
    with reading(folder / f"{features}.mat") as path:
        arrays = read_arrays(path)
        labels = _numbers(arrays, "labels", None)
        matrix = _oriented(arrays, "features", len(labels), "labels")
        if matrix.shape[0] * matrix.shape[1] > MAX_VALUES:
            raise InputError(f"features of shape {matrix.shape} are past the limit of {MAX_VALUES:,} values")
        files = _text(arrays, "image_files")
    with reading(folder / f"{embedding}_splits.mat") as path:
        arrays = read_arrays(path)
        classes = int(labels.max()) + 1
        attributes = torch.from_numpy(
            np.ascontiguousarray(whole(_oriented(arrays, "att", classes, "classes")), np.float32)
        )
        if not attributes.isfinite().all():
            raise InputError("att holds NaN or infinite values")
        train, *tests = (
            _numbers(arrays, f"{name}_loc", len(labels)) for name in ("trainval", "test_seen", "test_unseen")
        )
        for name, rows in zip(("test_seen_loc", "test_unseen_loc"), tests, strict=True):
            if shared := int(torch.isin(rows, train).sum()):
                raise InputError(
                    f"{shared} rows of {name} are also in trainval_loc, so training would see the test set"
                )
        if leaked := int(torch.isin(labels[train], labels[tests[1]]).sum()):
            raise InputError(f"{leaked} rows of trainval_loc belong to the classes of test_unseen_loc")
        names = _text(arrays, "allclasses_names")
        return Folder(
            matrix, labels, attributes, names if len(names) == classes else None, train, torch.cat(tests), files
        )


def read_class_names(splits: PathLike) -> list[str] | None:
    with reading(splits) as path:
        return _text(read_arrays(path), "allclasses_names") or None


def _field(arrays: Mapping[str, Array], name: str) -> Array:
    if name not in arrays:
        raise InputError(f"there is no {name}, only {some(arrays)}")
    return arrays[name]


def _text(arrays: Mapping[str, Array], name: str) -> list[str]:
    return [str(text).strip() for text in whole(arrays[name]).ravel()] if name in arrays else []


def _numbers(arrays: Mapping[str, Array], name: str, most: int | None) -> Tensor:
    """A 1-based list, as 0-based."""
    values = whole(_field(arrays, name)).ravel().astype(np.float64)
    if not len(values) or values.min() < 1 or values.max() > (most or np.inf) or (values % 1).any():
        raise InputError(f"{name} must hold whole numbers counted from 1" + (f", up to {most}" if most else ""))
    return torch.from_numpy(values).long() - 1


def _oriented(arrays: Mapping[str, Array], name: str, length: int, what: str) -> Array:
    matrix = _field(arrays, name)
    if len(matrix.shape) != 2 or length not in matrix.shape:
        raise InputError(f"{name} has shape {matrix.shape}, but there are {length} {what}")
    return matrix.T if matrix.shape[1] == length else matrix
