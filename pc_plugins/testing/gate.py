"""The CI gate as an assertion."""

from typing import Any

from pc_plugins.comparison import compare
from pc_plugins.files.disk import PathLike
from pc_plugins.plugins import registry
from pc_plugins.reports.gate import Rule
from pc_plugins.reports.report import Report
from pc_plugins.scores.scores import Scores


def assert_requirements(scores: Scores | PathLike, rule: str, *rules: str, **options: Any) -> Report:
    """Fail, showing the table, unless there is evidence for every rule.

    Args:
        scores: The labelled test scores, or their file.
        rule: Such as `pc>cs`, `refine>cs+5` or `pc>60`.
        *rules: More of them.
        **options: Those of `compare`.

    Returns:
        The report, if every rule is met.

    Example:
        >>> assert_requirements(tap.scores(), "pc>cs", "refine>60")
    """
    __tracebackhide__ = True
    required = [rule, *rules]
    methods = [name for text in required for name in reversed(Rule.parse(text, registry.methods()).methods)]
    options = {"methods": methods, "figures": False, **options}
    report = compare(scores, require=required, **options)
    failed = [check.rule for check in report.checks if not check.passed]
    if failed:
        raise AssertionError(f"{', '.join(failed)} not met\n\n{report}")
    return report
