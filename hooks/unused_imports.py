"""A shim for modules that old code imports and never uses."""

import builtins
import dis
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FrameType, ModuleType
from typing import NoReturn

from pc_plugins.errors import PatchError
from pc_plugins.hooks.launch import Launch, Shim


class _Missing(ModuleType):
    """Stands for a module or anything in it. It is in no `sys.modules`, so libraries that look for it find nothing."""

    def __getattr__(self, name: str) -> "_Missing":
        if name.startswith("__"):
            raise AttributeError(name)
        return _Missing(f"{self.__name__}.{name}")

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        package = self.__name__.partition(".")[0]
        raise PatchError(f"the script does use {self.__name__}, so unused_imports cannot stand in: install {package}")

    __call__ = __mro_entries__ = __getitem__ = __iter__ = __bool__ = __eq__ = _refuse
    __hash__ = ModuleType.__hash__


def unused_imports(*names: str) -> Shim:
    """Make a shim under which these packages can be imported though they are not installed.

    To use anything of them is an error. An import inside `try` fails as before, since its code has a plan for that.

    Args:
        *names: Such as `tensorflow`.

    Returns:
        The shim.

    Example:
        >>> Adapter("mine", head="net:Net.forward", shims=[unused_imports("tensorflow")])
    """

    def import_or_stand_in(
        original: Callable[..., ModuleType],
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        try:
            return original(name, globals, locals, fromlist, level)
        except ModuleNotFoundError as error:
            package = name.partition(".")[0]
            if level or package not in names or error.name != package or _is_guarded(globals):
                raise
            return _Missing(name if fromlist else package)

    def unused_imports(launch: Launch) -> None:
        original = builtins.__import__
        launch.sites.callback(setattr, builtins, "__import__", original)
        builtins.__import__ = partial(import_or_stand_in, original)

    unused_imports.__doc__ = f"Stand-ins for {', '.join(names)}, where they are missing and never used."
    return unused_imports


def _is_guarded(importer: Mapping[str, object] | None) -> bool:
    """Whether the import statement that is running in this module stands in a `try`."""
    frame: FrameType | None = inspect.currentframe()
    while frame and frame.f_globals is not importer:
        frame = frame.f_back
    if frame is None:
        return True
    entries = dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]
    return any(entry.start <= frame.f_lasti < entry.end for entry in entries)
