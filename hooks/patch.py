"""`patch()`: find a model's adapter, and attach to the model through it."""

import sys
from collections.abc import Sequence
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from pc_plugins.errors import InputError, PatchError
from pc_plugins.hooks import registry
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.columns import checked_offset
from pc_plugins.hooks.patches import Patches, split
from pc_plugins.hooks.tap import Tap
from pc_plugins.hooks.wrap import Wrapper
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.zla import ZLA
from pc_plugins.scores.classes import seen_mask

PLAIN = Adapter("module", head="")
"""For a module that returns logits in class order."""
_heads: list[Any] = []
"""The classes, instances and modules whose head is wrapped at present."""


def patch(
    model: Any,
    *changes: Correction | ZLA,
    adapter: Adapter | str | None = None,
    seen: Any = None,
    class_names: Sequence[str] | None = None,
) -> Tap:
    """Watch a model, or with a `Correction` or `ZLA` change its evaluation or its training.

    >>> with patch(model, seen=seen) as tap:
    ...     for images, labels in loader:
    ...         model(images)
    ...         tap.label(labels)
    >>> with patch(model, fit("pc", tap.scores())):
    ...     evaluate(model)

    `model` is an instance, or a class to reach the instances that are built while the patch is on.
    """
    correction, zla = (next((c for c in changes if isinstance(c, kind)), None) for kind in (Correction, ZLA))
    if len(changes) != bool(correction) + bool(zla):
        raise InputError("patch() takes at most one Correction and one ZLA; read a saved one with load_correction()")
    inner = _unwrapped(model)
    chosen, package = _adapter_for(inner, adapter and registry.named_adapter(adapter))
    sites = Patches(package)
    try:
        tap = Tap(chosen, sites, correction, zla, given_seen(chosen, seen, correction, zla), class_names)  # type: ignore[arg-type]
        if chosen is PLAIN:
            _attach(tap, sites, model, "head", model if isinstance(model, type) else type(inner), "forward")
            sites.attached.append("forward")
        for role, target in chosen.targets():
            sites.locate(target, partial(_attach, tap, sites, model, role), optional=role in chosen.watch)
        heads = [target for role, target in chosen.targets() if role == "head"]
        if heads and not set(heads) & set(sites.attached):
            raise PatchError(f"nothing to attach to: the module of {' or '.join(heads)} has not been imported")
    except BaseException:
        sites.close()
        raise
    return tap


def given_seen(adapter: Adapter, seen: Any, correction: Correction | None, zla: ZLA | None) -> Any:
    """The seen classes as far as the caller has said, with everything that can be checked before the first call."""
    if correction and seen is not None:
        correction.check_classes(len(correction.bias), seen_mask(seen, len(correction.bias)))
    seen = next((x for x in (seen, correction and correction.seen, zla and zla.seen) if x is not None), None)
    if zla and zla.train_counts is None and adapter.counts is None:
        raise InputError(
            f"ZLA needs train_counts, how often the loss sees each class, or `counts` in the {adapter.name} adapter"
        )
    if zla and zla.train_counts is not None:
        counted = torch.as_tensor(zla.train_counts) > 0
        seen = counted if seen is None and not counted.all() else seen
        if seen is not None or adapter.seen is None:
            checked_offset(ZLA(zla.train_counts, zla.sigma, seen))
    return seen


def _unwrapped(model: Any) -> Any:
    """The model inside DistributedDataParallel, DataParallel or torch.compile."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if isinstance(model, nn.Module) and "_orig_mod" in model._modules else model


def _adapter_for(model: Any, named: Any) -> tuple[Adapter, str]:
    """The adapter, and the package under which the repo's modules were imported."""
    classes = (model if isinstance(model, type) else type(model)).__mro__
    for adapter in [named] if named else reversed(registry.adapters().values()):
        for module, path in (split(target) for _, target in adapter.targets()):
            for cls in (cls for cls in classes if cls.__name__ == path[0]):
                if f".{cls.__module__}".endswith(f".{module}"):
                    return adapter, cls.__module__.removesuffix(module)
    if named:
        return named, ""
    if nn.Module not in classes or next(cls for cls in classes if "forward" in vars(cls)) is nn.Module:
        what = model.__name__ if isinstance(model, type) else type(model).__name__
        raise PatchError(f"nothing to attach to: {what} is not a module with a forward method, and no adapter knows it")
    return PLAIN, ""


def _attach(tap: Tap, sites: Patches, model: Any, role: str, owner: Any, name: str) -> None:
    """Wrap a method on the instance that belongs to `model`, if there is one, and otherwise for all."""
    inner, instance = _unwrapped(model), None
    if isinstance(owner, type) and not isinstance(model, type | ModuleType) and not name.startswith("__"):
        parts = [inner, *(inner.modules() if isinstance(inner, nn.Module) else getattr(inner, "__dict__", {}).values())]
        instance = next((part for part in map(_unwrapped, parts) if isinstance(part, owner)), None)
        if instance is None and role == "head" and not _is_named(tap.adapter, inner):
            raise PatchError(f"nothing to attach to: {type(inner).__name__} neither is nor holds a {owner.__name__}")
    if role == "head":
        claim(sites, owner if instance is None else instance)
    if instance is None:
        function, modules = getattr(owner, name), [m for m in list(sys.modules.values()) if isinstance(m, ModuleType)]
        # `from evaluation import validate` leaves a function in other modules too.
        for holder in {owner, *(module for module in modules if vars(module).get(name) is function)}:
            sites.enter_context(Wrapper(holder, name, tap.around(role)))
        return
    tap.at._latest[role] = SimpleNamespace(self=instance)
    # Attached outside DistributedDataParallel and torch.compile, the patch needs neither to know of it.
    holder = model if instance is inner and name == "forward" else instance
    sites.enter_context(Wrapper(holder, name, tap.around(role, instance, getattr(instance, name))))


def _is_named(adapter: Adapter, model: Any) -> bool:
    return any(cls.__name__ == split(target)[1][0] for _, target in adapter.targets() for cls in type(model).__mro__)


def claim(sites: Patches, head: Any) -> None:
    def covers(a: Any, b: Any) -> bool:
        return a is b or (isinstance(a, type) and issubclass(b if isinstance(b, type) else type(b), a))

    if any(covers(other, head) or covers(head, other) for other in _heads):
        raise PatchError("this model is already patched: remove that patch first, or give both changes to one patch()")
    _heads.append(head)
    sites.callback(_heads.remove, head)
