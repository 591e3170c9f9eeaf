"""The folder that `run` and `train` leave."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from pc_plugins.comparison import fit_method
from pc_plugins.files.disk import PathLike, check_free, writing
from pc_plugins.files.tensors import save_correction
from pc_plugins.methods.method import Method
from pc_plugins.rendering import save_report
from pc_plugins.reports.report import Report
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shard import is_first_rank

FILES = (
    "report.json",
    "scores.npz",
    "scores.rank*.npz",
    "val_scores.npz",
    "weights.safetensors",
    "features.safetensors",
    "classifier.safetensors",
    "corrections/*.safetensors",
    "zlap/**/*",
)


class ResultsFolder:
    """Checks, before any long work, that nothing in the folder would be lost.

    `outputs` are patterns for what a script writes there, beside our own files.
    """

    def __init__(self, out: PathLike | None, overwrite: bool, outputs: Sequence[str] = ()) -> None:
        given = _default_folder() if out is None else Path(out)
        earlier = [file for pattern in (*FILES, *outputs) for file in given.glob(pattern) if file.is_file()]
        check_free([given / "report.json", *earlier], overwrite)
        self.path = given.resolve()
        self._earlier = {file.absolute(): _stamp(file) for file in earlier}

    def discard_earlier(self) -> None:
        """Under --force, once there are new scores, what an earlier run left must not pass for this one's."""
        for file, stamp in self._earlier.items():
            if file.exists() and _stamp(file) == stamp:
                file.unlink()
        self._earlier.clear()

    def finish(self, scores: Scores, report: Report, methods: Mapping[str, Method]) -> None:
        """Write the report, and each method's correction fitted on all the samples."""
        self.save_report(report)
        for name, method in methods.items():
            correction = fit_method(name, method, scores)
            if not correction.is_affine:
                report.notes.append(f"The correction of {name} was not kept: a file cannot hold its own map.")
                self.save_report(report)
            elif name != "none" and is_first_rank():
                save_correction(correction, self.path / "corrections" / f"{name}.safetensors", overwrite=True)

    def save_report(self, report: Report) -> None:
        """On the first rank."""
        if is_first_rank():
            save_report(report, self.path / "report.json", overwrite=True)


def _default_folder() -> Path:
    with writing(Path("pc-plugins-runs", ".gitignore"), overwrite=True) as ignore:  # a checkout stays clean
        ignore.write_text("*\n")
    return Path("pc-plugins-runs", time.strftime("%Y%m%d-%H%M%S"))


def _stamp(file: Path) -> tuple[int, int]:
    """What changes when a file is written again."""
    status = file.stat()
    return status.st_ino, status.st_mtime_ns
