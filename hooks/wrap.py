"""The one way to attach: a reversible wrapper around a named callable."""

import functools
import inspect
import weakref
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

    def __init__(self, owner: object, name: str, around: Around) -> None:
        self.owner = owner
        self.name = name
        self.around: Around | None = around
        self.original = getattr(owner, name)
        self.previous: Any = vars(owner).get(name, _ABSENT)
        self.binds = not isinstance(inspect.getattr_static(owner, name, None), staticmethod | classmethod)
        functools.update_wrapper(self, self.original, updated=())
        self._put(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call `around`, or the original once this is removed."""
        around = self.around
        return around(self.original, *args, **kwargs) if around else self.original(*args, **kwargs)

    def __get__(self, instance: object, _: type | None = None) -> Callable[..., Any]:
        return MethodType(self, instance) if instance is not None and self.binds else self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or pickled model gets its own plain method, and not a wrapper that calls the first model."""
        return getattr, (self.owner, self.name)

    def __enter__(self) -> "Wrapper":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def remove(self) -> None:
        """Stop acting at once, and come off as soon as no live wrapper lies on top."""
        self.around = None
        top = vars(self.owner).get(self.name)
        while isinstance(top, Wrapper) and top.owner is self.owner and not top.around:
            self._put(top.previous)
            top = vars(self.owner).get(self.name)

    def bound_to(self, replica: object) -> Callable[..., Any]:
        """This wrapper and those below it, around the method of a shallow copy of the owner."""
        inner = self.previous
        if isinstance(inner, Wrapper):
            inner = inner.bound_to(replica)
        elif inner is _ABSENT:
            inner = inspect.getattr_static(type(replica), self.name).__get__(replica)
        if not self.around:
            return inner
        return functools.update_wrapper(functools.partial(self.around, inner), inner, updated=())

    def _put(self, value: object) -> None:
        if isinstance(self.owner, type) and value is _ABSENT:
            delattr(self.owner, self.name)
        elif isinstance(self.owner, type):
            setattr(self.owner, self.name, value)
        elif value is _ABSENT:  # not through setattr, which modules and their compiled wrappers redirect
            del vars(self.owner)[self.name]
        else:
            vars(self.owner)[self.name] = value


def rebind(replica: object) -> None:
    """Let the wrappers that a shallow copy took over call its own methods, and not those of the original."""
    reference = weakref.ref(replica)  # a cycle would keep each replica's weights until the next garbage collection

    def call(wrapper: Wrapper, /, *args: Any, **kwargs: Any) -> Any:
        return wrapper.bound_to(reference())(*args, **kwargs)

    for name, value in vars(replica).items():
        if isinstance(value, Wrapper):
            vars(replica)[name] = functools.partial(call, value)
