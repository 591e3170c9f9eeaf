"""What σ serves a model that has no generated samples.

Usage: `python benchmarks/sigma.py XLSA17_FOLDER...`. Each figure is a mean over class-disjoint validation tasks, which
are made of a folder's training samples. No test sample is scored.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import torch
from common import row
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

import pc_plugins
from pc_plugins.files.task import Task

SIGMAS = (1, 30, 1e3, 1e6, 1e9, 1e12)
SEEDS = 3
STEPS = 200
BATCH = 256
SCALE = 25
Loss = Callable[[Tensor, Tensor], Tensor]


class Cosine(nn.Module):
    """Scores a sample against each class's attributes, in the space that two maps lead into."""

    def __init__(self, of_features: nn.Module, of_attributes: nn.Module, task: Task) -> None:
        super().__init__()
        self.of_features = of_features
        self.of_attributes = of_attributes
        self.attributes = normalize(task.attributes)
        self.mean = task.features.mean(0)

    def forward(self, features: Tensor) -> Tensor:
        samples = self.of_features(normalize(features - self.mean))
        classes = self.of_attributes(self.attributes)
        return SCALE * normalize(samples) @ normalize(classes).T


def embedding(task: Task) -> Cosine:
    """Features are mapped to attributes, as in TransZero and PSVMA."""
    return Cosine(nn.Linear(task.features.shape[1], task.attributes.shape[1]), nn.Identity(), task)


def prototypes(task: Task) -> Cosine:
    """Attributes are mapped to features, as in ZLAP."""
    hidden = nn.Linear(task.attributes.shape[1], 512)
    output = nn.Linear(512, task.features.shape[1])
    return Cosine(nn.Identity(), nn.Sequential(hidden, nn.LeakyReLU(0.2), output), task)


def losses(task: Task) -> dict[str, Loss]:
    """Cross-entropy over all classes, with ZLA at each σ, and over the seen classes alone."""

    def seen_only(logits: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(logits.masked_fill(~task.seen, -torch.inf), labels)

    adjusted = {f"σ = {sigma:g}": pc_plugins.ZLALoss(task.counts, sigma) for sigma in SIGMAS}
    return {"all classes": cross_entropy, **adjusted, "seen classes": seen_only}


def validation_h(task: Task, build: Callable[[Task], Cosine], loss: Loss, seed: int) -> list[float]:
    """H without a correction, and with calibrated stacking under crossfit."""
    torch.manual_seed(seed)
    model = build(task)
    optimiser = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    for batch in torch.randint(len(task.labels), (STEPS, BATCH)):
        optimiser.zero_grad()
        loss(model(task.features[batch]), task.labels[batch]).backward()
        optimiser.step()
    scores = pc_plugins.Scores(model(task.test_features).detach(), task.test_labels, task.seen)
    report = pc_plugins.compare(scores, methods="none,cs")
    return [report.methods[name].H for name in ("none", "cs")]


def main() -> None:
    for index, folder in enumerate(map(Path, sys.argv[1:])):
        whole = pc_plugins.load_xlsa(folder).task()
        tasks = [whole.validation(seed) for seed in range(SEEDS)]
        names = list(losses(whole))
        if index == 0:
            row("data", "model", *names)
        for build in embedding, prototypes:
            cells = []
            for name in names:
                runs = [validation_h(task, build, losses(task)[name], seed) for seed, task in enumerate(tasks)]
                plain, stacked = torch.tensor(runs).mean(0)
                cells.append(f"{plain:.1f} / {stacked:.1f}")
            row(folder.name, build.__name__, *cells)


if __name__ == "__main__":
    main()
