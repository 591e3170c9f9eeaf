"""Shims that more than one repo needs. None changes arithmetic."""

import os
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from pc_plugins.hooks.launch import Launch


def cpu_fallback(launch: Launch) -> bool:
    """Whatever is sent to a GPU stays on the CPU.

    Args:
        launch: The run that this shim serves.

    Returns:
        Whether it was needed, which it is only on the CPU.

    Example:
        >>> Adapter("mine", head="net:Net.forward", shims=[cpu_fallback])
    """
    if launch.device != "cpu":
        return False

    def on_cpu(value: object) -> object:
        return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

    def move(to: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return to(*map(on_cpu, args), **{key: on_cpu(value) for key, value in kwargs.items()})

    def load(original: Callable[..., Any], file: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        return original(file, "cpu", *args, **kwargs)

    for owner in "torch:Tensor", "torch.nn:Module":
        launch.sites.wrap(f"{owner}.cuda", lambda _, this, *args, **kwargs: this)
        launch.sites.wrap(f"{owner}.to", move)
    launch.sites.wrap("torch:load", load)
    launch.sites.wrap("torch.cuda:set_device", lambda *args: None)
    launch.sites.enter_context(
        mock.patch.multiple(torch.cuda, FloatTensor=torch.FloatTensor, LongTensor=torch.LongTensor)
    )
    return True


def visible_gpus(launch: Launch) -> None:
    """The repo's hard-coded CUDA_VISIBLE_DEVICES is ignored, and yours is kept.

    Args:
        launch: The run that this shim serves.

    Example:
        >>> Adapter("mine", head="net:Net.forward", shims=[visible_gpus])
    """

    def assign(original: Callable[..., None], environment: object, name: str, value: str) -> None:
        if name != "CUDA_VISIBLE_DEVICES":
            original(environment, name, value)

    launch.sites.wrap(f"os:{type(os.environ).__name__}.__setitem__", assign)
