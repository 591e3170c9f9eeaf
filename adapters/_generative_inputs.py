"""The options and the data of CE-GZSL and TF-VAEGAN.

The user's flags and `--set` values come first, then what follows from `--set data`, then a launcher's flags.
"""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from pc_plugins import InputError, Launch, Shim, load_xlsa, load_xlsa_class_names

from ._data import XLSA17, existing
from ._settings import Flags, on_options, pop_seed, typed


def configure(loader: str, launch: Launch) -> None:
    """Take every setting: those that are not ours become flags. `loader` is the module of `DATA_LOADER`."""
    data = existing(launch.settings.pop("data"), XLSA17).absolute() if "data" in launch.settings else None
    seed = pop_seed(launch)
    texts = dict(launch.settings)
    settings = [f"--{name}={text}" for name, text in texts.items()]
    launch.settings.clear()
    seeding = [] if seed is None else [f"--manualSeed={seed}"]
    sources = [list(launch.args), settings, seeding]
    launch.args += settings + seeding

    def adjust(options: Namespace, flags: Flags) -> None:
        chosen = _merged([flags(words) for words in sources])
        for name, text in texts.items():
            if isinstance(chosen.get(name), bool):  # to argparse's type=bool, "false" is true
                setattr(options, name, typed(name, text, current=True))
        if data:
            _follow_data(launch, data, options, chosen)

    on_options(launch, "class_embedding", adjust)
    launch.sites.wrap(f"{loader}:DATA_LOADER.read_matdataset", partial(_read, launch), optional=True)


def _merged(sources: list[dict[str, Any]]) -> dict[str, Any]:
    chosen: dict[str, Any] = {}
    for source in sources:
        for name, value in source.items():
            if chosen.setdefault(name, value) != value:
                raise InputError(f"--{name} is given twice, as {chosen[name]} and through --set as {value}: drop one")
    return chosen


def _follow_data(launch: Launch, data: Path, options: Namespace, chosen: dict[str, Any]) -> None:
    """Set what follows from the folder, but for the options that the user has `chosen`."""

    def derive(**values: object) -> None:
        vars(options).update({name: value for name, value in values.items() if name in options and name not in chosen})

    derive(dataroot=str(data.parent), dataset=data.name)
    path = Path(options.dataroot, options.dataset)
    if path.resolve() != data.resolve():
        existing(path, f"your --dataroot or --dataset wins over --set data={data}, so drop the one or the other")
        launch.notes.append(f"--dataroot or --dataset won over --set data={data}.")
    folder = load_xlsa(path, chosen.get("class_embedding"), chosen.get("image_embedding"))
    derive(
        image_embedding=folder.features_file.stem,
        class_embedding=folder.splits_file.name.removesuffix("_splits.mat"),
    )
    classes, width = folder.attributes.shape
    sizes = {"nclass_all": classes, "attSize": width, "resSize": folder.features.shape[1]}
    sizes["nclass_seen"] = int(folder.seen.sum())
    for name, size in sizes.items():
        if chosen.get(name, size) != size:
            raise InputError(f"--{name} is {chosen[name]}, but {' and '.join(_files(options))} in {path} give {size}")
    derive(**sizes)
    if "latent_size" in options:  # TF-VAEGAN's noise stands in for its latent code, which is as wide as the attributes
        derive(nz=width)


def _files(options: Namespace) -> tuple[str, str]:
    return f"{options.image_embedding}.mat", f"{options.class_embedding}_splits.mat"


def _read(launch: Launch, read: Callable[..., None], loader: object, options: Namespace) -> None:
    """By now the script has settled its options, its seed included."""
    if launch.needs_training and not options.gzsl:
        raise InputError(
            "without --gzsl this script trains no GZSL classifier, so --zla and --zlap would change nothing"
        )
    if getattr(options, "validation", False):
        raise InputError("under --validation this script loads no seen test samples, and so makes no GZSL evaluation")
    path = Path(options.dataroot, options.dataset)
    features, splits = _files(options)
    for file in features, splits:
        existing(path / file, f"{XLSA17}, and give its folder with --set data=DIR")
    launch.classes(names=load_xlsa_class_names(path / splits))
    launch.record["config"] = dict(vars(options))
    launch.record["seed"] = getattr(options, "manualSeed", None)
    launch.notes.append(f"Data: {features} and {splits} in {path}.")
    read(loader, options)


def optional_fields(loader: str) -> Shim:
    """The shim for the `DATA_LOADER` in this module."""

    def read(original: Callable[..., None], *args: object) -> None:
        import scipy.io

        with mock.patch.object(scipy.io, "loadmat", partial(_with_unused_fields, scipy.io.loadmat)):
            original(*args)

    def unused_fields(launch: Launch) -> None:
        """A folder may lack train_loc, val_loc and image_files, which the loader looks up and never uses."""
        launch.sites.wrap(f"{loader}:DATA_LOADER.read_matdataset", read, optional=True)

    return unused_fields


def _with_unused_fields(loadmat: Callable[..., dict[str, Any]], *args: object, **kwargs: object) -> dict[str, Any]:
    fields = loadmat(*args, **kwargs)
    if "trainval_loc" in fields:
        for name in "train_loc", "val_loc":
            fields.setdefault(name, np.empty((0, 1), int))
    if "labels" in fields:
        fields.setdefault("image_files", np.full((fields["labels"].size, 1), ""))
    return fields
