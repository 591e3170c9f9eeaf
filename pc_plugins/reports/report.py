"""A report, and its JSON form, which holds all of it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pc_plugins.errors import InputError, lookup
from pc_plugins.evaluation.inputs import PROTOCOLS
from pc_plugins.files.disk import PathLike, check_version, reading
from pc_plugins.reports.findings import Aside, Check, Findings, Result
from pc_plugins.reports.text import as_text
from pc_plugins.scores.origin import Origin, script_origin, training_origin

FORMAT = 3
ZLAP = "zlap"
"""The folder, inside that of a run, with the results of `--zlap`."""


class Report(Findings):
    """What `compare`, `run` and `train` found. `print()` shows its table.

    Attributes:
        name: That of the scores.
        protocol: Which samples the corrections were fitted on.
        seed: Of the folds and the intervals.
        methods: For each method its `U`, `S`, `H`, `A`, `accuracy`, `UU`, `SS` and `AUSUC` in percent, the
            `interval` of H, and the plugins' `metrics`.
        rows: The number of samples.
        seen: Whether each class is seen.
        class_names: One per class.
        sha256: The hash of the scores.
        val_sha256: That of the validation scores, if there were any.
        versions: Of pc-plugins, torch and Python.
        settings: Those that the methods were given.
        notes: How the scores were read or made.
        train_sha256: The hash of the training scores, if there were any.
        asides: Figures that stand outside the protocol, such as `applied`.
        checks: The verdict on each requirement. `passed` says whether all are met.
        run: How `run` or `train` made the scores.
        figures: The data that the figures are drawn from.
        counts: The number of samples of each class. Reports of formats 1 and 2 lack it.
        model: The model's name, if it is known.
        dataset: The data set's.
        variant: What changed the model's training, such as `ZLA`.
        fingerprint: A hash of the scores alone, whatever their order and their file. It tells runs apart.

    Example:
        >>> report = compare("scores.npz", require="pc>cs")
        >>> print(report, report.methods["pc"].H, report.passed)
    """

    def __str__(self) -> str:
        return as_text([self])

    def __repr__(self) -> str:
        return f"<Report {self.name} under {self.protocol}: {', '.join(self.methods)}>"


def as_json(reports: Sequence[Report]) -> str:
    """One report is one object; several go in its `reports` list."""
    stored = [vars(report) for report in reports]
    body = stored[0] if len(stored) == 1 else {"protocol": reports[0].protocol, "reports": stored}
    return json.dumps({"format": FORMAT, **body}, ensure_ascii=False, allow_nan=False, default=vars) + "\n"


def load_reports(path: PathLike) -> list[Report]:
    """Read a JSON report of this or any earlier release.

    Args:
        path: A file that `--json` or `save_report` wrote, or a results folder of `run` or `train`.

    Returns:
        One report for each score file that it covers.

    Example:
        >>> (report,) = load_reports("results/report.json")
    """
    if Path(path).is_dir():
        return _load_folder(Path(path))
    with reading(path) as path:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        if not isinstance(stored, dict) or "format" not in stored:
            raise InputError("this is not a report written by pc-plugins")
        version = stored.pop("format")
        reports = stored.get("reports", [stored])
        if version not in (1, 2):
            check_version(version, FORMAT, "report")
        try:
            for fields in reports:
                if version == 1:
                    _upgrade_from_1(fields)
                if version < 3:
                    _upgrade_from_2(fields)
            return [_checked(_from_fields(fields)) for fields in reports]
        except (TypeError, KeyError, AttributeError, ValueError) as error:
            raise InputError(f"this report is not as pc-plugins wrote it ({error})") from None


def _load_folder(folder: Path) -> list[Report]:
    """An earlier release's report on `--zlap` does not say whose features it had."""
    reports = load_reports(folder / "report.json")
    nested = load_reports(folder / ZLAP) if (folder / ZLAP / "report.json").is_file() else []
    for report in nested:
        if not report.model:
            origin = training_origin(report.name, report.run["data"], report.run["recipe"], reports[0].origin)
            report.model, report.dataset, report.variant = origin
    return reports + nested


def _upgrade_from_1(fields: dict[str, Any]) -> None:
    """Format 1 does not say which methods are transductive. One that was not built in counts as such."""
    for name, result in fields["methods"].items():
        result["transductive"] = name not in ("none", "cs", "pc-share")


def _upgrade_from_2(fields: dict[str, Any]) -> None:
    """The model and the data set follow from what `run` and `train` recorded."""
    run = fields["run"]
    if "adapter" in run:
        in_training = [name for name, hooks in run.get("plugins", {}).items() if "pc_train_logits" in hooks]
        fields |= script_origin(run, run.get("zla"), in_training)._asdict()
    elif "recipe" in run:
        source = Origin() if run["data"].endswith(".safetensors") else None
        fields |= training_origin(fields["name"], run["data"], run["recipe"], source)._asdict()


def _checked(report: Report) -> Report:
    """A report that was edited must not pass a gate on NaN, or fail later and far from its file."""
    lookup("protocol", PROTOCOLS, report.protocol)
    as_json([report])
    as_text([report])
    return report


def _from_fields(fields: dict[str, Any]) -> Report:
    report = Report(**fields)
    report.methods = {name: Result(**result) for name, result in fields["methods"].items()}
    report.asides = {name: Aside(**aside) for name, aside in fields["asides"].items()}
    report.checks = [Check(**check) for check in fields["checks"]]
    return report
