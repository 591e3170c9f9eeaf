"""What an adapter's declaration can see: the watched calls, by role."""

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from torch import nn

from pc_plugins.errors import PatchError

Read = str | Callable[["Calls"], Any]
"""A dotted path such as `evaluator.self.seenclasses`, or a function such as `lambda at: at.head.result["pred"]`."""


class NotCalled(PatchError):
    """A declaration reads from a callable that has not been called."""


@dataclass(eq=False)
class Invocation:
    """One call of a watched callable."""

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    known: dict[str, Any] = field(default_factory=dict)
    """What is not among the arguments: `result` once it has returned, and `self` for a bound method."""

    @classmethod
    def of(cls, instance: object) -> "Invocation":
        """A call of which nothing but `self` is known."""
        return cls(_finished, known={"self": instance})

    @cached_property
    def bound(self) -> inspect.BoundArguments:
        """The arguments by name."""
        bound = inspect.signature(self.function).bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        return bound

    @property
    def module(self) -> nn.Module | None:
        """The module whose method this is, without the cost of binding the arguments."""
        first = self.known.get("self", self.args[0] if self.args else None)
        return first if isinstance(first, nn.Module) else None

    @property
    def first_argument(self) -> object:
        """The first that is not the module, however it was passed."""
        return next((value for value in [*self.args, *self.kwargs.values()] if value is not self.module), None)

    def get(self, name: str) -> Any:
        """An argument, or the result."""
        if name in self.known:
            return self.known[name]
        arguments = self.kwargs | self.bound.arguments  # a subclass may pass everything on as **kwargs
        if name not in arguments:
            raise AttributeError(f"{getattr(self.function, '__qualname__', 'the call')} has no argument {name!r}")
        return arguments[name]

    def set(self, name: str, value: object) -> None:
        """Replace an argument, or the result."""
        if name == "result":
            self.known[name] = value
        else:
            self.bound.arguments[name] = value
            self.args = self.bound.args
            self.kwargs = self.bound.kwargs


def _finished() -> None:
    """Stands in for a function whose arguments are gone."""


_finished.__qualname__ = "a call that is not in progress"


class Call:
    """One call. Its arguments are attributes, `self` included, and so is its `result` once it has returned."""

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_invocation":
            raise AttributeError(name)
        return self._invocation.get(name)

    @property
    def first_argument(self) -> object:
        """The first that is not `self`."""
        return self._invocation.first_argument

    def again(self, **changes: object) -> Any:
        """Call the unpatched callable once more, with some arguments changed."""
        bound = self._invocation.bound
        changed = inspect.BoundArguments(bound.signature, bound.arguments | changes)
        return self._invocation.function(*changed.args, **changed.kwargs)


class Calls:
    """What an adapter's functions get as `at`.

    `at.head`, `at.evaluator`, `at.loss` and each role in `watch` give the call in progress, or else the latest one.
    A call's attributes are its arguments and its `result`, and `again(**changes)` repeats it unpatched.

    Args:
        caller: The thread whose calls these are.

    Example:
        >>> Adapter("mine", head="net:Net.forward", seen=lambda at: range(at.head.self.n_seen))
    """

    def __init__(self, caller: "Caller") -> None:
        self._caller = caller

    def __getattr__(self, role: str) -> Any:
        if role.startswith("_"):
            raise AttributeError(role)
        return Call(self._caller.invocation(role))

    def __repr__(self) -> str:
        return f"<Calls inside {', '.join(self._caller.running) or 'nothing'}>"

    def read(self, path: str) -> Any:
        """Return the value at a dotted `path`. Of several, joined by " or ", the first that exists counts."""
        *others, last = path.split(" or ")
        for other in others:
            with suppress(AttributeError, LookupError, TypeError):
                return _follow(self, other.split("."))
        return _follow(self, last.split("."))

    def written(self, values: Mapping[str, object]) -> object:
        """Return a copy of a call's result, with these `values` at their paths in it."""
        role = next(iter(values)).partition(".")[0]
        result = getattr(self, role).result
        for path, value in values.items():
            result = _replaced(result, path.split(".")[2:], value)
        return result

    def inside(self, role: str) -> bool:
        """Return whether a call in this `role` is in progress."""
        return role in self._caller.running


def first_input(at: Calls) -> object:
    """What a plain module was given. If that is one vector per sample, those are its features."""
    return at.head.first_argument


@dataclass(eq=False)
class Caller:
    """One thread's calls in progress, and the latest of every thread."""

    latest: dict[str, Invocation]
    running: dict[str, Invocation] = field(default_factory=dict)
    returned: dict[str, Invocation] = field(default_factory=dict)
    """A call inside the head, as of the loss, stays readable until the head returns."""
    thread: threading.Thread = field(default_factory=threading.current_thread)

    def invocation(self, role: str) -> Invocation:
        """The call in progress, or else the latest."""
        found = self.running.get(role) or self.returned.get(role) or self.latest.get(role)
        if found is None:
            raise NotCalled(f"the adapter reads from its {role}, which has not been called")
        return found

    def snapshot(self) -> "Caller":
        """A copy that later calls do not change."""
        return replace(self, latest=dict(self.latest), running=dict(self.running), returned=dict(self.returned))

    def read(self, what: str, read: Read | None) -> Any:
        """The value of one of the adapter's fields, or None if it is not declared."""
        if read is None:
            return None
        try:
            return Calls(self).read(read) if isinstance(read, str) else read(Calls(self))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            shown = f" ({read})" if isinstance(read, str) else ""
            raise PatchError(f"the adapter's {what}{shown} cannot be read: {error!r}") from error

    def write(self, path: str, value: object) -> None:
        """Put a value into a call in progress, without changing the objects on the way to it."""
        role, name, *steps = path.split(".")
        invocation = self.running[role]
        old = invocation.get(name) if steps else None
        invocation.set(name, _replaced(old, steps, value))


def _follow(value: Any, steps: Sequence[str]) -> Any:
    for step in steps:
        if step.isdecimal():
            value = value[int(step)]
        elif isinstance(value, Mapping):
            value = value[step]
        else:
            value = getattr(value, step)
    return value


def _replaced(holder: Any, steps: Sequence[str], value: object) -> object:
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
