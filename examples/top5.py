"""A metric: how often the true class is among the five best, in percent of all samples."""

import torch

from pc_plugins import hookimpl


def top5(scores):
    best = torch.cat([block.topk(5).indices for block in scores.blocks()])
    return 100 * (best == scores.labels[:, None]).any(1).float().mean()


@hookimpl
def pc_metrics():
    return {"top5": top5}
