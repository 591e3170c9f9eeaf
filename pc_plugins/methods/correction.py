"""A fitted correction: an affine map of one row of logits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from pc_plugins.errors import InputError, some
from pc_plugins.scores.kinds import from_logits, to_logits


@dataclass(frozen=True, eq=False)
class Correction:
    """`correction(logits)` is `scale * logits + bias`, plus `centred logits @ project @ expand` where those are set.

    A method returns one with its `settings`, the keyword arguments that would reproduce it without labels.
    """

    bias: Tensor
    scale: float = 1.0
    project: Tensor | None = None
    expand: Tensor | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    method: str = ""
    seen: Tensor | None = None
    class_names: tuple[str, ...] | None = None
    fitted_on: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in "settings", "fitted_on":
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device | str) -> "Correction":
        moved: dict[str, Any] = {name: value.to(device) for name, value in self.tensors().items()}
        return replace(self, **moved)

    def check_classes(self, classes: int, seen: Tensor | None = None, names: Sequence[str] | None = None) -> None:
        """Refuse scores for classes other than those that this was fitted on."""
        problem = None
        if classes != len(self.bias):
            problem = f"it has {len(self.bias)} classes, and these scores have {classes}"
        elif seen is not None and self.seen is not None and not self.seen.cpu().equal(seen.cpu()):
            problem = f"they disagree on whether class {int((self.seen.cpu() != seen.cpu()).nonzero()[0])} is seen"
        elif names and self.class_names and tuple(names) != self.class_names:
            problem = some((f"{a} is {b} here" for a, b in zip(self.class_names, names, strict=True) if a != b), 3)
        if problem:
            raise InputError(f"the correction was made for other classes: {problem}")

    def apply(self, logits: Tensor) -> Tensor:
        """The map itself, for finite logits of at least single precision."""
        corrected = torch.add(self.bias.to(logits), logits, alpha=self.scale)
        if self.project is None or self.expand is None:
            return corrected
        with torch.autocast(logits.device.type, enabled=False):
            centred = logits - logits.mean(-1, keepdim=True)
            return corrected + centred @ self.project.to(logits) @ self.expand.to(logits)

    def __call__(self, logits: Any) -> Tensor:
        """Corrected logits, of the same shape, dtype and device."""
        logits = torch.as_tensor(logits)
        self.check_classes(logits.shape[-1])
        dtype = logits.dtype if logits.is_floating_point() else torch.float32
        return from_logits(self.apply(to_logits(logits, "logits")), "logits", dtype)


Method = Callable[..., Correction]
"""`method(scores, **settings)`: tunes on the labels whichever of its settings were not given."""
