"""Running a repo's code in this process, and leaving no trace of it."""

import os
import sys
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO
from unittest import mock

import torch

from pc_plugins.errors import InputError, some
from pc_plugins.hooks.adapter import Shim
from pc_plugins.hooks.patches import Patches
from pc_plugins.machine import pick_device


@dataclass
class Launch:
    """What shims and an adapter's `configure` work with. Whatever they attach through `sites` is undone afterwards."""

    root: Path
    sites: Patches
    script: Path | None = None
    args: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    """From `--set`. `configure` pops those that it knows."""
    out: Path = Path()
    needs_training: bool = False
    """Whether `--zla` or `--zlap` was asked for."""
    classes: Callable[..., None] = lambda seen=None, names=None: None
    """`classes(seen=mask, names=list)` tells the patch of the classes, where only the data files know them."""
    record: dict[str, Any] = field(default_factory=dict)
    """Goes into the report."""
    device: str = "cpu"

    def enter(self, shims: Sequence[Shim]) -> None:
        """Put the repo first on the import path, and install the shims."""
        self.device = pick_device(self.settings.pop("device", None))
        if ":" in self.device:
            self.sites.enter_context(torch.cuda.device(self.device))
        self.sites.enter_context(mock.patch.dict(os.environ))
        self.sites.enter_context(mock.patch.multiple(sys, path=[str(self.root), *sys.path], dont_write_bytecode=True))
        self.sites.callback(self._forget, self._set_aside())
        used = [shim for shim in shims if shim(self) is not False]
        self.record |= {"device": self.device, "shims": {shim.__name__: (shim.__doc__ or "").strip() for shim in used}}

    def _set_aside(self) -> dict[str, ModuleType]:
        """Repos use names such as `model` and `datasets`, which other code in this process may have taken."""
        names = {path.stem for path in self.root.iterdir()} - {*sys.stdlib_module_names, "pc_plugins", "__main__"}
        return {
            name: sys.modules.pop(name) for name in [name for name in list(sys.modules) if self._is_own(name, names)]
        }

    def _is_own(self, name: str, names: set[str]) -> bool:
        if (top := name.partition(".")[0]) not in names:
            return False
        if (self.root / f"{top}.py").is_file() or (self.root / top / "__init__.py").is_file():
            return True
        # A folder without __init__.py hides no installed package: only what was found inside it is the repo's.
        file = getattr(sys.modules[name], "__file__", None)
        return (
            Path(file).is_relative_to(self.root / top) if file else not getattr(sys.modules.get(top), "__file__", None)
        )

    def _forget(self, set_aside: dict[str, ModuleType]) -> None:
        self._set_aside()
        sys.modules.update(set_aside)

    def execute(self, script: Path, args: Sequence[str]) -> None:
        """As `python script args` would."""
        main = ModuleType("__main__")
        main.__file__ = str(script)
        with mock.patch.multiple(
            sys,
            argv=[str(script), *args],
            path=[str(script.resolve().parent), *sys.path],
            stdout=_KeptOpen(sys.stdout),
            stderr=_KeptOpen(sys.stderr),
        ):
            ours, sys.modules["__main__"], folder = sys.modules["__main__"], main, Path.cwd()
            try:
                code = compile(script.read_bytes(), script, "exec", dont_inherit=True)
                exec(code, vars(main), _Definitions(main, self.sites) if self.sites.awaited else vars(main))
            finally:
                sys.modules["__main__"] = ours
                os.chdir(folder)

    def stand_in(self, name: str, module: ModuleType) -> None:
        """Let `import name` give this module."""
        previous, sys.modules[name] = sys.modules.get(name), module
        self.sites.callback(lambda: sys.modules.update({name: previous}) if previous else sys.modules.pop(name, None))

    def check_settings(self) -> None:
        if self.settings:
            raise InputError(f"--set {some(self.settings)}: this adapter has no such setting")


class _KeptOpen:
    """A standard stream for a script. Loggers like to close theirs, and the report is still to be printed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def close(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Definitions(MutableMapping[str, Any]):
    """The script's top-level names. Through it, a function that the script defines is wrapped before its first call."""

    def __init__(self, main: ModuleType, sites: Patches) -> None:
        self.main, self.names, self.sites = main, vars(main), sites

    def __setitem__(self, name: str, value: Any) -> None:
        self.names[name] = value
        for awaited, defined in self.sites.awaited:
            if awaited == name:
                defined(self.main)

    def __getitem__(self, name: str) -> Any:
        return self.names[name]

    def __delitem__(self, name: str) -> None:
        del self.names[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
