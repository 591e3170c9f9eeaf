"""The whole plugin contract. Built-in adapters, methods and formats use these hooks too."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import pluggy

from pc_plugins.hooks.adapter import Adapter
from pc_plugins.methods.correction import Method

if TYPE_CHECKING:
    from pc_plugins.reports.report import Report

hookspec = pluggy.HookspecMarker("pc_plugins")
hookimpl = pluggy.HookimplMarker("pc_plugins")

Format = Callable[[Sequence["Report"]], str]


@hookspec
def pc_adapters() -> Iterable[Adapter]:
    """Declare where some repo's scores are."""
    raise NotImplementedError


@hookspec
def pc_methods() -> Mapping[str, Method]:
    """Offer corrections by name. A method takes `Scores` and keyword settings, and returns a `Correction`."""
    raise NotImplementedError


@hookspec
def pc_formats() -> Mapping[str, Format]:
    """Offer report formats by name. A format turns reports into text."""
    raise NotImplementedError
