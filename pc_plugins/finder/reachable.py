"""What a call can reach, each under the dotted path that an adapter would name it by."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

_MOST_ITEMS = 8
_MOST_MEMBERS = 200
_MOST_VALUES = 2_000_000


def values_in(value: object, path: str, depth: int) -> Iterator[tuple[str, object]]:
    """Yield a value and whatever is up to `depth` steps inside it, each with its path."""
    yield path, value
    is_leaf = isinstance(value, Tensor | np.ndarray | str | type) or inspect.ismodule(value)
    if depth and not is_leaf:
        for key, member in _members(value)[:_MOST_MEMBERS]:
            if isinstance(key, int) or (isinstance(key, str) and key.isidentifier() and not key.startswith("__")):
                yield from values_in(member, f"{path}.{key}", depth - 1)


def _members(value: object) -> list[tuple[object, object]]:
    """The items of a container, or the attributes of an object together with a module's parts."""
    if isinstance(value, tuple | list):
        return list(enumerate(value)) if len(value) <= _MOST_ITEMS else []
    if isinstance(value, Mapping):
        return [(key, member) for key, member in value.items() if isinstance(key, str)]
    attributes = dict(getattr(value, "__dict__", {}))
    if isinstance(value, torch.nn.Module):
        parts = [attributes[kind] for kind in ("_buffers", "_parameters", "_modules") if kind in attributes]
        attributes = {key: member for part in [attributes, *parts] for key, member in part.items() if key[0] != "_"}
    return list(attributes.items())


def as_number(value: object) -> float | None:
    """A real number of any type, or None."""
    if isinstance(value, Tensor | np.ndarray) and value.ndim <= 1 and value.reshape(-1).shape == (1,):
        value = value.item()
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    return float(value) if is_number else None  # type: ignore[arg-type]


def as_vector(value: object) -> Tensor | None:
    """A copy on the CPU of anything that is a list of numbers, but for dimensions of size 1."""
    if isinstance(value, list | tuple | range) and 1 < len(value) <= _MOST_VALUES:
        are_numbers = all(isinstance(item, int | np.integer) for item in value)
        return torch.tensor(np.asarray(value, dtype=np.int64)) if are_numbers else None
    if not isinstance(value, Tensor | np.ndarray) or not 0 < max(value.shape, default=0) <= _MOST_VALUES:
        return None
    if np.prod(value.shape) != max(value.shape):
        return None
    if isinstance(value, Tensor):
        return None if value.is_meta or value.is_sparse else value.detach().flatten().to("cpu", copy=True)
    return (
        torch.tensor(value.ravel().astype(_NUMPY_TYPES[value.dtype.kind])) if value.dtype.kind in _NUMPY_TYPES else None
    )


_NUMPY_TYPES = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float32}


@dataclass
class Surroundings:
    """The small things that a call can reach, by path."""

    numbers: dict[str, float] = field(default_factory=dict)
    vectors: dict[str, Tensor] = field(default_factory=dict)
    addresses: dict[str, int] = field(default_factory=dict)
    """Where each vector that is a tensor lies, which tells it from an equal one."""
    loaders: dict[str, object] = field(default_factory=dict)

    @classmethod
    def of(cls, arguments: Mapping[str, Any], role: str, depth: int) -> "Surroundings":
        """Look through a call's arguments."""
        found = cls()
        for name, argument in arguments.items():
            for path, value in values_in(argument, f"{role}.{name}", depth):
                number = as_number(value)
                vector = as_vector(value)
                if number is not None:
                    found.numbers[path] = number
                if vector is not None:
                    found.vectors[path] = vector
                    found.addresses[path] = value.data_ptr() if isinstance(value, Tensor) else 0
            if isinstance(argument, DataLoader | list):
                found.loaders[f"{role}.{name}"] = argument
        return found
