"""A folder with one owner at a time, and a list of the files that pc-plugins wrote there. No other file is touched."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pc_plugins.errors import InputError, some
from pc_plugins.files.disk import check_free, reading, sha256, writing

LIST = ".pc-plugins.json"
LOCK = ".pc-plugins.lock"
EARLIER = "earlier"
"""Where the results that are being replaced wait until the new ones are complete."""
Writer = Callable[[Path], object]


class OwnedFolder:
    """Holds the folder until it is closed. The system ends the hold if the process dies."""

    def __init__(self, path: Path) -> None:
        check_free([path / LIST], overwrite=True)
        self.path = path.resolve()
        self.renamed: dict[str, str] = {}
        """Our names that someone else's file has taken since the start, each with the name used in its place."""
        self._writing = threading.RLock()
        self._hold = FileLock(self.path / LOCK, thread_local=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._hold.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{path} is in use by another run: choose another --out") from None
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror or error}") from error
        self._stamps = listed_in(self.path)
        self._earlier = set(filter(self._is_ours, self._stamps))

    def close(self) -> None:
        """Give the folder up, and remove it if nothing is in it."""
        self._hold.release()
        with suppress(OSError):
            if not self._stamps:
                (self.path / LOCK).unlink(missing_ok=True)
                self.path.rmdir()

    def earlier(self) -> list[Path]:
        """The files of earlier runs that are still as they were written."""
        return [self.path / name for name in sorted(self._earlier) if self._is_ours(name)]

    def check_names(self, patterns: Iterable[str]) -> None:
        """Refuse a file of someone else's that stands where one of ours will go."""
        taken = [file for file in self._matches(patterns) if not self._is_ours(self._name(file))]
        if taken:
            raise InputError(
                f"{some(taken)} would be replaced, but is not as pc-plugins wrote it: move it, or choose another --out"
            )

    def adopt(self, patterns: Iterable[str], *, earlier: bool = False) -> None:
        """List files that were written on our behalf."""
        with self._writing:
            names = [self._name(file) for file in self._matches(patterns)]
            self._stamps |= {name: _stamp(self.path / name) for name in names}
            if earlier:
                self._earlier.update(names)
            elif names:
                self._earlier.difference_update(names)
                self._save_list()

    def write(self, writers: Mapping[str, Writer]) -> None:
        """Write files by name. All are complete before the first takes its place, or any earlier result moves."""
        with self._writing:
            names = [self._free_name(name) for name in writers]
            with ExitStack() as renames:
                for name, write in zip(names, writers.values(), strict=True):
                    write(renames.enter_context(writing(self.path / name, overwrite=True)))
                self.set_aside(self.earlier())
            self._earlier.difference_update(names)  # the earlier file of this name may have been removed meanwhile
            self._stamps |= {name: _stamp(self.path / name) for name in names}
            self._save_list()

    def file(self, name: str) -> Path:
        """Where the file of this name was written."""
        return self.path / self.renamed.get(name, name)

    def set_aside(self, files: Iterable[Path]) -> None:
        """Move earlier results out of the way, so that they neither pass for this run's nor are lost with it."""
        for file in files:
            name = self._name(file)
            if name.startswith(f"{EARLIER}/"):
                continue
            moved = f"{EARLIER}/{name}"
            while (self.path / moved).exists():
                moved = f"{EARLIER}/{moved}"
            (self.path / moved).parent.mkdir(parents=True, exist_ok=True)
            file.rename(self.path / moved)
            self._stamps[moved] = self._stamps.pop(name)
            self._earlier = self._earlier - {name} | {moved}
            self._save_list()
            self._remove_empty(file.parent)

    def discard_earlier(self) -> None:
        """Call this once the new results are complete."""
        with self._writing:
            for file in self.earlier():
                file.unlink()
                self._remove_empty(file.parent)
            self._stamps = {name: stamp for name, stamp in self._stamps.items() if (self.path / name).exists()}
            self._earlier.clear()
            self._save_list()

    def _free_name(self, name: str) -> str:
        chosen = self.renamed.get(name, name)
        while os.path.lexists(self.path / chosen) and not self._is_ours(chosen):
            chosen = Path(chosen).with_suffix(f".pc-plugins{Path(name).suffix}").as_posix()
            self.renamed[name] = chosen
        return chosen

    def _is_ours(self, name: str) -> bool:
        file = self.path / name
        is_listed = name in self._stamps and file.is_file() and not file.is_symlink()
        return is_listed and _is_unchanged(file, self._stamps[name])

    def _matches(self, patterns: Iterable[str]) -> list[Path]:
        return [file for pattern in patterns for file in sorted(self.path.glob(pattern)) if file.is_file()]

    def _name(self, file: Path) -> str:
        return file.relative_to(self.path).as_posix()

    def _remove_empty(self, folder: Path) -> None:
        with suppress(OSError):
            while folder != self.path:
                folder.rmdir()
                folder = folder.parent

    def _save_list(self) -> None:
        with writing(self.path / LIST, overwrite=True) as temporary:
            temporary.write_text(json.dumps(self._stamps, indent=0), encoding="utf-8")


def listed_in(folder: Path) -> dict[str, str]:
    """The stamp of each file that was written there, by its name."""
    if not (folder / LIST).exists():
        return {}
    with reading(folder / LIST) as path:
        stamps = json.loads(path.read_text(encoding="utf-8"))
        return {name: stamp for name, stamp in stamps.items() if (folder / name).resolve().is_relative_to(folder)}


def _stamp(file: Path) -> str:
    return f"{_size_and_time(file)} {sha256(file)}"


def _is_unchanged(file: Path, stamp: str) -> bool:
    """The content is read only if the time differs, as it does in a copy of the folder."""
    size_and_time, _, digest = stamp.rpartition(" ")
    return size_and_time == _size_and_time(file) or digest == sha256(file)


def _size_and_time(file: Path) -> str:
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns}"
