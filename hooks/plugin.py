"""One plugin behind pluggy, with typed calls. A broken plugin stops everything, and is named."""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import pluggy
import torch
from torch import Tensor

from pc_plugins.errors import PluginError, blaming
from pc_plugins.hooks import specs
from pc_plugins.hooks.context import Context, EvaluationContext
from pc_plugins.hooks.versions import count_writes
from pc_plugins.scores.masks import has_values
from pc_plugins.scores.scores import Scores

EVAL = "pc_eval_logits"
TRAIN = "pc_train_logits"
EVALUATION = "pc_evaluation"
FORWARD_HOOKS = (EVAL, TRAIN, EVALUATION)
LOGIT_HOOKS = frozenset({EVAL, TRAIN})
HOOKS = ("pc_adapters", "pc_shims", "pc_methods", "pc_metrics", "pc_formats", *FORWARD_HOOKS)


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        """A forward hook counts without its mark too, and so does a misspelt one: neither may go unnoticed."""
        if name.startswith(("pc_eval", "pc_train")):
            function = getattr(plugin, name)
            if not inspect.isroutine(function):
                raise PluginError(f"{name} must be a plain function, not a {type(function).__name__}")
            return getattr(function, "pc_plugins_impl", {})
        return super().parse_hookimpl_opts(plugin, name)


class Plugin:
    """A module or object with hooks.

    Implementations of one pluggy hook do not feed each other, so each plugin has its own manager, and the functions
    below call them in turn.
    """

    def __init__(self, source: object, name: str) -> None:
        self.source = source
        self.name = name
        self.called: set[str] = set()
        """The logit hooks that have been called."""
        self.changed: set[str] = set()
        """Those that have returned new logits."""
        self._manager = _Manager("pc_plugins")
        self._manager.add_hookspecs(specs)
        try:
            self._manager.register(source, name)
            self._manager.check_pending()
            self.hooks = {hook for hook in HOOKS if self._caller(hook).get_hookimpls()}
            self._check_hooks()
        except (pluggy.PluginValidationError, PluginError) as error:
            raise PluginError(f"the plugin {name} cannot be used: {error}") from error

    def _caller(self, hook: str) -> pluggy.HookCaller:
        return getattr(self._manager.hook, hook)

    def _check_hooks(self) -> None:
        if not self.hooks:
            raise PluginError(f"it offers nothing: mark one of {', '.join(HOOKS)} with @pc_plugins.hookimpl")
        for hook in self.hooks.intersection(FORWARD_HOOKS):
            first, *others = self._caller(hook).get_hookimpls()
            if others or first.wrapper or first.hookwrapper or first.tryfirst or first.trylast:
                raise PluginError(f"{hook} must be one plain function, since plugins run in the order given")
            for argument in {"logits", "scores", "context"}.intersection(first.kwargnames):
                raise PluginError(f"{hook} would never get its {argument}: remove that argument's default")

    def offers(self, hook: str) -> list[tuple[str, Any]]:
        """What one of the listing hooks returns, by name."""
        with blaming(f"{hook} of the plugin {self.name}", self.source):
            results = self._caller(hook)()
            if hook == "pc_shims":
                return [(shim.__name__, shim) for shims in results for shim in shims]
            if hook == "pc_adapters":
                return [(adapter.name, adapter) for result in results for adapter in result]
            return [item for result in results for item in result.items()]

    def transform(self, hook: str, logits: Tensor, context: Context) -> Tensor | None:
        """Call a logit hook on its own copy of the logits, and check what it returns."""
        with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
            given = logits.clone()  # outside inference mode, a tensor counts its changes in place
        writes = count_writes([given])
        with blaming(f"{hook} of the plugin {self.name}", self.source):
            returned = self._caller(hook)(logits=given, context=context)
        self.called.add(hook)
        problem = _problem(returned, given, was_changed=count_writes([given]) > writes)
        may_look = logits.is_cpu or hook not in self.changed  # on another device, a look waits for it
        if not problem and returned is not None and may_look and _brings_nan(returned, logits):
            problem = "returned NaN"
        if problem:
            raise PluginError(f"{hook} of the plugin {self.name} {problem}")
        if returned is None:
            return None
        self.changed.add(hook)
        return returned.to(logits)

    def notify(self, scores: Scores, context: EvaluationContext) -> None:
        """Call `pc_evaluation` on its own copy of the scores."""
        with blaming(f"{EVALUATION} of the plugin {self.name}", self.source):
            self._caller(EVALUATION)(scores=scores.clone(), context=context)


def chain(plugins: Sequence[Plugin], hook: str, logits: Tensor, context: Context) -> tuple[Tensor, list[str]]:
    """Give each plugin the result of the one before. Returns the last result, and the names of those that made it."""
    changed_by = []
    for plugin in plugins:
        returned = plugin.transform(hook, logits, context)
        if returned is not None:
            logits = returned
            changed_by.append(plugin.name)
    return logits, changed_by


def _brings_nan(returned: Tensor, logits: Tensor) -> bool:
    return has_values(logits) and bool(returned.isnan().any()) and bool(logits.amax(-1).isfinite().all())


def _problem(returned: object, given: Tensor, *, was_changed: bool) -> str | None:
    if returned is None:
        return "changed its logits in place, but returned None: return them" if was_changed else None
    if not isinstance(returned, Tensor) or not returned.is_floating_point():
        return f"must return a tensor of logits or None, not {getattr(returned, 'dtype', type(returned).__name__)}"
    if returned.shape != given.shape:
        return f"got logits of shape {tuple(given.shape)}, and returned {tuple(returned.shape)}"
    return None
