"""The plugin manager, behind typed functions. A broken plugin stops everything, and is named."""

import importlib
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import pluggy

from pc_plugins.errors import InputError, PluginError, some
from pc_plugins.hooks import specs
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.methods.method import Method

BUILT_IN = ("plugins.builtin", "adapters.ce_gzsl", "adapters.tf_vaegan", "adapters.transzero", "adapters.psvma")
KINDS = ("adapter", "method", "metric", "format")
T = TypeVar("T")


class Entry(NamedTuple):
    kind: str
    name: str
    origin: str
    value: Any


class _Registry:
    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("pc_plugins")
        self.manager.add_hookspecs(specs)
        self.entries: dict[str, list[Entry]] = {}

    def add(self, key: str, origin: str, load: Callable[[], object]) -> None:
        if key in self.entries:
            raise PluginError(f"the plugin {key} is registered already")
        try:
            self.manager.register(plugin := load(), key)
            self.manager.check_pending()
            self.entries[key] = self._offered(plugin, origin)
        except (Exception, SystemExit) as error:
            self.manager.unregister(name=key)
            cause = error if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
            raise PluginError(f"the plugin {key} cannot be used: {cause}") from error

    def _offered(self, plugin: object, origin: str) -> list[Entry]:
        others = self.manager.get_plugins() - {plugin}
        taken = {entry[:2]: entry.origin for group in self.entries.values() for entry in group}
        found = []
        for kind in KINDS:
            for offer in self.manager.subset_hook_caller(f"pc_{kind}s", others)():
                for name, value in (
                    ((adapter.name, adapter) for adapter in offer) if kind == "adapter" else offer.items()
                ):
                    if (kind, name) in taken:
                        raise PluginError(f"the {kind} name {name!r} is in use ({taken[kind, name]})")
                    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
                        raise PluginError(f"the {kind} name {name!r} must be lower-case letters, digits, - and _")
                    taken[kind, name] = origin
                    found.append(Entry(kind, name, origin, value))
        if not found:
            raise PluginError("it offers nothing: mark pc_adapters, pc_methods or pc_formats with @pc_plugins.hookimpl")
        return found


@cache
def _registry() -> _Registry:
    registry = _Registry()
    for name in BUILT_IN:
        registry.add(name, "built in", partial(importlib.import_module, f"pc_plugins.{name}"))
    for point in importlib.metadata.entry_points(group="pc_plugins"):
        package = f"{point.dist.name} {point.dist.version}" if point.dist else point.value
        registry.add(f"{point.name} ({package})", f"package {package}", point.load)
    return registry


def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"pc_plugin_{path.stem}", path)
    if not path.is_file() or spec is None:
        raise PluginError("there is no such Python file")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # unlike an import, this leaves no __pycache__
    return module


def register(plugin: object) -> str:
    """Add an `Adapter`, a module or object with hook implementations, or the path of a Python file with some.

    Returns the key that `unregister` takes.
    """
    if isinstance(plugin, str | os.PathLike):
        _registry().add(key := str(plugin), f"file {plugin}", partial(_import_file, Path(plugin)))
    elif isinstance(plugin, Adapter):
        offer = type("Offer", (), {"pc_adapters": specs.hookimpl(lambda: [plugin])})
        _registry().add(key := f"adapter {plugin.name}", "Python", lambda: offer)
    else:
        _registry().add(key := getattr(plugin, "__name__", type(plugin).__name__), f"Python, {key}", lambda: plugin)
    return key


def unregister(key: str) -> None:
    get("plugin", _registry().entries, key)
    _registry().manager.unregister(name=key)
    del _registry().entries[key]


def entries() -> list[Entry]:
    return [entry for kind in KINDS for group in _registry().entries.values() for entry in group if entry.kind == kind]


def adapters() -> dict[str, Adapter]:
    return {entry.name: entry.value for entry in entries() if entry.kind == "adapter"}


def methods() -> dict[str, Method]:
    return {
        e.name: e.value if isinstance(e.value, Method) else Method(e.value) for e in entries() if e.kind == "method"
    }


def metrics() -> dict[str, Any]:
    return {entry.name: entry.value for entry in entries() if entry.kind == "metric"}


def formats() -> dict[str, specs.Format]:
    return {entry.name: entry.value for entry in entries() if entry.kind == "format"}


def get(kind: str, known: Mapping[str, T], name: str) -> T:
    if name not in known:
        raise InputError(f"there is no {kind} {name!r}: choose from {some(known, 20)}")
    return known[name]


def named_adapter(adapter: "Adapter | str") -> Adapter:
    return get("adapter", adapters(), adapter.lower()) if isinstance(adapter, str) else adapter
