"""The whole plugin contract. The built-in plugins use these hooks too, and have no other way in."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, overload

import pluggy
from torch import Tensor

from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.context import Context, EvaluationContext
from pc_plugins.hooks.launch import Shim
from pc_plugins.scores.scores import Metric, Scores

hookspec = pluggy.HookspecMarker("pc_plugins")
_mark = pluggy.HookimplMarker("pc_plugins")
Hook = TypeVar("Hook", bound=Callable[..., object])


@overload
def hookimpl(function: Hook) -> Hook: ...
@overload
def hookimpl(**options: Any) -> Callable[[Hook], Hook]: ...
def hookimpl(function: Any = None, **options: Any) -> Any:
    """Mark a function as the hook that it is named after.

    Args:
        function: A function of a module, or a method of an object, that is used as a plugin.
        **options: pluggy's, such as `specname`.

    Returns:
        The same function.

    Example:
        >>> @hookimpl
        ... def pc_eval_logits(logits, context):
        ...     return logits - 2 * context.seen
    """
    return _mark(function, **options)


@hookspec
def pc_adapters() -> Iterable[Adapter]:
    """Declare where some repo's scores are."""
    raise NotImplementedError


@hookspec
def pc_shims() -> Iterable[Shim]:
    """Make old code run: these are added to the adapter's own under `run`, and used by `find`."""
    raise NotImplementedError


@hookspec
def pc_methods() -> Mapping[str, Callable[..., object]]:
    """Offer methods by name. A method takes `Scores` and keyword settings, and returns a correction."""
    raise NotImplementedError


@hookspec
def pc_metrics() -> Mapping[str, Metric]:
    """Offer metrics by name. Each becomes a column of the report."""
    raise NotImplementedError


@hookspec
def pc_formats() -> Mapping[str, Callable[..., str]]:
    """Offer report formats by name. A format turns a list of reports into text."""
    raise NotImplementedError


@hookspec(firstresult=True)
def pc_eval_logits(logits: Tensor, context: Context) -> Tensor | None:
    """On each evaluation batch: return new logits, or None to only look."""


@hookspec(firstresult=True)
def pc_train_logits(logits: Tensor, context: Context) -> Tensor | None:
    """Where the classification loss reads its scores: return new logits, or None to only look."""


@hookspec
def pc_evaluation(scores: Scores, context: EvaluationContext) -> None:
    """After each complete evaluation, with the model's own scores and their labels."""
