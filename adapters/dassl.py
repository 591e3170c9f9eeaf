"""Dassl, on which CoOp and its descendants are built. The base classes are the seen ones, and the new ones unseen."""

from copy import copy
from functools import partial
from statistics import harmonic_mean

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from pc_plugins import Adapter, Calls, InputError, Scores, hookimpl, scheduler_verbose, unused_imports
from pc_plugins.adapters._dassl_split import base_classes, configure


def _accuracy_within(scores: Scores, *, seen: bool) -> float:
    """As the script reports it for one group alone: per sample, among that group's classes."""
    group = scores.seen == seen
    labels = scores.checked_labels()
    predictions = torch.cat([block.masked_fill(~group, -torch.inf).argmax(1) for _, block, _ in scores.batches()])
    return 100 * float((predictions == labels)[group[labels]].float().mean())


_base = partial(_accuracy_within, seen=True)
_new = partial(_accuracy_within, seen=False)


def _score_train(at: Calls, positions: Tensor) -> None:
    trainer = at.evaluator.self
    dataset = trainer.dm.dataset
    if dataset.train_x is dataset.test:
        raise InputError("this data set has only test images")
    images = copy(trainer.test_loader.dataset)  # for its transform
    images.data_source = [dataset.train_x[position] for position in positions.tolist()]
    for batch in DataLoader(images, trainer.test_loader.batch_size):
        inputs, labels = trainer.parse_batch_test(batch)
        trainer.evaluator.process(trainer.model_inference(inputs), labels)


DASSL = Adapter(
    "dassl",
    head="dassl.evaluation.evaluator:Classification.process",
    scores="head.mo",
    seen=lambda at: base_classes(at.evaluator.self),
    evaluator="dassl.engine.trainer:SimpleTrainer.test",
    labels="head.gt",
    accuracy="evaluator.result",
    metrics={"base": _base, "new": _new, "HM": lambda scores: harmonic_mean([_base(scores), _new(scores)])},
    train_labels=lambda at: [sample.label for sample in at.evaluator.self.dm.dataset.train_x],
    score_train=_score_train,
    weights="evaluator.self._models",
    shims=[unused_imports("gdown", "wilds"), scheduler_verbose],
    configure=configure,
)


@hookimpl
def pc_adapters() -> list[Adapter]:
    """Every trainer hands its scores to the same evaluator."""
    return [DASSL]
