"""What CE-GZSL and TF-VAEGAN share: both descend from f-CLSWGAN, and keep its `CLASSIFIER` and its flags."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pc_plugins import Adapter, Calls, InputError, Launch, Shim, load_xlsa, load_xlsa_class_names

from ._data import XLSA17, existing


def generative(name: str, module: str, head: str, loader: str, encoder: str, shims: Sequence[Shim]) -> Adapter:
    """`encoder` is the classifier's attribute for the network that prepares the head's input."""

    def configure(launch: Launch) -> None:
        launch.args += _flags(launch, name)
        launch.sites.wrap(f"{loader}:DATA_LOADER.read_matdataset", partial(_read, launch), optional=True)

    return Adapter(
        name,
        head=f"{module}:{head}.forward",
        kind="log-probabilities",
        embedding="head.x",
        evaluator=f"{module}:CLASSIFIER.val_gzsl",
        labels="evaluator.test_label",
        accuracy="evaluator.result",
        skip=[f"{module}:CLASSIFIER.fit_zsl", f"{module}:CLASSIFIER.val"],
        watch={
            "classifier": [f"{module}:CLASSIFIER.fit", f"{module}:CLASSIFIER.val_gzsl"],
            "built": f"{module}:CLASSIFIER.__init__",
        },
        seen="classifier.self.seenclasses",
        loss_labels=lambda at: getattr(at.classifier.self, "label", None),
        counts=lambda at: at.classifier.self.train_Y.bincount(),
        train_labels="evaluator.self.train_Y",
        score_train=_score_train,
        weights=lambda at: {key: getattr(at.evaluator.self, key, None) for key in ("model", encoder)},
        features=_features,
        retrains=True,
        shims=shims,
        configure=configure,
    )


def _score_train(at: Calls, positions: torch.Tensor) -> None:
    """The classifier keeps its training samples in the same form as its test samples, so its evaluator takes them."""
    classifier = at.evaluator.self
    at.evaluator.again(
        test_X=classifier.train_X[positions],
        test_label=classifier.train_Y[positions],
        target_classes=classifier.seenclasses,
    )


def _features(at: Calls) -> dict[str, object]:
    data = at.built.data_loader
    return {
        "features": at.built._train_X,  # noqa: SLF001 - the name of the constructor's argument
        "labels": at.built._train_Y,  # noqa: SLF001
        "test_features": [data.test_seen_feature, data.test_unseen_feature],
        "test_labels": [data.test_seen_label, data.test_unseen_label],
        "attributes": data.attribute,
    }


def _flags(launch: Launch, name: str) -> list[str]:
    """Settings become flags, after the script's own so that they win. `data` also sets the sizes."""
    flags: dict[str, object] = {}
    if "data" in launch.settings:
        path = existing(launch.settings.pop("data"), XLSA17).resolve()
        embedding = launch.settings.get("class_embedding", "att")
        folder = load_xlsa(path, embedding)
        classes, width = folder.attributes.shape
        flags = {
            "dataroot": path.parent,
            "dataset": path.name,
            "class_embedding": embedding,
            "nclass_all": classes,
            "attSize": width,
            "resSize": folder.features.shape[1],
        }
        if name == "ce-gzsl":
            flags["nclass_seen"] = int(folder.seen.sum())
        else:
            flags["nz"] = width
    flags |= launch.settings
    launch.settings.clear()
    return [str(word) for key, value in flags.items() for word in (f"--{key}", value)]


def _read(launch: Launch, read: Callable[..., None], loader: object, opt: Any) -> None:
    if launch.needs_training and not opt.gzsl:
        raise InputError(
            "without --gzsl this script trains no GZSL classifier, so --zla and --zlap would change nothing"
        )
    path = Path(opt.dataroot, opt.dataset)
    for file in f"{opt.image_embedding}.mat", f"{opt.class_embedding}_splits.mat":
        existing(path / file, f"{XLSA17}, and give its folder with --set data=DIR")
    launch.classes(names=load_xlsa_class_names(path / f"{opt.class_embedding}_splits.mat"))
    read(loader, opt)
