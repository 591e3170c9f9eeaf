"""Requirements that pass only on evidence."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pc_plugins.errors import InputError, some
from pc_plugins.reports.findings import Check
from pc_plugins.reports.report import Report

LEAST_SAMPLES = 10
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_NAME = r"[a-z][\w-]*"
_RULE = re.compile(rf"({_NAME})>(?:({_NUMBER})(%?)|({_NAME}?)([-+]{_NUMBER})?%?)", re.IGNORECASE)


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
    def parse(cls, text: str, methods: Collection[str] = ()) -> "Rule":
        """Read a rule.

        Args:
            text: Such as `pc>cs`, `refine>cs+5` or `pc>60`. Spaces and case do not matter.
            methods: The names of the methods, by which `knn-5` is known for a name and not for a margin.

        Returns:
            The rule.

        Raises:
            InputError: The text is no rule, is ambiguous, or compares a method with itself.
        """
        text = "".join(text.split())
        found = _RULE.fullmatch(text)
        if not found:
            raise InputError(f"cannot read the rule {text!r}: write it as 'pc>cs', 'refine>cs+5' or 'pc>60', in quotes")
        method, floor, percent, other, margin = found.groups()
        if not other:
            if 0 < float(floor) < 1 and not percent:
                meant = f"{method}>{100 * float(floor):g}"
                raise InputError(f"H is in percent, so the rule {text} asks for {floor}%: write {meant}, or {text}%")
            return cls(text, method.lower(), None, float(floor))
        if margin and f"{other}{margin}".lower() in methods:
            if other.lower() in methods and other.lower() != method.lower():
                raise InputError(
                    f"{other} and {other}{margin} are both methods: write {text}+0, or {text}.0 for a margin"
                )
            other, margin = f"{other}{margin}", None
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
        rule = self if set(self.methods) <= set(report.methods) else Rule.parse(self.text, report.methods)
        missing = [name for name in rule.methods if name not in report.methods]
        if missing:
            raise InputError(f"the rule {rule.text} needs {some(missing)}, which the report does not have")
        result = report.methods[rule.method]
        if not rule.other:
            return rule.verdict(result.H, result.interval, no_evidence(report))
        gain = result.H - report.methods[rule.other].H
        return rule.verdict(gain, result.versus[rule.other], no_evidence(report))

    def verdict(self, value: float, interval: Sequence[float], obstacle: str | None = None) -> Check:
        """Return the verdict on a `value` with its `interval`. An `obstacle` says why the rule cannot pass."""
        low, high = interval
        what = f"{self.method} - {self.other}" if self.other else f"H of {self.method}"
        clears = low > self.bound
        reason = f"the lower end {'clears' if clears else 'misses'} {self.bound:g} by {abs(low - self.bound):.2f}"
        if clears and obstacle:
            reason = obstacle
        return Check(self.text, clears and not obstacle, f"{what} is {value:.2f} [{low:.2f}, {high:.2f}]; {reason}")


def check_protocol(protocol: str | None) -> None:
    """Refuse a protocol whose figures are no evidence."""
    if protocol and protocol.lower() == "oracle":
        raise InputError(
            "a gate under oracle is refused: its corrections are fitted on the samples that they are evaluated on"
        )


def no_evidence(report: Report) -> str | None:
    """Why the report's intervals are no evidence, if they are not."""
    if report.ended_early:
        return "the script ended early, so these are not the scores of a whole run"
    counts: Sequence[float] = report.counts or [report.rows / len(report.seen)] * len(report.seen)
    for group, name in (True, "seen"), (False, "unseen"):
        samples = sum(count for count, seen in zip(counts, report.seen, strict=True) if seen == group)
        if samples < LEAST_SAMPLES:
            return f"a rule needs {LEAST_SAMPLES} samples of each group, and the {name} classes have {samples:.0f}"
    return None
