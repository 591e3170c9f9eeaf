"""The tensors that a running function can reach, each under the dotted path that an adapter would name it by."""

import inspect
from collections.abc import Iterator, Mapping
from types import FrameType

from torch import Tensor
from torch.utils.data import DataLoader

_MOST_ITEMS = 8
_MOST_MEMBERS = 200


def tensors_in(value: object, path: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors up to `depth` steps inside a value, each with the path that leads to it."""
    if isinstance(value, Tensor):
        yield path, value
    elif depth and not inspect.ismodule(value) and not isinstance(value, type):
        for key, member in _members(value)[:_MOST_MEMBERS]:
            if isinstance(key, str | int) and not str(key).startswith("_"):
                yield from tensors_in(member, f"{path}.{key}", depth - 1)


def _members(value: object) -> list[tuple[object, object]]:
    """The items of a container, or the attributes of an object together with a module's buffers."""
    if isinstance(value, tuple | list):
        return list(enumerate(value[:_MOST_ITEMS]))
    if isinstance(value, Mapping):
        return list(value.items())
    attributes = getattr(value, "__dict__", {})
    buffers = attributes.get("_buffers", {})
    return list({**attributes, **buffers}.items())


def argument_tensors(frame: FrameType, role: str, depth: int) -> dict[str, Tensor]:
    """Collect the tensors in a call's arguments, under paths that start with `role`."""
    code = frame.f_code
    tensors: dict[str, Tensor] = {}
    for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        tensors.update(tensors_in(frame.f_locals.get(name), f"{role}.{name}", depth))
    return tensors


def loader_arguments(frame: FrameType) -> list[str]:
    """Name the call's positional arguments that are data loaders."""
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    return [name for name in names if isinstance(frame.f_locals.get(name), DataLoader)]
