"""Options that several commands share."""

import ast
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pc_plugins
from pc_plugins.errors import InputError

Force = Annotated[bool, Option("--force", help="Replace results that are there already.")]
Methods = Annotated[
    str | None, Option(metavar="cs,pc", help="The methods to compare.  [default: all that can be fitted]")
]
Seed = Annotated[
    int, Option(min=0, max=2**32 - 1, metavar="N", help="For our own random draws. --set seed=N is for a script's.")
]
Plugins = Annotated[list[Path] | None, Option("--plugin", metavar="FILE", help="Load a plugin from a Python file.")]

Protocol = Annotated[
    str | None,
    Option(metavar="NAME", help="crossfit, inductive, unlabelled, holdout, transfer, crosstransfer or oracle."),
]

_KINDS = "logits, log-probabilities, probabilities, percentages, sigmoids or distances."
Kind = Annotated[str | None, Option(help=f"{_KINDS}  [default: from the values]")]
Key = Annotated[str | None, Option(metavar="NAME", help="Which matrix holds the scores, in a file with several.")]
Labels = Annotated[
    list[str] | None, Option(metavar="FILE|NAME", help="The labels: a file, an array or a column. One for each file.")
]
Join = Annotated[bool, Option("--join", help="The files are one test set, such as its seen and its unseen samples.")]
Classes = Annotated[Path | None, Option(metavar="FILE", help="A list of the class names, in the order of the columns.")]
Base = Annotated[int | None, Option(min=0, max=1, help="The number of the first class, where the file leaves it open.")]
Layout = Annotated[str | None, Option(metavar="rows|columns", help="Where the samples are, in a square matrix.")]
Unseen = Annotated[Path | None, Option(metavar="FILE", help="A list of the unseen classes, if the file does not say.")]

Alpha = Annotated[float | None, Option(help="Fix pc's α.")]
Beta = Annotated[float | None, Option(help="Fix pc's β.")]
Target = Annotated[
    str | None, Option(help="The class mix: frequency, uniform, halves, or a table of class and weight.")
]
_SETTING_HELP = "A setting for the methods that take it, or METHOD.NAME=VALUE for one."
Settings = Annotated[list[str] | None, Option("--setting", "--set", metavar="NAME=VALUE", help=_SETTING_HELP)]
RunSettings = Annotated[list[str] | None, Option("--setting", metavar="NAME=VALUE", help=_SETTING_HELP)]


def load_plugins(files: Iterable[Path] | None) -> None:
    """Register each `--plugin`, in the order given."""
    for file in files or ():
        pc_plugins.register(file)


def pairs(option: str, given: Iterable[str] | None) -> dict[str, str]:
    """The values of an option that takes NAME=VALUE."""
    found = {}
    for text in given or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"{option} takes NAME=VALUE, not {text!r}")
        found[name] = value
    return found


def method_settings(given: Iterable[str] | None, **named: object) -> dict[str, Any]:
    """Each `--setting`, together with those settings that have an option of their own."""
    from pc_plugins.plugins.selection import check_setting_names

    settings = {name.strip(): _literal(text.strip()) for name, text in pairs("--setting", given).items()}
    check_setting_names(settings)
    for name, value in named.items():
        if value is not None and name in settings:
            raise InputError(f"{name} is given twice: as --{name} and as a setting")
        settings.setdefault(name, value)
    return settings


def _literal(text: str) -> object:
    """A number, a truth value or a list where the text spells one, and otherwise the text."""
    words = {"true": True, "false": False, "none": None}
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return words.get(text.lower(), text)
