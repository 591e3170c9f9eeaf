"""TransZero (Chen et al. 2022): github.com/shiming-chen/TransZero."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from pc_plugins import Adapter, Calls, InputError, Launch, cpu_fallback, hookimpl
from pc_plugins.adapters._data import existing
from pc_plugins.errors import some
from pc_plugins.files.disk import reading

LOADERS = [f"dataset:{name}DataLoader" for name in ("CUB", "SUN", "AWA2")]
MAPS = "make it with the repo's preprocessing.py or `pc-plugins features --maps`, and give it with --set data=PATH"


@hookimpl
def pc_adapters() -> list[Adapter]:
    adapter = Adapter(
        "transzero",
        head="model:TransZero.forward",
        scores="head.result.S_pp",
        seen="head.self.seenclass",
        bias="head.self.vec_bias",
        evaluator=["helper_func:val_gzsl", "helper_func:val_zs_gzsl"],
        labels="evaluator.test_label",
        accuracy=lambda at: torch.tensor(at.evaluator.result, dtype=torch.float64).flatten()[0],
        loss="model:TransZero.compute_aug_cross_entropy",
        loss_scores="loss.in_package.pred",
        watch={"loader": [f"{loader}.next_batch" for loader in LOADERS]},
        counts=_counts,
        shims=[cpu_fallback, causal_flags],
        configure=configure,
    )
    return [adapter]


def _counts(at: Calls) -> torch.Tensor:
    counts = at.loader.self.data["train_seen"]["labels"].bincount()
    return counts.clamp_max(1) if at.loader.self.is_balance else counts


def causal_flags(launch: Launch) -> None:
    """The decoder layer ignores the `*_is_causal` flags that today's torch passes it."""

    def forward(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return original(*args, **{key: value for key, value in kwargs.items() if not key.endswith("_is_causal")})

    launch.sites.wrap("model:TransformerDecoderLayer.forward", forward, optional=True)


def configure(launch: Launch) -> None:
    """The scripts take their settings from wandb. A local stand-in serves them, unless `wandb=online` or `offline`."""
    settings, launch.settings = launch.settings, {}
    mode, config_file, data = settings.pop("wandb", "off"), settings.pop("config", None), settings.pop("data", None)
    facts = _describe(launch, maps := _maps(Path(data))) if data else {}

    def init(original: Callable[..., Any], *args: Any, config: Any, **kwargs: Any) -> Any:
        import yaml

        with reading(config_file or launch.root / config) as path:
            values = {key: entry["value"] for key, entry in yaml.safe_load(path.read_bytes()).items()}
        if unknown := settings.keys() - values.keys():
            raise InputError(f"--set {some(unknown)}: {path.name} has no such setting; it has {some(values, 30)}")
        values |= facts | {"device": launch.device} | {key: yaml.safe_load(text) for key, text in settings.items()}
        return original(*args, config=values, mode=mode, **kwargs)

    def read(original: Callable[[Any], None], loader: Any) -> None:
        if data:
            loader.datadir, loader.dataset = f"{maps.parent}/", maps.stem.removeprefix("feature_map_ResNet_101_")
        existing(Path(loader.datadir, f"feature_map_ResNet_101_{loader.dataset}.hdf5"), MAPS)
        original(loader)

    if mode == "off":
        wandb = ModuleType("wandb")
        vars(wandb).update(
            init=lambda config, **_: setattr(wandb, "config", SimpleNamespace(**config)), log=lambda *_, **__: None
        )
        launch.stand_in("wandb", wandb)
        launch.record["shims"]["local_wandb"] = "A stand-in for wandb reads the configuration, and contacts no server."
    launch.sites.wrap("wandb:init", init)
    for loader in LOADERS:
        launch.sites.wrap(f"{loader}.read_matdataset", read, optional=True)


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
        return dict(zip(("num_class", "num_attribute"), file["att"].shape, strict=True))
