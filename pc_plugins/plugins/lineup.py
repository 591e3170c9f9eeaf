"""The plugins of one patch or run, in order, with everything checked that can be before the first call."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from pc_plugins.errors import InputError
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.plugin import Plugin
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.zla import ZLA
from pc_plugins.plugins import registry
from pc_plugins.plugins.correction import CorrectionPlugin
from pc_plugins.plugins.zla import ZLAPlugin, checked_offset
from pc_plugins.scores.classes import Classes, seen_mask


class Lineup:
    """Those given, then those that the user registered.

    Attributes:
        given: The first of these.
        plugins: All of them.
    """

    def __init__(self, sources: Sequence[object]) -> None:
        if len(set(map(id, sources))) < len(sources):
            raise InputError("a plugin was given twice, and would act twice")
        self.corrections = [source for source in sources if isinstance(source, Correction)]
        zlas = [source for source in sources if isinstance(source, ZLA)]
        if len(zlas) > 1:
            raise InputError("a patch takes at most one ZLA, since their offsets would add up")
        self.zla = zlas[0] if zlas else None
        self.given = [_as_plugin(source) for source in sources]
        registered = [plugin for plugin in registry.forward_plugins() if id(plugin.source) not in map(id, sources)]
        self.plugins = self.given + registered

    def offered(self, kind: str) -> dict[str, Any]:
        """The adapters or metrics of the given plugins, by name."""
        entries = [entry for plugin in self.given for entry in registry.offered_by(plugin)]
        return {entry.name: entry.value for entry in entries if entry.kind == kind}

    def notes(self) -> list[str]:
        """What the report should say about ZLA."""
        sources = [plugin.source for plugin in self.given]
        return [note for source in sources if isinstance(source, ZLAPlugin) for note in source.notes()]

    def class_names(self) -> Sequence[str] | None:
        """Those that a correction knows."""
        return next((correction.class_names for correction in self.corrections if correction.class_names), None)

    def check_classes(self, seen: Classes | None, names: Sequence[str] | None) -> None:
        """Refuse a correction that was made for other classes."""
        for correction in self.corrections:
            classes = len(correction.bias)
            if isinstance(seen, torch.Tensor) and seen.dtype == torch.bool:
                correction.check_classes(len(seen))
            mask = None if seen is None else seen_mask(seen, classes)
            correction.check_classes(len(names) if names else classes, mask, names)

    def seen(self, adapter: Adapter, given: Classes | None) -> Classes | None:
        """The seen classes, as far as the caller, a correction or ZLA says."""
        self.check_classes(given, None)
        zla = self.zla
        known = [given, *(correction.seen for correction in self.corrections), zla.seen if zla else None]
        seen = next((classes for classes in known if classes is not None), None)
        if zla is None:
            return seen
        if zla.train_counts is None:
            if adapter.counts is None:
                raise InputError(
                    "ZLA needs train_counts, how often the loss sees each class, "
                    f"or `counts` in the {adapter.name} adapter"
                )
            return seen
        counted = torch.as_tensor(zla.train_counts) > 0
        if seen is None and not counted.all():
            seen = counted
        if seen is not None or adapter.seen is None:
            checked_offset(ZLA(zla.train_counts, zla.sigma, seen))
        return seen


def _as_plugin(source: object) -> Plugin:
    if isinstance(source, Correction):
        name = f"the {source.method} correction" if source.method else "the correction"
        return Plugin(CorrectionPlugin(source), name)
    if isinstance(source, ZLA):
        return Plugin(ZLAPlugin(source), f"ZLA with σ = {source.sigma:g}")
    if isinstance(source, str | os.PathLike):
        raise InputError(f"{source} is a path: read a correction with load_correction(), or a plugin with register()")
    return Plugin(source, registry.name_of(source))
