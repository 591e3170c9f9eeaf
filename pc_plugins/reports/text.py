"""Reports as plain text, Markdown, LaTeX and JUnit XML."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from pc_plugins.reports import layout
from pc_plugins.reports.report import Check, Report


def _printable(text: str) -> str:
    """Control characters would steer a terminal, end a table row, or make XML invalid."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", " ", text)


def _aligned(table: layout.Table) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in table]


def _remarks(reports: Sequence[Report]) -> list[str]:
    return (layout.movers_line(reports[0]) if len(reports) == 1 else []) + layout.notes(reports)


def as_text(reports: Sequence[Report]) -> str:
    head = [layout.title(reports), layout.protocol(reports)]
    parts = [head, _aligned(layout.main_table(reports)), _remarks(reports), layout.verdicts(reports)]
    return "\n\n".join("\n".join(map(_printable, part)) for part in parts if part) + "\n"


def as_markdown(reports: Sequence[Report]) -> str:
    def escape(text: str) -> str:
        text = re.sub(r"([\\`*_\[\]|~$#@])", r"\\\1", _printable(text))
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    def table(rows: layout.Table) -> str:
        lines = ["| " + " | ".join(map(escape, row)) + " |" for row in rows]
        return "\n".join([lines[0], "|:--" + "|--:" * (len(rows[0]) - 1) + "|", *lines[1:]])

    def bullets(lines: list[str]) -> str:
        return "\n".join(f"- {escape(line)}" for line in lines)

    parts = [
        f"### {escape(layout.title(reports))}",
        bullets(layout.verdicts(reports)),
        escape(layout.protocol(reports)),
    ]
    parts += [table(layout.main_table(reports)), bullets(_remarks(reports))]
    for report in reports:
        parts += ["<details><summary>Accuracy per class</summary>", f"#### {escape(report.name)}"]
        parts += [table(layout.class_table(report)), "</details>"]
    return "\n\n".join(part for part in parts if part) + "\n"


_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {
        char: f"\\text{name}{{}}"
        for char, name in zip(
            "\\~^<>|", ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"), strict=True
        )
    }
    | {"→": r"$\rightarrow$", "σ": r"$\sigma$", "[": "{[}", "]": "{]}"}
)


def as_latex(reports: Sequence[Report]) -> str:
    def escape(text: str) -> str:
        return _printable(text).translate(_LATEX)

    table = [row[:6] for row in layout.main_table(reports)]
    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in table)
    caption = escape(" ".join([f"{layout.title(reports)}.", layout.protocol(reports), *_remarks(reports)]))
    body = [
        rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
    ]
    lines = [r"% needs \usepackage{booktabs}", r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", *body]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])


def as_junit(reports: Sequence[Report]) -> str:
    """A test suite for each report, with a test case for each rule; without rules, one case that passes."""
    root = ElementTree.Element("testsuites", name="pc-plugins")
    for report in reports:
        name, failures = _printable(report.name), sum(not check.passed for check in report.checks)
        counts = {"tests": str(len(report.checks) or 1), "failures": str(failures), "errors": "0"}
        suite = ElementTree.SubElement(root, "testsuite", counts, name=name)
        for check in report.checks or [Check("compare", True, "")]:
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=check.rule)
            if not check.passed:
                ElementTree.SubElement(case, "failure", message=check.message).text = as_text([report])
        per_class = "\n".join(map(_printable, _aligned(layout.class_table(report))))
        ElementTree.SubElement(suite, "system-out").text = f"{as_text([report])}\n{per_class}"
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
