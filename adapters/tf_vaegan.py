"""TF-VAEGAN (Narayan et al. 2020): github.com/akshitac8/tfvaegan."""

import os
import re
import shlex
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from pc_plugins import Adapter, InputError, Launch, cpu_fallback, hookimpl, visible_gpus

from ._generative import generative


@hookimpl
def pc_adapters() -> list[Adapter]:
    """Its head reads features joined with the outputs of the decoder `netDec`."""
    shims = [cpu_fallback, visible_gpus, launcher, local_packages, one_element_scalars]
    module = "classifiers.classifier_images"
    head = "LINEAR_LOGSOFTMAX_CLASSIFIER"
    return [generative("tf-vaegan", module, head, "datasets.image_util", "netDec", shims)]


def _refuse_video(script: Path | None) -> None:
    if script and script.name == "train_actions.py":
        raise InputError(
            "train_actions.py cannot be compared: it picks a seen or an unseen classifier by each sample's true group, "
            "so it has no scores over all classes. As published it also stops at `import util`, which the repo lacks"
        )


def launcher(launch: Launch) -> None:
    """The command that scripts/run_*.py give to os.system runs in this process, with your arguments appended."""
    _refuse_video(launch.script)

    def system(original: Callable[[str], int], command: str) -> int:
        words = shlex.split(command.replace("\\\n", ""))
        variables = list(takewhile(re.compile(r"\w+=").match, words))
        program, *args = words[len(variables) :] or [""]
        if not Path(program).name.startswith("python") or not args or not args[0].endswith(".py"):
            return original(command)
        for variable in variables:
            name, _, value = variable.partition("=")
            os.environ[name] = value
        script = launch.root / args[0]
        _refuse_video(script)
        launch.execute(script, args[1:] + launch.args)
        return 0

    launch.sites.wrap("os:system", system)


def local_packages(launch: Launch) -> None:
    """The repo's folders, which lack __init__.py, are not hidden by installed packages such as `datasets`."""
    for name in "datasets", "classifiers", "networks":
        if any((launch.root / name).glob("*.py")):
            package = ModuleType(name)
            package.__path__ = [str(launch.root / name)]
            launch.stand_in(name, package)


def one_element_scalars(launch: Launch) -> None:
    """As in torch 0.3, a loss can be read as `.data[0]`, and its `backward` takes a gradient of shape [1]."""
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
