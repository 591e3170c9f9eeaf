"""A method: a function that fits a correction, with what it declares and the settings that it was given."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import torch

from pc_plugins.errors import PluginError, blaming
from pc_plugins.methods.correction import Correction
from pc_plugins.scores.scores import Scores


@dataclass(frozen=True, eq=False, repr=False)
class Method:
    """A method with its declaration, for `pc_methods`. A bare function there counts as transductive.

    Attributes:
        function: `function(scores, **settings)` returns a `Correction`. It gets only the samples that it may fit on,
            and tunes on their labels whichever settings were not given.
        transductive: Whether it learns from the unlabelled samples of unseen classes, beyond tuning a few scalars.
            Reports name the methods that do.
        settings: Keyword arguments that the function gets on every call.

    Example:
        >>> @hookimpl
        ... def pc_methods():
        ...     return {"shift": Method(shift, transductive=False)}
    """

    function: Callable[..., Correction]
    _: KW_ONLY
    transductive: bool = True
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Method {self.name}: {'transductive' if self.transductive else 'inductive'}>"

    @property
    def name(self) -> str:
        """The function's name."""
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __call__(self, scores: Scores) -> Correction:
        """Return the correction that the function fits on its own copy of `scores`."""
        with blaming(f"the method {self.name}"):
            correction = self.function(scores.clone(), **self.settings)
        if not isinstance(correction, Correction):
            raise PluginError(f"the method {self.name} must return a Correction, not {type(correction).__name__}")
        if not isinstance(correction.bias, torch.Tensor) or correction.bias.shape != (scores.classes,):
            raise PluginError(f"the method {self.name} must return a bias tensor with one number per class")
        numbers = [torch.as_tensor(correction.scale), *correction.tensors().values()]
        if not all(values.isfinite().all() for values in numbers):
            raise PluginError(f"the method {self.name} returned a correction that holds NaN or infinite values")
        return correction

    def parameter(self, setting: str) -> inspect.Parameter | None:
        """Return the function's parameter that takes `setting`, by its name or as `**settings`, if there is one."""
        after_scores = list(inspect.signature(self.function).parameters.values())[1:]
        for parameter in after_scores:
            if parameter.name == setting or parameter.kind is parameter.VAR_KEYWORD:
                return parameter
        return None

    def with_settings(self, settings: Mapping[str, Any]) -> "Method":
        """Return the method with those of `settings` that it takes."""
        taken = {name: value for name, value in settings.items() if self.parameter(name)}
        return replace(self, settings={**self.settings, **taken})
