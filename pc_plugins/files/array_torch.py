"""PyTorch's .pt files, with their tuples and lists of batches, and safetensors files."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import safetensors
import torch
from torch import Tensor

from pc_plugins.files.entries import Entry, Lazy, Unreadable, loaded, past_limit
from pc_plugins.files.stand_ins import StandIn, load_pt

_UNLIKE = Unreadable("is a list whose items differ in length or in type: save it as one tensor, or a list of strings")


def read_pt(path: Path) -> Entry:
    """What `torch.save` wrote."""
    content = load_pt(path, stand_ins=True)
    if isinstance(content, Mapping):
        return {str(name): _entry(value) for name, value in content.items()}
    return _entry(content, may_be_record=True)


def read_safetensors(path: Path) -> Entry:
    """The tensors of a safetensors file, and the `kind` in its metadata."""

    def get(name: str) -> Tensor:
        return safetensors.safe_open(path, "pt").get_tensor(name)

    file = safetensors.safe_open(path, "pt")
    arrays: dict[str, Entry] = {}
    for name in file.keys():  # noqa: SIM118 - not a dict
        arrays[name] = _lazy(file.get_slice(name).get_shape(), partial(get, name))
    metadata = file.metadata() or {}
    if "kind" in metadata:
        arrays["kind"] = np.array(metadata["kind"])
    return arrays


def _lazy(shape: Sequence[int], get: Callable[[], Tensor]) -> Lazy:
    """The tensor `get()`, which is asked for again for each piece."""

    def read(*index: slice) -> np.ndarray:
        piece = get().detach()[index]
        if piece.is_quantized:
            piece = piece.dequantize()
        if piece.is_floating_point() and piece.itemsize < 4 and piece.dtype != torch.float16:  # NumPy lacks these
            piece = piece.float()
        return piece.numpy(force=True)

    return Lazy(tuple(shape), read)


def _entry(value: object, may_be_record: bool = False) -> Entry:
    """With `may_be_record`, a tuple is a row of fields, such as (predictions, labels), even if they look alike."""
    if isinstance(value, Tensor):
        if value.is_nested or value.is_meta:
            return Unreadable("is a nested or meta tensor: save a plain one")
        return _lazy(value.shape, cache(value.to_dense))
    if isinstance(value, str | bytes | int | float):
        return np.asarray(value)
    if isinstance(value, Mapping):
        if not all(isinstance(name, str) for name in value):
            return Unreadable("is a dict whose keys are not names: save a tensor or a list")
        return {name: _entry(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return _from_sequence(value, may_be_record)
    array = value.as_array() if isinstance(value, StandIn) else None
    if array is not None:
        return array
    what = "None" if value is None else f"a pickled {getattr(value, 'name', type(value).__name__)}"
    return Unreadable(f"is {what}, not an array: save a tensor, or a list of numbers or strings")


def _from_sequence(values: list | tuple, may_be_record: bool) -> Entry:
    types = _leaf_types(values)
    is_plain = types <= {bool, int, float} or types == {str}
    if is_plain:
        try:
            return np.asarray(values)
        except ValueError:
            if not may_be_record:
                return _UNLIKE
    items = [_entry(value, may_be_record=isinstance(values, list)) for value in values]
    fields = {f"item {number}": item for number, item in enumerate(items, 1)}
    is_ragged = is_plain and not isinstance(items[0], dict)
    if may_be_record and (is_ragged or isinstance(values, tuple)):
        return fields
    joined = _joined(items)
    has_arrays = bool(types & {Tensor, dict, StandIn})
    return fields if joined is _UNLIKE and (may_be_record or has_arrays) else joined


def _leaf_types(values: list | tuple) -> set[type]:
    """The types of what is in nested lists."""
    types = set(map(type, values))
    for value in values if types & {list, tuple} else ():
        if isinstance(value, list | tuple):
            types |= _leaf_types(value)
    return {StandIn if issubclass(kind, StandIn) else kind for kind in types - {list, tuple}}


def _joined(items: list[Entry]) -> Entry:
    """Batches or samples as one array. Records of them are joined field by field."""
    records = [item for item in items if isinstance(item, dict)]
    if len(records) == len(items) and all(record.keys() == records[0].keys() for record in records):
        if "epoch" in records[0]:
            return Unreadable("is a list of epochs, not of batches: save the one to compare")
        return {name: _joined([record[name] for record in records]) for name in records[0]}
    if all(isinstance(item, Unreadable) for item in items):
        return items[0]
    shapes = [item.shape for item in items if isinstance(item, np.ndarray | Lazy)]
    if len(shapes) < len(items) or len({shape[1:] for shape in shapes}) > 1:
        return _UNLIKE
    refusal = past_limit((sum(shape[0] if shape else 1 for shape in shapes), *shapes[0][1:]))
    if refusal:
        return refusal

    parts = [np.atleast_1d(np.asarray(loaded(item))) for item in items]
    kinds = {part.dtype.kind for part in parts}
    if len(kinds) > 1:
        return _UNLIKE
    # Vectors of real numbers, all of one length, are the rows of single samples. Other vectors are batches of labels.
    are_rows = kinds == {"f"} and len(set(shapes)) == 1 and len(shapes[0]) == 1 and shapes[0][0] > 1
    return np.stack(parts) if are_rows else np.concatenate(parts)
