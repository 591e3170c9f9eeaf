"""The folder that `run` and `train` leave."""

import time
from collections.abc import Sequence
from pathlib import Path

from pc_plugins.comparison import fit, method_names, save_report
from pc_plugins.files.disk import PathLike, check_free, writing
from pc_plugins.files.tensors import save_correction
from pc_plugins.reports.report import Report
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shard import world

FILES = (
    "report.json",
    "scores.npz",
    "scores.rank*.npz",
    "val_scores.npz",
    "zlap/**/*",
    "corrections/*.safetensors",
    "psvma/*",
)
TENSORS = ("weights", "features", "classifier")


def reserve(out: PathLike | None, overwrite: bool) -> Path:
    """Check, before any long work, that nothing in the folder would be lost."""
    if out is None:
        with writing(Path("pc-plugins-runs", ".gitignore"), overwrite=True) as ignore:  # a checkout stays clean
            ignore.write_text("*\n")
        out = Path("pc-plugins-runs", time.strftime("%Y%m%d-%H%M%S"))
    check_free([Path(out, "report.json"), *earlier(Path(out))], overwrite)
    return Path(out).resolve()


def earlier(out: Path) -> list[Path]:
    patterns = [*FILES, *(f"{what}.safetensors" for what in TENSORS)]
    return [path for pattern in patterns for path in out.glob(pattern) if path.is_file()]


def stamps(out: Path) -> dict[Path, tuple[int, int]]:
    """The result files in a folder, each with what changes when it is written again."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in earlier(out)}


def discard_earlier(out: Path, at_start: dict[Path, tuple[int, int]]) -> None:
    """Under --force, once there are new scores, what an earlier run left must not pass for this one's."""
    for path, stamp in stamps(out).items():
        if at_start.get(path) == stamp:
            path.unlink(missing_ok=True)


def finish(out: Path, scores: Scores, report: Report, methods: str | Sequence[str] | None) -> None:
    """Write the report, and each method's correction fitted on all the rows."""
    if not world()[0]:
        save_report(report, out / "report.json", overwrite=True)
    for name in method_names(methods):
        correction = fit(name, scores)
        if name != "none" and not world()[0]:
            save_correction(correction, out / "corrections" / f"{name}.safetensors", overwrite=True)
