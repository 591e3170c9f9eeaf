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

SETTINGS = ("generator", "seed", "centred", "hidden", "most_noise", "generator_rate", "generator_batch")


def _data_digest(task: Task) -> str:
    digest = hashlib.sha256()
    for tensor in task.features, task.labels, task.attributes:
        digest.update(tensor.contiguous().cpu().numpy().data)
    return digest.hexdigest()


class Checkpoint:
    """Saves and restores a network and its optimisers. Without a path, it only counts the epochs."""

    def __init__(
        self,
        path: Path | None,
        network: nn.Module,
        optimisers: Sequence[torch.optim.Optimizer],
        task: Task,
        recipe: Recipe,
    ) -> None:
        self.path = path
        self.network = network
        self.optimisers = optimisers
        self.recipe = recipe
        self.made_with = {key: getattr(recipe, key) for key in SETTINGS}
        self.made_with["data"] = _data_digest(task)

    def epochs(self, overwrite: bool) -> Iterator[int]:
        """Yield the epochs that remain. The state is saved between them, in about a twentieth of the time."""
        total = self.recipe.generator_epochs
        remaining = range(self._restore(overwrite), total)
        name = self.path.stem if self.path else "generator"
        due = 0.0
        for epoch in progress(remaining, len(remaining), f"{name} epochs"):
            yield epoch
            done = epoch + 1
            started = time.monotonic()
            if self.path and (started > due or done == total):
                self._save(self.path, done)
                due = started + 20 * (time.monotonic() - started)

    def _save(self, path: Path, epochs_done: int) -> None:
        tensors = dict(self.network.state_dict())
        for which, optimiser in enumerate(self.optimisers):
            for index, moments in optimiser.state_dict()["state"].items():
                for key, value in moments.items():
                    tensors[f"adam/{which}/{index}/{key}"] = value
        with writing(path, overwrite=True) as temporary:
            write_tensors(temporary, "generator", tensors, {"epochs": epochs_done, **self.made_with})

    def _restore(self, overwrite: bool) -> int:
        """Load the saved state, if there is one that fits. Returns the number of epochs that it has had."""
        if not self.path or not self.path.exists():
            return 0
        with reading(self.path) as path:
            tensors, record = read_tensors(path, "generator")
            record = {"most_noise": Recipe.most_noise} | record  # version 0.1 had no such setting
            differing = [key for key, value in self.made_with.items() if record[key] != value]
            if record["epochs"] > self.recipe.generator_epochs:
                differing.append("generator_epochs")
            if differing:
                if overwrite:
                    return 0
                raise InputError(
                    f"it was trained with other {', '.join(differing)}: choose another --out, or give --force"
                )
        self._load(tensors)
        print(f"pc-plugins: resuming {self.path.name} after epoch {record['epochs']}", file=sys.stderr)
        return int(record["epochs"])

    def _load(self, tensors: dict[str, Tensor]) -> None:
        weights = {}
        states = [optimiser.state_dict() for optimiser in self.optimisers]
        for name, tensor in tensors.items():
            if "/" in name:
                _, which, index, key = name.split("/")
                moments = states[int(which)]["state"].setdefault(int(index), {})
                moments[key] = tensor
            else:
                weights[name] = tensor
        self.network.load_state_dict(weights)
        for optimiser, state in zip(self.optimisers, states, strict=True):
            optimiser.load_state_dict(state)
