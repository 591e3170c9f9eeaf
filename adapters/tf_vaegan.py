"""TF-VAEGAN (Narayan et al. 2020): github.com/akshitac8/tfvaegan."""

import os
import re
import shlex
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from types import ModuleType

from pc_plugins import Adapter, InputError, Launch, cpu_fallback, hookimpl, one_element_scalars, visible_gpus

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
