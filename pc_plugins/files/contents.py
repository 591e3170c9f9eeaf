"""What a file is, going by its first bytes and not by its name."""

import re
import zipfile
import zlib
from pathlib import Path

FORMATS = {
    ".npy": "a NumPy array",
    ".npz": "a NumPy archive",
    ".mat": "a MATLAB file",
    ".h5": "an HDF5 file",
    ".pt": "a PyTorch file",
    ".safetensors": "a safetensors file",
    ".xlsx": "an Excel workbook",
}
"""The binary formats that we read, by their usual ending."""
_OTHER_ENDINGS = {".pth": ".pt", ".hdf5": ".h5", ".xlsm": ".xlsx"}

_PICKLE = "a pickle, which is never loaded because it can run code: save its arrays with np.savez or torch.save"
_ARCHIVE = "a compressed file or an archive ({}): unpack it, and give the file inside"
_SPREADSHEET = "{}: save it as .xlsx or .csv"

_SIGNATURES = {
    rb"\x93NUMPY": ".npy",
    rb"MATLAB \d\.\d MAT-file": ".mat",
    rb"\x89HDF\r\n": ".h5",
    rb"....\0\0\0\0\{[\"} ]": ".safetensors",
    rb"\x80.(\x95.{8})?\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19": ".pt",  # as torch wrote it before 1.6
    rb"version https://(git-lfs|hawser)\.github\.com/spec/": (
        "a Git LFS pointer, not the data: run `git lfs pull` in its repository, or download the file itself"
    ),
    rb"(/|(\.\./)*\.git/)annex/objects/": "a git-annex pointer, not the data: run `git annex get` or `datalad get`",
    rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html|head)[\s>]": (
        "an HTML page, not data: if it was saved in place of a download, fetch the raw file again in a browser"
    ),
    rb"# Created by Octave|Octave-1-[LB]": "in Octave's own format: save it again with `save -v7`",
    rb"\x80[\x02-\x05]": _PICKLE,
    rb"\x1f\x8b\x08": _ARCHIVE.format("gzip"),
    rb"BZh\d1AY&SY": _ARCHIVE.format("bzip2"),
    rb"\xfd7zXZ\0": _ARCHIVE.format("xz"),
    rb"\x28\xb5\x2f\xfd": _ARCHIVE.format("zstd"),
    rb"7z\xbc\xaf\x27\x1c": _ARCHIVE.format("7z"),
    rb"Rar!\x1a\x07": _ARCHIVE.format("rar"),
    rb".{257}ustar(\0|  \0)": _ARCHIVE.format("tar"),
    rb"\xd0\xcf\x11\xe0": _SPREADSHEET.format("an old or encrypted Office file"),
    rb"PAR1\x15|ARROW1\0": "a Parquet or Feather table: save it as .csv",
    rb"\x89PNG|\xff\xd8\xff|%PDF-": "an image or a PDF document: give the data itself",
}
"""Each leads to an ending in `FORMATS`, or to what the file is and what to do. The first that matches counts."""

_MEMBERS = {
    r"[^/]+/constants\.pkl": "a TorchScript model, which is code: save its outputs or state_dict() with torch.save",
    r"[^/]+/data\.pkl": ".pt",
    r"xl/workbook\.xml": ".xlsx",
    r"content\.xml|xl/workbook\.bin|Index/Document\.iwa": _SPREADSHEET.format("an .ods, .xlsb or Numbers document"),
}
"""The same for a zip file, by the name of any member."""


def binary_format(path: Path) -> str | None:
    """The ending in `FORMATS` that suits the file's content, if any does."""
    found = _identify(path)
    return found if found in FORMATS else None


def true_suffix(path: Path) -> str:
    """The file's own ending in lower case, unless its content is of another format that we read."""
    suffix = path.suffix.lower()
    found = binary_format(path)
    is_named_rightly = found in (None, _OTHER_ENDINGS.get(suffix)) or (found, suffix) == (".h5", ".mat")
    return suffix if is_named_rightly else str(found)


def why_unusable(path: Path) -> str | None:
    """What the file is and what to do about it, if it is something that no reader of ours takes."""
    found = _identify(path)
    return None if found in FORMATS else found


def _identify(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(1024)
    if not head:
        return "empty: it was truncated, or nothing was written to it"
    if head.startswith(b"PK\x03\x04"):
        return _identify_zip(path)
    for signature, found in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return found
    suffix = path.suffix.lower()
    if suffix in (".pkl", ".pickle", ".joblib") or _is_compressed_pickle(head):
        return _PICKLE
    is_text = not re.search(rb"[\0-\x08\x0e-\x1f]", head) and b"\n" in head
    if is_text and _OTHER_ENDINGS.get(suffix, suffix) in FORMATS:
        return f"text, not a {suffix} file: if it is a table, give it the ending .csv or .txt"
    return None


def _identify_zip(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return "truncated or damaged: it starts as a zip file does, but lacks the list of contents at its end"
    for member, found in _MEMBERS.items():
        if any(re.fullmatch(member, name) for name in names):
            return found
    arrays = [name.endswith(".npy") for name in names]
    is_npz = any(arrays) if path.suffix.lower() == ".npz" else all(arrays)
    return ".npz" if is_npz else _ARCHIVE.format("zip")


def _is_compressed_pickle(head: bytes) -> bool:
    """As `joblib.dump(..., compress=3)` writes it."""
    try:
        return zlib.decompressobj().decompress(head, 1) == b"\x80"
    except zlib.error:
        return False
