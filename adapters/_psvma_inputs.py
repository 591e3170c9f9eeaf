"""The paths and sizes that PSVMA hard-codes, taken from `--set` instead."""

import hashlib
import os
import random
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import IO, Any

import numpy as np
import torch

from pc_plugins import InputError, Launch, XlsaFolder, load_word_vectors, load_xlsa

from ._data import XLSA17, existing, located
from ._psvma_precision import set_precision
from ._psvma_weights import NET, check_split, check_word_vectors, redirect_weights
from ._settings import Flags, on_options, overridden, pop_seed, refuse_training_options

OUTPUT = "psvma"
"""The folder for the script's log and checkpoint, inside the results folder."""
SETTINGS = ("data", "images", "w2v", "groups")
PUBLISHED = {(717, 102): "SUN", (50, 85): "AwA2", (200, 312): "CUB"}
"""PSVMA's names for the data sets, by their numbers of classes and attributes."""
IGNORED = dict.fromkeys(
    ["MODEL.WEIGHT", "MODEL.BACKBONE.PRETRAINED", "PRETRAINED_MODELS"],
    "PSVMA never reads it; see --set vit and checkpoint",
)


def configure(launch: Launch) -> None:
    """Take every setting: those that are not ours are keys of PSVMA's config."""
    only_evaluates = launch.script is not None and launch.script.name == "test.py"
    if only_evaluates:
        refuse_training_options(launch)
    else:
        _redirect_seed(launch, pop_seed(launch))
    ignored = IGNORED | ({"MODEL.SCALE": "the checkpoint holds the scale"} if only_evaluates else {})
    for key, why in ignored.items():
        if key in launch.settings:
            raise InputError(f"--set {key} would change nothing: {why}")
    redirect_weights(launch, only_evaluates)
    inputs = _Inputs(launch)
    on_options(launch, "config_file", inputs.adjust)
    launch.sites.wrap("yacs.config:CfgNode.freeze", inputs.freeze)


def _redirect_seed(launch: Launch, seed: int | None) -> None:
    """The script seeds these generators with a constant, just before it builds its model."""

    def build(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        if seed is not None:
            torch.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)
        launch.record["seed"] = torch.initial_seed()
        return original(*args, **kwargs)

    launch.sites.wrap(f"{NET}:build_PSVMANet", build, optional=seed is None)


def _flattened(cfg: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """A config's values, under keys such as `TEST.GAMMA`."""
    values = {}
    for key, value in cfg.items():
        values.update(_flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value})
    return values


def _assign(cfg: dict[str, Any], values: dict[str, Any]) -> None:
    for key, value in values.items():
        *sections, name = key.split(".")
        node = cfg
        for section in sections:
            node = node[section]
        node[name] = value


def _check_outputs_are_free(config: dict[str, Any]) -> None:
    """The results folder has moved the files of the usual names aside. A config may name others."""
    if os.environ.get("RANK", "0") != "0":
        return
    for key in "LOG_FILE_NAME", "MODEL_FILE_NAME":
        file = Path(config["OUTPUT_DIR"], config.get(key, ""))
        if file.is_file():
            raise InputError(f"{file} exists, and PSVMA would replace it: move it, or write somewhere else")


class _Inputs:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.given = {key: launch.settings.pop(key) for key in SETTINGS if key in launch.settings}
        self.config = dict(launch.settings)
        launch.settings.clear()
        self.uses_default_file = False
        groups = self.given.get("groups", "1")
        if not groups.isdecimal() or not int(groups):
            raise InputError(f"--set groups={groups}: groups is a whole number above 0")

    def adjust(self, options: Namespace, flags: Flags) -> None:
        """Find the config file, and tell the script its rank, which torchrun leaves in the environment."""
        chosen = flags(self.launch.args)
        if "local_rank" not in chosen:
            options.local_rank = int(os.environ.get("LOCAL_RANK", "0"))
        if options.config_file:
            advice = "give one of the repo's config/*.yaml with --config-file"
            options.config_file = str(existing(located(self.launch, options.config_file), advice))
            self.launch.record["config_file"] = options.config_file
            self.uses_default_file = "config_file" not in chosen

    def freeze(self, original: Callable[[Any], None], cfg: Any) -> None:
        """The scripts call it once their modules are imported and their file is merged, before any long work."""
        tuned_for = cfg.DATASETS.NAME
        # Its logger deletes the log of an earlier run, and its trainer overwrites the checkpoint.
        ours = {"MODEL.DEVICE": self.launch.device, "OUTPUT_DIR": str(self.launch.out / OUTPUT)}
        values = overridden(_flattened(cfg) | ours, self.config, "PSVMA's config")
        _assign(cfg, values)
        original(cfg)
        self.launch.record["config"] = values
        _check_outputs_are_free(values)
        set_precision(self.launch, values["DTYPE"])

        build = sys.modules["data.build"]
        default = Path(build.ImgDatasetParam.DATASETS["dataroot"], cfg.DATASETS.NAME)
        path = existing(self.given.get("data", default), f"{XLSA17}, and give it with --set data=DIR")
        folder = load_xlsa(path, "att")
        classes, attributes = folder.attributes.shape
        published = PUBLISHED.get((classes, attributes))
        gamma_is_for_other_data = published != tuned_for and "TEST.GAMMA" not in self.config
        if self.uses_default_file and gamma_is_for_other_data:
            raise InputError(
                f"the script's default config is tuned for {tuned_for}, and {path} is other data: give the script "
                "--config-file config/<NAME>.yaml, or choose γ with --set TEST.GAMMA=VALUE"
            )
        name = published or cfg.DATASETS.NAME
        self.launch.notes.append(f"Data: {path}, with γ = {cfg.TEST.GAMMA:g} as shipped.")
        if gamma_is_for_other_data:
            self.launch.notes.append(
                f"That γ is from a config for {tuned_for}, and this is other data. The row (as shipped) and the "
                "script's own figures may therefore understate PSVMA: compare with cs."
            )
        self.launch.classes(seen=folder.seen, names=folder.class_names)
        loadmat = build.io.loadmat
        files = {"res101.mat": folder.features_file, "att_splits.mat": folder.splits_file}
        vars(build)["io"] = SimpleNamespace(loadmat=lambda file: loadmat(str(files[Path(file).name])))
        self._redirect_images(folder, name, build.ImgDatasetParam.DATASETS)
        self._redirect_sizes(folder)
        vectors = located(self.launch, Path(cfg.MODEL.ATTENTION.W2V_PATH, f"{name}_attribute.pkl"))
        self._redirect_vectors(folder, vectors, sys.modules[NET])
        check_split(self.launch, folder.seen)

    def _redirect_images(self, folder: XlsaFolder, name: str, roots: dict[str, str]) -> None:
        paths_are_whole = folder.image_files and Path(folder.image_files[0]).is_file()
        if paths_are_whole and "images" not in self.given:
            where = {"dataset": "own", "imgroot": ""}  # PSVMA rewrites the paths only for the names that it knows
        else:
            images = self.given.get("images", Path(roots["imgroot"], name))
            where = {"dataset": name, "imgroot": str(existing(images, "give the images' folder with --set images=DIR"))}
        self.launch.sites.wrap("data.build:ImgDatasetParam.get", lambda *_: roots | where)

        def check(original: Callable[..., None], dataset: object, paths: list[str], *args: object) -> None:
            existing(paths[0], "give the folder that these paths start from with --set images=DIR")
            original(dataset, paths, *args)

        self.launch.sites.wrap("data.test_dataset:TestDataset.__init__", check, optional=True)

    def _redirect_sizes(self, folder: XlsaFolder) -> None:
        classes, attributes = folder.attributes.shape

        def sizes(published: Callable[[str], dict[str, int]], _: str) -> dict[str, int]:
            groups_by_attributes = {info["input_dim"]: info["g"] for info in map(published, ("SUN", "AwA", "CUB"))}
            usual = groups_by_attributes.get(attributes, max(1, attributes // 10))
            groups = int(self.given.get("groups", usual))
            return {"input_dim": attributes, "n": classes, "m": int((~folder.seen).sum()), "g": groups}

        self.launch.sites.wrap("models.modeling.utils:get_attributes_info", sizes)

    def _redirect_vectors(self, folder: XlsaFolder, default: Path, net: ModuleType) -> None:
        """Checkpoints do not hold the word vectors, and other vectors change their scores, so the report names them."""
        advice = "run the repo's extract_attribute_w2v script, or give a .pkl or .npy file with --set w2v=FILE"
        from_data = None if "MODEL.ATTENTION.W2V_PATH" in self.config else folder.word_vectors
        path = existing(self.given.get("w2v") or from_data or default, advice)
        attributes = folder.attributes.shape[1]
        own_reader = net.pickle.load  # a .pkl is left to it

        def load(file: IO[bytes]) -> np.ndarray:
            vectors = own_reader(file) if path.suffix == ".pkl" else load_word_vectors(path)
            if len(vectors) != attributes:
                raise InputError(f"{path} has {len(vectors)} word vectors, but there are {attributes} attributes")
            digest = hashlib.sha256(np.ascontiguousarray(vectors, np.float32).data).hexdigest()
            check_word_vectors(self.launch, digest)
            self.launch.record["word_vectors"] = {"file": str(path), "sha256": digest}
            self.launch.notes.append(f"Word vectors: {path} (SHA-256 {digest[:12]}).")
            return vectors

        vars(net).update(open=lambda _, mode: path.open(mode), pickle=SimpleNamespace(load=load))
