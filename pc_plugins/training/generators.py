"""Features for classes that have none, from their attributes."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from pc_plugins.files.task import Task
from pc_plugins.training.centres import regressed_centres
from pc_plugins.training.checkpoint import Checkpoint
from pc_plugins.training.networks import VAE, WGAN, Conditional
from pc_plugins.training.recipe import Recipe
from pc_plugins.training.scaling import Scaler, scaled_attributes


def generated_per_class(recipe: Recipe) -> int:
    """Count the samples that the recipe generates for each unseen class."""
    default = 10 if recipe.generator == "centers" else 100
    return recipe.generated or default


def with_generated(task: Task, recipe: Recipe, checkpoint: Path | None = None, overwrite: bool = False) -> Task:
    """Add generated samples of the task's unseen classes to its training samples."""
    scaler = Scaler.of(task.features, recipe.centred)
    features = scaler(task.features)
    attributes = scaled_attributes(task.attributes, recipe.centred)
    unseen_classes = (~task.seen).nonzero()[:, 0]
    labels = unseen_classes.repeat_interleave(generated_per_class(recipe))

    if recipe.generator == "centers":
        centres = regressed_centres(features, task.labels, attributes)
        return task.joined(scaler.undo(centres[labels]), labels)

    network_type = WGAN if recipe.generator == "wgan" else VAE
    gpus = [features.device] if features.is_cuda else []
    with torch.random.fork_rng(gpus):
        torch.manual_seed(recipe.seed)
        network = network_type(features, task.labels, attributes, recipe)
        _fit(network, Checkpoint(checkpoint, network, network.optimisers, task, recipe), recipe, overwrite)
        torch.manual_seed(recipe.seed)
        with torch.no_grad():
            generated = scaler.undo(network(labels))
            return recentred(task.joined(generated, labels), task.seen, recipe)


def _fit(network: Conditional, checkpoint: Checkpoint, recipe: Recipe, overwrite: bool) -> None:
    """Train for the epochs that the checkpoint does not have yet."""
    for epoch in checkpoint.epochs(overwrite):
        torch.manual_seed(hash((recipe.seed, epoch)) % 2**32)  # so a resumed run draws what an unbroken one would
        for _ in range(0, len(network.features), recipe.generator_batch):
            network.step()


def recentred(task: Task, seen: Tensor, recipe: Recipe) -> Task:
    """Move the generated samples together, to where regression expects their mean.

    A generator's samples all stray in one direction, by which a classifier would tell them from real ones.
    """
    if not recipe.centred:
        return task
    real = seen[task.labels]
    generated = ~real
    attributes = scaled_attributes(task.attributes, centred=True)
    centres = regressed_centres(task.features[real], task.labels[real], attributes)
    expected = centres[task.labels[generated]]
    shift = (expected - task.features[generated]).mean(0)
    return replace(task, features=task.features + generated[:, None] * shift)
