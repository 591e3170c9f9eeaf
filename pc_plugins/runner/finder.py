"""Finds the class scores in code that no adapter knows, by watching what `argmax` is taken of."""

import inspect
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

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

_PREDICTING = {"argmax", "max", "topk", "argsort", "sort"}
_ENOUGH_PASSES = 4


@dataclass
class _Open:
    """An evaluator that has not returned yet."""

    width: int
    rows: int = 0
    last: int = 0


def _is_matrix(value: Any) -> bool:
    """Rows x columns of real numbers, perhaps behind dimensions of size 1."""
    if not isinstance(value, Tensor) or value.ndim < 2 or not value.is_floating_point():
        return False
    return value.shape[-1] > 1 and value.numel() == value.shape[-2] * value.shape[-1] > 0


def _tensors(value: Any, path: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    """The tensors in a value, each with the dotted path that leads to it."""
    if isinstance(value, Tensor):
        yield path, value
    elif depth and not inspect.ismodule(value) and not isinstance(value, type):
        if isinstance(value, tuple | list):
            value = dict(enumerate(value[:8]))
        members = (
            value
            if isinstance(value, Mapping)
            else {**getattr(value, "__dict__", {}), **getattr(value, "__dict__", {}).get("_buffers", {})}
        )
        for key, member in list(members.items())[:200]:
            if isinstance(key, str | int) and not str(key).startswith("_"):
                yield from _tensors(member, f"{path}.{key}", depth - 1)


def _arguments(frame: FrameType, role: str, depth: int) -> dict[str, Tensor]:
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount + frame.f_code.co_kwonlyargcount]
    return {path: x for name in names for path, x in _tensors(frame.f_locals.get(name), f"{role}.{name}", depth)}


class Finder(TorchFunctionMode):
    """Watches the code under one folder.

    >>> with Finder(model) as finder:
    ...     evaluate(model, loader)
    >>> print(finder.listing(), finder.declaration())
    """

    def __init__(self, where: Any, seconds: float | None = None) -> None:
        """`where` is the repo's folder, or a model that the repo defines. `seconds` also stops the watched code."""
        super().__init__()
        if not isinstance(where, str | Path):
            module = sys.modules[type(where).__module__]
            file = Path(getattr(module, "__file__", None) or "notebook").resolve()
            where = file.parents[module.__name__.count(".")]
        self.root, self.deadline = Path(where).resolve(), None if seconds is None else time.monotonic() + seconds
        self.candidates: dict[tuple[str, str], Candidate] = {}
        self.passes: list[Pass] = []
        self._open: dict[FrameType, _Open] = {}
        self._ours: dict[str, bool] = {}
        self._trainers: set[str | None] = set()

    def __enter__(self) -> "Finder":
        self._previous = sys.getprofile()
        sys.setprofile(self._profile)
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        sys.setprofile(self._previous)
        super().__exit__(*error)

    def listing(self) -> str:
        return listing(self._likely())

    def declaration(self) -> str:
        return declaration(self.root.name, self._likely()[0], self.passes)

    def _likely(self) -> list[Candidate]:
        widths = {done.width for done in self.passes} | {c.width for c in self.candidates.values() if c.predicted}
        found = [c for c in self.candidates.values() if c.width in widths] or list(self.candidates.values())
        if not found:
            raise PatchError(
                f"no function under {self.root} returned or received a tensor of rows x classes: let the script reach "
                "its evaluation, or write the adapter by hand (docs/hooks.md)"
            )
        return sorted(
            found,
            key=lambda c: (
                c.predicted,
                c.width,
                c.place.startswith("head.result"),
                c.target.endswith(".forward"),
                c.order,
            ),
            reverse=True,
        )

    def _target(self, frame: FrameType) -> str | None:
        code = frame.f_code
        if (ours := self._ours.get(code.co_filename)) is None:
            file = Path(code.co_filename).resolve()
            installed = "site-packages" in file.parts or Path(__file__).parents[1] in file.parents
            ours = self._ours[code.co_filename] = self.root in file.parents and not installed and file.suffix == ".py"
        if not ours or "<" in code.co_qualname:
            return None
        module = frame.f_globals["__name__"]
        return f"{Path(code.co_filename).stem if module == '__main__' else module}:{code.co_qualname}"

    def _profile(self, frame: FrameType, event: str, result: Any) -> None:
        if event not in ("call", "return") or not (target := self._target(frame)):
            return
        with torch._C.DisableTorchFunction():
            found = _arguments(frame, "head", 0) if event == "call" else dict(_tensors(result, "head.result", 2))
            for place, tensor in found.items():
                if _is_matrix(tensor):
                    self._note(frame, target, place, tensor.detach().flatten(0, -2))
            if event == "return" and (done := self._open.pop(frame, None)):
                names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
                loaders = [name for name in names if isinstance(frame.f_locals.get(name), torch.utils.data.DataLoader)]
                self.passes.append(
                    Pass(target, done.width, done.rows, _arguments(frame, "evaluator", 2), loaders, result)
                )
        if (
            self.deadline
            and not self._open
            and (len(self.passes) >= _ENOUGH_PASSES or time.monotonic() > self.deadline)
        ):
            raise KeyboardInterrupt

    def _note(self, frame: FrameType, target: str, place: str, tensor: Tensor) -> None:
        if not (known := self.candidates.get((target, place))):
            known = self.candidates[target, place] = Candidate(target, place, len(self.candidates), tensor)
        if not known.predicted or tensor.shape[1] >= known.width:
            known.latest = tensor
            known.around = known.around or _arguments(frame, "head", 1)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__
        if name == "backward":  # a function that trains is no evaluator, even if it counts its hits
            self._trainers.add(self._caller()[1])
            self._open.clear()
        elif name in _PREDICTING and args and _is_matrix(scores := args[0]):
            dimensions = [x for x in (*args[1:], *kwargs.values()) if isinstance(x, int)]
            by_row = name == "topk" or {-1, scores.ndim - 1} & set(dimensions)
            if by_row and not (name == "max" and scores.requires_grad):
                self._predicted(scores.detach().flatten(0, -2))
        return func(*args, **kwargs)

    def _caller(self) -> tuple[FrameType | None, str | None]:
        frame: FrameType | None = sys._getframe()
        while frame and not self._target(frame):
            frame = frame.f_back
        return frame, self._target(frame) if frame else None

    def _predicted(self, scores: Tensor) -> None:
        """Mark who made these scores, and count their rows towards the function that takes the argmax."""
        for candidate in self.candidates.values():
            if candidate.latest.data_ptr() == scores.data_ptr() and candidate.latest.shape == scores.shape:
                candidate.predicted = True
        frame, target = self._caller()
        if frame and target not in self._trainers:
            state = self._open.setdefault(frame, _Open(scores.shape[1]))
            if state.last in (0, frame.f_lasti):  # a second line may take another argmax of the same batch
                state.rows, state.last = state.rows + len(scores), frame.f_lasti


def find(script: PathLike, args: Sequence[str] = (), *, seconds: float = 300) -> Finder:
    """Run a script until it has evaluated a few times, or for `seconds`."""
    if not (script := Path(script)).is_file():
        raise InputError(f"{script}: no such script")
    with Patches() as sites:
        launch = Launch(script.resolve().parent, sites)
        launch.enter([cpu_fallback])
        os.environ.setdefault("WANDB_MODE", "disabled")
        root = Path.cwd() if Path.cwd() in script.resolve().parents else launch.root
        with redirect_stdout(sys.stderr), Finder(root, seconds) as finder:
            exit_status(lambda: launch.execute(script, args))
    return finder
