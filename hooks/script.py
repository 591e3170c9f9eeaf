"""Running a script in this process, as `python script.py` would."""

import os
import sys
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, TextIO
from unittest import mock

from pc_plugins.hooks.patches import Patches
from pc_plugins.hooks.shutdown import ending_as_python_does

_SCRIPTS_STREAMS: list[TextIO] = []


def execute(script: Path, args: Sequence[str], patches: Patches) -> None:
    """Afterwards the arguments, the import path, the streams and the working folder are as they were."""
    main = ModuleType("__main__")
    main.__file__ = str(script)
    names = _Definitions(main, patches) if patches.awaited else vars(main)
    ours = sys.modules["__main__"]
    folder = Path.cwd()
    with mock.patch.multiple(
        sys,
        argv=[str(script), *args],
        path=[str(script.resolve().parent), *sys.path],
        stdout=_KeptOpen(sys.stdout),
        stderr=_KeptOpen(sys.stderr),
    ):
        sys.modules["__main__"] = main
        try:
            with ending_as_python_does():
                exec(compile(script.read_bytes(), script, "exec", dont_inherit=True), vars(main), names)
        finally:
            _keep_open(sys.stdout, sys.stderr)
            sys.modules["__main__"] = ours
            os.chdir(folder)


def _keep_open(*streams: TextIO) -> None:
    """A script may wrap the standard streams anew, and a wrapper that is collected closes what it wraps."""
    for stream in streams:
        if not isinstance(stream, _KeptOpen):
            _SCRIPTS_STREAMS.append(stream)
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()


class _KeptOpen:
    """A standard stream for a script. Loggers like to close theirs, and the report is still to be printed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def close(self) -> None:
        pass

    def detach(self) -> BinaryIO:
        return self._stream.buffer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Definitions(MutableMapping[str, object]):
    """The script's top-level names. Through it, a function that the script defines is wrapped before its first call."""

    def __init__(self, main: ModuleType, patches: Patches) -> None:
        self.main = main
        self.names = vars(main)
        self.patches = patches

    def __setitem__(self, name: str, value: object) -> None:
        self.names[name] = value
        for awaited, defined in self.patches.awaited:
            if awaited == name:
                defined(self.main)

    def __getitem__(self, name: str) -> object:
        return self.names[name]

    def __delitem__(self, name: str) -> None:
        del self.names[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
