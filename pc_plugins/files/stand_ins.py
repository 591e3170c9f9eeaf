"""Loading .pt files under `weights_only`. No class or function that a file names is imported or called."""

import pickle
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pc_plugins.errors import InputError, some


class StandIn:
    """Takes the place of a pickled object, and only keeps what it would have been made from."""

    name: str
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: object) -> "StandIn":
        """Pickle does not always call `__init__`."""
        self = super().__new__(cls)
        self.arguments = arguments
        return self

    def __setstate__(self, state: object) -> None:
        self.state = state

    def as_array(self) -> np.ndarray | None:
        """The NumPy array or scalar of numbers or text that this stands for, if any, made from its bytes."""
        if re.fullmatch(r"numpy\._?core\.multiarray\._reconstruct", self.name):
            _, shape, dtype, fortran_order, content = self.state
        elif re.fullmatch(r"numpy\._?core\.multiarray\.scalar", self.name):
            dtype, content = self.arguments
            shape, fortran_order = (), False
        else:
            return None
        code = dtype.arguments[0]
        if isinstance(content, list) and all(isinstance(item, str) for item in content):  # as pandas keeps text
            return np.array(content, dtype=str).reshape(shape)
        if not isinstance(content, bytes) or not re.fullmatch(r"[biufSU]\d+", code):
            return None
        byte_order = dtype.state[1]
        values = np.frombuffer(bytearray(content), byte_order + code)
        return values.reshape(shape, order="F" if fortran_order else "C")


def load_pt(path: Path, stand_ins: bool = False) -> object:
    """A .pt file of tensors and plain values. Any other object is refused, or with `stand_ins` becomes a `StandIn`."""
    is_zip = zipfile.is_zipfile(path)
    names: list[str] = []
    try:
        if is_zip:
            names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
        with torch.serialization.safe_globals([(_stand_in(name), name) for name in names if stand_ins]):
            return torch.load(path, "cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError as error:
        names = names or re.findall(r"GLOBAL (\S+)", str(error))
        what = f"pickled objects ({some(names)})" if names else "pickled objects"
        raise InputError(
            f"it holds {what}, which are never loaded: save only tensors, lists and dicts, with torch.save's defaults"
        ) from None


def _stand_in(name: str) -> Callable[..., object]:
    if name == "collections.defaultdict":
        return lambda *_: {}
    return type("StandIn", (StandIn,), {"name": name})
