"""Named arrays from .npz, .npy, .mat, .pt and safetensors files. Large matrices stay on disk."""

import math
import pickle
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import torch

from pc_plugins.errors import InputError
from pc_plugins.scores.scores import MAX_SCORES

SMALL = 2**25
"""Matrices with more values than this are read in pieces."""
ALL = slice(None)


@dataclass(frozen=True)
class Lazy:
    shape: tuple[int, ...]
    read: Callable[[slice, slice], np.ndarray]

    @property
    def T(self) -> "Lazy":
        return Lazy(self.shape[::-1], lambda rows, columns: self.read(columns, rows).T)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.read(rows, ALL)


Array = np.ndarray | Lazy


def read_arrays(path: Path) -> dict[str, Array]:
    """Keys are in lower case. Text comes as arrays of `str`."""
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise InputError(f"cannot read {path.suffix or 'such'} files: use one of {', '.join(READERS)} or .csv")
    return {name.strip().lower(): array for name, array in reader(path).items()}


def whole(array: Array) -> np.ndarray:
    return array[ALL] if isinstance(array, Lazy) else array


def _is_large(name: str, shape: tuple[int, ...]) -> bool:
    if math.prod(shape) > (MAX_SCORES if len(shape) == 2 else SMALL):
        raise InputError(f"{name} has shape {tuple(shape)}, which is past the limit: a matrix of {MAX_SCORES:,} values")
    return math.prod(shape) > SMALL


def _npy(name: str, open_it: Callable[[], IO[bytes]], size: int, place: Callable[[], tuple[Any, int]]) -> Array:
    """`place` gives an uncompressed file, and where in it the .npy bytes start."""
    with open_it() as file:
        first = np.lib.format.read_magic(file) == (1, 0)
        shape, fortran, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(
            file
        )
        header = file.tell()
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled Python objects, which are never loaded: save it as numbers or strings")
    large = _is_large(name, shape)
    if dtype.itemsize * math.prod(shape) > 16 * SMALL and (not large or dtype.kind not in "fiu"):
        raise InputError(f"{name} is past the limit of {16 * SMALL:,} bytes for anything but a matrix of numbers")
    if size < header + math.prod(shape) * dtype.itemsize:
        raise InputError(f"{name} is truncated: it holds too few values for its shape {shape}")
    if not large:
        with open_it() as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def read(rows: slice, columns: slice) -> np.ndarray:
        source, start = place()  # mapped anew for each piece, so that what has been read does not stay resident
        return np.array(np.memmap(source, dtype, "r", start + header, shape, "F" if fortran else "C")[rows, columns])

    return Lazy(shape, read)


def _npz(path: Path) -> dict[str, Array]:
    archive = zipfile.ZipFile(path)

    def member(info: zipfile.ZipInfo) -> Array:
        @cache
        def place() -> tuple[Any, int]:
            if info.compress_type == zipfile.ZIP_STORED:
                lengths = np.fromfile(path, "<u2", 2, offset=info.header_offset + 26)  # of the name and the extra field
                return path, info.header_offset + 30 + sum(map(int, lengths))
            unpacked = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the array
            shutil.copyfileobj(archive.open(info), unpacked)
            unpacked.flush()
            return unpacked, 0

        return _npy(info.filename.removesuffix(".npy"), lambda: archive.open(info), info.file_size, place)

    return {info.filename[:-4]: member(info) for info in archive.infolist() if info.filename.endswith(".npy")}


def _mat(path: Path) -> dict[str, Array]:
    import h5py
    import scipy.io

    if h5py.is_hdf5(path):
        return {name: _hdf5(name, item) for name, item in h5py.File(path).items() if isinstance(item, h5py.Dataset)}
    for name, shape, _ in scipy.io.whosmat(path):
        _is_large(name, shape)
    return {name: _uncell(value) for name, value in scipy.io.loadmat(path).items() if isinstance(value, np.ndarray)}


def _uncell(value: np.ndarray) -> np.ndarray:
    if value.dtype != object:
        return value
    return np.array(["".join(map(str, np.ravel(cell))) for cell in value.flat], dtype=str)


def _hdf5(name: str, item: Any) -> Array:
    """MATLAB's v7.3 stores matrices transposed, text as UTF-16 code units, and cell arrays as references."""
    if _is_large(name, item.shape):
        return Lazy(item.shape, lambda rows, columns: item[rows, columns]).T
    values = np.asarray(item[()])
    if values.dtype == object:
        cells = [
            cell.decode() if isinstance(cell, bytes) else whole(_hdf5(name, item.file[cell])) for cell in values.flat
        ]
        return np.array(["".join(map(str, np.ravel(cell))) for cell in cells], dtype=str)
    if item.attrs.get("MATLAB_class") in (b"char", "char"):
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in np.atleast_2d(values.T)])
    return values.T


def _numpy(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    return (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()


def _tensor(name: str, shape: tuple[int, ...], get: Callable[[], Any]) -> Array:
    return Lazy(shape, lambda rows, columns: _numpy(get()[rows, columns])) if _is_large(name, shape) else _numpy(get())


def load_pt(path: Path) -> Any:
    """A .pt file, provided that it holds only tensors and plain values."""
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise InputError("it holds pickled objects, which are never loaded: save only tensors and lists") from None


def _pt(path: Path) -> dict[str, Array]:
    loaded = load_pt(path)
    named = loaded if isinstance(loaded, Mapping) else {"scores": loaded}

    def array(name: str) -> Array:
        return _tensor(name, tuple(getattr(named[name], "shape", ())), lambda: named[name])

    return {str(name): array(name) for name in named}


def _safetensors(path: Path) -> dict[str, Array]:
    file = safetensors.safe_open(path, "pt")

    def array(name: str) -> Array:
        shape = tuple(file.get_slice(name).get_shape())
        return _tensor(name, shape, lambda: safetensors.safe_open(path, "pt").get_tensor(name))

    kind = {key: np.array(text) for key, text in (file.metadata() or {}).items() if key == "kind"}
    return {name: array(name) for name in file.keys()} | kind  # noqa: SIM118 - not a dict


READERS: dict[str, Callable[[Path], dict[str, Array]]] = {
    ".npz": _npz,
    ".npy": lambda path: {"scores": _npy("scores", lambda: path.open("rb"), path.stat().st_size, lambda: (path, 0))},
    ".mat": _mat,
    ".pt": _pt,
    ".pth": _pt,
    ".safetensors": _safetensors,
}
