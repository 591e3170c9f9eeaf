"""The built-in shims by name, and the errors that call for them."""

import re
from collections.abc import Callable

from pc_plugins.errors import InputError, lookup
from pc_plugins.hooks import shims
from pc_plugins.hooks.launch import Shim
from pc_plugins.hooks.unused_imports import unused_imports

_PLAIN: dict[str, Shim] = {
    shim.__name__: shim
    for shim in (
        shims.cpu_fallback,
        shims.visible_gpus,
        shims.one_element_scalars,
        shims.scheduler_verbose,
        shims.pickled_checkpoints,
    )
}
_SYMPTOMS = {
    r"grad_output\[0\] has a shape of torch.Size\(\[1\]\)|invalid index of a 0-dim tensor": "one_element_scalars",
    r"(LR|Scheduler|Plateau|Restarts)\.__init__\(\) (takes from|got an unexpected .* 'verbose')": "scheduler_verbose",
    r"Found no NVIDIA driver|not compiled with CUDA|No CUDA GPUs|deserialize object on a CUDA device": "cpu_fallback",
}


def named_shim(shim: Shim | str) -> Shim:
    """The shim itself, or the one that `--shim` spells so."""
    if not isinstance(shim, str):
        return shim
    name, packages = _parsed(shim)
    known: dict[str, Callable[..., object]] = {**_PLAIN, "unused_imports": unused_imports}
    lookup("shim", known, name)
    if (name == "unused_imports") != bool(packages):
        raise InputError("unused_imports, and no other shim, takes packages: write unused_imports=tensorflow,gdown")
    return unused_imports(*packages) if packages else _PLAIN[name]


def shim_source(shim: str) -> str:
    """How an adapter's file spells it."""
    name, packages = _parsed(shim)
    arguments = ", ".join(f'"{package}"' for package in packages)
    return ".".join(["pc_plugins", name]) + (f"({arguments})" if packages else "")


def _parsed(shim: str) -> tuple[str, list[str]]:
    name, _, packages = shim.partition("=")
    return name.strip().replace("-", "_"), packages.replace(",", " ").split()


def advice_for(error: BaseException) -> str | None:
    """Which shim may mend a script's error, if any."""
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        return f"install {error.name} or, if the script never uses it, add --shim unused_imports={error.name}"
    if "Weights only load failed" in str(error):
        return (
            "the checkpoint holds objects, and loading it can run code: if you trust it, add --shim pickled_checkpoints"
        )
    needed = (name for symptom, name in _SYMPTOMS.items() if re.search(symptom, str(error)))
    return next((f"this is old code that needs --shim {name}" for name in needed), None)
