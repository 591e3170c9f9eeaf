"""Finds the class scores in code that no adapter knows, by watching what `argmax` is taken of."""

import inspect
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import FrameType, TracebackType
from typing import TypeGuard

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pc_plugins.errors import InputError, PatchError
from pc_plugins.files.disk import PathLike
from pc_plugins.hooks.launch import Launch
from pc_plugins.hooks.patches import Patches
from pc_plugins.hooks.shims import cpu_fallback
from pc_plugins.runner.draft import Candidate, Pass, declaration, listing
from pc_plugins.runner.ending import exit_status
from pc_plugins.runner.reachable import argument_tensors, loader_arguments, tensors_in

_PREDICTING = {"argmax", "max", "topk", "argsort", "sort"}
_ENOUGH_PASSES = 4


@dataclass
class _OpenPass:
    """An evaluator that has not returned yet."""

    width: int
    samples: int = 0
    instruction: int = 0
    """Where in the evaluator's bytecode the predictions that count are taken."""


def _is_matrix(value: object) -> TypeGuard[Tensor]:
    """Rows x columns of real numbers, perhaps behind dimensions of size 1."""
    if not isinstance(value, Tensor) or value.ndim < 2 or not value.is_floating_point():
        return False
    rows, columns = value.shape[-2:]
    return rows > 0 and columns > 1 and value.numel() == rows * columns


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor.detach().flatten(0, -2)


def _takes_predictions(operation: str, scores: Tensor, options: Sequence[object]) -> bool:
    """Whether one of the predicting operations runs along the classes, and not as part of a loss."""
    if operation == "topk":
        return True
    if operation == "max" and scores.requires_grad:
        return False
    last_dimension = (-1, scores.ndim - 1)
    return any(isinstance(option, int) and option in last_dimension for option in options)


def _import_root(model: object) -> Path:
    """The folder from which the model's class was imported."""
    module = sys.modules[type(model).__module__]
    file = Path(getattr(module, "__file__", None) or "notebook").resolve()
    package_depth = module.__name__.count(".")
    return file.parents[package_depth]


def _likelihood(candidate: Candidate) -> tuple[bool, int, bool, bool, int]:
    """A sort key: the signs that a tensor holds the class scores, strongest first."""
    is_result = candidate.place.startswith("head.result")
    is_forward = candidate.target.endswith(".forward")
    return candidate.predicted, candidate.width, is_result, is_forward, candidate.order


class Finder(TorchFunctionMode):
    """A context manager that watches the code under one folder for class scores, and drafts an adapter for it.

    Args:
        where: The repo's folder, or a model that the repo defines.
        seconds: If given, the watched code is stopped with a `KeyboardInterrupt` after this long, or once it has
            evaluated a few times. An evaluation that is under way finishes first.

    Attributes:
        root: The folder that is watched.
        candidates: The matrices that its functions received or returned, by function and place.
        passes: The finished calls of functions that took predictions.

    Example:
        >>> with pc_plugins.Finder(model) as finder:
        ...     evaluate(model, loader)
        >>> print(finder.listing())
        >>> print(finder.declaration())
    """

    def __init__(self, where: PathLike | object, seconds: float | None = None) -> None:
        super().__init__()
        folder = where if isinstance(where, str | Path) else _import_root(where)
        self.root = Path(folder).resolve()
        self.deadline = None if seconds is None else time.monotonic() + seconds
        self.candidates: dict[tuple[str, str], Candidate] = {}
        self.passes: list[Pass] = []
        self._open_passes: dict[FrameType, _OpenPass] = {}
        self._watched_files: dict[str, bool] = {}
        self._trainers: set[str | None] = set()

    def __enter__(self) -> "Finder":
        self._previous_profiler = sys.getprofile()
        sys.setprofile(self._profile)
        return super().__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        sys.setprofile(self._previous_profiler)
        super().__exit__(kind, error, traceback)

    def __repr__(self) -> str:
        return f"<Finder of {self.root}: {len(self.candidates)} candidates, {len(self.passes)} passes>"

    def listing(self) -> str:
        """List the tensors that look like class scores.

        Returns:
            A heading and a line for each tensor, the likeliest first.

        Raises:
            PatchError: No watched function received or returned a matrix.
        """
        return listing(self._likely())

    def declaration(self) -> str:
        """Draft an adapter for the likeliest scores.

        Returns:
            The source of a plugin file, with a comment for each thing that could not be seen.

        Raises:
            PatchError: No watched function received or returned a matrix.
        """
        return declaration(self.root.name, self._likely()[0], self.passes)

    def _likely(self) -> list[Candidate]:
        """The candidates as wide as something that was predicted from, or else all of them; the likeliest first."""
        candidates = list(self.candidates.values())
        if not candidates:
            raise PatchError(
                f"no function under {self.root} returned or received a tensor of samples x classes: let the script "
                "reach its evaluation, or write the adapter by hand (docs/hooks.md)"
            )
        widths = {done.width for done in self.passes}
        widths |= {candidate.width for candidate in candidates if candidate.predicted}
        matching = [candidate for candidate in candidates if candidate.width in widths]
        return sorted(matching or candidates, key=_likelihood, reverse=True)

    def _is_watched(self, filename: str) -> bool:
        """Whether the file is the repo's own Python source."""
        if filename not in self._watched_files:
            file = Path(filename).resolve()
            installed = "site-packages" in file.parts or Path(__file__).parents[1] in file.parents
            self._watched_files[filename] = self.root in file.parents and not installed and file.suffix == ".py"
        return self._watched_files[filename]

    def _target(self, frame: FrameType) -> str | None:
        """The frame's function as `module:name`, if it is the repo's and an adapter could name it."""
        code = frame.f_code
        if not self._is_watched(code.co_filename) or "<" in code.co_qualname:
            return None
        module = frame.f_globals["__name__"]
        if module == "__main__":
            module = Path(code.co_filename).stem
        return f"{module}:{code.co_qualname}"

    def _profile(self, frame: FrameType, event: str, result: object) -> None:
        """Python calls this whenever a function starts or returns."""
        if event not in ("call", "return"):
            return
        target = self._target(frame)
        if not target:
            return
        with torch._C.DisableTorchFunction():  # noqa: SLF001 (torch has no public way to suspend a mode)
            if event == "call":
                self._note_matrices(frame, target, argument_tensors(frame, "head", depth=0))
            else:
                self._note_matrices(frame, target, dict(tensors_in(result, "head.result", depth=2)))
                self._close_pass(frame, target, result)
        if self._has_seen_enough():
            raise KeyboardInterrupt

    def _has_seen_enough(self) -> bool:
        if not self.deadline or self._open_passes:
            return False
        return len(self.passes) >= _ENOUGH_PASSES or time.monotonic() > self.deadline

    def _note_matrices(self, frame: FrameType, target: str, tensors: Mapping[str, Tensor]) -> None:
        """Make each matrix a candidate, or the latest value of one."""
        for place, tensor in tensors.items():
            if not _is_matrix(tensor):
                continue
            matrix = _as_matrix(tensor)
            if (target, place) not in self.candidates:
                self.candidates[target, place] = Candidate(target, place, len(self.candidates), matrix)
            candidate = self.candidates[target, place]
            if not candidate.predicted or matrix.shape[1] >= candidate.width:
                candidate.latest = matrix
                candidate.around = candidate.around or argument_tensors(frame, "head", depth=1)

    def _close_pass(self, frame: FrameType, target: str, result: object) -> None:
        """Record the returning call as a pass, if it took predictions."""
        done = self._open_passes.pop(frame, None)
        if done:
            around = argument_tensors(frame, "evaluator", depth=2)
            self.passes.append(Pass(target, done.width, done.samples, around, loader_arguments(frame), result))

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        operation = func.__name__
        if operation == "backward":  # a function that trains is no evaluator, even if it counts its hits
            _, trainer = self._caller()
            self._trainers.add(trainer)
            self._open_passes.clear()
        elif operation in _PREDICTING and args:
            scores, *options = args
            if _is_matrix(scores) and _takes_predictions(operation, scores, [*options, *kwargs.values()]):
                self._note_predictions(_as_matrix(scores))
        return func(*args, **kwargs)

    def _caller(self) -> tuple[FrameType | None, str | None]:
        """The innermost of the repo's functions on the stack: its frame and its name."""
        frame = inspect.currentframe()
        while frame:
            target = self._target(frame)
            if target:
                return frame, target
            frame = frame.f_back
        return None, None

    def _note_predictions(self, scores: Tensor) -> None:
        """Mark who made these scores, and count their samples towards the function that takes the argmax."""
        for candidate in self.candidates.values():
            if candidate.latest.data_ptr() == scores.data_ptr() and candidate.latest.shape == scores.shape:
                candidate.predicted = True
        frame, target = self._caller()
        if frame and target not in self._trainers:
            current = self._open_passes.setdefault(frame, _OpenPass(scores.shape[1]))
            if current.instruction in (0, frame.f_lasti):  # a second line may take another argmax of the same batch
                current.samples += len(scores)
                current.instruction = frame.f_lasti


def find(script: PathLike, args: Sequence[str] = (), *, seconds: float = 300) -> Finder:
    """Run a script that no adapter knows, and watch for its class scores.

    The script is stopped once it has evaluated a few times. What it prints goes to standard error.

    Args:
        script: The Python file that trains or evaluates the model.
        args: The script's own command-line arguments.
        seconds: How long to let it run otherwise. An evaluation that is under way finishes first.

    Returns:
        The finder that watched, with its `listing()` and `declaration()`.

    Raises:
        InputError: There is no such script.

    Example:
        >>> finder = pc_plugins.find("experiment.py", seconds=60)
        >>> print(finder.declaration())
    """
    script = Path(script)
    if not script.is_file():
        raise InputError(f"{script}: no such script")
    with Patches() as patches:
        launch = Launch(script.resolve().parent, patches)
        launch.enter([cpu_fallback])
        os.environ.setdefault("WANDB_MODE", "disabled")
        root = Path.cwd() if Path.cwd() in script.resolve().parents else launch.root
        with redirect_stdout(sys.stderr), Finder(root, seconds) as finder:
            exit_status(lambda: launch.execute(script, args))
    return finder
