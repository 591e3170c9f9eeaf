"""What the user asked for: `--set` values, and the flags on the script's command line."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from pc_plugins import InputError, Launch

Flags = Callable[[Sequence[str]], dict[str, Any]]
"""Gives the options that some words of a command line set, as the script's own parser reads them."""
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def on_options(launch: Launch, option: str, adjust: Callable[[Namespace, Flags], None]) -> None:
    """Call `adjust(options, flags)` before the script gets its options, from the parser that has this `option`."""

    def parse(original: Callable[..., Any], parser: ArgumentParser, *args: Any, **kwargs: Any) -> Any:
        options, rest = original(parser, *args, **kwargs)

        def flags(words: Sequence[str]) -> dict[str, Any]:
            blank = Namespace(**dict.fromkeys(vars(options)))  # argparse gives no default to a name that is there
            parsed, _ = original(parser, list(words), blank)
            return {name: value for name, value in vars(parsed).items() if value is not None}

        if option in options:
            adjust(options, flags)
        return options, rest

    launch.sites.wrap("argparse:ArgumentParser.parse_known_args", parse)


def pop_seed(launch: Launch) -> int | None:
    """The value of `--set seed`, if it was given."""
    text = launch.settings.pop("seed", None)
    if text is None:
        return None
    if not text.isdecimal() or int(text) >= 2**32:
        raise InputError(f"--set seed={text}: a seed is a whole number from 0 to {2**32 - 1}")
    return int(text)


def refuse_training_options(launch: Launch) -> None:
    """For a script that only evaluates."""
    if launch.needs_training:
        raise InputError("test.py trains nothing, so --zla would change nothing")
    if "seed" in launch.settings:
        raise InputError("test.py trains nothing, so --set seed would change nothing")


def typed(name: str, text: str, current: object) -> object:
    """A `--set` value, as the same kind of value as the `current` one that it replaces."""
    if isinstance(current, bool):
        if text.lower() not in _TRUTH:
            raise InputError(f"--set {name}={text}: {name} is true or false")
        return _TRUTH[text.lower()]
    if isinstance(current, str):
        return text
    value = number_or_text(text)
    if not isinstance(current, int | float):
        import yaml

        return yaml.safe_load(text) if isinstance(value, str) else value
    if isinstance(value, str):
        raise InputError(f"--set {name}={text}: {name} is a number")
    return int(value) if isinstance(current, int) and value % 1 == 0 else float(value)


def number_or_text(text: str) -> int | float | str:
    """The number that a text spells, if it does. YAML leaves `5e-5` as text."""
    for kind in int, float:
        with suppress(ValueError):
            return kind(text)
    return text


def overridden(values: dict[str, Any], settings: dict[str, str], source: str) -> dict[str, Any]:
    """A script's configuration, with the user's `settings` in it. `source` names the configuration in messages."""
    unknown = [name for name in settings if name not in values]
    if unknown:
        raise InputError(f"--set {', '.join(unknown)}: {source} has no such setting; it has {', '.join(values)}")
    return values | {name: typed(name, text, values[name]) for name, text in settings.items()}
