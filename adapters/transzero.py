"""TransZero (Chen et al. 2022): github.com/shiming-chen/TransZero."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from pc_plugins import Adapter, Calls, InputError, Launch, cpu_fallback, hookimpl, reading

from ._data import existing

LOADERS = [f"dataset:{name}DataLoader" for name in ("CUB", "SUN", "AWA2")]
MAPS = "make it with the repo's preprocessing.py or `pc-plugins features --maps`, and give it with --set data=PATH"


@hookimpl
def pc_adapters() -> list[Adapter]:
    """Its scores hold a calibration of ±1, which its loss takes out again."""
    adapter = Adapter(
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
        configure=configure,
    )
    return [adapter]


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


def configure(launch: Launch) -> None:
    """The scripts take their settings from wandb. A local stand-in serves them, unless `wandb=online` or `offline`."""
    settings = dict(launch.settings)
    launch.settings.clear()
    mode = settings.pop("wandb", "off")
    config_file = settings.pop("config", None)
    maps = _maps(Path(settings.pop("data"))) if "data" in settings else None
    sizes = _describe(launch, maps) if maps else {}

    def init(original: Callable[..., object], *args: object, config: str, **kwargs: object) -> object:
        values = _config(config_file or launch.root / config, settings, {**sizes, "device": launch.device})
        return original(*args, config=values, mode=mode, **kwargs)

    def read(original: Callable[[Any], None], loader: Any) -> None:
        if maps:
            loader.datadir = f"{maps.parent}/"
            loader.dataset = maps.stem.removeprefix("feature_map_ResNet_101_")
        existing(Path(loader.datadir, f"feature_map_ResNet_101_{loader.dataset}.hdf5"), MAPS)
        original(loader)

    if mode == "off":
        launch.stand_in("wandb", _local_wandb())
        launch.record["shims"]["local_wandb"] = "A stand-in for wandb reads the configuration, and contacts no server."
    launch.sites.wrap("wandb:init", init)
    for loader in LOADERS:
        launch.sites.wrap(f"{loader}.read_matdataset", read, optional=True)


def _config(file: str | Path, settings: dict[str, str], derived: dict[str, object]) -> dict[str, object]:
    """The file's values, then those that follow from the data and the device, then the user's."""
    import yaml

    with reading(file) as path:
        values = {key: entry["value"] for key, entry in yaml.safe_load(path.read_bytes()).items()}
    unknown = [key for key in settings if key not in values]
    if unknown:
        raise InputError(f"--set {', '.join(unknown)}: {path.name} has no such setting; it has {', '.join(values)}")
    return values | derived | {key: yaml.safe_load(text) for key, text in settings.items()}


def _local_wandb() -> ModuleType:
    wandb = ModuleType("wandb")

    def init(config: dict[str, object], **_: object) -> None:
        vars(wandb)["config"] = SimpleNamespace(**config)

    vars(wandb).update(init=init, log=lambda *_, **__: None)
    return wandb


def _maps(data: Path) -> Path:
    found = list(data.glob("feature_map_ResNet_101_*.hdf5")) if existing(data, MAPS).is_dir() else [data]
    if len(found) != 1 or not found[0].match("feature_map_ResNet_101_*.hdf5"):
        raise InputError(f"{data} must be, or hold, exactly one feature_map_ResNet_101_<NAME>.hdf5: {MAPS}")
    return found[0]


def _describe(launch: Launch, maps: Path) -> dict[str, int]:
    import h5py

    with reading(maps), h5py.File(maps) as file:
        if "w2v_att" not in file or file["feature_map"].shape[1:] != (2048, 14, 14):
            raise InputError("TransZero needs word vectors, and 2048 x 14 x 14 maps as a ResNet-50 or -101 gives them")
        launch.classes(names=list(file["class_names"].asstr()) if "class_names" in file else None)
        classes, attributes = file["att"].shape
        return {"num_class": classes, "num_attribute": attributes}
