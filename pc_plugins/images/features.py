"""`features`: images, with attributes and unseen classes or with an existing split, become an xlsa17 folder."""

import hashlib
import shutil
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from pc_plugins.errors import InputError
from pc_plugins.files.disk import PathLike, check_free, writing
from pc_plugins.files.vectors import VECTORS, load_word_vectors
from pc_plugins.files.xlsa import SPLITS, mat_files
from pc_plugins.images.collection import Collection
from pc_plugins.images.split import SplitCollection
from pc_plugins.machine import pick_device

MAT_VALUES = 2**29 - 2**20
"""A version 5 .mat file, which is what the upstreams read, holds under 2 GB per matrix."""


def features(
    images: PathLike,
    attributes: PathLike | None = None,
    unseen: PathLike | None = None,
    out: PathLike | None = None,
    *,
    classes: PathLike | None = None,
    split: PathLike | None = None,
    backbone: str = "resnet101.tv_in1k",
    word_vectors: PathLike | None = None,
    maps: bool = False,
    float32: bool = False,
    batch_size: int = 32,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
) -> str:
    """Extract features from folders of images, split them, and write an xlsa17 folder.

    After an interruption, the same call goes on where it stopped.

    Args:
        images: A folder with one folder of images per class. With `split`, any folder above the images.
        attributes: A table with one row per class: its name, then its attributes.
        unseen: A file that lists the classes to leave out of training.
        out: The folder in which to write `res101.mat` and `att_splits.mat`. It is required.
        classes: A file that lists the class names in row order, for a matrix of attributes that has none.
        split: An xlsa17 folder, in place of `attributes` and `unseen`. Its samples keep their order and labels, and
            its `*_splits.mat` are copied. Each of its `image_files` is found under `images` by the end of its path.
        backbone: The name of a pretrained timm model.
        word_vectors: A GloVe text file, or an .npy matrix with one row per attribute. The attributes' vectors are
            written as `attribute_w2v.npy`.
        maps: Whether to write TransZero's HDF5 file of feature maps too. It needs word vectors of length 300.
        float32: Whether to avoid half precision, even where it is faster.
        batch_size: How many images go through the backbone at a time.
        seed: Seeds the choice of the seen classes' test images, and of the validation classes.
        device: `cpu`, `cuda` or `cuda:N`. The default is a GPU if there is one.
        overwrite: Whether to replace the files of an earlier call.

    Returns:
        A sentence that says what was written.

    Raises:
        InputError: If the inputs do not name the same classes, an image is missing or cannot be read, the
            backbone cannot be loaded, or the files exist and `overwrite` is false.

    Example:
        >>> summary = features("animals/images", "animals/attributes.csv", "animals/unseen.txt", "data/animals")
        >>> report = train("data/animals", "model")
        >>> summary = features("CUB_200_2011/images", split="xlsa17/data/CUB", out="data/CUB")
    """
    if out is None:
        raise InputError("features needs out, the folder to write")
    out = Path(out)
    device = pick_device(device)
    features_file = out / "res101.mat"
    splits_file = out / "att_splits.mat"
    vectors_file = out / VECTORS
    maps_file = out / f"feature_map_ResNet_101_{out.resolve().name}.hdf5"
    copies = _splits_to_copy(Path(split), out) if split else {}
    inputs = [attributes, unseen, classes, word_vectors, *(Path(split).glob("*.mat") if split else ())]
    check_free(sorted({features_file, splits_file, vectors_file, maps_file, *copies}), overwrite, inputs)
    if copies and splits_file.exists() and splits_file not in copies:
        raise InputError(f"{splits_file} would no longer match the other files: move it away")
    for file, option, is_given in (vectors_file, "--word-vectors", word_vectors), (maps_file, "--maps", maps):
        if file.exists() and not is_given:
            raise InputError(f"{file} would no longer match the other files: move it away, or give {option}")
    if maps and not word_vectors:
        raise InputError("--maps needs --word-vectors, which TransZero reads from the same file")
    collection = _read_collection(images, attributes, unseen, classes, split)
    vectors = _attribute_vectors(word_vectors, collection, maps) if word_vectors else None

    from pc_plugins.images.backbone import Backbone  # timm is slow to import, so bad input is refused first

    network = Backbone(backbone, device, float32)
    splits = collection.split(seed)
    if len(collection.files) * network.model.num_features > MAT_VALUES:
        raise InputError(f"{len(collection.files):,} images are past the limit of {MAT_VALUES:,} feature values")
    if maps:
        network.check_maps()

    fingerprint = hashlib.sha256(f"{backbone} {float32} {collection.digest()}".encode()).hexdigest()
    work = out / ".unfinished" / fingerprint[:16]
    feature_chunks = network.extract(collection.files, work, batch_size)
    pooled = np.concatenate([np.load(chunk) for chunk in feature_chunks])
    map_chunks = network.extract(collection.files, work, batch_size, maps=True) if maps else []

    with ExitStack() as renames:  # all files are complete before the first takes its place

        def temporary(path: Path) -> Path:
            return renames.enter_context(writing(path, overwrite))

        _write_features(temporary(features_file), collection, pooled)
        if not split:
            _write_splits(temporary(splits_file), collection, splits)
        for copy, original in copies.items():
            shutil.copyfile(original, temporary(copy))
        if vectors is not None:
            np.save(temporary(vectors_file), vectors)
            if maps:
                _write_maps(temporary(maps_file), collection, splits, vectors, map_chunks)

    shutil.rmtree(work.parent)
    return f"Wrote {out}: {_summary(collection, splits, pooled.shape[1])}."


def _read_collection(
    images: PathLike,
    attributes: PathLike | None,
    unseen: PathLike | None,
    classes: PathLike | None,
    split: PathLike | None,
) -> Collection:
    if split and (attributes or unseen or classes):
        raise InputError("--split brings its own attributes and classes: drop --attributes, --unseen and --classes")
    if split:
        return SplitCollection.read_split(images, split)
    if not (attributes and unseen):
        raise InputError("give both --attributes and --unseen, or an existing xlsa17 folder with --split")
    return Collection.read(images, attributes, unseen, classes)


def _splits_to_copy(split: Path, out: Path) -> dict[Path, Path]:
    """For each file of splits that `out` is to get, its original."""
    if out.resolve().is_relative_to(split.resolve()):
        raise InputError(f"{split} is the split's own folder, which is never written to: choose another --out")
    return {out / path.name: path for path in mat_files(split, SPLITS)}


def _attribute_vectors(path: PathLike, collection: Collection, maps: bool) -> np.ndarray:
    vectors = load_word_vectors(path, collection.attribute_names)
    if maps and vectors.shape[1] != 300:
        raise InputError(f"TransZero needs word vectors of length 300, and those in {path} have {vectors.shape[1]}")
    return vectors


def _cells(texts: list[Path] | list[str]) -> np.ndarray:
    """A column that SciPy writes as a MATLAB cell array."""
    return np.array([str(text) for text in texts], dtype=object)[:, None]


def _write_features(path: Path, collection: Collection, pooled: np.ndarray) -> None:
    arrays = {"features": pooled.T, "labels": collection.labels + 1, "image_files": _cells(collection.files)}
    scipy.io.savemat(path, arrays, oned_as="column")


def _write_splits(path: Path, collection: Collection, splits: dict[str, np.ndarray]) -> None:
    one_based = {name: samples + 1 for name, samples in splits.items()}
    arrays = {
        "att": collection.att.T,
        "original_att": collection.attributes.T,
        **one_based,
        "allclasses_names": _cells(collection.class_names),
    }
    scipy.io.savemat(path, arrays, oned_as="column")


def _write_maps(
    path: Path, collection: Collection, splits: dict[str, np.ndarray], vectors: np.ndarray, chunks: list[Path]
) -> None:
    """Write TransZero's file, which counts from 0. The maps are copied into it one chunk at a time."""
    from pc_plugins.images.backbone import MAP_SHAPE

    with h5py.File(path, "w") as file:
        file["att"] = collection.att
        file["original_att"] = collection.attributes
        file.update(splits)
        file["labels"] = collection.labels
        file["w2v_att"] = vectors
        file["class_names"] = collection.class_names
        stored = file.create_dataset("feature_map", (len(collection.files), *MAP_SHAPE), "float32")
        start = 0
        for chunk in map(np.load, chunks):
            stored[start : start + len(chunk)] = chunk
            start += len(chunk)


def _summary(collection: Collection, splits: dict[str, np.ndarray], width: int) -> str:
    sizes = []
    for name in "trainval", "test_seen", "test_unseen":
        samples = splits[f"{name}_loc"]
        sizes.append(f"{len(samples):,} {name}")
    classes, attributes = collection.attributes.shape
    return (
        f"{len(collection.files):,} images ({', '.join(sizes)}) as {width:,} features, "
        f"and {classes} classes ({len(collection.unseen)} unseen) with {attributes} attributes"
    )
