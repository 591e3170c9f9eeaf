"""Corrections and weights on disk: safetensors, with one versioned JSON record in the metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.files.disk import PathLike, check_version, reading, writing
from pc_plugins.methods.correction import Correction

FORMAT = 1


def write_tensors(path: Path, what: str, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    """`what` says which kind of file this is, so that one kind is never taken for another."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"pc_plugins": json.dumps({"format": FORMAT, "what": what, **record})}
    path.write_bytes(safetensors.torch.save(plain, metadata))


def read_tensors(path: Path, what: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    record = json.loads((safetensors.safe_open(path, "pt").metadata() or {}).get("pc_plugins", "{}"))
    if record.pop("what", None) != what:
        raise InputError(f"this is not a {what} file written by pc-plugins")
    check_version(record.pop("format"), FORMAT, what)
    return safetensors.torch.load_file(path), record


def save_correction(correction: Correction, path: PathLike, *, overwrite: bool = False) -> None:
    record = {key: getattr(correction, key) for key in ("method", "scale", "class_names")}
    record |= {"settings": dict(correction.settings), "fitted_on": dict(correction.fitted_on)}
    with writing(path, overwrite) as temporary:
        write_tensors(temporary, "correction", correction.tensors(), record)


def load_correction(path: PathLike) -> Correction:
    with reading(path) as path:
        tensors, record = read_tensors(path, "correction")
        record.update(tensors, class_names=record["class_names"] and tuple(record["class_names"]))
        return Correction(**record)


def load_weights(path: PathLike) -> dict[str, dict[str, Tensor]]:
    """The weights that `run` kept: a state dict for each module that the adapter names."""
    modules: dict[str, dict[str, Tensor]] = {}
    with reading(path) as path:
        for key, tensor in read_tensors(path, "weights")[0].items():
            module, _, name = key.partition(".")
            modules.setdefault(module, {})[name] = tensor
    return modules
