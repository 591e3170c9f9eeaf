"""The two files of weights that PSVMA hard-codes: its ViT, and the checkpoint of `test.py`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from pc_plugins import InputError, Launch, load_scores

from ._data import existing, located
from ._weights import LoadCheck, beside_checkpoint, check_fit, read_state, recorded_with_checkpoint, serve

NET = "models.modeling.PSVMAModel.PSVMANet"
VIT = "models.modeling.backbone_vit.vit_model"
AUTHORS_VIT = "timm/vit_base_patch16_224.orig_in21k_ft_in1k"
OTHER_VIT = "timm/vit_base_patch16_224.augreg2_in21k_ft_in1k"
VIT_FILE = "../../pretrain_model_vit/vit_base_patch16_224.pth"
CHECKPOINT = "checkpoints/best_model_cub.pth"


def redirect_weights(launch: Launch, only_evaluates: bool) -> None:
    """Take the settings `vit` and `checkpoint`."""
    vit = launch.settings.pop("vit", None)
    if only_evaluates:
        serve(launch, VIT_FILE, _unused_head)  # the checkpoint holds the whole ViT
        _redirect_checkpoint(launch, launch.settings.pop("checkpoint", located(launch, CHECKPOINT)))
    elif "checkpoint" in launch.settings:
        raise InputError("--set checkpoint is for test.py: training cannot start from a checkpoint")
    else:
        _redirect_vit(launch, vit)


def check_split(launch: Launch, seen: torch.Tensor) -> None:
    """Refuse to test kept weights on unseen classes that they were trained on."""
    kept = beside_checkpoint(launch, "scores.npz")
    trained_on = load_scores(kept).seen if kept else seen
    if trained_on.shape == seen.shape and (trained_on & ~seen).any():
        raise InputError(f"{launch.record['checkpoint']} was trained on some of this data's unseen classes")


def check_word_vectors(launch: Launch, digest: str) -> None:
    """Refuse to test kept weights with other word vectors than their own."""
    own = recorded_with_checkpoint(launch).get("word_vectors")
    if own and own["sha256"] != digest:
        raise InputError(f"{launch.record['checkpoint']} needs the word vectors in {own['file']}: give --set w2v=FILE")


def _unused_head() -> dict[str, torch.Tensor]:
    """The script deletes these two from its ViT."""
    return dict.fromkeys(["head.weight", "head.bias"], torch.empty(0))


def _redirect_checkpoint(launch: Launch, path: str | Path) -> None:
    existing(path, "train one or download one from the links in PSVMA's README, and give it with --set checkpoint=FILE")
    launch.record["checkpoint"] = str(path)
    launch.notes.append(f"Checkpoint: {path}, whose weights replace the ViT's too.")
    loading = LoadCheck(launch, f"{NET}:PSVMANet")

    def content() -> dict[str, object]:
        state = read_state(path)
        loading.expect(partial(check_fit, path, state))
        return {"model": state}

    def evaluate(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        if not loading.passed:
            raise InputError(f"{path} was never loaded: it takes the place of {CHECKPOINT}, which test.py must name")
        return original(*args, **kwargs)

    serve(launch, CHECKPOINT, content)
    launch.sites.wrap("models.engine.inferencer:eval_zs_gzsl", evaluate)


def _redirect_vit(launch: Launch, given: str | None) -> None:
    on_disk = existing(given, f"leave out --set vit to use {AUTHORS_VIT}") if given else located(launch, VIT_FILE)
    loading = LoadCheck(launch, f"{VIT}:VisionTransformer")

    def content() -> dict[str, torch.Tensor]:
        name, path = (str(on_disk), on_disk) if on_disk.exists() else _from_hub()
        launch.record["vit"] = name
        caveat = f", since the authors' {AUTHORS_VIT} could not be fetched" if name == OTHER_VIT else ""
        launch.notes.append(f"ViT: {name}{caveat}.")
        state = read_state(path)
        loading.expect(partial(check_fit, name, state, spare=["head.*"]))
        return _unused_head() | state

    serve(launch, VIT_FILE, content)


def _from_hub() -> tuple[str, Path]:
    """The name and the file of the authors' ViT, or else of its successor."""
    import huggingface_hub

    for name in AUTHORS_VIT, OTHER_VIT:
        cached = huggingface_hub.try_to_load_from_cache(name, "model.safetensors")
        if isinstance(cached, str):
            return name, Path(cached)
        print(f"pc-plugins: fetching {name} from huggingface.co; --set vit=FILE avoids that", file=sys.stderr)
        try:
            return name, Path(huggingface_hub.hf_hub_download(name, "model.safetensors"))
        except OSError as error:
            print(f"pc-plugins: {name} could not be fetched ({type(error).__name__})", file=sys.stderr)
    raise InputError(f"{AUTHORS_VIT} cannot be fetched from huggingface.co: give its weights with --set vit=FILE")
