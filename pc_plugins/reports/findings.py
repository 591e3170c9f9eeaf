"""What a comparison found, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pc_plugins.scores.origin import Origin


@dataclass(repr=False)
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
    transductive: bool
    """As the method declares."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Those that plugins add."""
    accuracy: float | None = None
    """Per sample, over both groups. Reports of formats 1 and 2 lack it."""
    per_sample: dict[str, float] = field(default_factory=dict)
    """`U`, `S`, `UU` and `SS`, with each sample weighing the same."""

    def __repr__(self) -> str:
        return f"<Result U {self.U:.2f}, S {self.S:.2f}, H {self.H:.2f}>"


@dataclass
class Aside:
    """A figure that is shown beside the methods, but was not made under the report's protocol."""

    U: float
    S: float
    H: float
    note: str


@dataclass
class Check:
    """The verdict on one requirement."""

    rule: str
    passed: bool
    message: str


@dataclass(repr=False)
class Findings:
    """The content of a `Report`, which describes the fields. The formats need no more than this."""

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
    train_sha256: str | None = None
    asides: dict[str, Aside] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    run: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)
    counts: list[int] | None = None
    model: str | None = None
    dataset: str | None = None
    variant: str | None = None
    fingerprint: str | None = None

    @property
    def origin(self) -> Origin:
        """The model, the data set and the variant."""
        return Origin(self.model, self.dataset, self.variant)

    @property
    def ended_early(self) -> bool:
        """Whether the script that made the scores failed or was stopped."""
        return bool(self.run.get("status"))

    @property
    def passed(self) -> bool:
        """Whether every requirement is met."""
        return all(check.passed for check in self.checks)


def run_ids(reports: Sequence[Findings]) -> list[str]:
    """One for each report, shared by those of the same scores. An older report knows only its file's hash."""
    fingerprints = {report.sha256: report.fingerprint for report in reports if report.fingerprint}
    return [fingerprints.get(report.sha256, report.sha256) for report in reports]
