"""The networks that learn to generate a class's features from its attributes."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from pc_plugins.training.centres import regressed_centres
from pc_plugins.training.recipe import Recipe

CRITIC_STEPS = 5
GRADIENT_PENALTY = 10


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    first = nn.Linear(inputs, hidden)
    second = nn.Linear(hidden, outputs)
    for layer in first, second:
        nn.init.normal_(layer.weight, std=0.02)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(first, nn.LeakyReLU(0.2), second)


def _adam(network: nn.Module, recipe: Recipe) -> torch.optim.Adam:
    return torch.optim.Adam(network.parameters(), recipe.generator_rate, betas=(0.5, 0.999), fused=True)


def _descend(loss: Tensor, *optimisers: torch.optim.Optimizer) -> None:
    """Take one step, with gradients for these optimisers' parameters only."""
    parameters = []
    for optimiser in optimisers:
        parameters += optimiser.param_groups[0]["params"]
    loss.backward(inputs=parameters)
    for optimiser in optimisers:
        optimiser.step()
        optimiser.zero_grad()


class Conditional(nn.Module, ABC):
    """A decoder from noise and attributes to features, and a partner network that trains it."""

    attributes: Tensor
    centres: Tensor | None

    def __init__(self, features: Tensor, labels: Tensor, attributes: Tensor, recipe: Recipe) -> None:
        super().__init__()
        feature_width = features.shape[1]
        attribute_width = attributes.shape[1]
        self.features = features
        self.labels = labels
        self.batch_size = recipe.generator_batch
        self.noise_width = min(attribute_width, recipe.most_noise or attribute_width)

        centres = regressed_centres(features, labels, attributes) if recipe.centred else None
        self.register_buffer("attributes", attributes)
        self.register_buffer("centres", centres)
        self.decoder = _mlp(self.noise_width + attribute_width, recipe.hidden, feature_width)
        self.partner = _mlp(feature_width + attribute_width, recipe.hidden, self._partner_outputs())
        self.to(features.device)

        self.decoder_optimiser = _adam(self.decoder, recipe)
        self.partner_optimiser = _adam(self.partner, recipe)
        self.optimisers = [self.decoder_optimiser, self.partner_optimiser]

    def forward(self, labels: Tensor, noise: Tensor | None = None) -> Tensor:
        """Generate one sample for each label, by default from fresh noise."""
        if noise is None:
            noise = torch.randn(len(labels), self.noise_width, device=labels.device)
        decoded = self.decoder(torch.cat([noise, self.attributes[labels]], 1))
        if self.centres is None:
            return decoded.relu()
        return decoded + self.centres[labels]

    @abstractmethod
    def step(self) -> None:
        """Update the decoder once, and its partner with it."""

    @abstractmethod
    def _partner_outputs(self) -> int: ...

    def _ask_partner(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.partner(torch.cat([features, self.attributes[labels]], 1))

    def _random_batch(self) -> tuple[Tensor, Tensor]:
        order = torch.randperm(len(self.labels), device=self.labels.device)
        batch = order[: self.batch_size]
        return self.features[batch], self.labels[batch]


class WGAN(Conditional):
    """A Wasserstein GAN with a gradient penalty. The partner is its critic."""

    def step(self) -> None:
        """Update the critic several times, then the decoder on the critic's last labels."""
        for _ in range(CRITIC_STEPS):
            real, labels = self._random_batch()
            _descend(self._critic_loss(real, labels), self.partner_optimiser)
        realism = self._ask_partner(self(labels), labels).mean()
        _descend(-realism, self.decoder_optimiser)

    def _partner_outputs(self) -> int:
        return 1

    def _critic_loss(self, real: Tensor, labels: Tensor) -> Tensor:
        with torch.no_grad():
            fake = self(labels)
        mix = torch.rand_like(real[:, :1])
        between = real.lerp(fake, mix).requires_grad_()
        (slope,) = torch.autograd.grad(self._ask_partner(between, labels).sum(), between, create_graph=True)
        distance = self._ask_partner(real, labels).mean() - self._ask_partner(fake, labels).mean()
        penalty = (slope.norm(dim=1) - 1).square().mean()
        return GRADIENT_PENALTY * penalty - distance


class VAE(Conditional):
    """A conditional variational autoencoder. The partner is its encoder."""

    def step(self) -> None:
        """Update the encoder and the decoder together."""
        real, labels = self._random_batch()
        mean, log_variance = self._ask_partner(real, labels).chunk(2, 1)
        deviation = (log_variance / 2).exp()
        noise = mean + deviation * torch.randn_like(mean)
        decoded = self(labels, noise)
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(1) / 2
        squared_error = (decoded - real).square().sum(1)
        _descend((squared_error + divergence).mean(), *self.optimisers)

    def _partner_outputs(self) -> int:
        return 2 * self.noise_width
