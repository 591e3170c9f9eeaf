"""`patch()`: find a model's adapter, and attach plugins to the model through it."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import replace

from torch import nn

from pc_plugins.errors import InputError, PatchError
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.attach import attach, class_of, unwrapped
from pc_plugins.hooks.calls import first_input
from pc_plugins.hooks.forward import ForwardPath
from pc_plugins.hooks.patches import Patches, split
from pc_plugins.hooks.plugin import LOGIT_HOOKS, Plugin
from pc_plugins.plugins import registry
from pc_plugins.plugins.capture import Capture
from pc_plugins.plugins.lineup import Lineup
from pc_plugins.scores.classes import Classes
from pc_plugins.scores.kinds import check_kind
from pc_plugins.tap import Tap

PLAIN = Adapter("module", head=(), embedding=first_input)
"""For a module that returns its scores in class order."""


def patch(
    model: object,
    *plugins: object,
    adapter: Adapter | str | None = None,
    seen: Classes | None = None,
    class_names: Sequence[str] | None = None,
    kind: str | None = None,
    features: bool = False,
) -> Tap:
    """Watch a model, or let plugins change its logits in evaluation or in training.

    Args:
        model: An instance, or a class to reach the instances that are built while the patch is on.
        *plugins: A `Correction`, a `ZLA`, or any module or object with hooks. Each gets the result of the one before.
        adapter: An adapter or its name. By default the one that knows the model's class, if any does.
        seen: The seen classes, as a mask or as ids, where neither the adapter nor a plugin knows them.
        class_names: One name per class.
        kind: What the model returns, and gets back: one of the kinds that `Scores` takes. Left out, the
            scores are logits, and probabilities are refused.
        features: Also capture the vectors that the scores were made from, for `anchor`.

    Returns:
        The handle, which is also a context manager that removes the patch.

    Raises:
        PatchError: If there is nothing to attach to, or the model or a part of it is patched already.
        InputError: If a correction was made for other classes, or ZLA could change nothing.
        PluginError: If a plugin has no hooks, or misspells one.

    Example:
        >>> with patch(model.eval(), seen=seen) as tap:
        ...     for images, labels in val_loader:
        ...         model(images)
        ...         tap.label(labels)
        >>> with patch(model, fit("pc", tap.scores())):
        ...     evaluate(model, test_loader)
    """
    lineup = Lineup(plugins)
    if adapter:
        chosen = registry.named_adapter(adapter)
        package = _package(unwrapped(model), chosen) or ""
    else:
        known = [*registry.adapters().values(), *lineup.offered("adapter").values()]
        chosen, package = _recognise(unwrapped(model), reversed(known))
    if kind is not None:
        chosen = _with_kind(chosen, kind)
    names = lineup.class_names() if class_names is None else tuple(map(str, class_names))
    lineup.check_classes(None, names)

    only_watches = not any(plugin.hooks & LOGIT_HOOKS for plugin in lineup.plugins)
    capture = Capture(keeps_unlabelled=only_watches, keeps_features=features)
    attached = [Plugin(capture, "capture"), *lineup.plugins]
    expected = [plugin for plugin in lineup.given if plugin.hooks & LOGIT_HOOKS]
    path = ForwardPath(chosen, attached, lineup.seen(chosen, seen), names, keeps_features=features, expected=expected)
    patches = Patches(package)
    try:
        attach(path, patches, model)
        heads = [target for _, target in chosen.targets("head")]
        if heads and not set(heads) & set(patches.attached):
            raise PatchError(f"nothing to attach to: the module of {' or '.join(heads)} has not been imported")
        return Tap(path, patches, capture, lineup)
    except BaseException:
        patches.close()
        raise


def _recognise(model: object, adapters: Iterable[Adapter]) -> tuple[Adapter, str]:
    """The first adapter that knows the model, and the package under which the repo's modules were imported."""
    for adapter in adapters:
        package = _package(model, adapter)
        if package is not None:
            return adapter, package
    cls = class_of(model)
    if not issubclass(cls, nn.Module) or inspect.getattr_static(cls, "forward") is nn.Module.forward:
        raise PatchError(
            f"nothing to attach to: {cls.__name__} is not a module with a forward method, and no adapter knows it"
        )
    return PLAIN, ""


def _package(model: object, adapter: Adapter) -> str | None:
    """What stands before the adapter's module name in that of the model's class; None if it names no such class."""
    for _, target in adapter.targets():
        module, path = split(target)
        for cls in class_of(model).__mro__:
            if cls.__name__ == path[0] and f".{cls.__module__}".endswith(f".{module}"):
                return cls.__module__.removesuffix(module)
    return None


def _with_kind(adapter: Adapter, kind: str) -> Adapter:
    checked = check_kind(kind)
    if adapter.kind not in (None, checked):
        raise InputError(f"kind={kind!r} contradicts the {adapter.name} adapter, which declares {adapter.kind}")
    return replace(adapter, kind=checked)
