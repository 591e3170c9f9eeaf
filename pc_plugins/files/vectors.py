"""Word vectors for attributes, from a GloVe text file or an .npy matrix."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import read_arrays, whole
from pc_plugins.files.disk import PathLike, reading

VECTORS = "attribute_w2v.npy"
"""Their name in a folder that `features` wrote."""


def read_vectors(path: PathLike, names: Sequence[str] | None = None) -> np.ndarray:
    """One row per attribute. From a text file, an attribute gets the mean of its words' vectors."""
    with reading(path) as path:
        is_matrix = path.suffix.lower() == ".npy" or names is None
        vectors = _from_text(path, names) if names and not is_matrix else whole(next(iter(read_arrays(path).values())))
        if vectors.ndim != 2 or (names and len(vectors) != len(names)) or not np.isfinite(vectors).all():
            raise InputError(f"expected one row of finite numbers per attribute, but found shape {vectors.shape}")
        return vectors.astype(np.float32)


def _from_text(path: Path, names: Sequence[str]) -> np.ndarray:
    words = [re.findall(r"[^\W_]+", name.casefold()) for name in names]
    wanted = {word for group in words for word in group}
    known: dict[str, np.ndarray] = {}
    with path.open(encoding="utf-8-sig") as lines:
        for line in lines:
            word, *rest = line.split(maxsplit=1) or [""]
            key = word.casefold()
            if key in wanted and rest and (word == key or key not in known):
                try:
                    known[key] = np.array(rest[0].replace(",", ".").split(), dtype=np.float32)
                except ValueError:
                    continue  # a phrase, or a title, that starts with this word
    if missing := [name for name, group in zip(names, words, strict=True) if not known.keys() & group]:
        raise InputError(f"it has no vector for the attributes {some(missing, 20)}: rename them, or give an .npy file")
    if len(widths := {len(vector) for vector in known.values()}) > 1:
        raise InputError(f"its vectors differ in length: {some(sorted(widths))}")
    return np.stack([np.mean([known[word] for word in group if word in known], 0) for group in words])
