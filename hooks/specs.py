"""The whole plugin contract. Built-in adapters, methods and formats use these hooks too."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import pluggy

from pc_plugins.hooks.adapter import Adapter
from pc_plugins.methods.method import Method
from pc_plugins.scores.scores import Metric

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
def pc_metrics() -> Mapping[str, Metric]:
    """Offer metrics by name. Each becomes a column of the report."""
    raise NotImplementedError


@hookspec
def pc_formats() -> Mapping[str, Format]:
    """Offer report formats by name. A format turns reports into text."""
    raise NotImplementedError
