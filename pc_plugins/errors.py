"""The errors that users see. The command line prints their message and exits with status 2."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class Error(Exception):
    """The base of every error that pc-plugins raises on purpose. Its message names the cause.

    Example:
        >>> try:
        ...     report = compare("scores.npz")
        ... except Error as error:
        ...     print(error)
    """


class InputError(Error, ValueError):
    """A file, an array or an option cannot be used.

    Example:
        >>> raise InputError("--set data=DIR must name a folder")
    """


class NotApplicable(InputError):
    """A method cannot be fitted on what it was given. A comparison that did not ask for it by name leaves it out.

    Example:
        >>> raise NotApplicable("knn needs features")
    """


class PatchError(Error, RuntimeError):
    """A model or script does not behave as its patch or its adapter declares.

    Example:
        >>> with pytest.raises(PatchError), patch(model, correction):
        ...     model.encode_image(images)  # never reaches the patched forward()
    """


class PluginError(Error, RuntimeError):
    """A plugin cannot be loaded, fails, or returns what its hook does not allow.

    Example:
        >>> with pytest.raises(PluginError):
        ...     register("absent.py")
    """


def some(items: Iterable[object], limit: int = 8) -> str:
    """List items in a message without flooding it."""
    names = [str(item) for item in items]
    listed = ", ".join(names[:limit])
    return listed if len(names) <= limit else f"{listed} and {len(names) - limit} more"


def lookup(what: str, known: Mapping[str, T], name: str) -> T:
    """`known[name]`, or a message that lists the choices."""
    if name not in known:
        raise InputError(f"there is no {what} {name!r}: choose from {some(known, 20)}")
    return known[name]


@contextmanager
def blaming(culprit: str, code: object = None) -> Iterator[None]:
    """Name the plugin in whatever goes wrong in its `code`. If that is our own, it is a fault of ours."""
    try:
        yield
    except (InputError, PatchError):
        raise
    except Exception as error:
        if str(getattr(code, "__module__", "")).partition(".")[0] == __package__:
            raise
        raise PluginError(f"{culprit} failed: {type(error).__name__}: {error}") from error
