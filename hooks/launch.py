"""Making a repo's code importable in this process, and leaving no trace of it."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from pc_plugins.errors import blaming
from pc_plugins.hooks.patches import Patches
from pc_plugins.hooks.script import execute
from pc_plugins.machine import pick_device

Shim = Callable[["Launch"], bool | None]
"""Makes old code run, and returns False where it was not needed. Reports list its name and its docstring."""


@dataclass(repr=False)
class Launch:
    """What shims and an adapter's `configure` work with.

    Attributes:
        root: The repo's folder.
        sites: `sites.wrap(target, around)` and `sites.after_import(name, function)` attach until the run ends.
        script: The script, under `run`.
        args: Its arguments, which may be extended.
        settings: From `--set`. `configure` pops those that it knows.
        out: The results folder.
        needs_training: Whether `--zla` or `--zlap` was asked for.
        classes: `classes(seen=mask, names=list)` tells the patch what only the data files know.
        record: Goes into the report's JSON.
        notes: Sentences that the report shows under its table.
        device: Where the script runs.

    Example:
        >>> def long_labels(launch):
        ...     launch.sites.wrap("losses:nll", lambda nll, scores, labels: nll(scores, labels.long()))
    """

    root: Path
    sites: Patches
    script: Path | None = None
    args: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    out: Path = Path()
    needs_training: bool = False
    classes: Callable[..., None] = lambda seen=None, names=None: None
    record: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    device: str = "cpu"

    def __repr__(self) -> str:
        return f"<Launch {self.script or self.root} on {self.device}>"

    def enter(self, shims: Sequence[Shim]) -> None:
        """Put the repo first on the import path, and install the `shims`."""
        self.device = pick_device(self.settings.pop("device", None))
        if ":" in self.device:
            self.sites.enter_context(torch.cuda.device(self.device))
        self.sites.enter_context(mock.patch.dict(os.environ, PYTHONDONTWRITEBYTECODE="1"))  # for loader workers
        self.sites.enter_context(mock.patch.multiple(sys, path=[str(self.root), *sys.path], dont_write_bytecode=True))
        self.sites.callback(self._put_back, self._set_aside())
        used = [shim for shim in shims if self._install(shim)]
        self.record["device"] = self.device
        self.record["shims"] = {shim.__name__: (shim.__doc__ or "").strip().partition("\n")[0] for shim in used}

    def _install(self, shim: Shim) -> bool:
        with blaming(f"the shim {shim.__name__}", shim):
            return shim(self) is not False

    def execute(self, script: Path, args: Sequence[str]) -> None:
        """Run a `script` with `args` in this process, as `python` would."""
        execute(script, args, self.sites)

    def stand_in(self, name: str, module: ModuleType) -> None:
        """Let `import name` give this `module`."""
        previous = sys.modules.get(name)
        sys.modules[name] = module
        if previous:
            self.sites.callback(sys.modules.update, {name: previous})
        else:
            self.sites.callback(sys.modules.pop, name, None)

    def _set_aside(self) -> dict[str, ModuleType]:
        """Repos use names such as `model` and `datasets`, which other code in this process may have taken."""
        names = {path.stem for path in self.root.iterdir()} - {*sys.stdlib_module_names, "pc_plugins", "__main__"}
        taken = [name for name in list(sys.modules) if name.partition(".")[0] in names and self._is_hidden(name)]
        return {name: sys.modules.pop(name) for name in taken}

    def _is_hidden(self, name: str) -> bool:
        """Whether an imported module's name now leads into the repo."""
        top = name.partition(".")[0]
        if (self.root / f"{top}.py").is_file() or (self.root / top / "__init__.py").is_file():
            return True
        # A folder without __init__.py hides no installed package: only what was found inside it is the repo's.
        file = getattr(sys.modules[name], "__file__", None)
        if file:
            return Path(file).is_relative_to(self.root / top)
        return not getattr(sys.modules.get(top), "__file__", None)

    def _put_back(self, set_aside: dict[str, ModuleType]) -> None:
        self._set_aside()
        sys.modules.update(set_aside)
