"""The configuration, the images and the weights of `test.py` on TransZero's `test` branch."""

import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from pc_plugins import InputError, Launch, XlsaFolder, load_xlsa

from ._data import XLSA17, existing, located
from ._settings import Flags, on_options, overridden, refuse_training_options
from ._weights import LoadCheck, check_fit, read_state, recorded_with_checkpoint, serve

_ALIASES = {"checkpoint": "saved_model", "images": "dataset_path"}
_BACKBONE = "resnet101."
_NOT_IN_WEIGHTS = "tf_heads", "tf_SAtt", "normalize_V"
"""Settings that change the scores, although the same weights load under each value."""


def configure(launch: Launch) -> None:
    """Take every setting: those that are not ours are keys of the script's JSON file."""
    refuse_training_options(launch)
    inputs = _Inputs(launch)

    def find_config(options: Namespace, _: Flags) -> None:
        path = existing(located(launch, options.config), "give one of the repo's config/*_GZSL.json with --config")
        options.config = launch.record["config_file"] = str(path)

    on_options(launch, "config", find_config)
    launch.sites.wrap("__main__:run_test", inputs.run_test)
    launch.sites.wrap("torchvision.models:resnet101", inputs.backbone)
    launch.sites.wrap("utils:eval_zs_gzsl", inputs.evaluate)


class _Inputs:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.settings = {_ALIASES.get(name, name): value for name, value in launch.settings.items()}
        launch.settings.clear()
        self.data = self.settings.pop("data", None)
        self.resnet = self.settings.pop("resnet", None)
        self.unused = [key for key in self.settings.pop("unused", "").split(",") if key]
        self.has_backbone = False

    def run_test(self, original: Callable[[Namespace], None], config: Namespace) -> None:
        """The script calls it with the values of its JSON file."""
        values = vars(config) | {"device": self.launch.device}
        for key in "dataset_path", "pkl_path", "saved_model":
            values[key] = str(located(self.launch, values[key]))
        if self.data:
            folder = load_xlsa(existing(self.data, XLSA17))
            values["num_class"], values["num_attribute"] = folder.attributes.shape
            values["dataset_path"] = "."
            self._redirect_splits(folder)
        vars(config).update(overridden(values, self.settings, Path(self.launch.record["config_file"]).name))
        if config.zsl_task != "GZSL":
            raise InputError(
                f"under {config.zsl_task} the script evaluates no seen samples: give it "
                f"--config config/{config.dataset}_GZSL.json"
            )
        existing(config.pkl_path, "give the repo's data/<NAME>.pkl with --set pkl_path=FILE")
        self.launch.record["config"] = dict(vars(config))
        self.launch.notes.append(f"Data: {self.data or config.pkl_path}.")
        self._redirect_checkpoint(config.saved_model)
        trained_with = recorded_with_checkpoint(self.launch).get("config", {})
        for key in _NOT_IN_WEIGHTS:
            if key in trained_with and trained_with[key] != getattr(config, key):
                raise InputError(f"{config.saved_model} needs --set {key}={trained_with[key]}, as in its training")
        original(config)

    def _redirect_splits(self, folder: XlsaFolder) -> None:
        """The folder takes the place of the repo's pickled lists."""
        if not folder.image_files:
            raise InputError(f"{self.data} names no image_files, and this script reads images")
        of_seen = folder.seen[folder.labels[folder.test]]
        lists = {
            "image_files": folder.image_files,
            "labels": folder.labels.numpy(),
            "trainval_loc": folder.train.numpy(),
            "test_seen_loc": folder.test[of_seen].numpy(),
            "test_unseen_loc": folder.test[~of_seen].numpy(),
            "seenclasses": folder.seen.nonzero()[:, 0],
            "unseenclasses": (~folder.seen).nonzero()[:, 0],
        }
        vars(sys.modules["dataset"])["pickle"] = SimpleNamespace(load=lambda _: lists)
        self.launch.classes(names=folder.class_names)

    def _redirect_checkpoint(self, path: str) -> None:
        existing(path, "download one from the link in the branch's README, and give it with --set checkpoint=FILE")
        state = read_state(path)
        self.has_backbone = any(key.startswith(_BACKBONE) for key in state)
        if self.has_backbone and self.resnet:
            raise InputError(f"{path} holds its own ResNet-101, so --set resnet would change nothing")
        self.launch.record["checkpoint"] = path
        self.launch.notes.append(f"Checkpoint: {path}.")

        def check(model: torch.nn.Module) -> None:
            needed = model.state_dict()
            for_training = ["weight_ce", *self.unused]
            kept = {key: value for key, value in state.items() if key in needed or key not in for_training}
            spare = [] if self.has_backbone else [f"{_BACKBONE}*"]
            advice = "Check --config, and name any keys that only training needs with --set unused=KEY,KEY"
            check_fit(path, kept, model, spare, advice)

        LoadCheck(self.launch, "model:TransZero").expect(check)
        serve(self.launch, path, lambda: state)

    def backbone(self, build: Callable[..., torch.nn.Module], **_: object) -> torch.nn.Module:
        """Stands in for torchvision's `resnet101`."""
        name = self.resnet or ("the checkpoint's" if self.has_backbone else "torchvision's IMAGENET1K_V1")
        self.launch.record["resnet"] = name
        self.launch.notes.append(f"ResNet-101: {name}.")
        if self.has_backbone:
            return build()
        if self.resnet:
            return _from_file(build(), self.resnet)
        try:
            return build(weights="IMAGENET1K_V1")
        except OSError as error:
            raise InputError(f"{name} ResNet-101 cannot be fetched: give its weights with --set resnet=FILE") from error

    def evaluate(self, original: Callable[..., Any], config: Namespace, loader: Any, model: Any, **kwargs: Any) -> Any:
        """The checkpoint holds the split that it was trained on, which must be that of the data."""
        trained_on = (model.mask_bias[0] < 0).nonzero()[:, 0]
        if trained_on.tolist() != sorted(loader.seenclasses.tolist()):
            raise InputError(f"{config.saved_model} was trained on other classes than this data's seen ones")
        first_sample = loader.info["test_seen_loc"][0]
        first_image = Path(config.dataset_path, loader.info["image_files"][first_sample])
        existing(first_image, "give the folder that the images' paths start from with --set images=DIR")
        return original(config, loader, model, **kwargs)


def _from_file(resnet: torch.nn.Module, path: str) -> torch.nn.Module:
    state = read_state(path)
    check_fit(path, state, resnet, spare=["fc.*"])
    resnet.load_state_dict({key: value for key, value in state.items() if not key.startswith("fc.")}, strict=False)
    return resnet
