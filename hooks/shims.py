"""Shims that more than one repo needs. None changes arithmetic."""

import inspect
import os
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch.optim import lr_scheduler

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


def one_element_scalars(launch: Launch) -> None:
    """As in torch 0.3, a loss can be read as `.data[0]`, and its `backward` takes a gradient of shape [1].

    Args:
        launch: The run that this shim serves.

    Example:
        >>> Adapter("mine", head="net:Net.forward", shims=[one_element_scalars])
    """
    data: Any = torch.Tensor.data

    def get(tensor: torch.Tensor) -> torch.Tensor:
        is_loss = tensor.ndim == 0 and not tensor.is_leaf
        return data.__get__(tensor).reshape(1) if is_loss else data.__get__(tensor)

    def backward(
        original: Callable[..., None],
        tensor: torch.Tensor,
        gradient: torch.Tensor | None = None,
        *args: object,
        **kwargs: object,
    ) -> None:
        original(tensor, gradient if gradient is None else gradient.reshape(tensor.shape), *args, **kwargs)

    launch.sites.enter_context(mock.patch.object(torch.Tensor, "data", property(get, data.__set__)))
    launch.sites.wrap("torch:Tensor.backward", backward)


def scheduler_verbose(launch: Launch) -> None:
    """Learning-rate schedulers take the argument `verbose` again, and ignore it.

    Args:
        launch: The run that this shim serves.

    Example:
        >>> Adapter("mine", head="net:Net.forward", shims=[scheduler_verbose])
    """

    def construct(original: Callable[..., None], *args: object, verbose: bool = False, **kwargs: object) -> None:
        most = len(inspect.signature(original).parameters)
        original(*(args[:most] if len(args) == most + 1 else args), **kwargs)  # it used to come last

    for name, scheduler in vars(lr_scheduler).items():
        if (
            isinstance(scheduler, type)
            and issubclass(scheduler, lr_scheduler.LRScheduler)
            and "__init__" in vars(scheduler)
        ):
            launch.sites.wrap(f"torch.optim.lr_scheduler:{name}.__init__", construct)


def pickled_checkpoints(launch: Launch) -> None:
    """The script's `torch.load` unpickles any object, as before torch 2.6. A checkpoint can then run code.

    No built-in adapter or draft includes it. It is for checkpoints that you trust.

    Args:
        launch: The run that this shim serves.

    Example:
        >>> run("train.py", shims=[pickled_checkpoints])
    """

    def load(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        return original(*args, **{"weights_only": False, **kwargs})

    launch.sites.wrap("torch:load", load)
