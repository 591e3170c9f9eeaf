"""A generator's state on disk, from which an interrupted run goes on."""

import hashlib
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from pc_plugins.errors import InputError
from pc_plugins.files.disk import reading, writing
from pc_plugins.files.task import Task
from pc_plugins.files.tensors import read_tensors, write_tensors
from pc_plugins.machine import progress
from pc_plugins.training.recipe import Recipe

SETTINGS = ("generator", "seed", "centred", "hidden", "generator_rate", "generator_batch")


class Checkpoint:
    def __init__(
        self,
        path: Path | None,
        network: nn.Module,
        optimisers: Sequence[torch.optim.Optimizer],
        task: Task,
        recipe: Recipe,
    ) -> None:
        self.path, self.network, self.optimisers, self.recipe = path, network, optimisers, recipe
        data = hashlib.sha256()
        for tensor in task.features, task.labels, task.attributes:
            data.update(tensor.contiguous().cpu().numpy().data)
        self.made_with = {key: getattr(recipe, key) for key in SETTINGS} | {"data": data.hexdigest()}

    def epochs(self, overwrite: bool) -> Iterator[int]:
        """Those that remain. The state is saved between them, in about a twentieth of the time."""
        first, last, due = self._restore(overwrite), self.recipe.generator_epochs, 0.0
        for epoch in progress(
            range(first, last), last - first, f"{self.path.stem if self.path else 'generator'} epochs"
        ):
            yield epoch
            if self.path and ((started := time.monotonic()) > due or epoch == last - 1):
                with writing(self.path, overwrite=True) as temporary:
                    write_tensors(temporary, "generator", self._state(), {"epochs": epoch + 1, **self.made_with})
                due = started + 20 * (time.monotonic() - started)

    def _state(self) -> dict[str, Tensor]:
        return dict(self.network.state_dict()) | {
            f"adam/{which}/{index}/{key}": value
            for which, optimiser in enumerate(self.optimisers)
            for index, moments in optimiser.state_dict()["state"].items()
            for key, value in moments.items()
        }

    def _restore(self, overwrite: bool) -> int:
        if not self.path or not self.path.exists():
            return 0
        with reading(self.path) as path:
            tensors, record = read_tensors(path, "generator")
            other = [key for key, value in self.made_with.items() if record[key] != value]
            if other := other + ["generator_epochs"] * (record["epochs"] > self.recipe.generator_epochs):
                if overwrite:
                    return 0
                raise InputError(f"it was trained with other {', '.join(other)}: choose another --out, or give --force")
        self.network.load_state_dict({key: value for key, value in tensors.items() if "/" not in key})
        states = [optimiser.state_dict() for optimiser in self.optimisers]
        for name in (name for name in tensors if "/" in name):
            _, which, index, key = name.split("/")
            states[int(which)]["state"].setdefault(int(index), {})[key] = tensors[name]
        for optimiser, state in zip(self.optimisers, states, strict=True):
            optimiser.load_state_dict(state)
        print(f"pc-plugins: resuming {self.path.name} after epoch {record['epochs']}", file=sys.stderr)
        return int(record["epochs"])
