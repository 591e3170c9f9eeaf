"""TransZero (Chen et al. 2022): github.com/shiming-chen/TransZero, with one adapter for each of its two branches."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import Subset

from pc_plugins import Adapter, Calls, Launch, cpu_fallback, hookimpl

from . import _transzero_inputs, _transzero_test_inputs
from ._transzero_inputs import LOADERS
from ._workers import loader_like


@hookimpl
def pc_adapters() -> list[Adapter]:
    """Both branches name their model alike, and `patch()` takes the last adapter that knows a name."""
    return [_test_branch(), _train_branch()]


def _train_branch() -> Adapter:
    """Its scores hold a calibration of ±1, which its loss takes out again."""
    return Adapter(
        "transzero",
        head="model:TransZero.forward",
        scores="head.result.S_pp",
        kind="logits",
        embedding=lambda at: (at.loss.in_package if at.inside("loss") else at.head.result).get("embed"),
        seen="head.self.seenclass",
        bias="head.self.vec_bias",
        evaluator=["helper_func:val_gzsl", "helper_func:val_zs_gzsl"],
        labels="evaluator.test_label",
        accuracy=_accuracy,
        loss="model:TransZero.compute_aug_cross_entropy",
        loss_scores="loss.in_package.pred",
        loss_labels=_labels,
        watch={"loader": [f"{loader}.next_batch" for loader in LOADERS]},
        counts=_counts,
        train_labels="loader.self.data.train_seen.labels",
        score_train=_score_train,
        shims=[cpu_fallback, causal_flags],
        configure=_transzero_inputs.configure,
    )


def _test_branch() -> Adapter:
    """It evaluates the published checkpoints on images, which its test loaders give in order."""
    return Adapter(
        "transzero-test",
        head="model:TransZero.forward",
        scores="head.result.embed",
        kind="logits",
        embedding="attributes.embed",
        seen=lambda at: at.head.self.mask_bias[0] < 0,
        bias="head.self.vec_bias",
        evaluator=["utils:val_gzsl", "utils:val_zs_gzsl"],
        labels=lambda at: _labels_of(at.evaluator.first_argument.dataset),
        accuracy=_accuracy,
        watch={"attributes": "model:TransZero.forward_attribute", "loader": "dataset:UNIDataloader.__init__"},
        train_labels=lambda at: _labels_of(at.loader.self.train_set),
        score_train=_score_train_images,
        shims=[cpu_fallback, causal_flags],
        configure=_transzero_test_inputs.configure,
    )


def _labels_of(images: Any) -> torch.Tensor:
    """Those of a `Subset` of the repo's data set."""
    return torch.tensor([int(images.dataset.labels[sample]) for sample in images.indices])


def _score_train_images(at: Calls, positions: torch.Tensor) -> None:
    data = at.loader.self
    for images, _ in loader_like(data.test_seen_loader, Subset(data.train_set, positions.tolist())):
        at.head.self(images.to(data.config.device))


def _accuracy(at: Calls) -> float:
    """On the unseen samples, the evaluator also returns their ZSL accuracy."""
    result = at.evaluator.result
    return result[0] if isinstance(result, tuple) else result


def _labels(at: Calls) -> torch.Tensor:
    labels = at.loss.in_package["batch_label"]
    return labels.argmax(1) if labels.ndim == 2 else labels


def _score_train(at: Calls, positions: torch.Tensor) -> None:
    loader = at.loader.self
    for batch in positions.split(16):
        at.head.self(loader.data["train_seen"]["resnet_features"][batch].to(loader.device))


def _counts(at: Calls) -> torch.Tensor:
    counts = at.loader.self.data["train_seen"]["labels"].bincount()
    return counts.clamp_max(1) if at.loader.self.is_balance else counts


def causal_flags(launch: Launch) -> None:
    """The decoder layer ignores the `*_is_causal` flags that today's torch passes it."""

    def forward(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        return original(*args, **{key: value for key, value in kwargs.items() if not key.endswith("_is_causal")})

    launch.sites.wrap("model:TransformerDecoderLayer.forward", forward, optional=True)
