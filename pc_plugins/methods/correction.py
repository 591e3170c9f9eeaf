"""A fitted correction: an affine map of one sample's logits."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from pc_plugins.errors import InputError, some
from pc_plugins.scores.classes import Array
from pc_plugins.scores.kinds import from_logits, guess_kind, widen
from pc_plugins.scores.masks import has_values, without_masks
from pc_plugins.scores.prompts import Prompts, difference

_MAPPINGS = ("settings", "fitted_on")
_TENSORS = ("bias", "project", "expand", "seen")


@dataclass(frozen=True, eq=False, repr=False)
class Correction:
    """The map `scale * z + bias + (z - mean(z)) @ project @ expand` of a sample's logits z. It is immutable.

    Attributes:
        bias: One number per class.
        scale: The factor on the logits.
        project: Classes x rank, or None for no third term.
        expand: Rank x classes, likewise.
        settings: The keyword arguments with which its method would reproduce it without labels.
        method: The method's name. `fit` fills in this and the following.
        seen: The mask of seen classes.
        class_names: One name per class.
        reads_features: The third term takes a sample's features, scaled to length 1, in place of `z - mean(z)`.
        temperature: What `probabilities` divides the corrected logits by.
        fitted_on: A description of the scores that it was fitted on.
        prompt_digests: For a vision-language model, what tells the prompts that it was fitted with from others.

    Example:
        >>> correction = fit("refine", scores)
        >>> predictions = correction(logits).argmax(1)
    """

    bias: Tensor
    scale: float | Tensor = 1.0
    project: Tensor | None = None
    expand: Tensor | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    method: str = ""
    seen: Tensor | None = None
    class_names: tuple[str, ...] | None = None
    fitted_on: Mapping[str, Any] = field(default_factory=dict)
    reads_features: bool = False
    temperature: float = 1.0
    prompt_digests: Prompts | None = None

    def __post_init__(self) -> None:
        for name in _MAPPINGS:
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {name: dict(getattr(self, name)) for name in _MAPPINGS}  # a proxy cannot be pickled

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Correction.__post_init__(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.method or 'by hand'}: {len(self.bias):,} classes>"

    def __call__(self, logits: Array, features: Array | None = None) -> Tensor:
        """Correct logits.

        Args:
            logits: Any leading dimensions x classes.
            features: The vectors that they were made from. Only a correction that `reads_features` needs them.

        Returns:
            Logits of the same shape, dtype and device. A class that was masked stays masked.
        """
        given = torch.as_tensor(logits)
        self.check_classes(given.shape[-1])
        wide = widen(given)
        self._check_kind(wide)
        unmasked = without_masks(wide)
        corrected = self.apply(unmasked)
        if self.reads_features:
            corrected = corrected + self._third_term(self._unit_features(features, wide))
        if unmasked is not wide:
            corrected = corrected + (wide - unmasked)
        return from_logits(corrected, "logits", given.dtype if given.is_floating_point() else wide.dtype)

    def apply(self, logits: Tensor) -> Tensor:
        """Return the map of unmasked logits in at least single precision, without any term for features."""
        if isinstance(self.scale, Tensor):
            corrected = torch.addcmul(self.bias.to(logits), logits, self.scale.to(logits))
        else:
            corrected = torch.add(self.bias.to(logits), logits, alpha=self.scale)
        if self.project is None or self.reads_features:
            return corrected
        return corrected + self._third_term(logits - logits.mean(-1, keepdim=True))

    def _check_kind(self, logits: Tensor) -> None:
        """A model whose probabilities were fitted on is likely to be served with them too."""
        kind = self.fitted_on.get("kind")
        if kind in ("probabilities", "percentages") and has_values(logits):
            shares = logits / (100 if kind == "percentages" else 1)
            if guess_kind(shares) == "probabilities" and shares.sum(-1).max() > 0.5:
                raise InputError(f"these scores look like {kind}, and a correction takes logits: give it their log")

    def _unit_features(self, features: Array | None, logits: Tensor) -> Tensor:
        assert self.project is not None
        if features is None:
            raise InputError(
                "this correction was fitted on features, and needs them: give correction(logits, features=...), a "
                "score file with features, or an adapter with `embedding`. Or fit it with the setting features=False"
            )
        vectors = torch.as_tensor(features).to(logits)
        expected = (*logits.shape[:-1], len(self.project))
        if vectors.shape != expected:
            raise InputError(f"the correction needs features of shape {expected}, not {tuple(vectors.shape)}")
        return nn.functional.normalize(vectors, dim=-1)

    def _third_term(self, vectors: Tensor) -> Tensor:
        assert self.project is not None and self.expand is not None
        device = vectors.device.type
        autocasting = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        with torch.autocast(device, enabled=False) if autocasting else nullcontext():
            return vectors @ self.project.to(vectors) @ self.expand.to(vectors)

    def probabilities(self, logits: Array, features: Array | None = None) -> Tensor:
        """Return the calibrated probabilities for `logits`, with their `features` if it reads those."""
        return (self.on(widen(torch.as_tensor(logits)), features) / self.temperature).softmax(-1)

    def to_module(self) -> nn.Module:
        """Turn the correction into a last layer, which `torch.export` and ONNX export with the model.

        Returns:
            A module that takes the logits, and the features if it reads them. Its buffers are copies.

        Example:
            >>> program = torch.export.export(nn.Sequential(model, correction.to_module()), (images,))
        """
        self.check_affine("turned into a module")
        return CorrectionModule(self)

    def on(self, logits: Tensor, features: Array | None) -> Tensor:
        """Return the corrected `logits`, passing on `features` only if it reads them, as a subclass may expect."""
        return self(logits, features) if self.reads_features else self(logits)

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "Correction":
        """Return the correction with its tensors on `device`, and its numbers in `dtype` if that is given."""
        moved = {}
        for name, value in self.tensors().items():
            moved[name] = value.to(device, dtype if value.is_floating_point() else None)
        return self.having(**moved)

    def having(self, **fields: object) -> "Correction":
        """Return a copy with other `fields`, such as `method`. A subclass's constructor is not called."""
        changed = copy.copy(self)
        changed.__setstate__(fields)
        return changed

    def tensors(self) -> dict[str, Tensor]:
        """Return the tensors that are set, by name."""
        return {name: getattr(self, name) for name in _TENSORS if getattr(self, name) is not None}

    @property
    def is_affine(self) -> bool:
        """Whether its fields describe it fully. They do not where a subclass has a map of its own."""
        return type(self).apply is Correction.apply and type(self).__call__ is Correction.__call__

    def check_affine(self, purpose: str) -> None:
        """Raise `InputError` unless it `is_affine`. `purpose` completes "it cannot be ..."."""
        if not self.is_affine:
            raise InputError(
                f"a {type(self).__name__} cannot be {purpose}: it has a map of its own, and only a Correction's scale, "
                "bias, project and expand would be kept. Apply it with patch(), or share it as a pc_eval_logits plugin"
            )

    def check_classes(self, classes: int, seen: Tensor | None = None, names: Sequence[str] | None = None) -> None:
        """Raise `InputError` unless the number of `classes`, `seen` and `names` are those that it was fitted on."""
        problem = None
        if classes != len(self.bias):
            problem = f"it has {len(self.bias)} classes, and these scores have {classes}"
        elif seen is not None and self.seen is not None and not self.seen.cpu().equal(seen.cpu()):
            first = int((self.seen.cpu() != seen.cpu()).nonzero()[0])
            problem = f"they disagree on whether class {first} is seen"
        elif names and self.class_names and tuple(names) != self.class_names:
            pairs = zip(self.class_names, names, strict=True)
            problem = some((f"{ours} is {theirs} here" for ours, theirs in pairs if ours != theirs), 3)
        if problem:
            raise InputError(f"the correction was made for other classes: {problem}")

    def check_prompts(self, digests: Prompts | None) -> None:
        """Raise `InputError` if `digests` are those of other prompts than its own, or in another order."""
        problem = difference(self.prompt_digests, digests, self.class_names)
        if problem:
            raise InputError(f"the correction was made for other prompts: {problem}. Give it its own, or fit another")


class CorrectionModule(nn.Module):
    """What `Correction.to_module()` returns."""

    bias: Tensor
    scale: Tensor
    project: Tensor | None
    expand: Tensor | None

    def __init__(self, correction: Correction) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(float(correction.scale), device=correction.bias.device))
        for name in "bias", "project", "expand":
            value = getattr(correction, name)
            self.register_buffer(name, None if value is None else value.detach().clone())
        self.reads_features = correction.reads_features
        self.eval()

    def forward(self, logits: Tensor, features: Tensor | None = None) -> Tensor:
        """Correct a batch of logits."""
        correction = Correction(self.bias, self.scale, self.project, self.expand, reads_features=self.reads_features)
        return correction(logits, features)

    def extra_repr(self) -> str:
        """What `print(model)` shows."""
        return f"classes={len(self.bias)}"
