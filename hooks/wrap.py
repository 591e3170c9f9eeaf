"""The one way to attach: a reversible wrapper around a named callable."""

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

Around = Callable[..., Any]
"""`around(original, *args, **kwargs)` stands in for the original."""
_ABSENT = object()


class Wrapper:
    """Replaces `owner.name` until it is removed. Wrappers on one callable can be removed in any order.

    >>> with Wrapper(model, "forward", lambda forward, x: 2 * forward(x)):
    ...     model(x)
    """

    def __init__(self, owner: Any, name: str, around: Around) -> None:
        self.owner, self.name, self.original = owner, name, getattr(owner, name)
        self.around: Around | None = around
        self.previous = vars(owner).get(name, _ABSENT)
        self.binds = not isinstance(inspect.getattr_static(owner, name, None), staticmethod | classmethod)
        functools.update_wrapper(self, self.original, updated=())
        self._put(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.around(self.original, *args, **kwargs) if self.around else self.original(*args, **kwargs)

    def __get__(self, instance: object, _: type | None = None) -> Any:
        return MethodType(self, instance) if instance is not None and self.binds else self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or pickled model gets its own plain method, and not a wrapper that calls the first model."""
        return getattr, (self.owner, self.name)

    def remove(self) -> None:
        self.around = None
        while (
            isinstance(top := vars(self.owner).get(self.name), Wrapper) and not top.around and top.owner is self.owner
        ):
            self._put(top.previous)

    def _put(self, value: object) -> None:
        if isinstance(self.owner, type) and value is _ABSENT:
            delattr(self.owner, self.name)
        elif isinstance(self.owner, type):
            setattr(self.owner, self.name, value)
        elif value is _ABSENT:  # not through setattr, which modules and their compiled wrappers redirect
            del vars(self.owner)[self.name]
        else:
            vars(self.owner)[self.name] = value

    def __enter__(self) -> "Wrapper":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()
