"""A script for test_distributed.py, the same for one process and for several."""

import gc
import json
import os
import sys
import time

import torch
import torch.distributed as dist
from helpers import simulated, training, ush
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import pc_plugins
import pc_plugins.hooks.ranks
from pc_plugins.scores.shard import Shard

ADAPTER = pc_plugins.Adapter(
    "ranks",
    head="ranks:Net.forward",
    seen="head.self.seen",
    evaluator="ranks:evaluate",
    labels=pc_plugins.Batches("evaluator.loader", 1),
    train_labels=lambda at: training(15).labels,
    score_train=lambda at, positions: at.head.self(training(15).logits[positions]),
)


class Net(torch.nn.Module):
    def __init__(self, seen):
        super().__init__()
        self.seen, self.scale = seen, torch.nn.Parameter(torch.ones(1))

    def forward(self, x):
        return self.scale * x


def evaluate(model, loader):
    return [model(x) for x, _ in loader]


def shared(scores):
    """With each rank holding its own part of the samples."""
    held = torch.arange(scores.rows) % 2 == dist.get_rank()
    return pc_plugins.Scores(scores.logits[held], scores.labels, scores.seen, shard=Shard(held))


def idle_patches(model, scores):
    """Whether leaving is an error when the last rank acts, when none does, and when only the first patches."""

    def fails(acts):
        try:
            with pc_plugins.patch(model, pc_plugins.fit("cs", scores)):
                if acts:
                    time.sleep(0.3)
                    model(scores.logits)
        except pc_plugins.PatchError:
            return True
        return False

    dist.barrier()
    outcomes = [fails(acts=dist.get_rank() == 1), fails(acts=False)]
    if dist.get_rank() == 0:
        pc_plugins.hooks.ranks.PATIENCE = 0.2
        outcomes += [fails(acts=True), fails(acts=False)]
    dist.barrier()
    return outcomes


if __name__ == "__main__":
    scores = simulated(15, 23)  # an odd number of rows, so that the sampler repeats one
    model, rows, sampler = Net(scores.seen).eval(), TensorDataset(scores.logits, scores.labels), None
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")
        model, sampler = torch.nn.parallel.DistributedDataParallel(model), DistributedSampler(rows)
    loader = DataLoader(rows, 32, sampler=sampler)
    if sys.argv[1] == "evaluate":
        evaluate(model, loader)
    elif sys.argv[1] == "idle":
        with open(f"idle{dist.get_rank()}.json", "w") as file:  # noqa: PTH123
            json.dump(idle_patches(model.module, scores), file)
    else:
        with torch.no_grad(), pc_plugins.patch(model, seen=scores.seen) as tap:
            for x, y in loader:
                model(x)
                tap.label(y)
        captured = tap.scores()
        captured.metrics = {"h": lambda corrected: ush(corrected.logits, corrected)[2]}
        results = pc_plugins.compare(captured, train=shared(training(15))).methods
        found = {name: result.H for name, result in results.items()}
        assert all(abs(result.metrics["h"] - result.H) < 1e-6 for result in results.values())
        with open(f"{sys.argv[1]}{os.environ.get('RANK', '')}.json", "w") as file:  # noqa: PTH123
            json.dump({"H": found, "rows": captured.rows, "held": len(captured.logits)}, file)
    if sampler:
        model = tap = None  # they hold the group, whose threads must end before Python does
        gc.collect()
        dist.destroy_process_group()
