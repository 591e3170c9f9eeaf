"""The folder that `run` and `train` leave."""

import contextlib
import glob
import itertools
import os
import time
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from pc_plugins.errors import InputError
from pc_plugins.evaluation.inputs import Inputs
from pc_plugins.files.disk import PathLike, check_free, sha256, writing
from pc_plugins.files.folder import EARLIER, LIST, LOCK, OwnedFolder, Writer, listed_in
from pc_plugins.files.tensors import is_our_tensor_file, save_correction
from pc_plugins.fitting import fit_method
from pc_plugins.rendering import save_report
from pc_plugins.reports.report import ZLAP, Report, load_reports
from pc_plugins.request import Request
from pc_plugins.scores.shard import is_first_rank

FILES = (
    "report.json",
    "scores.npz",
    "scores.rank*.npz",
    "train_scores.npz",
    "val_scores.npz",
    "weights.safetensors",
    "features.safetensors",
    "classifier.safetensors",
)
DEFAULT = Path("pc-plugins-runs")


class ResultsFolder:
    """Checks, before any long work, that nothing in the folder would be lost, and owns it until the block ends.

    Of several ranks, the first owns it. The others only add their own scores.

    Args:
        out: By default a new folder.
        overwrite: Whether earlier results may be replaced.
        request: The comparison, whose corrections will be written.
        outputs: Patterns for what a script writes there, beside our own files.
        inputs: Whatever the run was given that may name a file.
    """

    def __init__(
        self,
        out: PathLike | None,
        overwrite: bool,
        request: Request,
        outputs: Sequence[str] = (),
        inputs: Sequence[PathLike] = (),
    ) -> None:
        given = _new_folder() if out is None else Path(out)
        self.path = given.resolve()
        self._request = request
        self._outputs = [*outputs, "scores.rank*.npz"]
        is_another_rank = _has_ranks() and os.environ.get("RANK", "0") != "0"
        self._owned = None if is_another_rank else OwnedFolder(given)
        if not self._owned:
            return
        try:
            self._owned.adopt(_unlisted_results(self.path, outputs), earlier=True)
            earlier = self._owned.earlier()
            check_free(earlier, overwrite, inputs)
            self._owned.check_names([*FILES, *outputs, *map(_correction_name, request.chosen)])
            # Others write these, and would not wait for our first save.
            self._owned.set_aside([file for file in earlier if any(map(file.match, self._outputs))])
        except BaseException:
            self._owned.close()
            raise

    def __enter__(self) -> "ResultsFolder":
        return self

    def __exit__(self, *_: object) -> None:
        if self._owned:
            with contextlib.suppress(InputError):  # a full disk has been reported already
                self._owned.adopt([*self._outputs, *_nested(self.path)])
            self._owned.close()

    def write(self, writers: Mapping[str, Writer]) -> None:
        """Write files together, by name."""
        if self._owned:
            self._owned.write(writers)
            return
        if is_first_rank():
            raise InputError(
                f"RANK is set, but the script starts no process group, and {self.path} is the first rank's"
            )
        for name, write in writers.items():
            with writing(self.path / name, overwrite=True) as temporary:
                write(temporary)

    def file(self, name: str) -> Path:
        """Where the file of this name was written."""
        return self._owned.file(name) if self._owned else self.path / name

    def finish(self, report: Report, inputs: Inputs) -> None:
        """Write the report, and each of its methods' corrections as `fit` gives them.

        Earlier results then go, unless the script did not end well.
        """
        self.save_report(report)
        corrections: dict[str, Writer] = {}
        for name in report.methods:
            correction = fit_method(name, self._request.chosen[name], inputs)
            if not correction.is_affine:
                report.notes.append(f"The correction of {name} was not kept: a file cannot hold its own map.")
            elif name != "none":
                corrections[_correction_name(name)] = partial(save_correction, correction)
        if not self._owned or not is_first_rank():
            return
        self._owned.write(corrections)
        for name, other in self._owned.renamed.items():
            report.notes.append(f"The script wrote a {name} of its own, so ours is {other}.")
        if report.ended_early and self._owned.earlier():
            report.notes.append(f"The earlier results are still in {self.path.name}/{EARLIER}.")
        self.save_report(report)
        if not report.ended_early:
            self._owned.discard_earlier()

    def save_report(self, report: Report) -> None:
        """On the first rank."""
        if is_first_rank():
            self.write({"report.json": partial(save_report, report)})


def _has_ranks() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def _correction_name(method: str) -> str:
    return f"corrections/{method}.safetensors"


def _new_folder() -> Path:
    """Named after the time. The ranks of one torchrun cannot agree on that, so theirs is named after the launch."""
    ignore = DEFAULT / ".gitignore"
    if not ignore.exists():
        with writing(ignore, overwrite=True) as temporary:  # a checkout stays clean
            temporary.write_text("*\n")
    if _has_ranks():
        logs = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parent.parent  # without this rank's part
        return DEFAULT / f"ranks-{zlib.crc32(f'{logs} {os.getppid()}'.encode()):08x}"
    started = time.strftime("%Y%m%d-%H%M%S")
    folder = DEFAULT / started
    for number in itertools.count(2):
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
        folder = DEFAULT / f"{started}-{number}"
    return folder


def _nested(folder: Path) -> list[str]:
    """What `train` has left in its own folder inside this one."""
    listed = listed_in(folder / ZLAP)
    return [f"{ZLAP}/{glob.escape(name)}" for name in (*listed, LIST, LOCK)] if listed else []


def _unlisted_results(folder: Path, outputs: Sequence[str]) -> list[str]:
    """Version 0.1 kept no list. Its report, beside the scores that it was made from, shows what that run wrote."""
    if (folder / LIST).exists():
        return []
    try:
        (report,) = load_reports(folder / "report.json")
    except ValueError:
        return []
    scores = folder / "scores.npz"
    has_its_scores = sha256(scores) == report.sha256 if scores.is_file() else (folder / "scores.rank0.npz").is_file()
    if not report.run or not has_its_scores:
        return []
    tensors = [name for name in (*FILES, *map(_correction_name, report.methods)) if is_our_tensor_file(folder / name)]
    own = ["val_scores.npz"] if "recipe" in report.run else outputs
    nested = [f"{ZLAP}/{name}" for name in _unlisted_results(folder / ZLAP, ())]
    return ["report.json", "scores.npz", "scores.rank*.npz", *tensors, *own, *nested]
