"""The plugins that are on offer: built in, installed, or registered by the user."""

import importlib
import importlib.metadata
import importlib.util
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from pc_plugins import adapters as built_in_adapters
from pc_plugins.errors import PluginError, lookup
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.launch import Shim
from pc_plugins.hooks.plugin import FORWARD_HOOKS, Plugin
from pc_plugins.hooks.specs import hookimpl
from pc_plugins.methods.method import Method
from pc_plugins.plugins import builtin
from pc_plugins.reports.report import Report
from pc_plugins.scores.scores import Metric

KINDS = ("adapter", "method", "metric", "format")


class Entry(NamedTuple):
    """One thing that a plugin offers."""

    kind: str
    name: str
    origin: str
    value: Any


class _Registry:
    def __init__(self) -> None:
        self.entries: dict[str, list[Entry]] = {}
        self.by_user: dict[str, Plugin] = {}

    def add(self, key: str, origin: str, load: Callable[[], object]) -> Plugin:
        if key in self.entries:
            raise PluginError(f"the plugin {key} is registered already")
        try:
            source = load()
        except (Exception, SystemExit) as error:
            cause = error if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
            raise PluginError(f"the plugin {key} cannot be used: {cause}") from error
        plugin = Plugin(source, key)

        origins = {(entry.kind, entry.name): entry.origin for group in self.entries.values() for entry in group}
        entries = list(offered_by(plugin, origin))
        for kind, name, *_ in entries:
            if (kind, name) in origins:
                taken = f"the {kind} name {name!r} is in use ({origins[kind, name]})"
                raise PluginError(f"the plugin {key} cannot be used: {taken}")
            origins[kind, name] = origin
        self.entries[key] = entries
        return plugin


def offered_by(plugin: Plugin, origin: str = "") -> Iterator[Entry]:
    """What its listing hooks return, with the names checked."""
    for kind in KINDS:
        for name, value in plugin.offers(f"pc_{kind}s"):
            if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
                rule = f"the {kind} name {name!r} must be lower-case letters, digits, - and _"
                raise PluginError(f"the plugin {plugin.name} cannot be used: {rule}")
            yield Entry(kind, name, origin, value)


@cache
def _registry() -> _Registry:
    registry = _Registry()
    registry.add(builtin.__name__, "built in", lambda: builtin)
    for module in pkgutil.iter_modules(built_in_adapters.__path__):
        if not module.name.startswith("_"):
            name = f"{built_in_adapters.__name__}.{module.name}"
            registry.add(name, "built in", partial(importlib.import_module, name))
    for point in importlib.metadata.entry_points(group="pc_plugins"):
        package = f"{point.dist.name} {point.dist.version}" if point.dist else point.value
        registry.add(f"{point.name} ({package})", f"package {package}", point.load)
    return registry


def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"pc_plugin_{path.stem}", path)
    if not path.is_file() or spec is None:
        raise PluginError("there is no such Python file")
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # unlike an import, this leaves no __pycache__
    return module


def name_of(plugin: object) -> str:
    """A module's name, or that of an object's class."""
    return getattr(plugin, "__name__", type(plugin).__name__)


def register(plugin: object) -> str:
    """Add a plugin for the rest of this process, as `--plugin` does.

    Its forward hooks, if it has any, act in every later `patch()` and `run()`.

    Args:
        plugin: An `Adapter`, a module or object with hooks, or the path of a Python file with some.

    Returns:
        The key that `unregister` takes.

    Raises:
        PluginError: If it cannot be loaded, misspells a hook, or takes a name that is in use.

    Example:
        >>> key = register("adapter.py")
    """
    registry = _registry()
    if isinstance(plugin, str | os.PathLike):
        added = registry.add(str(plugin), f"file {plugin}", partial(_import_file, Path(plugin)))
    elif isinstance(plugin, Adapter):
        offer = SimpleNamespace(pc_adapters=hookimpl(lambda: [plugin]))
        added = registry.add(f"adapter {plugin.name}", "Python", lambda: offer)
    else:
        key = name_of(plugin)
        while key in registry.by_user and registry.by_user[key].source is not plugin:  # another of the same class
            key += "'"
        added = registry.add(key, f"Python, {key}", lambda: plugin)
    registry.by_user[added.name] = added
    return added.name


def unregister(key: str) -> None:
    """Take a plugin off again. A patch that is on keeps it.

    Args:
        key: What `register` returned.

    Example:
        >>> unregister(register("adapter.py"))
    """
    registry = _registry()
    lookup("plugin", registry.entries, key)
    del registry.entries[key]
    registry.by_user.pop(key, None)


@contextmanager
def registered(plugins: Sequence[object]) -> Iterator[None]:
    """Have these plugins for the length of a block."""
    with ExitStack() as held:
        for plugin in plugins:
            held.callback(unregister, register(plugin))
        yield


def forward_plugins() -> list[Plugin]:
    """The user's plugins that have forward hooks, in order. Being installed is not enough to change a model."""
    registered = _registry().by_user.values()
    return [Plugin(plugin.source, plugin.name) for plugin in registered if plugin.hooks.intersection(FORWARD_HOOKS)]


def user_shims() -> list[Shim]:
    """Those of the user's plugins, in order."""
    return [shim for plugin in _registry().by_user.values() for _, shim in plugin.offers("pc_shims")]


def user_adapters() -> list[Adapter]:
    """Those of the user's plugins, as opposed to built-in and installed ones."""
    registry = _registry()
    return [entry.value for key in registry.by_user for entry in registry.entries[key] if entry.kind == "adapter"]


def entries() -> list[Entry]:
    """Everything on offer, kind by kind."""
    offered = [entry for group in _registry().entries.values() for entry in group]
    return sorted(offered, key=lambda entry: KINDS.index(entry.kind))


def reset() -> None:
    """Forget what was registered, and look for installed packages again."""
    _registry.cache_clear()


def _named(kind: str) -> dict[str, Any]:
    return {entry.name: entry.value for entry in entries() if entry.kind == kind}


def adapters() -> dict[str, Adapter]:
    """By name, the built-in ones first."""
    return _named("adapter")


def methods() -> dict[str, Method]:
    """By name, the built-in ones first."""
    return {name: value if isinstance(value, Method) else Method(value) for name, value in _named("method").items()}


def metrics() -> dict[str, Metric]:
    """By name."""
    return _named("metric")


def formats() -> dict[str, Callable[[Sequence[Report]], str]]:
    """By name."""
    return _named("format")


def named_adapter(adapter: Adapter | str) -> Adapter:
    """The adapter itself, or the one of this name."""
    return lookup("adapter", adapters(), adapter.lower()) if isinstance(adapter, str) else adapter
