"""Features for classes that have none, from their attributes."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from pc_plugins.files.task import Task
from pc_plugins.training.checkpoint import Checkpoint
from pc_plugins.training.recipe import Recipe
from pc_plugins.training.scaling import Scaler, scaled_attributes

CRITIC_STEPS, PENALTY, MOST_NOISE = 5, 10, 312


def regressed_centres(features: Tensor, labels: Tensor, attributes: Tensor) -> Tensor:
    """Every class's centre, by ridge regression from the attributes. Leaving one class out chooses the penalty."""
    counts = labels.bincount(minlength=len(attributes))
    seen = counts > 0
    members = nn.functional.one_hot(labels, len(attributes)).T[seen]
    centres = (members.to(features) @ features).double() / counts[seen, None]
    inputs, mean = (attributes - attributes[seen].mean(0)).double(), centres.mean(0)
    u, s, vt = torch.linalg.svd(inputs[seen], full_matrices=False)
    projected = u.T @ (centres - mean)

    def left_out_error(penalty: Tensor) -> float:
        kept = u * (s**2 / (s**2 + penalty))
        leverage = (kept * u).sum(1, keepdim=True) + 1 / len(centres)
        return float(((centres - mean - kept @ projected) / (1 - leverage).clamp_min(1e-9)).square().mean())

    penalty = min(s.square().mean().clamp_min(1e-12) * torch.logspace(-3, 2, 16).to(s), key=left_out_error)
    return (mean + inputs @ vt.T * (s / (s**2 + penalty)) @ projected).float()


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    layers = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
    for layer in layers:
        nn.init.normal_(layer.weight, std=0.02)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.LeakyReLU(0.2), layers[1])


class Conditional(nn.Module, ABC):
    """A decoder from noise and attributes to features, and a partner network that trains it."""

    attributes: Tensor
    centres: Tensor | None

    def __init__(self, features: Tensor, labels: Tensor, attributes: Tensor, recipe: Recipe) -> None:
        super().__init__()
        self.features, self.labels, self.batch = features, labels, recipe.generator_batch
        self.noise = min(attributes.shape[1], MOST_NOISE)
        self.register_buffer("attributes", attributes)
        self.register_buffer("centres", regressed_centres(features, labels, attributes) if recipe.centred else None)
        self.decoder = _mlp(self.noise + attributes.shape[1], recipe.hidden, features.shape[1])
        self.partner = _mlp(features.shape[1] + attributes.shape[1], recipe.hidden, self.partner_outputs())
        self.to(features.device)
        self.optimisers = [
            torch.optim.Adam(net.parameters(), recipe.generator_rate, betas=(0.5, 0.999), fused=True)
            for net in (self.decoder, self.partner)
        ]

    def forward(self, labels: Tensor, noise: Tensor | None = None) -> Tensor:
        noise = torch.randn(len(labels), self.noise, device=labels.device) if noise is None else noise
        made = self.decoder(torch.cat([noise, self.attributes[labels]], 1))
        return made.relu() if self.centres is None else made + self.centres[labels]

    def ask(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.partner(torch.cat([features, self.attributes[labels]], 1))

    def draw(self) -> tuple[Tensor, Tensor]:
        rows = torch.randperm(len(self.labels), device=self.labels.device)[: self.batch]
        return self.features[rows], self.labels[rows]

    @staticmethod
    def descend(loss: Tensor, *optimisers: torch.optim.Optimizer) -> None:
        loss.backward(inputs=[p for optimiser in optimisers for p in optimiser.param_groups[0]["params"]])
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()

    @abstractmethod
    def partner_outputs(self) -> int: ...

    @abstractmethod
    def step(self) -> None: ...


class WGAN(Conditional):
    def partner_outputs(self) -> int:
        return 1

    def step(self) -> None:
        for _ in range(CRITIC_STEPS):
            real, labels = self.draw()
            with torch.no_grad():
                fake = self(labels)
            between = real.lerp(fake, torch.rand_like(real[:, :1])).requires_grad_()
            (slope,) = torch.autograd.grad(self.ask(between, labels).sum(), between, create_graph=True)
            distance = self.ask(real, labels).mean() - self.ask(fake, labels).mean()
            self.descend(PENALTY * (slope.norm(dim=1) - 1).square().mean() - distance, self.optimisers[1])
        self.descend(-self.ask(self(labels), labels).mean(), self.optimisers[0])


class VAE(Conditional):
    def partner_outputs(self) -> int:
        return 2 * self.noise

    def step(self) -> None:
        real, labels = self.draw()
        mean, log_variance = self.ask(real, labels).chunk(2, 1)
        made = self(labels, mean + (log_variance / 2).exp() * torch.randn_like(mean))
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(1) / 2
        self.descend(((made - real).square().sum(1) + divergence).mean(), *self.optimisers)


def with_generated(task: Task, recipe: Recipe, checkpoint: Path | None = None, overwrite: bool = False) -> Task:
    """The task with generated rows of its unseen classes among the training rows."""
    scaler, attributes = Scaler.of(task.features, recipe.centred), scaled_attributes(task.attributes, recipe.centred)
    each = recipe.generated or (10 if recipe.generator == "centers" else 100)
    features, wanted = scaler(task.features), (~task.seen).nonzero()[:, 0].repeat_interleave(each)
    if recipe.generator == "centers":
        return task.joined(scaler.undo(regressed_centres(features, task.labels, attributes)[wanted]), wanted)
    with torch.random.fork_rng([features.device] if features.is_cuda else []):
        torch.manual_seed(recipe.seed)
        network = (WGAN if recipe.generator == "wgan" else VAE)(features, task.labels, attributes, recipe)
        for epoch in Checkpoint(checkpoint, network, network.optimisers, task, recipe).epochs(overwrite):
            torch.manual_seed(hash((recipe.seed, epoch)) % 2**32)  # so a resumed run draws what an unbroken one would
            for _ in range(0, len(features), recipe.generator_batch):
                network.step()
        torch.manual_seed(recipe.seed)
        with torch.no_grad():
            return recentred(task.joined(scaler.undo(network(wanted)), wanted), task.seen, recipe)


def recentred(task: Task, seen: Tensor, recipe: Recipe) -> Task:
    """Move the generated rows together, to where regression expects their mean.

    A generator's rows all stray in one direction, by which a classifier would tell them from real ones.
    """
    if not recipe.centred:
        return task
    made, attributes = ~seen[task.labels], scaled_attributes(task.attributes, centred=True)
    expected = regressed_centres(task.features[~made], task.labels[~made], attributes)[task.labels[made]]
    return replace(task, features=task.features + made[:, None] * (expected - task.features[made]).mean(0))
