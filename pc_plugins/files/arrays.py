"""Named arrays from .npz, .npy, .mat, .pt and safetensors files. Large matrices stay on disk."""

import math
import pickle
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
import safetensors
import torch

from pc_plugins.errors import InputError
from pc_plugins.scores.scores import MAX_SCORES

if TYPE_CHECKING:
    import h5py

SMALL = 2**25
"""Matrices with more values than this are read in pieces."""
ALL = slice(None)

_Location = tuple[Path | IO[bytes], int]
"""An uncompressed file, and where in it the bytes of an .npy array start."""


@dataclass(frozen=True)
class Lazy:
    """A matrix on disk: `read(rows, columns)` returns a piece of it."""

    shape: tuple[int, ...]
    read: Callable[[slice, slice], np.ndarray]

    @property
    def T(self) -> "Lazy":
        """The transpose, still on disk."""
        return Lazy(self.shape[::-1], lambda rows, columns: self.read(columns, rows).T)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.read(rows, ALL)


Array = np.ndarray | Lazy


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays in a file, by their names in lower case. Text comes as arrays of `str`."""
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"cannot read {path.suffix or 'such'} files: use one of {', '.join(READERS)} or .csv")
    return {name.strip().lower(): array for name, array in reader(path).items()}


def whole(array: Array) -> np.ndarray:
    """The array in memory."""
    return array[ALL] if isinstance(array, Lazy) else array


def load_pt(path: Path) -> object:
    """A .pt file, provided that it holds only tensors and plain values."""
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise InputError("it holds pickled objects, which are never loaded: save only tensors and lists") from None


def _check_shape(name: str, shape: tuple[int, ...]) -> None:
    limit = MAX_SCORES if len(shape) == 2 else SMALL
    if math.prod(shape) > limit:
        raise InputError(f"{name} has shape {tuple(shape)}, which is past the limit: a matrix of {MAX_SCORES:,} values")


def _is_large(shape: tuple[int, ...]) -> bool:
    return math.prod(shape) > SMALL


def _read_npy(path: Path) -> dict[str, Array]:
    scores = _npy_array("scores", lambda: path.open("rb"), path.stat().st_size, lambda: (path, 0))
    return {"scores": scores}


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the values are in Fortran order, and the dtype."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _npy_array(name: str, open_bytes: Callable[[], IO[bytes]], size: int, locate: Callable[[], _Location]) -> Array:
    """An array from `size` bytes in the .npy format. Its header is checked before any value is read."""
    with open_bytes() as file:
        shape, fortran_order, dtype = _npy_header(file)
        header_bytes = file.tell()
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled Python objects, which are never loaded: save it as numbers or strings")
    _check_shape(name, shape)
    value_bytes = dtype.itemsize * math.prod(shape)
    is_large_and_numeric = _is_large(shape) and dtype.kind in "fiu"
    if value_bytes > 16 * SMALL and not is_large_and_numeric:
        raise InputError(f"{name} is past the limit of {16 * SMALL:,} bytes for anything but a matrix of numbers")
    if size < header_bytes + value_bytes:
        raise InputError(f"{name} is truncated: it holds too few values for its shape {shape}")
    if not _is_large(shape):
        with open_bytes() as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def read(rows: slice, columns: slice) -> np.ndarray:
        source, start = locate()
        # Mapped anew for each piece, so that what has been read does not stay resident.
        mapped = np.memmap(source, dtype, "r", start + header_bytes, shape, "F" if fortran_order else "C")
        return np.array(mapped[rows, columns])

    return Lazy(shape, read)


def _read_npz(path: Path) -> dict[str, Array]:
    archive = zipfile.ZipFile(path)
    arrays = {}
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            name = member.filename.removesuffix(".npy")
            locate = cache(partial(_locate_member, path, archive, member))
            arrays[name] = _npy_array(name, partial(archive.open, member), member.file_size, locate)
    return arrays


def _locate_member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> _Location:
    """Find a member's bytes in the archive itself or, if they are compressed, unpack them to a temporary file."""
    if member.compress_type == zipfile.ZIP_STORED:
        # A member's header has 30 fixed bytes. The last four give the lengths of the two fields that follow.
        name_length, extra_length = np.fromfile(path, "<u2", 2, offset=member.header_offset + 26).tolist()
        return path, member.header_offset + 30 + name_length + extra_length
    unpacked = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the array
    shutil.copyfileobj(archive.open(member), unpacked)
    unpacked.flush()
    return unpacked, 0


def _read_mat(path: Path) -> dict[str, Array]:
    import h5py
    import scipy.io

    if h5py.is_hdf5(path):
        file = h5py.File(path)
        return {name: _hdf5_array(name, item) for name, item in file.items() if isinstance(item, h5py.Dataset)}
    for name, shape, _ in scipy.io.whosmat(path):
        _check_shape(name, shape)
    arrays: dict[str, Array] = {}
    for name, value in scipy.io.loadmat(path).items():
        if isinstance(value, np.ndarray):
            arrays[name] = _cells_as_text(value.flat) if value.dtype == object else value
    return arrays


def _cells_as_text(cells: Iterable[np.ndarray | str]) -> np.ndarray:
    """One string for each cell of a MATLAB cell array."""
    texts = ["".join(map(str, np.ravel(cell))) for cell in cells]
    return np.array(texts, dtype=str)


def _hdf5_array(name: str, dataset: "h5py.Dataset") -> Array:
    """MATLAB's v7.3 stores matrices transposed, text as UTF-16 code units, and cell arrays as references."""
    _check_shape(name, dataset.shape)
    if _is_large(dataset.shape):
        return Lazy(dataset.shape, lambda rows, columns: dataset[rows, columns]).T
    values = np.asarray(dataset[()])
    if values.dtype == object:
        return _cells_as_text(_hdf5_cell(name, dataset.file, cell) for cell in values.flat)
    if dataset.attrs.get("MATLAB_class") in (b"char", "char"):
        code_units = np.atleast_2d(values.T).astype("<u2")
        return np.array([row.tobytes().decode("utf-16-le") for row in code_units])
    return values.T


def _hdf5_cell(name: str, file: "h5py.File", cell: "bytes | h5py.Reference") -> np.ndarray | str:
    if isinstance(cell, bytes):
        return cell.decode()
    return whole(_hdf5_array(name, file[cell]))


def _to_numpy(value: object) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if value.dtype == torch.bfloat16:  # NumPy has no such type
        value = value.float()
    return value.detach().numpy()


def _tensor_array(name: str, shape: tuple[int, ...], get: Callable[[str], torch.Tensor]) -> Array:
    """The tensor `get(name)`. A large one is asked for again for each piece."""
    _check_shape(name, shape)
    if _is_large(shape):
        return Lazy(shape, lambda rows, columns: _to_numpy(get(name)[rows, columns]))
    return _to_numpy(get(name))


def _read_pt(path: Path) -> dict[str, Array]:
    loaded = load_pt(path)
    entries: Mapping = loaded if isinstance(loaded, Mapping) else {"scores": loaded}
    arrays = {}
    for name, value in entries.items():
        shape = tuple(getattr(value, "shape", ()))  # lists and plain values have none
        arrays[str(name)] = _tensor_array(name, shape, lambda key: entries[key])
    return arrays


def _read_safetensors(path: Path) -> dict[str, Array]:
    def get(name: str) -> torch.Tensor:
        return safetensors.safe_open(path, "pt").get_tensor(name)

    file = safetensors.safe_open(path, "pt")
    arrays = {}
    for name in file.keys():  # noqa: SIM118 - not a dict
        shape = tuple(file.get_slice(name).get_shape())
        arrays[name] = _tensor_array(name, shape, get)
    metadata = file.metadata() or {}
    if "kind" in metadata:
        arrays["kind"] = np.array(metadata["kind"])
    return arrays


READERS: dict[str, Callable[[Path], dict[str, Array]]] = {
    ".npz": _read_npz,
    ".npy": _read_npy,
    ".mat": _read_mat,
    ".pt": _read_pt,
    ".pth": _read_pt,
    ".safetensors": _read_safetensors,
}
