"""Choosing methods by name, and giving each its settings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pc_plugins.errors import InputError, lookup
from pc_plugins.methods.method import Method
from pc_plugins.plugins import registry

ABLATIONS: dict[str, dict[str, object]] = {
    "pc-target": {"beta": 0.0, "prior": False},
    "pc-model": {"beta": 0.0, "target": "uniform"},
    "pc-prior": {"beta": 0.0},
    "pc-share": {"alpha": 0.0},
}
"""Prior correction's terms alone: the target, the model's prior, their ratio, and the group's share."""
TAKEN = (
    "scores",
    "method",
    "methods",
    "val",
    "train",
    "protocol",
    "seed",
    "require",
    "ablation",
    "figures",
    "model",
    "dataset",
)
"""The arguments of `fit` and `compare` themselves."""


def check_setting_names(settings: Mapping[str, object]) -> None:
    """Refuse a setting that would be taken for an argument of the comparison."""
    for key in settings:
        if key in TAKEN:
            raise InputError(f"{key} is not passed on to methods: for a method's own, write METHOD.{key}")


def method_names(methods: str | Sequence[str] | None) -> list[str]:
    """From a list or from `cs,pc`. By default all."""
    names = methods.replace(",", " ").split() if isinstance(methods, str) else methods
    return [name.lower() for name in names or registry.methods()]


def choose_methods(names: Sequence[str], settings: Mapping[str, object]) -> dict[str, Method]:
    """A setting goes to every method that takes it, or as `method.name` to that one. None stands for not given."""
    check_setting_names(settings)
    given = {key: value for key, value in settings.items() if value is not None}
    shared = {key: value for key, value in given.items() if "." not in key}
    chosen = {name: _named(name).with_settings(shared) for name in names}
    for key, value in given.items():
        owner, _, setting = key.rpartition(".")
        if owner and owner not in chosen:
            raise InputError(f"{key} is a setting of {owner}, which is not among the methods: {', '.join(chosen)}")
        addressed = [owner] if owner else list(chosen)
        if not any(chosen[name].parameter(setting) for name in addressed):
            raise InputError(f"{setting} is not a setting of {' or '.join(addressed)}")
        for name in addressed:
            _check_value(chosen[name], setting, value)
        if owner:
            chosen[owner] = chosen[owner].with_settings({setting: value})
    return {name: method.with_settings(ABLATIONS.get(name, {})) for name, method in chosen.items()}


def _named(name: str) -> Method:
    method = lookup("method", registry.methods(), "pc" if name in ABLATIONS else name)
    return replace(method, transductive=False) if name == "pc-share" else method  # without its prior, pc is cs


def _check_value(method: Method, setting: str, value: object) -> None:
    parameter = method.parameter(setting)
    wants_a_number = parameter is not None and parameter.annotation in (float, float | None)
    if (wants_a_number and isinstance(value, str)) or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"{setting} must be a finite number, not {value}")
    if parameter is not None and parameter.annotation is bool and value not in (True, False):
        raise InputError(f"{setting} must be true or false, not {value}")
