"""Checking an upstream's inputs before it reaches them."""

from pathlib import Path

from pc_plugins import InputError, Launch

XLSA17 = "get xlsa17 from https://datasets.d2.mpi-inf.mpg.de/xian/xlsa17.zip, or make it with `pc-plugins features`"


def existing(path: str | Path, advice: str) -> Path:
    """The path, or a message that says how to get what is missing."""
    if not Path(path).exists():
        raise InputError(f"{path} is missing: {advice}")
    return Path(path)


def located(launch: Launch, path: str | Path) -> Path:
    """A relative path counts from the working folder, or from the checkout if it leads somewhere only from there."""
    in_checkout = launch.root / path
    return in_checkout if in_checkout.exists() and not Path(path).exists() else Path(path)
