"""Reports as plain text, Markdown, LaTeX and JUnit XML."""

from collections.abc import Sequence
from xml.etree import ElementTree

from pc_plugins.reports import layout, markup
from pc_plugins.reports.findings import Check, Findings


def _remarks(reports: Sequence[Findings]) -> list[str]:
    movers = layout.movers_line(reports[0]) if len(reports) == 1 else []
    return movers + layout.notes(reports)


def as_text(reports: Sequence[Findings]) -> str:
    """Render the reports for a terminal."""
    paragraphs = [
        [layout.title(reports), layout.protocol(reports)],
        markup.aligned(layout.main_table(reports)),
        _remarks(reports),
        layout.verdicts(reports),
    ]
    return "\n\n".join(markup.printable_lines(lines) for lines in paragraphs if lines) + "\n"


def _markdown_table(table: layout.Table) -> str:
    return markup.markdown_table([list(map(markup.markdown, row)) for row in table])


def as_markdown(reports: Sequence[Findings]) -> str:
    """Render the reports as Markdown, with the accuracy per class folded away."""
    blocks = [
        f"### {markup.markdown(layout.title(reports))}",
        markup.markdown_bullets(layout.verdicts(reports)),
        markup.markdown(layout.protocol(reports)),
        _markdown_table(layout.main_table(reports)),
        markup.markdown_bullets(_remarks(reports)),
    ]
    for report in reports:
        blocks += [
            "<details><summary>Accuracy per class</summary>",
            f"#### {markup.markdown(report.name)}",
            _markdown_table(layout.class_table(report)),
            "</details>",
        ]
    return "\n\n".join(block for block in blocks if block) + "\n"


def as_latex(reports: Sequence[Findings]) -> str:
    """Render the main table without its minor columns for booktabs, with the protocol in its caption."""
    table = layout.main_table(reports, minor_columns=False)
    header, *rows = (markup.latex_row(list(map(markup.latex, row))) for row in table)
    sentences = [f"{layout.title(reports)}.", layout.protocol(reports), *layout.row_notes(reports)]
    alignment = "l" + "r" * (len(table[0]) - 1)
    return markup.latex_table(markup.latex(" ".join(sentences)), alignment, [header, r"\midrule", *rows])


def _junit_suite(report: Findings) -> ElementTree.Element:
    """A test case for each rule; without rules, one case that passes."""
    name = markup.printable(report.name)
    text = as_text([report])
    checks = report.checks or [Check("compare", True, "")]
    failures = sum(not check.passed for check in checks)
    suite = ElementTree.Element("testsuite", tests=str(len(checks)), failures=str(failures), errors="0", name=name)
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=check.rule)
        if not check.passed:
            failure = ElementTree.SubElement(case, "failure", message=check.message)
            failure.text = text
    per_class = markup.printable_lines(markup.aligned(layout.class_table(report)))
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
