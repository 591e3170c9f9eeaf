"""The wrappers that bring watched calls to the forward path, from any thread."""

import inspect
import itertools
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from pc_plugins.hooks import claims
from pc_plugins.hooks.calls import Caller, Invocation
from pc_plugins.hooks.forward import ForwardPath, Step
from pc_plugins.hooks.passes import EvaluatorPass
from pc_plugins.hooks.wrap import Around, rebind

SCORING = ("head", "loss")


@dataclass(frozen=True)
class _Frame:
    """A watched call in progress."""

    role: str
    caller: Caller
    position: int
    outer: Caller
    """The thread's own caller, which a replica sets aside."""


class Interceptor:
    """Each thread has its own calls in progress. A `DataParallel` replica goes on from those of its parent."""

    def __init__(self, path: ForwardPath) -> None:
        self.path = path
        self.latest: dict[str, Invocation] = {}
        self._local = threading.local()
        self._positions = itertools.count()
        self._passes: dict[Invocation, EvaluatorPass] = {}
        self._replicas: weakref.WeakKeyDictionary[nn.Module, tuple[Caller, int]] = weakref.WeakKeyDictionary()
        self._steps = self._enter, self._finish, self._leave

    def hide_from_compiler(self) -> None:
        """Let `torch.compile` trace the model, but not what happens around it."""
        self._steps = tuple(map(torch.compiler.disable, self._steps))

    def around(self, role: str, instance: object = None, function: Callable[..., Any] | None = None) -> Around:
        """The wrapper for one role. For a bound method, `function` has the argument names that a holder may hide."""

        def wrapper(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            enter, finish, leave = self._steps
            frame, invocation = enter(role, instance, function, original, args, kwargs)
            if frame is None:
                return original(*args, **kwargs)
            try:
                return finish(frame, original(*invocation.args, **invocation.kwargs))
            finally:
                leave(frame)

        return wrapper

    def replicate(self, original: Callable[[nn.Module], nn.Module], module: nn.Module) -> nn.Module:
        """Stands in for the method with which `DataParallel` copies a module, once per device and in their order."""
        replica = original(module)
        rebind(replica)
        parent = self._caller()
        self._replicas[replica] = replace(parent, running=dict(parent.running)), next(self._positions)
        return replica

    def _caller(self) -> Caller:
        if not hasattr(self._local, "caller"):
            self._local.caller = Caller(self.latest)
        return self._local.caller

    def _enter(
        self,
        role: str,
        instance: object,
        function: Callable[..., Any] | None,
        original: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> tuple[_Frame | None, Invocation]:
        """The frame is None for a call that is to be left alone."""
        invocation = self._invocation(instance, function, original, args, kwargs)
        caller = outer = self._caller()
        position = next(self._positions)
        origin = self._origin(invocation.module)
        if origin and outer.thread is threading.current_thread():
            parent, position = origin
            caller = replace(parent, running=outer.running | parent.running, returned={})
        if role in caller.running or "skip" in caller.running:
            return None, invocation

        if role == "head":
            claims.enter_head(invocation.module)
            if not origin:
                self.path.version.before_call(invocation.module)
        frame = _Frame(role, caller, position, outer)
        self._local.caller = caller
        caller.running[role] = self.latest[role] = invocation
        try:
            if role == "evaluator":
                self._passes[invocation] = self.path.start_pass(caller)
            elif role == "bypass" and "head" not in caller.running:
                self.path.check_bypass(caller)
            elif role in SCORING and self._scores_are_an_argument(role):
                self._score(frame)
        except BaseException:
            self._leave(frame)
            raise
        return frame, invocation

    def _finish(self, frame: _Frame, result: object) -> object:
        invocation = frame.caller.running[frame.role]
        invocation.set("result", result)
        if frame.role == "head":
            self.path.version.after_call()
        if frame.role == "evaluator":
            self.path.end_pass(self._passes.pop(invocation))
        elif frame.role in SCORING and not self._scores_are_an_argument(frame.role):
            self._score(frame)
        return invocation.get("result")

    def _leave(self, frame: _Frame) -> None:
        running = frame.caller.running
        invocation = running.pop(frame.role)
        self._passes.pop(invocation, None)
        self._local.caller = frame.outer
        if frame.role == "head":
            claims.leave_head()
        if frame.role in SCORING:  # their arguments and results would keep a whole graph alive
            self.latest[frame.role] = Invocation.of(invocation.module)
        if "head" in running:
            frame.caller.returned[frame.role] = invocation
        elif frame.role == "head":
            frame.caller.returned.clear()

    def _invocation(
        self,
        instance: object,
        function: Callable[..., Any] | None,
        original: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Invocation:
        if function is None:
            return Invocation(original, args, kwargs)
        method = inspect.unwrap(original, stop=inspect.ismethod)
        if inspect.ismethod(method) and self._origin(method.__self__):
            return Invocation(method, args, kwargs, {"self": method.__self__})
        return Invocation(function, args, kwargs, {"self": instance})

    def _origin(self, module: object) -> tuple[Caller, int] | None:
        """For a replica: what its parent was doing, and its place among the batches."""
        return self._replicas.get(module) if self._replicas and isinstance(module, nn.Module) else None

    def _scores_are_an_argument(self, role: str) -> bool:
        place = self.path.codec.place(role)
        return isinstance(place, str) and place.split(".")[1] != "result"

    def _score(self, frame: _Frame) -> None:
        caller = frame.caller
        open_passes = dict(self._passes)
        is_beside_one_evaluator = len(open_passes) == 1 and "evaluator" not in caller.running
        if is_beside_one_evaluator and not self.path.is_training(caller, frame.role):  # it may have handed this on
            (evaluator,) = open_passes
            caller = replace(caller, running=caller.running | {"evaluator": evaluator})
        evaluator_pass = open_passes.get(caller.running["evaluator"]) if "evaluator" in caller.running else None
        self.path.scores_are_ready(Step(frame.role, caller, frame.position, evaluator_pass))
