"""A LightningModule for the callback's tests. As a script, it is one rank of a DDP fit."""

import json
from pathlib import Path

import lightning.pytorch as pl
import torch
from helpers import simulated
from torch.utils.data import DataLoader, TensorDataset

from pc_plugins.lightning import GZSLCallback

VAL = simulated(15, 23)
TRAIN = simulated(15, 6, seed=1).select(VAL.seen.repeat(6))
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


class Steps:
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(15, 15, bias=False)
        torch.nn.init.eye_(self.net.weight)
        self.losses = []

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        loss = torch.nn.functional.cross_entropy(self(batch[0]), batch[1])
        self.losses.append(loss.item())
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


class Task(Steps, pl.LightningModule):
    pass


def loader(scores, batch_size=20, **options):
    return DataLoader(TensorDataset(scores.logits, scores.labels), batch_size, **options)


def by_group(**options):
    return [loader(VAL.select(VAL.seen[VAL.labels] == group), **options) for group in (True, False)]


if __name__ == "__main__":
    from pc_plugins import ZLA

    task = Task()
    gzsl = GZSLCallback(VAL.seen, zla=ZLA(6 * VAL.seen, 30))
    trainer = pl.Trainer(
        callbacks=[gzsl, pl.callbacks.ModelCheckpoint(monitor="val_pc_H", mode="max")],
        strategy="ddp",
        devices=2,
        max_epochs=2,
        **QUIET,
    )
    trainer.fit(task, loader(TRAIN), by_group(shuffle=True))
    logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
    found = {"logged": logged, "rows": gzsl.scores.rows, "weight": task.net.weight.tolist()}
    Path(f"rank{trainer.global_rank}.json").write_text(json.dumps(found))
