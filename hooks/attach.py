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
        patches.locate(target, partial(wrap, role), optional=role in ("bypass", *path.adapter.watch))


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
    adapter = interceptor.path.adapter
    inner = unwrapped(model)
    if _is_another_model(adapter, owner, inner):
        return
    instance = None
    is_one_model = model is not None and not isinstance(model, type | ModuleType)
    if is_one_model and isinstance(owner, type) and not name.startswith("__"):
        instances = {id(part): part for part in _parts(inner) if isinstance(part, owner)}
        instance = next(iter(instances.values()), None)
        if role == "head" and instance is not inner and len(instances) > 1:
            raise PatchError(
                f"{type(inner).__name__} holds {len(instances)} of {owner.__name__}: patch the one that you mean"
            )
        if instance is None and role == "head" and not _is_named(adapter, class_of(inner)):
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


def _parts(model: object) -> list[object]:
    """The model itself comes first."""
    parts = model.modules() if isinstance(model, nn.Module) else getattr(model, "__dict__", {}).values()
    return [unwrapped(part) for part in [model, *parts]]


def _is_another_model(adapter: Adapter, owner: object, model: object) -> bool:
    """Whether the adapter has several head classes, and the model is or holds one of them but not `owner`."""
    if not isinstance(owner, type) or not _is_named(adapter, owner, "head"):
        return False
    classes = {model} if isinstance(model, type) else set(map(type, _parts(model)))
    heads = [cls for cls in classes if _is_named(adapter, cls, "head")]
    return bool(heads) and not any(issubclass(cls, owner) for cls in heads)


def _holders(owner: object, name: str) -> set[object]:
    """`from evaluation import validate` leaves a function in other modules too."""
    function = getattr(owner, name)
    modules = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    return {owner, *(module for module in modules if vars(module).get(name) is function)}


def _is_named(adapter: Adapter, cls: type, *roles: str) -> bool:
    """Whether the adapter names the class in one of these roles, or in any."""
    named = {split(target)[1][0] for _, target in adapter.targets(*roles)}
    return any(base.__name__ in named for base in cls.__mro__)
