"""Training ZLAP, the prototype classifier, or the plain softmax one. Several values of σ train side by side."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pc_plugins.files.task import Task
from pc_plugins.machine import progress
from pc_plugins.methods.zla import ZLA
from pc_plugins.training.classifiers import Classifier
from pc_plugins.training.recipe import Recipe
from pc_plugins.training.scaling import Scaler, scaled_attributes, unit_length

HIDDEN = 1024
TEMPERATURE = 0.04
LEAST_STEPS = 10
"""In an epoch, so that small data sets get steps too."""
SEARCH_STEPS = 32
"""The most in an epoch while several σ are tried. A random part of a large data set keeps its class mix."""


def _layer(inputs: int, outputs: int, copies: int, generator: torch.Generator, device: torch.device) -> list[Tensor]:
    """The weight and bias of a linear layer, in identical copies along the first dimension."""
    weight = 0.02 * torch.randn(inputs, outputs, generator=generator)
    bias = torch.zeros(1, outputs)
    return [value.to(device).repeat(copies, 1, 1).requires_grad_() for value in (weight, bias)]


class _PrototypeHeads:
    """Copies of an MLP that makes each class's weights from its attributes."""

    def __init__(self, task: Task, copies: int, generator: torch.Generator, centred: bool) -> None:
        device = task.features.device
        self.attributes = scaled_attributes(task.attributes, centred).expand(copies, -1, -1)
        hidden_layer = _layer(task.attributes.shape[1], HIDDEN, copies, generator, device)
        output_layer = _layer(HIDDEN, task.features.shape[1], copies, generator, device)
        self.parameters = hidden_layer + output_layer

    def weights(self) -> tuple[Tensor, None]:
        """Copies x classes x features, and no biases."""
        hidden_weight, hidden_bias, output_weight, output_bias = self.parameters
        hidden = nn.functional.leaky_relu(hidden_bias.baddbmm(self.attributes, hidden_weight), 0.2)
        prototypes = output_bias.baddbmm(hidden, output_weight)
        return unit_length(prototypes) / TEMPERATURE, None


class _SoftmaxHeads:
    """Copies of a linear layer, in which each class has weights of its own."""

    def __init__(self, task: Task, copies: int, generator: torch.Generator) -> None:
        self.parameters = _layer(task.features.shape[1], len(task.attributes), copies, generator, task.features.device)

    def weights(self) -> tuple[Tensor, Tensor]:
        """Copies x classes x features, and the biases as copies x classes."""
        weight, bias = self.parameters
        return weight.mT, bias[:, 0]


_Heads = _PrototypeHeads | _SoftmaxHeads


def fit_classifiers(task: Task, seen: Tensor, sigmas: Sequence[float | None], recipe: Recipe) -> list[Classifier]:
    """Train one classifier for each σ, from the same start and on the same batches. None trains without ZLA."""
    generator = torch.Generator().manual_seed(recipe.seed)
    scaler = _scaler(task, seen, recipe)
    inputs = scaler(task.features)
    offsets = torch.stack([_offset(task, seen, sigma) for sigma in sigmas]).to(inputs.device)

    heads: _Heads
    if recipe.classifier == "zlap":
        inputs = unit_length(inputs)
        heads = _PrototypeHeads(task, len(sigmas), generator, recipe.centred)
    else:
        heads = _SoftmaxHeads(task, len(sigmas), generator)
    _optimise(heads, inputs, task.labels, offsets, recipe, generator)

    with torch.no_grad():
        weights, biases = heads.weights()
    classifiers = []
    for index, weight in enumerate(weights.detach()):
        bias = None if biases is None else biases[index].detach()
        classifiers.append(Classifier(scaler.shift, scaler.scale, weight, bias))
    return classifiers


def _scaler(task: Task, seen: Tensor, recipe: Recipe) -> Scaler:
    """The scaling of the real samples. For prototypes, centred features keep a direction in common."""
    real = seen[task.labels]
    scaler = Scaler.of(task.features[real], recipe.centred)
    if recipe.classifier == "zlap" and recipe.centred:
        return Scaler(scaler.shift - recipe.common * scaler.scale, scaler.scale)
    return scaler


def _offset(task: Task, seen: Tensor, sigma: float | None) -> Tensor:
    """What ZLA adds to each class's logit. It is on the CPU, since ZLA works in float64."""
    if sigma is None:
        return torch.zeros(len(seen))
    return ZLA(task.counts.cpu(), sigma, seen.cpu()).offset()


def _optimise(
    heads: _Heads, inputs: Tensor, labels: Tensor, offsets: Tensor, recipe: Recipe, generator: torch.Generator
) -> None:
    """Train the heads in place, each with its own row of `offsets`."""
    optimiser = torch.optim.Adam(
        heads.parameters, recipe.rate, (recipe.beta1, 0.999), weight_decay=recipe.weight_decay, fused=True
    )
    halving = torch.optim.lr_scheduler.StepLR(optimiser, step_size=math.ceil(recipe.epochs / 2), gamma=0.5)
    least_steps = min(LEAST_STEPS, len(inputs))
    steps = max(math.ceil(len(inputs) / recipe.batch), least_steps)
    title = "classifier epochs"
    if len(offsets) > 1:
        title += f" for {len(offsets)} values of σ"

    for _ in progress(range(recipe.epochs), recipe.epochs, title):
        order = torch.randperm(len(inputs), generator=generator).to(inputs.device)
        for batch in order.tensor_split(steps)[: SEARCH_STEPS if len(offsets) > 1 else None]:
            loss = _loss(heads, inputs[batch], labels[batch], offsets)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        halving.step()


def _loss(heads: _Heads, inputs: Tensor, labels: Tensor, offsets: Tensor) -> Tensor:
    """The sum of the heads' cross-entropies, so that each gets the gradient that it would get alone."""
    copies, classes = offsets.shape
    weights, biases = heads.weights()
    shifts = offsets if biases is None else offsets + biases
    logits = nn.functional.linear(inputs, weights.flatten(0, 1), shifts.flatten())
    mean_loss = nn.functional.cross_entropy(logits.view(-1, classes), labels.repeat_interleave(copies))
    return copies * mean_loss
