"""What an adapter's declaration can see: the watched calls, by role."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

from pc_plugins.errors import PatchError

Read = str | Callable[["Calls"], Any]
"""A dotted path such as `evaluator.self.seenclasses`, or a function such as `lambda at: at.head.result["pred"]`."""


class NotCalled(PatchError):
    """A declaration reads from a callable that has not been called."""


class Call:
    """One call. Its arguments are attributes, `self` included, and so is its `result` once it has returned."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._function, self._args, self._kwargs = function, args, kwargs

    @cached_property
    def _bound(self) -> inspect.BoundArguments:
        bound = inspect.signature(self._function).bind(*self._args, **self._kwargs)
        bound.apply_defaults()
        return bound

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_bound":
            raise AttributeError(name)
        if name in self._bound.arguments:
            return self._bound.arguments[name]
        raise AttributeError(f"{self._function.__qualname__} has no argument {name!r}")

    def _set(self, name: str, value: Any) -> None:
        if name == "result":
            self.result = value
        else:
            self._bound.arguments[name] = value
            self._args, self._kwargs = self._bound.args, self._bound.kwargs

    def again(self, **changes: Any) -> Any:
        """Call the unpatched callable once more, with some arguments changed."""
        bound = inspect.BoundArguments(self._bound.signature, self._bound.arguments | changes)
        return self._function(*bound.args, **bound.kwargs)


class Calls:
    """`at.head`, `at.evaluator`, `at.loss` and each role in `watch`: the call in progress, or else the latest."""

    def __init__(self) -> None:
        self._latest: dict[str, Any] = {}
        self._active: set[str] = set()

    def __getattr__(self, role: str) -> Any:
        if role.startswith("_"):
            raise AttributeError(role)
        if role not in self._latest:
            raise NotCalled(f"the adapter reads from its {role}, which has not been called")
        return self._latest[role]

    def inside(self, role: str) -> bool:
        return role in self._active

    def _read(self, field: str, read: Read | None) -> Any:
        try:
            return _follow(self, read.split(".")) if isinstance(read, str) else read and read(self)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            shown = f" ({read})" if isinstance(read, str) else ""
            raise PatchError(f"the adapter's {field}{shown} cannot be read: {error!r}") from error

    def _write(self, path: str, value: Any) -> None:
        role, name, *steps = path.split(".")
        call = self._latest[role]
        call._set(name, _replaced(getattr(call, name), steps, value))


def _follow(value: Any, steps: Sequence[str]) -> Any:
    for step in steps:
        if step.isdecimal():
            value = value[int(step)]
        else:
            value = value[step] if isinstance(value, Mapping) else getattr(value, step)
    return value


def _replaced(holder: Any, steps: Sequence[str], value: Any) -> Any:
    """A copy of `holder` with `value` at the end of the path, and wherever else it held that same object."""
    if not steps:
        return value
    old = _follow(holder, steps[:1])
    new = _replaced(old, steps[1:], value)
    if isinstance(holder, tuple | list):
        items = [new if item is old else item for item in holder]
        return holder._make(items) if hasattr(holder, "_make") else type(holder)(items)
    changed = copy(holder)
    fields: Any = changed if isinstance(changed, Mapping) else vars(changed)
    for key in [key for key, item in fields.items() if item is old]:
        fields[key] = new
    return changed
