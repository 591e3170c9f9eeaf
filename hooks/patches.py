"""Wrapping callables by name, such as `model:Net.forward`, as soon as they exist."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType

import wrapt

from pc_plugins.errors import PatchError
from pc_plugins.hooks.wrap import Around, Wrapper

OnImport = Callable[[ModuleType], None]


def split(target: str) -> tuple[str, list[str]]:
    """A target's module, and the names that lead from it to the callable."""
    module, _, path = target.partition(":")
    return module, path.split(".")


class Patches(ExitStack):
    """Everything that was attached through it is undone when it closes.

    Attributes:
        package: A prefix under which the repo's modules were imported.
        script: The module that runs as `__main__`.
        awaited: Names that the script has yet to define, and what to do then.
        attached: The targets that were found.
    """

    def __init__(self, package: str = "", script: str | None = None) -> None:
        super().__init__()
        self.package = package
        self.script = script
        self.awaited: list[tuple[str, OnImport]] = []
        self.attached: list[str] = []

    def after_import(self, name: str, loaded: OnImport) -> None:
        """Call `loaded(module)` now, or once that module has been imported."""
        waiting = [loaded]
        self.callback(waiting.clear)  # wrapt cannot take a hook back

        def hook(module: ModuleType) -> None:
            for function in waiting:
                function(module)

        package = self.package
        if package + name not in sys.modules and (name in sys.modules or name.startswith("torch.")):
            package = ""
        wrapt.register_post_import_hook(hook, package + name)

    def wrap(self, target: str, around: Around, *, optional: bool = False) -> None:
        """Call `around(original, *args, **kwargs)` in the target's place."""
        self.locate(target, lambda owner, name: self.enter_context(Wrapper(owner, name, around)), optional=optional)

    def locate(self, target: str, found: Callable[[object, str], object], *, optional: bool = False) -> None:
        """Call `found(owner, name)` once the target exists. If its module loads without it, that is an error."""
        name, path = split(target)

        def loaded(module: ModuleType) -> None:
            owner: object = module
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
