"""xlsa17 folders (Xian et al. 2017): features in `res101.mat`, attributes and splits in `att_splits.mat`."""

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
from pc_plugins.files.vectors import VECTORS

MAX_VALUES = 2**30


@dataclass(frozen=True, eq=False)
class XlsaFolder:
    """The content of an xlsa17 folder, as `load_xlsa` returns it. Labels and indices count from 0.

    `train_loc` and `val_loc` are never read: the published ones often contain test samples.

    Attributes:
        features: Samples x width. A large matrix stays on disk, and a slice of it reads those samples.
        labels: The class of each sample.
        attributes: Classes x attributes.
        class_names: The name of each class, or None if the folder does not name them all.
        train: The indices of the training samples, from `trainval_loc`.
        test: The indices of the test samples: `test_seen_loc`, then `test_unseen_loc`.
        image_files: The image of each sample, or an empty list if the folder does not name them.
        word_vectors: The file of attribute word vectors that `features` left in the folder, if there is one.

    Example:
        >>> folder = load_xlsa("data/CUB")
        >>> training_labels = folder.labels[folder.train]
        >>> unseen_attributes = folder.attributes[~folder.seen]
    """

    features: Array
    labels: Tensor
    attributes: Tensor
    class_names: list[str] | None
    train: Tensor
    test: Tensor
    image_files: list[str]
    word_vectors: Path | None

    def __repr__(self) -> str:
        samples, width = self.features.shape
        classes, attributes = self.attributes.shape
        seen = int(self.seen.sum())
        return f"<XlsaFolder: {samples} x {width} features, {classes} classes ({seen} seen), {attributes} attributes>"

    @property
    def seen(self) -> Tensor:
        """A mask of the classes that have training samples."""
        return self.labels[self.train].bincount(minlength=len(self.attributes)) > 0

    def task(self) -> Task:
        """Load the features, and divide the samples into a training set and a test set.

        Returns:
            Both sets, with the attributes and the class names.

        Raises:
            InputError: If a feature is NaN or infinite.

        Example:
            >>> task = load_xlsa("data/CUB").task()
            >>> logits = classifier(task.test_features)
        """
        features = _as_float32(self.features)
        finite = features.isfinite().all(1)
        if not finite.all():
            raise InputError(f"the features of {int((~finite).sum())} samples hold NaN or infinite values")
        return Task(
            features=features[self.train],
            labels=self.labels[self.train],
            test_features=features[self.test],
            test_labels=self.labels[self.test],
            attributes=self.attributes,
            class_names=self.class_names,
        )


def load_xlsa(folder: PathLike, embedding: str | None = None, features: str = "res101") -> XlsaFolder:
    """Read an xlsa17 folder, and check that no test sample or unseen class is in its training set.

    Args:
        folder: The folder of one data set.
        embedding: Picks `<embedding>_splits.mat`. The default is the only such file there, or else `att`.
        features: Picks `<features>.mat`.

    Returns:
        The features, labels, attributes and splits.

    Raises:
        InputError: If a file or a field is missing or malformed, or the splits overlap.

    Example:
        >>> folder = load_xlsa("data/CUB")
        >>> classes, width = folder.attributes.shape
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    embedding = embedding or _default_embedding(folder)
    with reading(folder / f"{features}.mat") as path:
        arrays = read_arrays(path)
        labels = _indices(arrays, "labels", None)
        matrix = _oriented(arrays, "features", len(labels), "labels")
        if matrix.shape[0] * matrix.shape[1] > MAX_VALUES:
            raise InputError(f"features of shape {matrix.shape} are past the limit of {MAX_VALUES:,} values")
        image_files = _text(arrays, "image_files")
    with reading(folder / f"{embedding}_splits.mat") as path:
        arrays = read_arrays(path)
        classes = int(labels.max()) + 1
        attributes = _as_float32(_oriented(arrays, "att", classes, "classes"))
        if not attributes.isfinite().all():
            raise InputError("att holds NaN or infinite values")
        train, test = _train_and_test(arrays, labels)
        names = _text(arrays, "allclasses_names")
    class_names = names if len(names) == classes else None
    vectors = folder / VECTORS if (folder / VECTORS).exists() else None
    return XlsaFolder(matrix, labels, attributes, class_names, train, test, image_files, vectors)


def load_xlsa_class_names(splits: PathLike) -> list[str] | None:
    """Read the class names of an xlsa17 folder, without its features.

    Args:
        splits: The folder's `att_splits.mat`, or another `<embedding>_splits.mat`.

    Returns:
        The names in the order of the labels, or None if the file has no `allclasses_names`.

    Raises:
        InputError: If the file is missing or damaged.

    Example:
        >>> names = load_xlsa_class_names("data/CUB/att_splits.mat")
    """
    with reading(splits) as path:
        return _text(read_arrays(path), "allclasses_names") or None


def _default_embedding(folder: Path) -> str:
    embeddings = [path.name.removesuffix("_splits.mat") for path in folder.glob("*_splits.mat")]
    return embeddings[0] if len(embeddings) == 1 else "att"


def _train_and_test(arrays: Mapping[str, Array], labels: Tensor) -> tuple[Tensor, Tensor]:
    """The indices of both sets, checked for leaks."""
    train = _indices(arrays, "trainval_loc", len(labels))
    test_seen = _indices(arrays, "test_seen_loc", len(labels))
    test_unseen = _indices(arrays, "test_unseen_loc", len(labels))
    for name, test in ("test_seen_loc", test_seen), ("test_unseen_loc", test_unseen):
        shared = int(torch.isin(test, train).sum())
        if shared:
            raise InputError(f"{shared} samples of {name} are also in trainval_loc, so training would see the test set")
    leaked = int(torch.isin(labels[train], labels[test_unseen]).sum())
    if leaked:
        raise InputError(f"{leaked} samples of trainval_loc belong to the classes of test_unseen_loc")
    return train, torch.cat([test_seen, test_unseen])


def _as_float32(array: Array) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(whole(array), np.float32))


def _field(arrays: Mapping[str, Array], name: str) -> Array:
    if name not in arrays:
        raise InputError(f"there is no {name}, only {some(arrays)}")
    return arrays[name]


def _text(arrays: Mapping[str, Array], name: str) -> list[str]:
    if name not in arrays:
        return []
    return [str(text).strip() for text in whole(arrays[name]).ravel()]


def _indices(arrays: Mapping[str, Array], name: str, most: int | None) -> Tensor:
    """A 1-based list, as 0-based."""
    values = whole(_field(arrays, name)).ravel().astype(np.float64)
    if not len(values) or values.min() < 1 or values.max() > (most or np.inf) or (values % 1).any():
        limit = f", up to {most}" if most else ""
        raise InputError(f"{name} must hold whole numbers counted from 1{limit}")
    return torch.from_numpy(values).long() - 1


def _oriented(arrays: Mapping[str, Array], name: str, length: int, what: str) -> Array:
    """A matrix, turned so that it has `length` rows."""
    matrix = _field(arrays, name)
    if len(matrix.shape) != 2 or length not in matrix.shape:
        raise InputError(f"{name} has shape {matrix.shape}, but there are {length} {what}")
    return matrix.T if matrix.shape[1] == length else matrix
