"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option

import pc_plugins
from pc_plugins.errors import InputError

Force = Annotated[bool, Option("--force", help="Replace results that are there already.")]
Methods = Annotated[str | None, Option(metavar="cs,pc", help="The methods to compare.  [default: all]")]
Seed = Annotated[
    int, Option(min=0, max=2**32 - 1, metavar="N", help="For our own random draws; a script keeps its own seed.")
]
Plugins = Annotated[list[Path] | None, Option("--plugin", metavar="FILE", help="Load a plugin from a Python file.")]

Kind = Annotated[str | None, Option(help="logits, log-probabilities or probabilities.  [default: from the values]")]
Base = Annotated[int | None, Option(min=0, max=1, help="The number of the first class, where the file leaves it open.")]
Layout = Annotated[str | None, Option(metavar="rows|columns", help="Where the examples are, in a square matrix.")]
Unseen = Annotated[Path | None, Option(metavar="FILE", help="A list of the unseen classes, if the file does not say.")]

Alpha = Annotated[float | None, Option(help="Fix pc's α.")]
Beta = Annotated[float | None, Option(help="Fix pc's β.")]
Target = Annotated[
    str | None, Option(help="The class mix: frequency, uniform, halves, or a table of class and weight.")
]


def load_plugins(files: Iterable[Path] | None) -> None:
    for file in files or ():
        pc_plugins.register(file)


def pairs(option: str, given: Iterable[str] | None) -> dict[str, str]:
    if bad := [text for text in given or () if "=" not in text]:
        raise InputError(f"{option} takes NAME=VALUE, not {bad[0]!r}")
    return dict(text.split("=", 1) for text in given or ())
