"""Safe access to files: writes are atomic, results are not overwritten, and failures name the file."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pc_plugins.errors import Error, InputError

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    """Turn whatever goes wrong while a file is parsed into one message that names it.

    Args:
        path: The file that the block reads.

    Yields:
        The same path, as a `Path`.

    Raises:
        InputError: If there is no such file, or in place of any exception that the block raises.

    Example:
        >>> with reading("settings.json") as path:
        ...     settings = json.loads(path.read_text())
    """
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: this is a folder, not a file")
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        yield path
    except Error as error:
        message = str(error)
        if str(path) not in message:
            message = f"{path}: {message}"
        raise InputError(message) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8 (in a spreadsheet, as CSV UTF-8)") from None
    except Exception as error:  # each format's library has its own errors for a damaged file
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise InputError(f"{path} is truncated, damaged or not a {path.suffix} file ({cause})") from error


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
        raise InputError(f"this {what} has format {found}, and this pc-plugins reads format {known}: upgrade it")
