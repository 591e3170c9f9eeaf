"""`features`: pictures, attributes and a list of unseen classes become an xlsa17 folder."""

import hashlib
import shutil
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from pc_plugins.errors import InputError
from pc_plugins.files.disk import PathLike, check_free, writing
from pc_plugins.files.vectors import VECTORS, read_vectors
from pc_plugins.images.collection import Collection
from pc_plugins.machine import pick_device

MAT_VALUES = 2**29 - 2**20
"""A version 5 .mat file, which is what the upstreams read, holds under 2 GB per matrix."""


def features(
    images: PathLike,
    attributes: PathLike,
    unseen: PathLike,
    out: PathLike,
    *,
    backbone: str = "resnet101.tv_in1k",
    word_vectors: PathLike | None = None,
    maps: bool = False,
    float32: bool = False,
    batch_size: int = 32,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
) -> str:
    """Write the folder, and return a summary. After an interruption, the same call goes on where it stopped."""
    out, device = Path(out), pick_device(device)
    maps_file = out / f"feature_map_ResNet_101_{out.resolve().name}.hdf5"
    check_free([out / "res101.mat", out / "att_splits.mat", out / VECTORS, maps_file], overwrite)
    if maps and not word_vectors:
        raise InputError("--maps needs --word-vectors, which TransZero reads from the same file")
    collection = Collection.read(images, attributes, unseen)
    vectors = read_vectors(word_vectors, collection.attribute_names) if word_vectors else None
    if maps and vectors is not None and vectors.shape[1] != 300:
        raise InputError(
            f"TransZero needs word vectors of length 300, and those in {word_vectors} have {vectors.shape[1]}"
        )

    from pc_plugins.images.backbone import (
        MAP_SHAPE,
        Backbone,
    )  # timm is slow to import, so bad input is refused first

    network, rows = Backbone(backbone, device, float32), collection.split(seed)
    if len(collection.files) * network.model.num_features > MAT_VALUES:
        raise InputError(f"{len(collection.files):,} pictures are past the limit of {MAT_VALUES:,} feature values")
    if maps:
        network.check_maps()
    work = out / ".unfinished" / hashlib.sha256(f"{backbone} {float32} {collection.digest()}".encode()).hexdigest()[:16]
    pooled = np.concatenate([np.load(chunk) for chunk in network.extract(collection.files, work, batch_size)])
    map_chunks = network.extract(collection.files, work, batch_size, maps=True) if maps else []

    original = collection.attributes
    described = {"att": original / np.linalg.norm(original, axis=1, keepdims=True), "original_att": original}
    with ExitStack() as renames:  # all files are complete before the first takes its place

        def place(path: Path) -> Path:
            return renames.enter_context(writing(path, overwrite))

        main = {"features": pooled.T, "labels": collection.labels + 1, "image_files": _cells(collection.files)}
        scipy.io.savemat(place(out / "res101.mat"), main, oned_as="column")
        splits = {key: value.T for key, value in described.items()} | {key: value + 1 for key, value in rows.items()}
        scipy.io.savemat(
            place(out / "att_splits.mat"),
            splits | {"allclasses_names": _cells(collection.class_names)},
            oned_as="column",
        )
        if vectors is not None:
            np.save(place(out / VECTORS), vectors)
        if maps:
            with h5py.File(place(maps_file), "w") as file:
                file.update(
                    described
                    | rows
                    | {"labels": collection.labels, "w2v_att": vectors, "class_names": collection.class_names}
                )
                stored, start = file.create_dataset("feature_map", (len(pooled), *MAP_SHAPE), "float32"), 0
                for chunk in map(np.load, map_chunks):
                    stored[start : (start := start + len(chunk))] = chunk
    for stale in [maps_file] * (not maps) + [out / VECTORS] * (vectors is None):  # they would hold an earlier split
        stale.unlink(missing_ok=True)
    shutil.rmtree(work.parent)
    sizes = ", ".join(f"{len(rows[f'{name}_loc']):,} {name}" for name in ("trainval", "test_seen", "test_unseen"))
    classes = f"{len(original)} classes ({len(collection.unseen)} unseen) with {original.shape[1]} attributes"
    return f"Wrote {out}: {len(pooled):,} pictures ({sizes}) as {pooled.shape[1]:,} features, and {classes}."


def _cells(texts: list[Path] | list[str]) -> np.ndarray:
    return np.array([str(text) for text in texts], dtype=object)[:, None]
