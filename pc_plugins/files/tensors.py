"""Corrections and weights on disk: safetensors, with one versioned JSON record in the metadata."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.files.contents import true_suffix
from pc_plugins.files.disk import PathLike, check_version, reading, writing
from pc_plugins.files.plain import plain
from pc_plugins.files.stand_ins import load_pt
from pc_plugins.methods.correction import Correction

FORMATS = {"correction": 2}
"""Every other kind of file has format 1. A correction of format 1 only lacks fields that have defaults."""


def write_tensors(path: Path, what: str, tensors: Mapping[str, Tensor], record: Mapping[str, object]) -> None:
    """Write tensors and a record. `what` is the kind of file, so that one kind is never taken for another."""
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"pc_plugins": json.dumps({"format": FORMATS.get(what, 1), "what": what, **record})}
    path.write_bytes(safetensors.torch.save(on_cpu, metadata))


def read_tensors(path: Path, what: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the record of a file that `write_tensors` wrote with the same `what`."""
    metadata = safetensors.safe_open(path, "pt").metadata() if true_suffix(path) == ".safetensors" else None
    record = json.loads((metadata or {}).get("pc_plugins", "{}"))
    if record.pop("what", None) != what:
        raise InputError(f"this is not a {what} file written by pc-plugins")
    version = record.pop("format")
    if version != 1:
        check_version(version, FORMATS.get(what, 1), what)
    return safetensors.torch.load_file(path), record


def is_our_tensor_file(path: Path) -> bool:
    """Whether `write_tensors` wrote this file."""
    try:
        return "pc_plugins" in (safetensors.safe_open(path, "pt").metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return False


def fingerprint(tensors: Mapping[str, Tensor]) -> str:
    """A few characters that tell one model's weights from another's."""
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(
            tensors[name].detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data, checksum
        )
    return f"{checksum:08x}"


def save_correction(correction: Correction, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a correction as a safetensors file, with its method, its settings and what it was fitted on.

    Args:
        correction: The correction to save.
        path: The file to write.
        overwrite: Whether to replace a file that exists.

    Raises:
        InputError: If the file exists and `overwrite` is false, or the correction is of a subclass with a map of
            its own, which a file cannot hold.

    Example:
        >>> save_correction(fit("pc", load_scores("val.npz")), "correction.safetensors")
    """
    correction.check_affine("saved")
    record = {
        "method": correction.method,
        "scale": float(correction.scale),
        "reads_features": correction.reads_features,
        "temperature": correction.temperature,
        "class_names": correction.class_names,
        "settings": plain(correction.settings),
        "fitted_on": plain(correction.fitted_on),
    }
    if correction.prompt_digests:
        record["prompt_digests"] = correction.prompt_digests
    with writing(path, overwrite) as temporary:
        write_tensors(temporary, "correction", correction.tensors(), record)


def load_correction(path: PathLike) -> Correction:
    """Read a correction that `save_correction` or a command wrote.

    Args:
        path: The safetensors file.

    Returns:
        The correction, on the CPU.

    Raises:
        InputError: If the file is missing, is damaged or holds something else.

    Example:
        >>> correction = load_correction("correction.safetensors")
        >>> predictions = correction(logits).argmax(1)
    """
    with reading(path) as path:
        tensors, fields = read_tensors(path, "correction")
        fields.update(tensors)
        for name in "class_names", "prompt_digests":
            if fields.get(name):
                fields[name] = tuple(fields[name])
        return Correction(**fields)


def load_weights(path: PathLike) -> dict[str, dict[str, Tensor]]:
    """Read the weights that `run` kept.

    Args:
        path: The file `weights.safetensors` in the folder of a run.

    Returns:
        A state dict for each module that the adapter names, on the CPU.

    Raises:
        InputError: If the file is missing, is damaged or holds something else.

    Example:
        >>> weights = load_weights("out/weights.safetensors")
        >>> model.load_state_dict(weights["model"])
    """
    modules: dict[str, dict[str, Tensor]] = {}
    with reading(path) as path:
        tensors, _ = read_tensors(path, "weights")
        for key, tensor in tensors.items():
            module, _dot, name = key.partition(".")
            modules.setdefault(module, {})[name] = tensor
    return modules


def load_checkpoint(path: PathLike) -> Any:
    """Read someone else's weights without unpickling any object.

    Args:
        path: A safetensors file, or one that `torch.save` wrote.

    Returns:
        What the file holds, which is usually a state dict, on the CPU.

    Raises:
        InputError: If the file is missing, is damaged, or holds more than tensors and plain values.

    Example:
        >>> backbone.load_state_dict(load_checkpoint("vit.pth"))
    """
    with reading(path) as path:
        suffix = true_suffix(path)
        if suffix not in (".pt", ".pth", ".safetensors"):
            raise InputError("this is not a checkpoint: give a safetensors file, or one that torch.save wrote")
        return safetensors.torch.load_file(path) if suffix == ".safetensors" else load_pt(path)
