"""Safe access to files: writes are atomic, results are not overwritten, and failures name the file."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pc_plugins.errors import Error, InputError
from pc_plugins.files.contents import FORMATS, binary_format, true_suffix, why_unusable

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    """Turn whatever goes wrong while a file is parsed into one message that names it.

    Args:
        path: The file that the block reads.

    Yields:
        The same path, as a `Path`.

    Raises:
        InputError: If there is no such file, if it is something that no reader takes (a Git LFS pointer, a pickle or
            an archive, say), or in place of any exception that the block raises.

    Example:
        >>> with reading("settings.json") as path:
        ...     settings = json.loads(path.read_text())
    """
    path = Path(path)
    try:
        _check_usable(path)
        yield path
    except Error as error:
        message = str(error)
        if str(path) not in message:
            message = f"{path}: {message}"
        raise InputError(message) from None
    except Exception as error:  # each format's library has its own errors
        raise InputError(f"{path} {_explain(path, error)}") from error


def _check_usable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path}: this is a folder, not a file")
    if path.is_symlink() and not path.exists():
        target = path.readlink()
        if "annex" in target.parts:
            raise InputError(f"{path} is a git-annex link without its data: run `git annex get` or `datalad get` on it")
        raise InputError(f"{path} is a broken link: {target} does not exist")
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device: save its content as a file")
    problem = why_unusable(path)
    if problem:
        raise InputError(f"{path} is {problem}")


def _explain(path: Path, error: Exception) -> str:
    """Why a file could not be read. It is called damaged only if nothing else accounts for the error."""
    cause = str(error).splitlines()[0] if str(error) else type(error).__name__
    if isinstance(error, MemoryError) or "allocate memory" in cause:  # torch raises a RuntimeError
        return "cannot be read: out of memory. Free some, or save it as .npz, which is read in pieces"
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # bad offsets in a file give EINVAL
        return f"cannot be read: {error.strerror}"
    found = binary_format(path)
    if found and true_suffix(path) != path.suffix.lower():
        return f"is {FORMATS[found]} under another ending: rename it to {path.stem}{found}"
    if isinstance(error, UnicodeError | json.JSONDecodeError) and found:
        return f"is {FORMATS[found]}, but text (such as UTF-8) is needed here"
    if isinstance(error, UnicodeError):
        return "is not text in UTF-8, UTF-16 or Windows-1252"
    if isinstance(error, json.JSONDecodeError):
        return f"is not JSON, or is truncated ({cause})"
    return f"is truncated, damaged or not a {path.suffix} file ({cause})"


def check_free(paths: Iterable[PathLike], overwrite: bool, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse, before any long work, to write where there is something already, and in any case over an input."""
    files = [given for given in inputs if given and os.path.isfile(given)]  # noqa: PTH113 - it takes any text
    places = set()
    for path in map(Path, paths):
        if path.resolve() in places:
            raise InputError(f"two outputs cannot go to the same place, {path}")
        places.add(path.resolve())
        if path.exists() and any(map(path.samefile, files)):
            raise InputError(f"{path} is an input of this command, and would be replaced: write somewhere else")
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        parent = next(folder for folder in path.absolute().parents if folder.exists())
        if not parent.is_dir():
            raise InputError(f"cannot write {path}: {parent} is not a folder")
        if path.exists() and path.stat().st_size and not overwrite:
            raise InputError(f"{path} exists: choose another name, or replace it with --force (overwrite=True)")


@contextmanager
def writing(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` only once the block has finished."""
    check_free([path], overwrite)
    path = Path(path).resolve()
    temporary = path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def sha256(path: PathLike) -> str:
    """The hash of a file's content, in hexadecimal."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_version(found: object, known: int, what: str) -> None:
    """Refuse a file in any format but the `known` one."""
    if found != known:
        raise InputError(f"this {what} has format {found!r}, and this pc-plugins reads format {known}: upgrade it")
