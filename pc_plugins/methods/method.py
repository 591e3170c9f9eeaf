"""A method: a function that fits a correction, with what it declares and the settings that it was given."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import torch

from pc_plugins.errors import NotApplicable, PluginError, blaming, some
from pc_plugins.methods.correction import Correction
from pc_plugins.scores.scores import Scores


@dataclass(frozen=True, eq=False, repr=False)
class Method:
    """A method with its declaration, for `pc_methods`. A bare function there counts as transductive.

    Attributes:
        function: `function(scores, **settings)` returns a `Correction`. It gets only the samples that it may fit on,
            and tunes on their labels whichever settings were not given. If it takes `train`, it gets the training
            scores. It may raise `NotApplicable`.
        transductive: Whether it learns from the unlabelled samples of unseen classes, beyond tuning a few scalars.
            Reports name the methods that do.
        inductive: Its form for the `inductive` protocol, if it has one: `inductive(train, **settings)`. One that takes
            `val` tunes its scalars on those scores when it gets them.
        settings: Keyword arguments that the function gets on every call.

    Example:
        >>> @hookimpl
        ... def pc_methods():
        ...     return {"shift": Method(shift, transductive=False)}
    """

    function: Callable[..., Correction]
    _: KW_ONLY
    transductive: bool = True
    inductive: Callable[..., Correction] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Method {self.name}: {'transductive' if self.transductive else 'inductive'}>"

    @property
    def name(self) -> str:
        """The function's name."""
        return getattr(self.function, "__name__", type(self.function).__name__)

    @property
    def takes_train(self) -> bool:
        """Whether the function names `train` among its parameters."""
        parameter = self.parameter("train")
        return parameter is not None and parameter.name == "train"

    def inductive_form(self) -> "Method":
        """Return the method that fits on training scores alone, with the same settings."""
        if self.inductive is None:
            raise NotApplicable(f"{self.name} has no inductive form: it learns from the test samples")
        form = Method(self.inductive, transductive=False).with_settings(self.settings)
        unknown = self.settings.keys() - form.settings.keys()
        if unknown:
            raise NotApplicable(f"the inductive form of {self.name} takes no {some(sorted(unknown))}")
        return form

    def __call__(self, scores: Scores, train: Scores | None = None) -> Correction:
        """Return the correction that the function fits on its own copies of `scores` and `train`."""
        arguments = dict(self.settings)
        parameter = self.parameter("train")
        if self.takes_train and train:
            arguments["train"] = train.clone()
        elif self.takes_train and parameter and parameter.default is parameter.empty:
            raise NotApplicable(f"{self.name} needs the model's scores on its training samples (--train)")
        with blaming(f"the method {self.name}", self.function):
            correction = self.function(scores.clone(), **arguments)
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
