"""Reports as plain text, Markdown, LaTeX and JUnit XML."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from pc_plugins.reports import layout
from pc_plugins.reports.findings import Check, Findings


def _printable(text: str) -> str:
    """Control characters would steer a terminal, end a table row, or make XML invalid."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", " ", text)


def _printable_lines(lines: Sequence[str]) -> str:
    return "\n".join(_printable(line) for line in lines)


def _aligned(table: layout.Table) -> list[str]:
    """A line for each row, with the first column flush left and the others flush right."""
    columns = zip(*table, strict=True)
    name_width, *widths = [max(map(len, column)) for column in columns]
    lines = []
    for name, *values in table:
        cells = [name.ljust(name_width)]
        cells += [value.rjust(width) for value, width in zip(values, widths, strict=True)]
        lines.append("  ".join(cells).rstrip())
    return lines


def _remarks(reports: Sequence[Findings]) -> list[str]:
    movers = layout.movers_line(reports[0]) if len(reports) == 1 else []
    return movers + layout.notes(reports)


def as_text(reports: Sequence[Findings]) -> str:
    """Render the reports for a terminal."""
    paragraphs = [
        [layout.title(reports), layout.protocol(reports)],
        _aligned(layout.main_table(reports)),
        _remarks(reports),
        layout.verdicts(reports),
    ]
    return "\n\n".join(_printable_lines(lines) for lines in paragraphs if lines) + "\n"


def _markdown_escaped(text: str) -> str:
    text = re.sub(r"([\\`*_\[\]|~$#@])", r"\\\1", _printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_markdown_escaped, cells)) + " |"


def _markdown_table(table: layout.Table) -> str:
    header, *rows = table
    alignment = "|:--" + "|--:" * (len(header) - 1) + "|"
    return "\n".join([_markdown_row(header), alignment, *map(_markdown_row, rows)])


def _markdown_bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {_markdown_escaped(line)}" for line in lines)


def as_markdown(reports: Sequence[Findings]) -> str:
    """Render the reports as Markdown, with the accuracy per class folded away."""
    blocks = [
        f"### {_markdown_escaped(layout.title(reports))}",
        _markdown_bullets(layout.verdicts(reports)),
        _markdown_escaped(layout.protocol(reports)),
        _markdown_table(layout.main_table(reports)),
        _markdown_bullets(_remarks(reports)),
    ]
    for report in reports:
        blocks += [
            "<details><summary>Accuracy per class</summary>",
            f"#### {_markdown_escaped(report.name)}",
            _markdown_table(layout.class_table(report)),
            "</details>",
        ]
    return "\n\n".join(block for block in blocks if block) + "\n"


_LATEX = str.maketrans(
    {
        **{char: f"\\{char}" for char in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "→": r"$\rightarrow$",
        "σ": r"$\sigma$",
        "[": "{[}",
        "]": "{]}",
    }
)


def _latex_escaped(text: str) -> str:
    return _printable(text).translate(_LATEX)


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(_latex_escaped, cells)) + r" \\"


def as_latex(reports: Sequence[Findings]) -> str:
    """Render the main table without its minor columns for booktabs, with the notes in its caption."""
    header, *rows = layout.main_table(reports, minor_columns=False)
    alignment = "l" + "r" * (len(header) - 1)
    sentences = [f"{layout.title(reports)}.", layout.protocol(reports), *_remarks(reports)]
    caption = _latex_escaped(" ".join(sentences))
    lines = [
        r"% needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _latex_row(header),
        r"\midrule",
        *map(_latex_row, rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _junit_suite(report: Findings) -> ElementTree.Element:
    """A test case for each rule; without rules, one case that passes."""
    name = _printable(report.name)
    text = as_text([report])
    checks = report.checks or [Check("compare", True, "")]
    failures = sum(not check.passed for check in checks)
    suite = ElementTree.Element("testsuite", tests=str(len(checks)), failures=str(failures), errors="0", name=name)
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=check.rule)
        if not check.passed:
            failure = ElementTree.SubElement(case, "failure", message=check.message)
            failure.text = text
    per_class = _printable_lines(_aligned(layout.class_table(report)))
    output = ElementTree.SubElement(suite, "system-out")
    output.text = f"{text}\n{per_class}"
    return suite


def as_junit(reports: Sequence[Findings]) -> str:
    """Render the reports as JUnit XML, with a test suite for each."""
    root = ElementTree.Element("testsuites", name="pc-plugins")
    for report in reports:
        root.append(_junit_suite(report))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
