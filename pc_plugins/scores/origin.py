"""Which model and data set some scores come from."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple


class Origin(NamedTuple):
    """Runs with the same origin are repeats of one experiment. Whatever is not known is None."""

    model: str | None = None
    dataset: str | None = None
    variant: str | None = None
    """What changed the model's training, such as `ZLA`."""


def variant_of(*changes: str | None) -> str | None:
    """The changes that were made, as one name."""
    return ", ".join(filter(None, changes)) or None


def script_origin(record: Mapping[str, Any], sigma: float | None, training_plugins: Sequence[str]) -> Origin:
    """From what `run` records of a script: its adapter, its settings and its own configuration."""
    config = record.get("config") or {}
    own_name = config.get("dataset") or config.get("DATASETS.NAME")
    data = (record.get("settings") or {}).get("data")
    if data and "dataroot" not in config:  # where a script has that option, its own name is the one in force
        own_name = folder_name(data)
    changes = training_plugins if sigma is None else [f"ZLA σ={sigma:g}", *training_plugins[1:]]  # ZLA acts first
    model = record.get("model") or record.get("adapter")  # one adapter may serve many models
    return Origin(model, str(own_name) if own_name else None, variant_of(*changes))


def training_origin(name: str, data: str, recipe: Mapping[str, Any], source: Origin | None) -> Origin:
    """For `train`. `source` is the origin of its features, if an earlier run kept them."""
    zla = None
    if recipe["zla"]:
        zla = "ZLA" if recipe["sigma"] is None else f"ZLA σ={recipe['sigma']:g}"
    if source is None:
        return Origin(name, folder_name(data), zla)
    classifier = "ZLAP" if recipe["classifier"] == "zlap" else recipe["classifier"]
    is_usual = (classifier, zla) == ("ZLAP", "ZLA") or (zla and zla == source.variant)
    return source._replace(variant=variant_of(source.variant, classifier, None if is_usual else zla or "no ZLA"))


def folder_name(data: str) -> str | None:
    """The name of a data set's folder, given that folder or a file in it."""
    path = PurePath(data)
    return (path.parent if path.suffix in (".hdf5", ".h5", ".mat") else path).name or None
