"""Wrapping callables by name, such as `model:Net.forward`, as soon as they exist."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pc_plugins.errors import PatchError
from pc_plugins.hooks.wrap import Around, Wrapper


def split(target: str) -> tuple[str, list[str]]:
    module, _, path = target.partition(":")
    return module, path.split(".")


class _AfterImport:
    """An import hook that loads nothing itself."""

    def __init__(self, name: str, loaded: Callable[[ModuleType], None]) -> None:
        self.name, self.loaded = name, loaded

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:

            def execute(original: Callable[[ModuleType], None], module: ModuleType) -> None:
                wrapper.remove()
                original(module)
                self.loaded(module)

            wrapper = Wrapper(spec.loader, "exec_module", execute)
        return spec


class Patches(ExitStack):
    """Everything that was attached through it is undone when it closes."""

    def __init__(self, package: str = "", script: str | None = None) -> None:
        super().__init__()
        self.package, self.script = package, script
        """A prefix under which the modules were imported, and the one that runs as `__main__`."""
        self.awaited: list[tuple[str, Callable[[ModuleType], None]]] = []
        """Names that the script has yet to define, and what to do then."""
        self.attached: list[str] = []

    def module(self, name: str) -> ModuleType | None:
        return sys.modules.get(self.package + name) or sys.modules.get(name)

    def after_import(self, name: str, loaded: Callable[[ModuleType], None]) -> None:
        if module := self.module(name):
            loaded(module)
        else:
            sys.meta_path.insert(0, hook := _AfterImport(self.package + name, loaded))
            self.callback(sys.meta_path.remove, hook)

    def wrap(self, target: str, around: Around, *, optional: bool = False) -> None:
        self.locate(target, lambda owner, name: self.enter_context(Wrapper(owner, name, around)), optional=optional)

    def locate(self, target: str, found: Callable[[Any, str], object], *, optional: bool = False) -> None:
        """Call `found(owner, name)` once the target exists. If its module loads without it, that is an error."""
        name, path = split(target)

        def loaded(module: ModuleType) -> None:
            owner: Any = module
            for step in path[:-1]:
                owner = getattr(owner, step, None)
            if callable(getattr(owner, path[-1], None)):
                found(owner, path[-1])
                self.attached.append(target)
            elif not optional:
                raise PatchError(f"the hook point {target} is missing from {getattr(module, '__file__', name)}")

        if self.script and name in ("__main__", self.script):
            self.awaited.append((path[0], loaded))
        else:
            self.after_import(name, loaded)
