"""The one way in, for `patch()` and for `run`: wrap the callables that an adapter names."""

import os
import sys
from functools import partial
from types import ModuleType

from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from pc_plugins.errors import PatchError
from pc_plugins.hooks import claims
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.calls import Invocation
from pc_plugins.hooks.forward import ForwardPath
from pc_plugins.hooks.interceptor import Interceptor
from pc_plugins.hooks.patches import Patches, split
from pc_plugins.hooks.wrap import Wrapper
from pc_plugins.scores.shard import world


def attach(path: ForwardPath, patches: Patches, model: object = None) -> None:
    """Send calls down `path` until `patches` closes: those of `model` if it is an instance, and otherwise all.

    An adapter that names no head stands for the `forward` of `model`.
    """
    interceptor = Interceptor(path)
    patches.callback(interceptor.latest.clear)
    patches.after_import("torch._dynamo", lambda _: interceptor.hide_from_compiler())
    patches.enter_context(Wrapper(nn.Module, "_replicate_for_data_parallel", interceptor.replicate))
    patches.callback(register_optimizer_step_post_hook(path.version.note_step).remove)
    if world()[1] > 1 or "WORLD_SIZE" in os.environ:
        patches.wrap("torch.utils.data.distributed:DistributedSampler.__iter__", path.sampler_indices.note)

    wrap = partial(_wrap, interceptor, patches, model)
    if not path.adapter.head:
        wrap("head", class_of(unwrapped(model)), "forward")
        patches.attached.append("forward")
    for role, target in path.adapter.targets():
        patches.locate(target, partial(wrap, role), optional=role in path.adapter.watch)


def unwrapped(model: object) -> object:
    """The model inside DistributedDataParallel, DataParallel or torch.compile."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(model.module)
    children = dict(model.named_children()) if isinstance(model, nn.Module) else {}
    return unwrapped(children["_orig_mod"]) if "_orig_mod" in children else model


def class_of(model: object) -> type:
    """A class itself, or an instance's."""
    return model if isinstance(model, type) else type(model)


def _wrap(interceptor: Interceptor, patches: Patches, model: object, role: str, owner: object, name: str) -> None:
    """Wrap a method on the instance that belongs to `model`, if there is one, and otherwise for all."""
    inner = unwrapped(model)
    instance = None
    is_one_model = model is not None and not isinstance(model, type | ModuleType)
    if is_one_model and isinstance(owner, type) and not name.startswith("__"):
        instance = _part_of(inner, owner)
        if instance is None and role == "head" and not _is_named(interceptor.path.adapter, inner):
            raise PatchError(f"nothing to attach to: {type(inner).__name__} neither is nor holds a {owner.__name__}")
    if role == "head":
        claims.claim(patches, owner if instance is None else instance)

    if instance is None:
        for holder in _holders(owner, name):
            patches.enter_context(Wrapper(holder, name, interceptor.around(role)))
        return
    interceptor.latest[role] = Invocation.of(instance)
    # Attached outside DistributedDataParallel and torch.compile, the patch needs neither to know of it.
    holder = model if instance is inner and name == "forward" else instance
    patches.enter_context(Wrapper(holder, name, interceptor.around(role, instance, getattr(instance, name))))


def _part_of(model: object, cls: type) -> object | None:
    """The model, or the first of its parts, that is of this class."""
    parts = model.modules() if isinstance(model, nn.Module) else getattr(model, "__dict__", {}).values()
    for part in map(unwrapped, [model, *parts]):
        if isinstance(part, cls):
            return part
    return None


def _holders(owner: object, name: str) -> set[object]:
    """`from evaluation import validate` leaves a function in other modules too."""
    function = getattr(owner, name)
    modules = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    return {owner, *(module for module in modules if vars(module).get(name) is function)}


def _is_named(adapter: Adapter, model: object) -> bool:
    """Whether the adapter names the model's class in any role."""
    named = {split(target)[1][0] for _, target in adapter.targets()}
    return any(cls.__name__ in named for cls in type(model).__mro__)
