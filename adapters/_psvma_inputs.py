"""The paths and sizes that PSVMA hard-codes, taken from `--set` instead."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import IO, Any

import numpy as np

from pc_plugins import InputError, Launch, XlsaFolder, load_checkpoint, load_weights, load_word_vectors, load_xlsa

from ._data import XLSA17, existing

NET = "models.modeling.PSVMAModel.PSVMANet"
OUTPUT = "psvma"
"""The folder for the script's log and checkpoint, inside the results folder."""
VIT = "timm/vit_base_patch16_224.augreg2_in21k_ft_in1k"
VIT_FILE = "../../pretrain_model_vit/vit_base_patch16_224.pth"
CHECKPOINT = "checkpoints/best_model_cub.pth"
SETTINGS = ("data", "images", "checkpoint", "vit", "w2v", "groups")


def configure(launch: Launch) -> None:
    """Take every setting: those that are not ours are keys of PSVMA's config."""
    inputs = _Inputs(launch)
    if launch.script and launch.script.name == "test.py":
        if launch.needs_training:
            raise InputError("test.py trains nothing, so --zla would change nothing")
        advice = "train one or download one from the links in PSVMA's README, and give it with --set checkpoint=FILE"
        launch.record["checkpoint"] = str(existing(inputs.given.get("checkpoint", CHECKPOINT), advice))
    launch.sites.wrap("yacs.config:CfgNode.freeze", inputs.freeze)
    launch.sites.wrap("torch:load", inputs.load)


class _Inputs:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.given = {key: launch.settings.pop(key) for key in SETTINGS if key in launch.settings}
        self.config = dict(launch.settings)
        launch.settings.clear()

    def freeze(self, original: Callable[[Any], None], cfg: Any) -> None:
        """The scripts call it once their modules are imported and their file is merged, before any long work."""
        # Its logger deletes the log of an earlier run, and its trainer overwrites the checkpoint.
        cfg.merge_from_list(["MODEL.DEVICE", self.launch.device, "OUTPUT_DIR", str(self.launch.out / OUTPUT)])
        try:
            cfg.merge_from_list([word for pair in self.config.items() for word in pair])
        except (AssertionError, ValueError) as error:
            raise InputError(f"--set: {error}; use {', '.join(SETTINGS)}, device, or a key of PSVMA's config") from None
        original(cfg)

        name = cfg.DATASETS.NAME
        build = sys.modules["data.build"]
        default = Path(build.ImgDatasetParam.DATASETS["dataroot"], name)
        path = existing(self.given.get("data", default), f"{XLSA17}, and give it with --set data=DIR")
        folder = load_xlsa(path)
        self.launch.classes(seen=folder.seen, names=folder.class_names)
        loadmat = build.io.loadmat
        vars(build)["io"] = SimpleNamespace(loadmat=lambda file: loadmat(str(path / Path(file).name)))
        self._redirect_images(folder, name, build.ImgDatasetParam.DATASETS)
        self._redirect_sizes(folder)
        self._redirect_vectors(folder, Path(cfg.MODEL.ATTENTION.W2V_PATH, f"{name}_attribute.pkl"), sys.modules[NET])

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
        path = existing(self.given.get("w2v") or folder.word_vectors or default, advice)
        attributes = folder.attributes.shape[1]
        own_reader = net.pickle.load  # a .pkl is left to it

        def load(file: IO[bytes]) -> np.ndarray:
            vectors = own_reader(file) if path.suffix == ".pkl" else load_word_vectors(path)
            if len(vectors) != attributes:
                raise InputError(f"{path} has {len(vectors)} word vectors, but there are {attributes} attributes")
            digest = hashlib.sha256(np.ascontiguousarray(vectors, np.float32).data).hexdigest()
            self.launch.record["word_vectors"] = {"file": str(path), "sha256": digest}
            self.launch.notes.append(f"Word vectors: {path} (SHA-256 {digest[:12]}).")
            return vectors

        vars(net).update(open=lambda _, mode: path.open(mode), pickle=SimpleNamespace(load=load))

    def load(self, original: Callable[..., object], file: object, *args: object, **kwargs: object) -> object:
        """Stands in for `torch.load`."""
        if file == CHECKPOINT:
            checkpoint = self.given.get("checkpoint", CHECKPOINT)
            return load_weights(checkpoint) if checkpoint.endswith(".safetensors") else load_checkpoint(checkpoint)
        if file != VIT_FILE:
            return original(file, *args, **kwargs)
        on_disk = self.given.get("vit") or (VIT_FILE if Path(VIT_FILE).exists() else None)
        self.launch.record["vit"] = on_disk or VIT
        return load_checkpoint(on_disk or _download())


def _download() -> str:
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(VIT, "model.safetensors")
    if isinstance(cached, str):
        return cached
    print(f"pc-plugins: fetching {VIT} from huggingface.co; --set vit=FILE avoids that", file=sys.stderr)
    try:
        return huggingface_hub.hf_hub_download(VIT, "model.safetensors")
    except OSError as error:
        raise InputError(
            f"{VIT} cannot be fetched from huggingface.co: give its weights with --set vit=FILE"
        ) from error
