"""Named arrays from NumPy, MATLAB, HDF5, PyTorch and safetensors files. Large matrices stay on disk."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError
from pc_plugins.files.array_matlab import read_hdf5, read_mat
from pc_plugins.files.array_numpy import read_npy, read_npz
from pc_plugins.files.array_torch import read_pt, read_safetensors
from pc_plugins.files.contents import true_suffix
from pc_plugins.files.entries import ALL, Array, Entry, Lazy, Unreadable, past_limit

__all__ = ["ALL", "Array", "Arrays", "Lazy", "holds_arrays", "read_arrays", "whole"]

SMALL = 2**25
"""Matrices with more values than this are read in pieces."""

READERS: dict[str, Callable[[Path], Entry]] = {
    ".npz": read_npz,
    ".npy": read_npy,
    ".mat": read_mat,
    ".pt": read_pt,
    ".pth": read_pt,
    ".safetensors": read_safetensors,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
}


class Arrays(Mapping[str, Array]):
    """The entries of a file. One that cannot be read is listed too, and raises an `InputError` when it is asked for.

    Attributes:
        readable: All the other entries.
    """

    def __init__(self, entries: Mapping[str, Array | Unreadable]) -> None:
        self._entries = dict(entries)
        self.readable = {name: entry for name, entry in entries.items() if not isinstance(entry, Unreadable)}

    def __getitem__(self, name: str) -> Array:
        entry = self._entries[name]
        if isinstance(entry, Unreadable):
            raise InputError(f"{name} {entry.why}")
        return entry

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def holds_arrays(path: Path) -> bool:
    """Whether a file is one for `read_arrays`, as opposed to text or a workbook."""
    return true_suffix(path) in READERS


def read_arrays(path: Path) -> Arrays:
    """Read the arrays in a file, whose format is told by its content. Call it inside `reading`.

    Args:
        path: A file in one of the formats of `READERS`.

    Returns:
        The arrays by their names in lower case, with text as arrays of `str`. An array that is the whole file is
        named `scores`, and the parts of a tuple `item 1`, `item 2` and so on. What is inside a dict, a struct or a
        group goes by its own name, or by `outer.inner` where that is not unique.

    Raises:
        InputError: If the file is in none of these formats.

    Example:
        >>> with reading("scores.mat") as path:
        ...     labels = whole(read_arrays(path)["labels"])
    """
    suffix = true_suffix(path)
    if suffix not in READERS:
        raise InputError(f"cannot read {suffix or 'such'} files: use one of {', '.join(READERS)} or .csv")
    content = READERS[suffix](path)
    return Arrays(_named(content if isinstance(content, dict) else {"scores": content}))


def whole(array: Array) -> np.ndarray:
    """The array in memory."""
    return array[ALL] if isinstance(array, Lazy) else array


def _named(content: dict[str, Entry]) -> dict[str, Array | Unreadable]:
    """Every entry under its shortest name."""
    leaves = dict(_leaves(content, ()))
    uses = Counter(keys[-1].strip().lower() for keys in leaves)
    claims = defaultdict(list)
    for keys in leaves:
        parts = [key.strip().lower() for key in keys]
        name = parts[-1] if uses[parts[-1]] == 1 else ".".join(parts)
        claims[name].append(keys)

    named = {}
    for name, claimants in claims.items():
        if len(claimants) == 1:
            named[name] = _settled(leaves[claimants[0]])
        else:
            spellings = " or ".join(repr(".".join(keys)) for keys in claimants)
            named[name] = Unreadable(f"may be {spellings}, since case is ignored: rename one of them")
    return named


def _leaves(entry: Entry, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Array | Unreadable]]:
    if isinstance(entry, dict):
        for key, inner in entry.items():
            yield from _leaves(inner, (*keys, key))
    else:
        yield keys, entry


def _settled(entry: Array | Unreadable) -> Array | Unreadable:
    """Refuse what is too large, and load what is small."""
    if not isinstance(entry, Lazy):
        return entry
    stays_on_disk = len(entry.shape) == 2 and math.prod(entry.shape) > SMALL
    return past_limit(entry.shape) or (entry if stays_on_disk else entry.read())
