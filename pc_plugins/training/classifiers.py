"""ZLAP, the prototype classifier, and the plain softmax one. Several values of σ train side by side."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pc_plugins.files.disk import PathLike, reading
from pc_plugins.files.task import Task
from pc_plugins.files.tensors import read_tensors
from pc_plugins.machine import progress
from pc_plugins.methods.zla import ZLA
from pc_plugins.training.recipe import Recipe
from pc_plugins.training.scaling import Scaler, scaled_attributes

HIDDEN, TEMPERATURE, LEAST_STEPS = 1024, 0.04, 10


class Classifier(NamedTuple):
    """`classifier(features)` gives logits. Without a bias, it compares by cosine."""

    shift: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor | None = None

    def __call__(self, features: Any) -> Tensor:
        inputs = Scaler(self.shift, self.scale)(torch.as_tensor(features).to(self.weight))
        return nn.functional.linear(inputs if self.bias is not None else _unit(inputs), self.weight, self.bias)


def load_classifier(path: PathLike) -> Classifier:
    with reading(path) as path:
        return Classifier(**read_tensors(path, "classifier")[0])


def _unit(vectors: Tensor) -> Tensor:
    return vectors * vectors.square().sum(-1, keepdim=True).clamp_min(1e-24).rsqrt()


def fit_classifiers(task: Task, seen: Tensor, sigmas: Sequence[float | None], recipe: Recipe) -> list[Classifier]:
    """One for each σ, from the same start and on the same batches. None trains without ZLA."""
    generator, device, copies = torch.Generator().manual_seed(recipe.seed), task.features.device, len(sigmas)
    scaler = Scaler.of(task.features[seen[task.labels]], recipe.centred)
    prototypes, (classes, described), width = recipe.classifier == "zlap", task.attributes.shape, task.features.shape[1]
    if prototypes and recipe.centred:
        scaler = Scaler(scaler.shift - recipe.common * scaler.scale, scaler.scale)
    inputs = _unit(scaler(task.features)) if prototypes else scaler(task.features)
    attributes = scaled_attributes(task.attributes, recipe.centred).expand(copies, -1, -1)
    offsets = torch.stack(
        [torch.zeros(classes).to(device) if s is None else ZLA(task.counts, s, seen).offset() for s in sigmas]
    )

    def layer(inputs: int, outputs: int) -> list[Tensor]:
        values = 0.02 * torch.randn(inputs, outputs, generator=generator), torch.zeros(1, outputs)
        return [value.to(device).repeat(copies, 1, 1).requires_grad_() for value in values]

    parameters = [*layer(described, HIDDEN), *layer(HIDDEN, width)] if prototypes else layer(width, classes)

    def weights() -> tuple[Tensor, Tensor | None]:
        """Copies x classes x width, and the biases."""
        if not prototypes:
            return parameters[0].mT, parameters[1][:, 0]
        hidden = nn.functional.leaky_relu(parameters[1].baddbmm(attributes, parameters[0]), 0.2)
        return _unit(parameters[3].baddbmm(hidden, parameters[2])) / TEMPERATURE, None

    optimiser = torch.optim.Adam(
        parameters, recipe.rate, (recipe.beta1, 0.999), weight_decay=recipe.weight_decay, fused=True
    )
    halving = torch.optim.lr_scheduler.StepLR(optimiser, math.ceil(recipe.epochs / 2), 0.5)
    steps = max(math.ceil(len(inputs) / recipe.batch), min(LEAST_STEPS, len(inputs)))  # small data sets need steps too
    for _ in progress(
        range(recipe.epochs), recipe.epochs, f"classifier epochs{f' for {copies} values of σ' * (copies > 1)}"
    ):
        for rows in torch.randperm(len(inputs), generator=generator).to(device).tensor_split(steps):
            weight, bias = weights()
            logits = nn.functional.linear(
                inputs[rows], weight.flatten(0, 1), (offsets if bias is None else offsets + bias).flatten()
            )
            loss = copies * nn.functional.cross_entropy(
                logits.view(-1, classes), task.labels[rows].repeat_interleave(copies)
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        halving.step()
    with torch.no_grad():
        weight, bias = weights()
        return [
            Classifier(*scaler, weight[k].detach(), None if bias is None else bias[k].detach()) for k in range(copies)
        ]
