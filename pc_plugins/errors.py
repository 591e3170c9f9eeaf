"""The errors that users see. The command line prints their message and exits with status 2."""

from collections.abc import Iterable


class Error(Exception):
    """Base of every error that pc-plugins raises on purpose."""


class InputError(Error, ValueError):
    """A file, an array or an option cannot be used."""


class PatchError(Error, RuntimeError):
    """A model or script does not behave as its adapter declares."""


class PluginError(Error, RuntimeError):
    """A plugin cannot be loaded."""


def some(items: Iterable[object], limit: int = 8) -> str:
    """List items in a message without flooding it."""
    names = [str(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
