"""NumPy's .npy and .npz files. A header is checked before any value is read."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import IO

import numpy as np

from pc_plugins.files.entries import Entry, Lazy, Unreadable, past_limit

MAX_BYTES = 2**29
"""The limit for an array of anything but numbers."""

_Location = tuple[Path | IO[bytes], int]
"""An uncompressed file, and where in it the bytes of an .npy array start."""


def read_npy(path: Path) -> Entry:
    """The one array of an .npy file."""
    return _array(lambda: path.open("rb"), path.stat().st_size, lambda: (path, 0))


def read_npz(path: Path) -> Entry:
    """The arrays of an .npz file."""
    archive = zipfile.ZipFile(path)
    arrays = {}
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            locate = cache(partial(_locate_member, path, archive, member))
            name = member.filename.removesuffix(".npy")
            arrays[name] = _array(partial(archive.open, member), member.file_size, locate)
    return arrays


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the values are in Fortran order, and the dtype."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _array(open_bytes: Callable[[], IO[bytes]], size: int, locate: Callable[[], _Location]) -> Entry:
    """An array from `size` bytes in the .npy format."""
    with open_bytes() as file:
        shape, fortran_order, dtype = _header(file)
        header_bytes = file.tell()
    if dtype.hasobject:
        return Unreadable(
            "holds pickled Python objects, which are never loaded: save plain arrays of numbers or strings, "
            "as in np.savez(file, scores=scores, class_names=names.astype(str))"
        )
    if dtype.names:
        return Unreadable("is a structured array: save each of its fields as an array, with np.savez")
    value_bytes = dtype.itemsize * math.prod(shape)
    if value_bytes > MAX_BYTES and dtype.kind not in "fiu":
        return Unreadable(f"is past the limit of {MAX_BYTES:,} bytes for anything but a matrix of numbers")
    if size < header_bytes + value_bytes:
        return past_limit(shape) or Unreadable(f"is truncated: it holds too few values for its shape {shape}")

    def read(*index: slice) -> np.ndarray:
        if not index:
            with open_bytes() as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        source, start = locate()
        # Mapped anew for each piece, so that what has been read does not stay resident.
        mapped = np.memmap(source, dtype, "r", start + header_bytes, shape, "F" if fortran_order else "C")
        return np.array(mapped[index])

    return Lazy(shape, read)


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
