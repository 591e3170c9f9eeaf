"""Watches code that no adapter knows, until a draft of one is proved."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path

from pc_plugins.files.disk import PathLike
from pc_plugins.finder.draft import declaration, listing
from pc_plugins.finder.passes import Pass
from pc_plugins.finder.search import Proof, Unproved, prove
from pc_plugins.finder.watcher import Watcher
from pc_plugins.hooks.shim_names import shim_source
from pc_plugins.plugins import registry
from pc_plugins.runner.ending import INTERRUPTED, exit_status
from pc_plugins.runner.stage import shimmed

PATIENCE = 0.1
"""The share of its time for which a script runs on after a draft is proved. It may yet reach another evaluator."""
KEPT_ROUNDS = 2
"""Of each function that returns figures, the passes of each size are kept for so many rounds."""
_STOPPED = "\nThe script was stopped there. Check that these passes are over its test set, and not for validation."


def _import_root(model: object) -> Path:
    """The folder from which the model's class was imported."""
    module = sys.modules[type(model).__module__]
    file = Path(getattr(module, "__file__", None) or "notebook").resolve()
    package_depth = module.__name__.count(".")
    return file.parents[package_depth]


class Finder(Watcher):
    """A context manager that watches code evaluate, and drafts an adapter whose scores give the same figures.

    Args:
        where: The repo's folder, or a model that the repo defines. The draft is named after the folder.
        seconds: If given, the watched code is stopped with a `KeyboardInterrupt` at its first training step after
            this long. Once a draft is proved, a tenth of that is enough.

    Attributes:
        root: That folder.
        passes: The latest calls that returned figures.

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
        self.seconds = seconds
        self.has_stopped = False
        self._started = time.monotonic()
        self.shims = ["pc_plugins.cpu_fallback"]
        self.failure: str | None = None

    def __repr__(self) -> str:
        return f"<Finder of {self.root}: {len(self.passes)} passes>"

    def listing(self) -> str:
        """List the tensors that look like class scores, and the figures that were returned.

        Returns:
            A line for each, with the proved scores first.
        """
        with suppress(Unproved):
            return listing(self.passes, self._proof()) + (_STOPPED if self.has_stopped else "")
        return listing(self.passes, None)

    def declaration(self) -> str:
        """Draft an adapter whose scores reproduce every figure that the evaluator returned.

        Returns:
            The source of a plugin file.

        Raises:
            PatchError: If no such draft was found. The message says what is missing.
        """
        try:
            return declaration(_repo_name(self.root), self._proof(), self.widths, self.shims)
        except Unproved as error:
            reason = f"{self.failure}, and {error}" if self.failure else error
            raise Unproved(f"there is no draft: {reason}. docs/adapters.md shows how to write one") from None

    def on_step(self, ends_round: bool) -> None:
        """Forget old passes, and stop the code once enough is known. `ends_round` says that it has just evaluated."""
        if ends_round:
            self._forget_old_rounds()
        if self.seconds is None:
            return
        taken = time.monotonic() - self._started
        if taken > self.seconds:
            self.has_stopped = True
            self.failure = "the time was up (--seconds)"
            raise KeyboardInterrupt
        if ends_round and taken > PATIENCE * self.seconds:
            with suppress(Unproved):
                self.declaration()
                self.has_stopped = True
                raise KeyboardInterrupt

    def _proof(self) -> Proof:
        return prove(self.passes, self.trained_classes)

    def _forget_old_rounds(self) -> None:
        def kind(done: Pass) -> tuple[str, int]:
            return done.target, max(len(stream.matrix) for stream in done.streams.values())

        rounds: dict[tuple[str, int], list[int]] = {}
        for key, number in dict.fromkeys((kind(done), done.round) for done in self.passes):
            rounds.setdefault(key, []).append(number)
        self.passes = [done for done in self.passes if done.round in rounds[kind(done)][-KEPT_ROUNDS:]]


def _repo_name(root: Path) -> str:
    """A script may lie in a folder of its repo, such as `model`."""
    is_inside = (root.parent / ".git").exists() and not (root / ".git").exists() and root != Path.cwd()
    return (root.parent if is_inside else root).name


def find(
    script: PathLike,
    args: Sequence[str] = (),
    *,
    seconds: float = 300,
    plugins: Sequence[object] = (),
    shims: Sequence[str] = (),
) -> Finder:
    """Run a script that no adapter knows, until a draft of its adapter is proved.

    What the script prints goes to standard error.

    Args:
        script: The Python file that trains or evaluates the model.
        args: The script's own command-line arguments.
        seconds: How long to let it train otherwise. An evaluation that is under way finishes first.
        plugins: Whatever `register` takes, for their shims. `run` then needs them too.
        shims: Built-in ones, as `--shim` names them. The draft includes them, but for `pickled_checkpoints`.

    Returns:
        The finder that watched, with its `listing()` and `declaration()`.

    Raises:
        InputError: There is no such script.

    Example:
        >>> finder = pc_plugins.find("experiment.py", seconds=60)
        >>> print(finder.declaration())
    """
    script = Path(script)
    with registry.registered(plugins), shimmed(script, None, ["cpu_fallback", *shims], {}) as launch:
        os.environ.setdefault("WANDB_MODE", "disabled")
        finder = Finder(Path.cwd() if Path.cwd() in script.resolve().parents else launch.root, seconds)
        sources = (shim_source(shim) for shim in ["cpu_fallback", *shims] if "pickled" not in shim)
        finder.shims = list(dict.fromkeys(sources))

        def watched() -> None:
            with finder:
                launch.execute(script, args)

        with redirect_stdout(sys.stderr):
            status = exit_status(watched)
    if status not in (0, INTERRUPTED):
        finder.failure = f"the script failed with status {status}"
    return finder
