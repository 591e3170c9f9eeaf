"""Word vectors for attributes, from a GloVe text file or an .npy matrix."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import holds_arrays, read_arrays, whole
from pc_plugins.files.disk import PathLike, reading

VECTORS = "attribute_w2v.npy"
"""Their name in a folder that `features` wrote."""


def load_word_vectors(path: PathLike, names: Sequence[str] | None = None) -> np.ndarray:
    """Read one word vector for each attribute.

    Args:
        path: An .npy matrix with one row per attribute, or a text file in GloVe's format. From a text file, an
            attribute gets the mean of the vectors of those words in its name that the file has.
        names: The names of the attributes. A text file needs them, and a matrix is checked against their number.

    Returns:
        A float32 matrix with one row per attribute.

    Raises:
        InputError: If an attribute has no name or no vector, the vectors differ in length, or a value is not finite.

    Example:
        >>> load_word_vectors("glove.6B.300d.txt", ["furry", "long_neck"]).shape
        (2, 300)
    """
    with reading(path) as path:
        vectors = _from_arrays(path) if holds_arrays(path) else _from_text(path, names or ())
        if vectors.ndim != 2 or (names and len(vectors) != len(names)) or not np.isfinite(vectors).all():
            raise InputError(f"expected one row of finite numbers per attribute, but found shape {vectors.shape}")
        return vectors.astype(np.float32)


def _from_arrays(path: Path) -> np.ndarray:
    arrays = read_arrays(path)
    matrices = [name for name, array in arrays.readable.items() if len(array.shape) == 2] or list(arrays)
    if len(matrices) != 1:
        raise InputError(f"it must hold one matrix of word vectors, but holds {some(matrices) or 'nothing'}")
    vectors = whole(arrays[matrices[0]])
    if vectors.dtype.kind not in "fiu":
        raise InputError("word vectors must be numbers")
    return vectors


def _from_text(path: Path, names: Sequence[str]) -> np.ndarray:
    if not names or any(re.fullmatch(r"column \d+", name) for name in names):
        raise InputError(
            "the attributes have no names to look up in it: give an .npy matrix with one row per attribute, "
            "or a table of attributes with a header"
        )
    words_of = {name: re.findall(r"[^\W_]+", name.casefold()) for name in names}
    known = _look_up(path, set().union(*words_of.values()))
    missing = [name for name in names if known.keys().isdisjoint(words_of[name])]
    if missing:
        raise InputError(f"it has no vector for the attributes {some(missing, 20)}: rename them, or give an .npy file")
    widths = {len(vector) for vector in known.values()}
    if len(widths) > 1:
        raise InputError(f"its vectors differ in length: {some(sorted(widths))}")
    means = []
    for name in names:
        vectors = [known[word] for word in words_of[name] if word in known]
        means.append(np.mean(vectors, 0))
    return np.stack(means)


def _look_up(path: Path, wanted: set[str]) -> dict[str, np.ndarray]:
    """The vectors of the wanted words. An entry in lower case wins over one with capitals."""
    known: dict[str, np.ndarray] = {}
    with path.open(encoding="utf-8-sig") as lines:
        for line in lines:
            parts = line.split(maxsplit=1)
            if len(parts) < 2:
                continue
            word, numbers = parts
            key = word.casefold()
            if key in wanted and (word == key or key not in known):
                try:
                    known[key] = np.array(numbers.replace(",", ".").split(), dtype=np.float32)
                except ValueError:
                    continue  # a phrase, or a title, that starts with this word
    return known
