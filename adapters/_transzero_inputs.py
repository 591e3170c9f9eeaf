"""The configuration and the data of TransZero's training scripts."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from pc_plugins import InputError, Launch, reading

from ._data import existing, located
from ._feature_maps import read_lazily
from ._settings import number_or_text, overridden, pop_seed

LOADERS = [f"dataset:{name}DataLoader" for name in ("CUB", "SUN", "AWA2")]
MAPS = "make it with the repo's preprocessing.py or `pc-plugins features --maps`, and give it with --set data=PATH"


def configure(launch: Launch) -> None:
    """The scripts take their settings from wandb. A local stand-in serves them, unless `wandb=online` or `offline`."""
    seed = pop_seed(launch)
    settings = dict(launch.settings)
    launch.settings.clear()
    if seed is not None and settings.setdefault("random_seed", str(seed)) != str(seed):
        raise InputError("--set seed and --set random_seed differ: drop one")
    mode = settings.pop("wandb", "off")
    config_file = settings.pop("config", None)
    place = settings.pop("maps", "disk")
    if place not in ("disk", "memory"):
        raise InputError(f"--set maps={place}: the feature maps stay on `disk` or in `memory`")
    maps = _maps(Path(settings.pop("data"))) if "data" in settings else None
    sizes = _describe(launch, maps) if maps else {}

    def init(original: Callable[..., object], *args: object, config: str, **kwargs: object) -> object:
        file = located(launch, config_file) if config_file else launch.root / config
        values = overridden(_config(file) | sizes | {"device": launch.device}, settings, file.name)
        launch.record.update(config_file=str(file), config=values, seed=values.get("random_seed"))
        return original(*args, config=values, mode=mode, **kwargs)

    def read(original: Callable[[Any], None], loader: Any) -> None:
        if maps:
            loader.datadir = f"{maps.parent}/"
            loader.dataset = maps.stem.removeprefix("feature_map_ResNet_101_")
        path = existing(Path(loader.datadir, f"feature_map_ResNet_101_{loader.dataset}.hdf5"), MAPS)
        launch.notes.append(f"Data: {path}.")
        if place == "memory":
            original(loader)
        else:
            read_lazily(original, loader, path, launch.sites)

    if mode == "off":
        launch.stand_in("wandb", _local_wandb())
        launch.record["shims"]["local_wandb"] = "A stand-in for wandb reads the configuration, and contacts no server."
    launch.sites.wrap("wandb:init", init)
    for loader in LOADERS:
        launch.sites.wrap(f"{loader}.read_matdataset", read, optional=True)


def _config(file: Path) -> dict[str, object]:
    import yaml

    with reading(file):
        values = {key: entry["value"] for key, entry in yaml.safe_load(file.read_bytes()).items()}
    return {key: number_or_text(value) if isinstance(value, str) else value for key, value in values.items()}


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
