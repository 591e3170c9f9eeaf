"""Requirements that pass only on evidence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pc_plugins.errors import InputError, some
from pc_plugins.reports.report import Check, Report

_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_NAME = r"[a-z][\w-]*?"
_RULE = re.compile(rf"({_NAME})>(?:({_NUMBER})|({_NAME})([-+](?:{_NUMBER}))?)", re.IGNORECASE)


@dataclass(frozen=True)
class Rule:
    """`pc>cs`, `refine>cs+5` or `pc>60`."""

    text: str
    method: str
    other: str | None
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Rule":
        if not (found := _RULE.fullmatch(text := "".join(text.split()))):
            raise InputError(f"cannot read the rule {text!r}: write it as 'pc>cs', 'refine>cs+5' or 'pc>60', in quotes")
        method, floor, other, margin = found.groups()
        if other and method.lower() == other.lower():
            raise InputError(f"the rule {text} compares {method} with itself")
        return cls(text, method.lower(), other and other.lower(), float(floor or margin or 0))

    @property
    def methods(self) -> list[str]:
        return [self.method, self.other] if self.other else [self.method]

    def check(self, report: Report) -> Check:
        check_protocol(report.protocol)
        if missing := [name for name in self.methods if name not in report.methods]:
            raise InputError(f"the rule {self.text} needs {some(missing)}, which the report does not have")
        result = report.methods[self.method]
        if self.other:
            what, value = f"{self.method} - {self.other}", result.H - report.methods[self.other].H
        else:
            what, value = f"H of {self.method}", result.H
        low, high = result.versus[self.other] if self.other else result.interval
        passed = low > self.bound
        verdict = f"{'clears' if passed else 'misses'} {self.bound:g} by {abs(low - self.bound):.2f}"
        return Check(self.text, passed, f"{what} is {value:.2f} [{low:.2f}, {high:.2f}]; the lower end {verdict}")


def check_protocol(protocol: str | None) -> None:
    if protocol == "oracle":
        raise InputError(
            "a gate under oracle is refused: its corrections are fitted on the rows that they are graded on"
        )


def against_baseline(reports: Sequence[Report], baselines: Sequence[Report], max_drop: float) -> None:
    """Add a check, for each method in both, that H has not fallen by more than `max_drop` points."""
    by_name = {baseline.name: baseline for baseline in baselines}
    for report in reports:
        check_protocol(report.protocol)
        baseline = baselines[0] if len(reports) == len(baselines) == 1 else by_name.get(report.name)
        if baseline is None:
            raise InputError(f"the baseline has no report named {report.name}, only {some(by_name)}")
        if baseline.protocol != report.protocol:
            raise InputError(f"the baseline was made under {baseline.protocol}, and this under {report.protocol}")
        if not (shared := [name for name in report.methods if name in baseline.methods]):
            raise InputError(f"the baseline has none of these methods, only {some(baseline.methods)}")
        for name in shared:
            now, before = report.methods[name].H, baseline.methods[name].H
            message = (
                f"H is {now:.2f} and was {before:.2f}: a change of {now - before:+.2f}, with -{max_drop:g} allowed"
            )
            report.checks.append(Check(f"{name} holds its baseline", before - now <= max_drop, message))
