"""The folder that `run` and `train` leave."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pc_plugins.comparison import compare_methods, inductive_asides
from pc_plugins.errors import InputError
from pc_plugins.evaluation.inputs import Inputs, protocol_name
from pc_plugins.files.disk import PathLike, check_free, writing
from pc_plugins.files.tensors import save_correction
from pc_plugins.fitting import fit_method
from pc_plugins.methods.method import Method
from pc_plugins.plugins.selection import choose_methods, method_names
from pc_plugins.rendering import save_report
from pc_plugins.reports.report import Report
from pc_plugins.scores.scores import Scores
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
    "corrections/*.safetensors",
    "zlap/**/*",
)


@dataclass(frozen=True)
class Request:
    """The comparison that is to follow some long work, checked before that work starts."""

    methods: str | Sequence[str] | None
    settings: Mapping[str, Any]
    protocol: str
    seed: int
    chosen: dict[str, Method] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "protocol", protocol_name(self.protocol))
        object.__setattr__(self, "chosen", choose_methods(method_names(self.methods), self.settings))
        if self.protocol == "holdout":
            raise InputError("holdout needs validation samples of the unseen classes: give them to compare with --val")
        if self.methods and self.protocol == "inductive":
            for method in self.chosen.values():
                method.inductive_form()

    @property
    def needs_train(self) -> bool:
        """Whether it cannot be met without training scores."""
        is_named = bool(self.methods) and any(method.takes_train for method in self.chosen.values())
        return is_named or self.protocol == "inductive"

    def compare(self, inputs: Inputs) -> Report:
        """No method that cannot be fitted costs the report. Beside `crossfit`, the inductive figures are shown."""
        report = compare_methods(self.chosen, inputs, self.chosen, self.settings, seed=self.seed, figures=True)
        if self.protocol == "crossfit" and inputs.train:
            report.asides = inductive_asides(self.chosen, inputs)
        return report

    def inputs(self, test: Scores, val: Scores | None, train: Scores | None) -> Inputs:
        """Only `transfer` uses the validation task. Unusable training scores cost no report that can do without."""
        val = val if self.protocol == "transfer" else None
        try:
            return Inputs.checked(self.protocol, test, val, train)
        except InputError as error:
            if train is None or self.needs_train:
                raise
            test.notes += (f"The training scores are not used: {error}.",)
            return Inputs.checked(self.protocol, test, val, None)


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

    def finish(self, report: Report, request: Request, inputs: Inputs) -> None:
        """Write the report, and each of its methods' corrections as `fit` gives them."""
        self.save_report(report)
        for name in report.methods:
            correction = fit_method(name, request.chosen[name], inputs)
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
