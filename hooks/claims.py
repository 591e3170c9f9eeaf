"""A model's scores pass through one patch only, so that nothing is corrected twice."""

import threading

from torch import nn

from pc_plugins.errors import PatchError
from pc_plugins.hooks.patches import Patches

ALREADY = (
    "this model, a part of it or a model around it is already patched: remove that patch first, or give all the "
    "plugins to one patch()"
)
_heads: list[object] = []
"""The classes, instances and Python modules whose head is wrapped at present."""
_local = threading.local()


def claim(patches: Patches, head: object) -> None:
    """Hold a head until the patches close."""
    if any(_covers(other, head) or _covers(head, other) for other in _heads):
        raise PatchError(ALREADY)
    _heads.append(head)
    patches.callback(_heads.remove, head)


def enter_head(module: nn.Module | None) -> None:
    """Catch what `claim` cannot see, such as a patched module inside an instance of a patched class."""
    running = vars(_local).setdefault("modules", [])
    if module is not None and any(_covers(outer, module) for outer in running):
        raise PatchError(ALREADY)
    running.append(module)


def leave_head() -> None:
    """Undo `enter_head`."""
    _local.modules.pop()


def _covers(outer: object, inner: object) -> bool:
    if isinstance(outer, type):
        return issubclass(inner, outer) if isinstance(inner, type) else isinstance(inner, outer)
    parts = outer.modules() if isinstance(outer, nn.Module) else [outer]
    return any(part is inner or (isinstance(inner, type) and isinstance(part, inner)) for part in parts)
