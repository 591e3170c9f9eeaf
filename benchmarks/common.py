"""What the benchmarks share: simulated scores, timing, and the data folder."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import torch

import pc_plugins

FILES = ("cub_fclswgan", "cub_lago", "awa1_lago", "flo_fclswgan")


def data() -> Path:
    """The folder of the data sets and score files."""
    return Path(os.environ["PC_PLUGINS_DATA"])


def upstreams() -> Path:
    """The folder of the cloned repos."""
    return Path(os.environ["PC_PLUGINS_UPSTREAMS"])


class World:
    """A model that confuses similar classes, favours some, and favours the seen ones."""

    def __init__(self, classes: int, unseen: int, noise: float = 1.0) -> None:
        generator = torch.Generator().manual_seed(classes)
        self.seen = torch.randperm(classes, generator=generator) >= unseen
        self.centres = torch.randn(classes, 32, generator=generator)
        self.prototypes = self.centres + 0.8 * torch.randn(classes, 32, generator=generator)
        self.bias = torch.randn(classes, generator=generator) + 2 * self.seen
        self.noise = noise

    def logits(self, labels: torch.Tensor, seed: int) -> torch.Tensor:
        noise = torch.randn(len(labels), 32, generator=torch.Generator().manual_seed(seed))
        features = self.centres[labels] + self.noise * noise
        return features @ self.prototypes.T / 3 + self.bias

    def scores(self, samples: int, seed: int = 0) -> pc_plugins.Scores:
        labels = torch.arange(samples) % len(self.seen)
        return pc_plugins.Scores(self.logits(labels, seed), labels, self.seen)


def seconds(*works: Callable[[], object], repeats: int = 3) -> list[float]:
    """The fastest of several runs of each, taken in turns so that all meet the same machine."""
    best = [float("inf")] * len(works)
    for _ in range(repeats):
        for i, work in enumerate(works):
            started = time.perf_counter()
            work()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            best[i] = min(best[i], time.perf_counter() - started)
    return best


def row(*cells: object) -> None:
    """A line of a Markdown table."""
    texts = [f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("| " + " | ".join(texts) + " |", flush=True)
