"""What a comparison found. The JSON form holds all of it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pc_plugins.errors import InputError
from pc_plugins.files.disk import PathLike, check_version, reading

FORMAT = 1


@dataclass
class Result:
    """One method's figures, in percent. Intervals are two-sided, at 95%."""

    U: float
    S: float
    H: float
    A: float
    UU: float
    SS: float
    AUSUC: float
    interval: list[float]
    versus: dict[str, list[float]]
    """For each other method, the interval of this H minus that one."""
    fitted: list[dict[str, Any]]
    """The scalars of each fold's correction."""
    per_class: list[float | None]


@dataclass
class Aside:
    """A figure that is shown beside the methods, but was not made under the report's protocol."""

    U: float
    S: float
    H: float
    note: str


@dataclass
class Check:
    rule: str
    passed: bool
    message: str


@dataclass
class Report:
    name: str
    protocol: str
    seed: int
    methods: dict[str, Result]
    rows: int
    seen: list[bool]
    class_names: list[str]
    sha256: str
    val_sha256: str | None
    versions: dict[str, str]
    settings: dict[str, Any]
    notes: list[str]
    asides: dict[str, Aside] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    run: dict[str, Any] = field(default_factory=dict)
    """How `run` or `train` made the scores."""
    figures: dict[str, Any] = field(default_factory=dict)
    """The data that the figures are drawn from."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def __str__(self) -> str:
        from pc_plugins.reports.text import as_text

        return as_text([self])


def as_json(reports: Sequence[Report]) -> str:
    """One report is one object; several go in its `reports` list."""
    stored = [asdict(report) for report in reports]
    body = stored[0] if len(stored) == 1 else {"protocol": reports[0].protocol, "reports": stored}
    return json.dumps({"format": FORMAT, **body}, ensure_ascii=False, allow_nan=False) + "\n"


def load_reports(path: PathLike) -> list[Report]:
    with reading(path) as path:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        if not isinstance(stored, dict) or "format" not in stored:
            raise InputError("this is not a report written by pc-plugins")
        check_version(stored.pop("format"), FORMAT, "report")
        reports = [Report(**one) for one in stored.get("reports", [stored])]
        for report, one in zip(reports, stored.get("reports", [stored]), strict=True):
            report.methods = {name: Result(**result) for name, result in one["methods"].items()}
            report.asides = {name: Aside(**aside) for name, aside in one["asides"].items()}
            report.checks = [Check(**check) for check in one["checks"]]
        return reports
