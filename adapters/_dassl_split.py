"""CoOp's split into base and new classes, and the refusal of runs in which the new ones are not unseen."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from pc_plugins import InputError, Launch

TWO_STAGES = (
    "Train with DATASET.SUBSAMPLE_CLASSES base under `pc-plugins run --shims-only`. Then run the script with "
    "--eval-only --model-dir DIR and DATASET.SUBSAMPLE_CLASSES all, which gives the base and new figures too"
)
LEGEND = "base, new: the accuracy per sample within each group, as the script gives it on that group. HM is their H."
UNCHECKED = "No checkpoint showed which classes were trained on: the first half are taken for the seen ones."


def _check_label_space(cfg: Any) -> None:
    classes = cfg.DATASET.get("SUBSAMPLE_CLASSES")
    if classes is None:
        raise InputError("this script has no DATASET.SUBSAMPLE_CLASSES, so which classes are base ones is not known")
    if classes != "all":
        raise InputError(f"this run scores the {classes} classes alone, which is not GZSL. {TWO_STAGES}")


def base_classes(trainer: Any) -> list[bool]:
    """The first half, rounded up, as in CoOp's `subsample_classes`."""
    _check_label_space(trainer.cfg)
    return [label < math.ceil(trainer.num_classes / 2) for label in range(trainer.num_classes)]


def _trained_on_base(trainer: Any, state: Mapping[str, Tensor]) -> bool | None:
    """A prompt learner saves the token embeddings of its class names. None if this one does not."""
    for model in trainer._models.values():  # noqa: SLF001 - Dassl has no public way to them
        for key, own in model.state_dict().items():
            if key.endswith("token_suffix") and key in state and len(own) == trainer.num_classes:
                expected = own[base_classes(trainer)].float().cpu()
                saved = state[key].float().cpu()
                return saved.shape == expected.shape and saved.allclose(expected, rtol=1e-2, atol=1e-4)
    return None


def configure(launch: Launch) -> None:
    """Name the experiment, and refuse one whose new classes are missing or have been trained on."""
    built: list[Any] = []

    def build(original: Callable[..., None], trainer: Any, cfg: Any) -> None:
        _check_label_space(cfg)
        original(trainer, cfg)
        built.append(trainer)
        launch.classes(names=[trainer.lab2cname[label] for label in range(trainer.num_classes)])
        launch.record["model"] = f"{cfg.TRAINER.NAME} {cfg.MODEL.BACKBONE.NAME}"
        launch.record["config"] = {"dataset": cfg.DATASET.NAME, **json.loads(json.dumps(cfg))}
        launch.record["seed"] = cfg.SEED

    def train(*_: object, **__: object) -> None:
        raise InputError(f"this run trains on all classes, so none would be unseen. {TWO_STAGES}")

    def load(original: Callable[..., Any], fpath: str) -> Any:
        checkpoint = original(fpath)
        verdict = _trained_on_base(built[-1], checkpoint.get("state_dict", {})) if built else None
        if verdict is False:
            raise InputError(f"{fpath} was not trained on the base classes' prompts of this run. {TWO_STAGES}")
        if verdict and UNCHECKED in launch.notes:
            launch.notes.remove(UNCHECKED)
        return checkpoint

    launch.notes += [LEGEND, UNCHECKED]
    launch.sites.wrap("dassl.engine.trainer:SimpleTrainer.__init__", build)
    launch.sites.wrap("dassl.engine.trainer:TrainerBase.train", train)
    launch.sites.wrap("dassl.utils:load_checkpoint", load)
