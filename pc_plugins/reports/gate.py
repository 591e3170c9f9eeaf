"""Requirements that pass only on evidence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pc_plugins.errors import InputError, some
from pc_plugins.reports.findings import Check
from pc_plugins.reports.report import Report

_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_NAME = r"[a-z][\w-]*?"
_RULE = re.compile(rf"({_NAME})>(?:({_NUMBER})|({_NAME})([-+](?:{_NUMBER}))?)", re.IGNORECASE)


@dataclass(frozen=True)
class Rule:
    """A requirement on a method's H, which passes only if the whole 95% interval clears it.

    Attributes:
        text: The rule as it was written, without spaces.
        method: The method whose H is tested.
        other: The method that it must beat, or None if it must beat a number.
        bound: The margin over `other`, or else the H to beat, in points.

    Example:
        >>> rule = pc_plugins.Rule.parse("refine>cs+5")
        >>> print(rule.check(report).message)
    """

    text: str
    method: str
    other: str | None
    bound: float

    def __repr__(self) -> str:
        return f"Rule.parse({self.text!r})"

    @classmethod
    def parse(cls, text: str) -> "Rule":
        """Read a rule.

        Args:
            text: Such as `pc>cs`, `refine>cs+5` or `pc>60`. Spaces and case do not matter.

        Returns:
            The rule.

        Raises:
            InputError: The text is no rule, or compares a method with itself.
        """
        text = "".join(text.split())
        found = _RULE.fullmatch(text)
        if not found:
            raise InputError(f"cannot read the rule {text!r}: write it as 'pc>cs', 'refine>cs+5' or 'pc>60', in quotes")
        method, floor, other, margin = found.groups()
        if not other:
            return cls(text, method.lower(), None, float(floor))
        if method.lower() == other.lower():
            raise InputError(f"the rule {text} compares {method} with itself")
        return cls(text, method.lower(), other.lower(), float(margin or 0))

    @property
    def methods(self) -> list[str]:
        """The methods that a report needs for this rule."""
        return [self.method, self.other] if self.other else [self.method]

    def check(self, report: Report) -> Check:
        """Test the rule against a report, which is left as it is.

        Args:
            report: A comparison that has the rule's methods.

        Returns:
            Whether the rule passed, and a message with the figures.

        Raises:
            InputError: The report lacks one of the methods, or was made under `oracle`.
        """
        check_protocol(report.protocol)
        missing = [name for name in self.methods if name not in report.methods]
        if missing:
            raise InputError(f"the rule {self.text} needs {some(missing)}, which the report does not have")
        result = report.methods[self.method]
        if self.other:
            what = f"{self.method} - {self.other}"
            value = result.H - report.methods[self.other].H
            low, high = result.versus[self.other]
        else:
            what = f"H of {self.method}"
            value = result.H
            low, high = result.interval
        passed = low > self.bound
        verb = "clears" if passed else "misses"
        verdict = f"the lower end {verb} {self.bound:g} by {abs(low - self.bound):.2f}"
        return Check(self.text, passed, f"{what} is {value:.2f} [{low:.2f}, {high:.2f}]; {verdict}")


def check_protocol(protocol: str | None) -> None:
    """Refuse a protocol whose figures are no evidence."""
    if protocol and protocol.lower() == "oracle":
        raise InputError(
            "a gate under oracle is refused: its corrections are fitted on the samples that they are evaluated on"
        )


def against_baseline(reports: Sequence[Report], baselines: Sequence[Report], max_drop: float) -> None:
    """Add a check to each report, for each method that its baseline also has, that H has not fallen.

    Args:
        reports: The new reports. Their `checks` are extended in place.
        baselines: Earlier reports, matched by name. A single report and a single baseline match under any names.
        max_drop: By how many points H may fall.

    Raises:
        InputError: A report was made under `oracle`, or has no baseline with its protocol and one of its methods.

    Example:
        >>> baselines = pc_plugins.load_reports("baseline.json")
        >>> pc_plugins.against_baseline([report], baselines, max_drop=1.0)
        >>> assert report.passed
    """
    by_name = {baseline.name: baseline for baseline in baselines}
    single_pair = len(reports) == len(baselines) == 1
    for report in reports:
        check_protocol(report.protocol)
        baseline = baselines[0] if single_pair else by_name.get(report.name)
        if baseline is None:
            raise InputError(f"the baseline has no report named {report.name}, only {some(by_name)}")
        report.checks.extend(_baseline_checks(report, baseline, max_drop))


def _baseline_checks(report: Report, baseline: Report, max_drop: float) -> list[Check]:
    if baseline.protocol != report.protocol:
        raise InputError(f"the baseline was made under {baseline.protocol}, and this under {report.protocol}")
    shared = [name for name in report.methods if name in baseline.methods]
    if not shared:
        raise InputError(f"the baseline has none of these methods, only {some(baseline.methods)}")
    checks = []
    for name in shared:
        now = report.methods[name].H
        before = baseline.methods[name].H
        passed = before - now <= max_drop
        message = f"H is {now:.2f} and was {before:.2f}: a change of {now - before:+.2f}, with -{max_drop:g} allowed"
        checks.append(Check(f"{name} holds its baseline", passed, message))
    return checks
