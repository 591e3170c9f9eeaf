"""PSVMA (Liu et al. 2023): github.com/ManLiuCoder/PSVMA."""

import copy
import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import Subset

from pc_plugins import Adapter, Batches, Calls, InputError, Launch, Rewrite, cpu_fallback, hookimpl, visible_gpus

from . import _apex
from ._psvma_inputs import OUTPUT, configure
from ._psvma_weights import NET
from ._workers import loader_like


@hookimpl
def pc_adapters() -> list[Adapter]:
    """Its columns and labels are numbered seen first, and its evaluator takes γ off the scores."""
    adapter = Adapter(
        "psvma",
        head=f"{NET}:PSVMANet.forward",
        when=lambda at: not at.head.self.training and len(at.head.seen_att) == at.head.self.cls_num,
        seen=lambda at: torch.arange(at.head.self.cls_num) < at.head.self.scls_num,
        order="seen-first",
        kind="logits",
        embedding="loss.gs_feat",
        evaluator="models.engine.inferencer:cal_accuracy",
        later_bias=lambda at: None if at.evaluator.bias is None else -at.evaluator.bias,
        labels=Batches("evaluator.dataloadr", 1),
        accuracy="evaluator.result",
        # Its loss covers the seen columns only, where σ would cancel, so a plugin gets all columns.
        loss=f"{NET}:PSVMANet.compute_score",
        loss_scores=Rewrite(
            read=lambda at: at.loss.again(seen_att=at.loss.att_all)[0],
            write=lambda at, scores: (scores, at.loss.result[1]),
        ),
        loss_labels="head.label",
        watch={"trainer": "models.engine.trainer:do_train", "data": "data.build:build_dataloader"},
        train_labels="data.result.3.train_label",
        score_train=_score_train,
        counts=_counts,
        outputs=[f"{OUTPUT}/results.log", f"{OUTPUT}/best_model.pth"],
        shims=[cpu_fallback, visible_gpus, no_apex, relu_copy, several_ranks],
        configure=configure,
    )
    return [adapter]


def _counts(at: Calls) -> torch.Tensor:
    counts = at.trainer.res["train_label"].bincount()
    draws_episodes = hasattr(at.trainer.tr_dataloader.batch_sampler, "n_cls")
    return counts.clamp_max(1) if draws_episodes else counts


def _score_train(at: Calls, positions: torch.Tensor) -> None:
    """Its training loader augments and draws episodes, so those images are read as the test images are."""
    test = at.evaluator
    images = copy.copy(at.data.result[0].dataset)
    images.transforms = getattr(test.dataloadr.dataset, "transforms", None)
    chosen = Subset(images, positions.tolist())
    for batch in loader_like(test.dataloadr, chosen):
        at.head.self(batch[0].to(test.device), seen_att=test.att, att_all=test.att_all)


def no_apex(launch: Launch) -> bool:
    """A stand-in for apex, which at float32 has nothing to do."""
    if importlib.util.find_spec("apex") and importlib.util.find_spec("apex.amp"):
        return False

    apex = ModuleType("apex")
    vars(apex)["amp"] = _apex
    launch.stand_in("apex", apex)

    # Loader workers that are not forked import the script again. They get our import path, but not our modules.
    folder = launch.sites.enter_context(tempfile.TemporaryDirectory())
    Path(folder, "apex.py").write_text(f"import {_apex.__name__} as amp\n")
    sys.path.insert(0, folder)
    return True


def several_ranks(launch: Launch) -> bool:
    """Under torchrun the model's unused layer is allowed for, and ranks on the CPU talk through gloo."""
    if int(os.environ.get("WORLD_SIZE", "1")) < 2:
        return False
    if ":" in launch.device and int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > 1:
        raise InputError(f"--set device={launch.device} puts every rank on one GPU: use CUDA_VISIBLE_DEVICES instead")
    on_cpu = launch.device == "cpu"

    def join(original: Callable[..., None], backend: str | None = None, *args: object, **kwargs: object) -> None:
        original("gloo" if on_cpu else backend, *args, **kwargs)

    def parallel(original: Callable[..., None], *args: object, **kwargs: object) -> None:
        kwargs["find_unused_parameters"] = True
        if on_cpu:
            kwargs.update(device_ids=None, output_device=None)
        original(*args, **kwargs)

    launch.sites.wrap("torch.distributed:init_process_group", join)
    launch.sites.wrap("torch.nn.parallel:DistributedDataParallel.__init__", parallel)
    return True


def relu_copy(launch: Launch) -> None:
    """The attention scales a copy of its ReLU's output, since autograd needs the original."""

    def build(original: Callable[..., None], attention: Any, *args: object, **kwargs: object) -> None:
        original(attention, *args, **kwargs)
        attention.act.register_forward_hook(lambda _, __, out: out.clone() if out.requires_grad else None)

    launch.sites.wrap(f"{NET}:AnyAttention.__init__", build, optional=True)
