"""The CI gate as an assertion."""

from typing import Any

from pc_plugins.comparison import compare
from pc_plugins.files.disk import PathLike
from pc_plugins.reports.gate import Rule
from pc_plugins.reports.report import Report
from pc_plugins.scores.scores import Scores


def assert_requirements(scores: Scores | PathLike, rule: str, *rules: str, **options: Any) -> Report:
    """Fail, showing the table, unless there is evidence for every rule. The options are those of `compare`.

    >>> assert_requirements(tap.scores(), "pc>cs", "refine>60")
    """
    __tracebackhide__ = True
    methods = [name for text in (rule, *rules) for name in reversed(Rule.parse(text).methods)]
    options = {"methods": methods, "figures": False, **options}
    report = compare(scores, require=[rule, *rules], **options)
    if not report.passed:
        raise AssertionError(
            f"{', '.join(check.rule for check in report.checks if not check.passed)} not met\n\n{report}"
        )
    return report
