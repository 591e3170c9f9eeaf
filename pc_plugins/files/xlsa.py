"""xlsa17 folders (Xian et al. 2017): features in `res101.mat`, attributes and splits in `att_splits.mat`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import Array, Arrays, read_arrays, whole
from pc_plugins.files.disk import PathLike, reading
from pc_plugins.files.task import Task
from pc_plugins.files.vectors import VECTORS

MAX_VALUES = 2**30
SPLITS = "_splits.mat"


@dataclass(frozen=True, eq=False)
class XlsaFolder:
    """The content of an xlsa17 folder, as `load_xlsa` returns it. Labels and indices count from 0.

    `train_loc` and `val_loc` are never read: the published ones often contain test samples.

    Attributes:
        features: Samples x width. A large matrix stays on disk, and a slice of it reads those samples.
        labels: The class of each sample.
        attributes: Classes x attributes. A class may have no samples at all, and then counts as unseen.
        class_names: The name of each class, or None if the folder does not name them.
        train: The indices of the training samples, from `trainval_loc`.
        test: The indices of the test samples: `test_seen_loc`, then `test_unseen_loc`.
        image_files: The image of each sample, or an empty list if the folder does not name them all.
        word_vectors: The file of attribute word vectors that `features` left in the folder, if there is one.
        features_file: The file that the features and the labels were read from.
        splits_file: The file that the attributes and the splits were read from.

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
    features_file: Path
    splits_file: Path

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


def load_xlsa(folder: PathLike, embedding: str | None = None, features: str | None = None) -> XlsaFolder:
    """Read an xlsa17 folder, and check that no test sample or unseen class is in its training set.

    Args:
        folder: The folder of one data set.
        embedding: Picks `<embedding>_splits.mat`. The default is `att`, or else the only such file there.
        features: Picks `<features>.mat`. The default is `res101`, or else the only other .mat file there.

    Returns:
        The features, labels, attributes and splits.

    Raises:
        InputError: If a file or a field is missing or malformed, the splits overlap, or several files could be meant.

    Example:
        >>> folder = load_xlsa("data/CUB")
        >>> classes, width = folder.attributes.shape
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    features_file = _chosen(folder, features, "res101", ".mat", "--features-file (for run, --image_embedding)")
    splits_file = _chosen(folder, embedding, "att", SPLITS, "--embedding (for run, --class_embedding)")
    with reading(features_file):
        arrays = read_arrays(features_file)
        labels = _indices(arrays, "labels", None)
        stored = _field(arrays, "features")
        if len(stored.shape) != 2 or len(labels) not in stored.shape:
            raise InputError(f"features has shape {stored.shape}, but there are {len(labels)} labels")
        if stored.shape[0] * stored.shape[1] > MAX_VALUES:
            raise InputError(f"features of shape {stored.shape} are past the limit of {MAX_VALUES:,} values")
        samples_are_columns = stored.shape[1] == len(labels)
        image_files = _text(arrays, "image_files") if "image_files" in arrays.readable else []
    with reading(splits_file):
        arrays = read_arrays(splits_file)
        names = _text(arrays, "allclasses_names")
        attributes = _attributes(arrays, int(labels.max()) + 1, len(names), samples_are_columns)
        train, test = _train_and_test(arrays, labels)
    return XlsaFolder(
        features=stored.T if samples_are_columns else stored,
        labels=labels,
        attributes=attributes,
        class_names=names or None,
        train=train,
        test=test,
        image_files=image_files if len(image_files) == len(labels) else [],
        word_vectors=folder / VECTORS if (folder / VECTORS).exists() else None,
        features_file=features_file,
        splits_file=splits_file,
    )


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


def mat_files(folder: Path, ending: str) -> list[Path]:
    """The folder's files of splits if `ending` is `SPLITS`, or else its other .mat files."""
    visible = sorted(folder.glob(f"[!.]*{ending}"))
    return [path for path in visible if ending == SPLITS or not path.name.endswith(SPLITS)]


def _chosen(folder: Path, given: str | None, usual: str, ending: str, option: str) -> Path:
    """The file that was asked for, or the usual one, or else the only one of its kind."""
    wanted = folder / f"{(given or usual).removesuffix(ending)}{ending}"
    candidates = mat_files(folder, ending)
    if given or wanted in candidates or not candidates:
        return wanted
    if len(candidates) > 1:
        names = [path.name.removesuffix(ending) for path in candidates]
        raise InputError(f"{folder} has no {wanted.name}, but several others: choose from {some(names)} with {option}")
    return candidates[0]


def _attributes(arrays: Arrays, last_label: int, names: int, samples_are_columns: bool) -> Tensor:
    """`att` as classes x attributes. There may be classes after the last one that has samples."""
    att = _as_float32(_field(arrays, "att"))
    shape = tuple(att.shape)
    if att.ndim != 2 or max(shape) < last_label:
        raise InputError(f"att has shape {shape}, but the labels go up to {last_label}")
    if not att.isfinite().all():
        raise InputError("att holds NaN or infinite values")
    readings = [matrix for matrix in (att.T, att) if len(matrix) >= last_label and names in (0, len(matrix))]
    if not readings:
        raise InputError(
            f"allclasses_names has {names} names, but att has shape {shape} and labels go up to {last_label}"
        )

    # xlsa17 scales each class's attributes to a length of 1.
    readings = [matrix for matrix in readings if ((matrix.norm(dim=1) - 1).abs() < 1e-3).all()] or readings
    readings = [matrix for matrix in readings if len(matrix) == last_label] or readings
    if len(readings) > 1 and not samples_are_columns:
        raise InputError(
            f"the classes may be the rows or the columns of att, of shape {shape}: "
            "store att as attributes x classes and features as width x samples, as xlsa17 does"
        )
    return readings[0].contiguous()


def _train_and_test(arrays: Arrays, labels: Tensor) -> tuple[Tensor, Tensor]:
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
    untrained = int((~torch.isin(labels[test_seen], labels[train])).sum())
    if untrained:
        raise InputError(f"{untrained} samples of test_seen_loc belong to classes that have none in trainval_loc")
    return train, torch.cat([test_seen, test_unseen])


def _as_float32(array: Array) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(whole(array), np.float32))


def _field(arrays: Arrays, name: str) -> Array:
    if name not in arrays:
        raise InputError(f"there is no {name}, only {some(arrays)}")
    return arrays[name]


def _text(arrays: Arrays, name: str) -> list[str]:
    if name not in arrays:
        return []
    return [str(text).strip() for text in whole(arrays[name]).ravel()]


def _indices(arrays: Arrays, name: str, most: int | None) -> Tensor:
    """A 1-based list, as 0-based."""
    values = whole(_field(arrays, name)).ravel().astype(np.float64)
    if len(values) and values.min() == 0:
        raise InputError(f"{name} holds a 0, but xlsa17 counts labels and samples from 1: add 1 to what counts from 0")
    if not len(values) or values.min() < 1 or values.max() > (most or np.inf) or (values % 1).any():
        limit = f", up to {most}" if most else ""
        raise InputError(f"{name} must hold whole numbers counted from 1{limit}")
    return torch.from_numpy(values).long() - 1
