"""The paths and sizes that PSVMA hard-codes, taken from `--set` instead."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import safetensors.torch

from pc_plugins import InputError, Launch, load_weights
from pc_plugins.adapters._data import XLSA17, existing
from pc_plugins.files.arrays import load_pt
from pc_plugins.files.disk import reading
from pc_plugins.files.vectors import VECTORS, read_vectors
from pc_plugins.files.xlsa import read_xlsa

NET = "models.modeling.PSVMAModel.PSVMANet"
VIT, VIT_FILE = "vit_base_patch16_224.augreg2_in21k_ft_in1k", "../../pretrain_model_vit/vit_base_patch16_224.pth"
CHECKPOINT = "checkpoints/best_model_cub.pth"


def configure(launch: Launch) -> None:
    _Inputs(launch)


class _Inputs:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.settings, launch.settings = launch, launch.settings, {}
        self.given = {
            key: self.settings.pop(key, None) for key in ("data", "images", "checkpoint", "vit", "w2v", "groups")
        }
        if launch.script and launch.script.name == "test.py":
            if launch.needs_training:
                raise InputError("test.py trains nothing, so --zla would change nothing")
            advice = (
                "train one or download one from the links in PSVMA's README, and give it with --set checkpoint=FILE"
            )
            launch.record["checkpoint"] = str(existing(self.given["checkpoint"] or CHECKPOINT, advice))
        launch.sites.wrap("yacs.config:CfgNode.freeze", self.freeze)
        launch.sites.wrap("torch:load", self.load)

    def freeze(self, original: Callable[[Any], None], cfg: Any) -> None:
        """The scripts call it once their modules are imported and their file is merged, before any long work."""
        launch = self.launch
        # Its logger deletes the log of an earlier run, and its trainer overwrites the checkpoint.
        cfg.merge_from_list(["MODEL.DEVICE", launch.device, "OUTPUT_DIR", str(launch.out / "psvma")])
        try:
            cfg.merge_from_list([word for pair in self.settings.items() for word in pair])
        except (AssertionError, ValueError) as error:
            raise InputError(
                f"--set: {error}; use {', '.join(self.given)}, device, or a key of PSVMA's config"
            ) from None
        original(cfg)
        self.redirect_data(cfg.DATASETS.NAME, sys.modules["data.build"])
        self.redirect_vectors(
            Path(cfg.MODEL.ATTENTION.W2V_PATH, f"{cfg.DATASETS.NAME}_attribute.pkl"), sys.modules[NET]
        )

    def redirect_data(self, name: str, build: Any) -> None:
        launch, roots, images = self.launch, build.ImgDatasetParam.DATASETS, self.given["images"]
        self.path = existing(
            self.given["data"] or Path(roots["dataroot"], name), f"{XLSA17}, and give it with --set data=DIR"
        )
        folder = read_xlsa(self.path)
        launch.classes(seen=folder.seen, names=folder.class_names)
        if not images and folder.image_files and Path(folder.image_files[0]).is_file():
            name = "own"  # PSVMA rewrites the paths only for the names that it knows
        else:
            images = str(
                existing(images or Path(roots["imgroot"], name), "give the pictures' folder with --set images=DIR")
            )
        where = roots | {"dataset": name, "imgroot": images or ""}
        launch.sites.wrap("data.build:ImgDatasetParam.get", lambda *_: where)

        def pictures(original: Callable[..., None], dataset: Any, paths: Any, *args: Any) -> None:
            existing(paths[0], "give the folder that these paths start from with --set images=DIR")
            original(dataset, paths, *args)

        launch.sites.wrap("data.test_dataset:TestDataset.__init__", pictures, optional=True)
        loadmat = build.io.loadmat
        build.io = SimpleNamespace(loadmat=lambda file: loadmat(str(self.path / Path(file).name)))

        classes, self.attributes = folder.attributes.shape

        def sizes(known: Callable[[str], dict[str, int]], _: str) -> dict[str, int]:
            published = (
                info["g"] for info in map(known, ("CUB", "AwA", "SUN")) if info["input_dim"] == self.attributes
            )
            groups = int(self.given["groups"] or next(published, max(1, self.attributes // 10)))
            return {"input_dim": self.attributes, "n": classes, "m": int((~folder.seen).sum()), "g": groups}

        launch.sites.wrap("models.modeling.utils:get_attributes_info", sizes)

    def redirect_vectors(self, default: Path, net: ModuleType) -> None:
        """Checkpoints do not hold the word vectors, and other vectors change their scores, so the report names them."""
        advice = "run the repo's extract_attribute_w2v script, or give a .pkl or .npy file with --set w2v=FILE"
        path = existing(
            self.given["w2v"] or (self.path / VECTORS if (self.path / VECTORS).exists() else default), advice
        )
        own_reader = net.pickle.load

        def load(file: Any) -> np.ndarray:
            vectors = (
                own_reader(file) if path.suffix == ".pkl" else read_vectors(path)
            )  # a .pkl is left to PSVMA's reader
            if len(vectors) != self.attributes:
                raise InputError(f"{path} has {len(vectors)} word vectors, but there are {self.attributes} attributes")
            digest = hashlib.sha256(np.ascontiguousarray(vectors, np.float32).data).hexdigest()
            self.launch.record["word_vectors"] = {"file": str(path), "sha256": digest}
            return vectors

        vars(net).update(open=lambda _, mode: path.open(mode), pickle=SimpleNamespace(load=load))

    def load(self, original: Callable[..., Any], file: Any, *args: Any, **kwargs: Any) -> Any:
        if file == CHECKPOINT:
            file = self.given["checkpoint"] or file
            if file.endswith(".safetensors"):
                return load_weights(file)
        elif file == VIT_FILE:
            self.launch.record["vit"] = self.given["vit"] or (file if Path(file).exists() else f"timm/{VIT}")
            file = self.given["vit"] or (file if Path(file).exists() else _download())
        else:
            return original(file, *args, **kwargs)
        with reading(file) as path:
            return safetensors.torch.load_file(path) if path.suffix == ".safetensors" else load_pt(path)


def _download() -> str:
    import huggingface_hub

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(f"timm/{VIT}", "model.safetensors"), str):
        return cached
    print(f"pc-plugins: fetching timm/{VIT} from huggingface.co; --set vit=FILE avoids that", file=sys.stderr)
    try:
        return huggingface_hub.hf_hub_download(f"timm/{VIT}", "model.safetensors")
    except OSError as error:
        raise InputError(
            f"timm/{VIT} cannot be fetched from huggingface.co: give its weights with --set vit=FILE"
        ) from error
