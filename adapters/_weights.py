"""Files of weights load whole or are refused. The scripts themselves skip whatever does not match."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from torch import Size, Tensor, nn

from pc_plugins import InputError, Launch, load_checkpoint, load_reports

_WRAPPERS = "model", "state_dict", "model_state_dict", "module", "_orig_mod"
"""What training code puts around a state dict, as a key or as a prefix of every key."""
_KEYS_SHOWN = 6


def read_state(path: str | Path) -> dict[str, Tensor]:
    """The state dict in a file, without the wrappers around it."""
    state = _unwrapped(load_checkpoint(path))
    if not isinstance(state, Mapping) or not state or not all(isinstance(value, Tensor) for value in state.values()):
        raise InputError(f"{path} holds no state dict, either alone or under one of the keys {', '.join(_WRAPPERS)}")
    return dict(state)


def _unwrapped(state: Any) -> Any:
    if not isinstance(state, Mapping) or not state:
        return state
    for name in _WRAPPERS:
        if isinstance(state.get(name), Mapping):
            return _unwrapped(state[name])
        if all(str(key).startswith(f"{name}.") for key in state):
            return _unwrapped({key.removeprefix(f"{name}."): value for key, value in state.items()})
    return state


def check_fit(
    path: str | Path, state: Mapping[str, Tensor], model: nn.Module, spare: Sequence[str] = (), advice: str = ""
) -> None:
    """Refuse a file unless it has the model's keys and shapes. Keys that match a `spare` pattern do not count."""

    def shapes(tensors: Mapping[str, Tensor]) -> dict[str, Size]:
        needed = [key for key in tensors if not any(fnmatchcase(key, pattern) for pattern in spare)]
        return {key: tensors[key].shape for key in needed if not key.endswith(".num_batches_tracked")}

    found = shapes(state)
    wanted = shapes(model.state_dict())
    reshaped = [key for key in wanted if key in found and found[key] != wanted[key]]
    faults = {
        "it lacks": [key for key in wanted if key not in found],
        "the model has no place for": [key for key in found if key not in wanted],
        "the shape differs for": [f"{key} ({list(found[key])}, not {list(wanted[key])})" for key in reshaped],
    }
    clauses = [f"{fault} {_listed(keys)}" for fault, keys in faults.items() if keys]
    if clauses:
        raise InputError(f"{path} does not fit {type(model).__name__}: {'; '.join(clauses)}. {advice}".strip())


def _listed(keys: list[str]) -> str:
    shown = ", ".join(keys[:_KEYS_SHOWN])
    return shown if len(keys) <= _KEYS_SHOWN else f"{shown} and {len(keys) - _KEYS_SHOWN} more"


def beside_checkpoint(launch: Launch, name: str) -> Path | None:
    """A file in the results folder that the run's checkpoint is from, if it is still there."""
    checkpoint = Path(launch.record.get("checkpoint", ""))
    for kept, folder in ("weights.safetensors", checkpoint.parent), ("psvma/best_model.pth", checkpoint.parent.parent):
        if checkpoint.match(kept) and (folder / name).is_file():
            return folder / name
    return None


def recorded_with_checkpoint(launch: Launch) -> dict[str, Any]:
    """The record of the run that left the checkpoint, or an empty one. Weights alone do not hold its settings."""
    report = beside_checkpoint(launch, "report.json")
    return load_reports(report)[0].run if report else {}


def serve(launch: Launch, name: str, content: Callable[[], object]) -> None:
    """Let the script's `torch.load` of this file give `content()`."""

    def load(original: Callable[..., object], file: object, *args: object, **kwargs: object) -> object:
        return content() if file == name else original(file, *args, **kwargs)

    launch.sites.wrap("torch:load", load)


class LoadCheck:
    """Checks the model of a class into which the script next loads weights, once `expect` has been called."""

    def __init__(self, launch: Launch, model_class: str) -> None:
        self.passed = False
        self._check: Callable[[nn.Module], None] | None = None
        launch.sites.wrap(f"{model_class}.load_state_dict", self._load)

    def expect(self, check: Callable[[nn.Module], None]) -> None:
        """The script has read a file, and `check(model)` raises unless that fits."""
        self._check = check

    def _load(self, original: Callable[..., object], model: nn.Module, *args: object, **kwargs: object) -> object:
        if self._check:
            self._check(model)
            self._check = None
            self.passed = True
        return original(model, *args, **kwargs)
