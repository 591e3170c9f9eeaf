"""What CE-GZSL and TF-VAEGAN share: both descend from f-CLSWGAN, and keep its `CLASSIFIER` and its flags."""

from collections.abc import Sequence
from functools import partial

import torch

from pc_plugins import Adapter, Calls, Shim

from ._generative_inputs import configure, optional_fields


def generative(name: str, module: str, head: str, loader: str, encoder: str, shims: Sequence[Shim]) -> Adapter:
    """`encoder` is the classifier's attribute for the network that prepares the head's input."""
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
        shims=[*shims, optional_fields(loader)],
        configure=partial(configure, loader),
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
