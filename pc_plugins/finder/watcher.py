"""Records what happens inside each call that returns a figure: the matrices that pass, and the labels at hand."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType, TracebackType
from typing import Any, NamedTuple, Self, TypeGuard

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader

from pc_plugins.finder.passes import ROWS, Batch, Labels, Pass, Place, Step, Stream
from pc_plugins.finder.reachable import Surroundings, as_number, as_vector, values_in

LIBRARIES = {
    *sys.stdlib_module_names,
    "pc_plugins",
    "torch",
    "numpy",
    "scipy",
    "sklearn",
    "pandas",
    "PIL",
    "matplotlib",
}
LIBRARIES |= {"h5py", "tqdm", "sympy", "wrapt", "pytest", "_pytest", "pluggy", "importlib", "_frozen_importlib"}
"""Calls are followed into every package but these."""
PLAIN_HEADS = {"torch.nn.modules.container:Sequential.forward", "torch.nn.modules.linear:Linear.forward"}
MOST_VALUES = 2**29
"""So many are kept of one evaluation."""
MOST_STEPS = 100
"""A calibration is looked for among so many operations before a matrix."""

_PREDICTING = {"argmax", "max", "topk", "argsort", "sort", "argmin", "min"}
_LOSSES = {"cross_entropy", "nll_loss"}


@dataclass
class _Call:
    """A watched call in progress."""

    target: str
    arguments: dict[str, Any]
    start: int
    """Its first entry in the log."""
    step: int
    callers: frozenset[str]


class _Drawn(NamedTuple):
    """What a loader gave that may be labels."""

    dataset: object
    vectors: dict[int | str, Tensor]


class _Loss(NamedTuple):
    pass


@dataclass
class _Log:
    """Everything since the latest training step."""

    entries: list[tuple[Place, Batch] | Step | _Drawn | _Loss] = field(default_factory=list)
    arguments: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Those of the latest call of each function that handled a matrix."""
    values: int = 0


def _is_matrix(value: object) -> TypeGuard[Tensor]:
    """Rows x columns of real numbers, perhaps behind dimensions of size 1."""
    if not isinstance(value, Tensor) or value.ndim < 2 or not value.is_floating_point() or value.is_meta:
        return False
    rows, columns = value.shape[-2:]
    return rows > 0 and columns > 1 and value.numel() == rows * columns and not value.is_sparse


def _whole_numbers(value: object) -> Tensor | None:
    vector = as_vector(value) if isinstance(value, Tensor) else None
    return vector if vector is not None and not vector.is_floating_point() else None


class Watcher(TorchFunctionMode):
    """Follows Python's calls with a profile function, and torch's operations as a mode.

    A round is what happens between two training steps. `on_step` is told whether a step ends one with passes.
    """

    def __init__(self) -> None:
        super().__init__()
        self.passes: list[Pass] = []
        self.widths: dict[tuple[str, str], set[int]] = {}
        """Of the matrices at each function and path, inside evaluators or not."""
        self.trained_classes: dict[int, set[int]] = {}
        """The labels that a loss over so many columns has had."""
        self._step = 0
        self._log = _Log()
        self._calls: dict[FrameType, _Call] = {}
        self._targets: dict[CodeType, str | None] = {}

    def __enter__(self) -> Self:
        self._previous_profiler = sys.getprofile()
        sys.setprofile(self._profile)
        return super().__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        sys.setprofile(self._previous_profiler)
        super().__exit__(kind, error, traceback)
        self._log = _Log()
        self._calls.clear()

    def on_step(self, ends_round: bool) -> None:
        """Called before each training step."""

    def _target(self, frame: FrameType) -> str | None:
        """The frame's function as `module:name`, if it is watched and an adapter could name it."""
        code = frame.f_code
        if code not in self._targets:
            module = str(frame.f_globals.get("__name__"))
            is_own = module == "__main__" or module.partition(".")[0] not in LIBRARIES
            is_own |= module.partition(".")[0] in sys.stdlib_module_names and _is_outside_python(code)
            target = f"{Path(code.co_filename).stem if module == '__main__' else module}:{code.co_qualname}"
            is_function = code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & inspect.CO_GENERATOR
            can_be_named = is_function and "<" not in target and not code.co_name.startswith("__get")
            self._targets[code] = target if can_be_named and (is_own or target in PLAIN_HEADS) else None
        return self._targets[code]

    def _profile(self, frame: FrameType, event: str, result: object) -> None:
        """Python calls this whenever a function starts or returns."""
        if event == "call":
            target = self._target(frame)
            if target:
                with torch._C.DisableTorchFunction():  # noqa: SLF001 (torch has no public way to suspend a mode)
                    self._open(frame, target)
        elif event == "return" and (frame in self._calls or frame.f_code.co_name == "__next__"):
            with torch._C.DisableTorchFunction():  # noqa: SLF001
                if frame in self._calls:
                    self._close(self._calls.pop(frame), result)
                elif frame.f_code.co_qualname == "_BaseDataLoaderIter.__next__" and result is not None:
                    self._log.entries.append(_Drawn(vars(frame.f_locals["self"])["_dataset"], _labels_in(result)))

    def _open(self, frame: FrameType, target: str) -> None:
        callers = frozenset(call.target for call in self._calls.values())
        if target in callers:  # a patch, too, sees only the outermost of nested calls
            return
        code = frame.f_code
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        arguments = {name: frame.f_locals.get(name) for name in names}
        matrices = {f"head.{name}": value for name, value in arguments.items() if _is_matrix(value)}
        self._note_matrices(target, matrices, arguments)
        self._calls[frame] = _Call(target, arguments, len(self._log.entries), self._step, callers)

    def _close(self, call: _Call, result: object) -> None:
        if call.step != self._step:  # a function that trains is neither a head nor an evaluator
            return
        values = dict(values_in(result, "result", depth=2))
        figures = {f"evaluator.{path}": as_number(value) for path, value in values.items()}
        entries = self._log.entries[call.start :]
        if any(figure is not None for figure in figures.values()) and any(type(entry) is tuple for entry in entries):
            self.passes.append(self._pass(call, entries, {path: x for path, x in figures.items() if x is not None}))
        matrices = {f"head.{path}": value for path, value in values.items() if _is_matrix(value)}
        self._note_matrices(call.target, matrices, call.arguments)

    def _note_matrices(self, target: str, matrices: Mapping[str, Tensor], arguments: dict[str, Any]) -> None:
        if not matrices or self._log.values > MOST_VALUES:
            return
        self._log.arguments[target] = arguments
        vectors = {f"head.{name}": _whole_numbers(value) for name, value in arguments.items()}
        labels = {path: vector for path, vector in vectors.items() if vector is not None}
        for path, matrix in matrices.items():
            self._log.values += matrix.numel()
            self.widths.setdefault((target, path), set()).add(matrix.shape[-1])
            batch = Batch(matrix.detach().flatten(0, -2).clone(), labels)
            self._log.entries.append((Place(target, path, matrix.shape[-1]), batch))

    def _pass(self, call: _Call, entries: Sequence[Any], figures: dict[str, float]) -> Pass:
        batches: dict[Place, list[Batch]] = {}
        steps: list[Step] = []
        before: dict[Place, list[Step]] = {}
        for entry in entries:
            if isinstance(entry, Step):
                steps.append(entry)
            elif type(entry) is tuple:
                place, batch = entry
                batches.setdefault(place, []).append(batch)
                if place not in before:
                    before[place] = steps[-MOST_STEPS:]
        around = Surroundings.of(call.arguments, "evaluator", depth=3)
        heads = {place.target: self._log.arguments[place.target] for place in batches}
        drawn = [entry for entry in entries if isinstance(entry, _Drawn)]
        return Pass(
            target=call.target,
            callers=call.callers,
            round=self._step,
            figures=figures,
            has_loss=any(isinstance(entry, _Loss) for entry in entries),
            streams={place: Stream.of(its_batches, before[place]) for place, its_batches in batches.items()},
            around=around,
            around_heads={target: Surroundings.of(arguments, "head", depth=2) for target, arguments in heads.items()},
            modules={target: id(arguments["self"]) for target, arguments in heads.items() if "self" in arguments},
            drawn=_drawn_labels(around.loaders, drawn),
        )

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        operation = func.__name__
        if operation == "backward":
            self.on_step(ends_round=bool(self.passes) and self.passes[-1].round == self._step)
            self._step += 1
            self._log = _Log()
        elif args and _is_matrix(args[0]):
            if operation in _PREDICTING and _takes_predictions(operation, args[0], [*args[1:], *kwargs.values()]):
                self._note_predictions(operation, args[0])
            elif operation in _LOSSES and len(args) > 1:
                self._note_loss(args[0], args[1])
        result = func(*args, **kwargs)
        changed = args[0] if operation == "__setitem__" else result
        if _is_matrix(changed) and not isinstance(changed, torch.nn.Parameter):
            operands = frozenset(operand.data_ptr() for operand in args if _has_storage(operand))
            self._log.entries.append(Step(changed.detach().flatten(0, -2)[:ROWS].clone(), operands))
        return result

    def _note_predictions(self, operation: str, scores: Tensor) -> None:
        """The line that takes them is a place too, under no name that an adapter could have."""
        frame = inspect.currentframe()
        while frame and frame not in self._calls:
            frame = frame.f_back
        if frame:
            call = self._calls[frame]
            self._note_matrices(call.target, {f"argmax {frame.f_lasti} {operation}": scores}, call.arguments)

    def _note_loss(self, scores: Tensor, labels: Tensor) -> None:
        self._log.entries.append(_Loss())
        if scores.requires_grad and not labels.is_floating_point():
            self.trained_classes.setdefault(scores.shape[-1], set()).update(labels.flatten().tolist())


def _has_storage(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_sparse and not value.is_meta


def _is_outside_python(code: CodeType) -> bool:
    """A repo may have a module called `test` or `code`."""
    return Path(code.co_filename).is_file() and not Path(code.co_filename).is_relative_to(Path(inspect.__file__).parent)


def _takes_predictions(operation: str, scores: Tensor, options: Sequence[object]) -> bool:
    """Whether one of the predicting operations runs along the classes."""
    return operation == "topk" or any(isinstance(option, int) and option in (-1, scores.ndim - 1) for option in options)


def _labels_in(batch: object) -> dict[int | str, Tensor]:
    items = batch.items() if isinstance(batch, Mapping) else enumerate(batch) if isinstance(batch, tuple | list) else ()
    vectors = {key: _whole_numbers(value) for key, value in items}
    return {key: vector for key, vector in vectors.items() if vector is not None}


def _drawn_labels(loaders: Mapping[str, object], drawn: list[_Drawn]) -> dict[Labels, Tensor]:
    """For each loader among the arguments, and each item of its batches that may be labels."""
    found = {}
    for path, loader in loaders.items():
        if isinstance(loader, DataLoader):
            batches = [one.vectors for one in drawn if one.dataset is loader.dataset]
        else:
            batches = [_labels_in(batch) for batch in loader] if isinstance(loader, list) else []
        for key in batches[0] if batches else ():
            if all(key in batch for batch in batches):
                found[Labels((path,), key)] = torch.cat([batch[key] for batch in batches])
    return found
