"""A table of several runs as text, Markdown, CSV and LaTeX."""

import csv
import io
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from pc_plugins.files.spreadsheets import as_text as spreadsheet_text
from pc_plugins.reports import markup


class Cell(NamedTuple):
    """A figure as it is shown."""

    text: str
    is_best: bool = False


class Grid(NamedTuple):
    """Everything that a format shows."""

    stub: list[str]
    """The headings of the columns that name a row."""
    datasets: list[str]
    columns: list[str]
    """The headings under each data set."""
    blocks: list[list[tuple[list[str], list[Cell]]]]
    """For each model its rows: their names, and their figures."""
    caption: str
    notes: list[str]
    verdicts: list[str]
    records: list[dict[str, object]]
    """The figures unrounded, one record for each method and data set."""


def _rows(grid: Grid, escape: Callable[[str], str], bold: str) -> list[list[list[str]]]:
    """Each block's rows, of which only the first names the model."""
    blocks = []
    for block in grid.blocks:
        rows = []
        for number, (names, cells) in enumerate(block):
            shown = names if number == 0 else [*[""] * (len(names) - 1), names[-1]]
            figures = [bold.replace("TEXT", escape(cell.text)) if cell.is_best else escape(cell.text) for cell in cells]
            rows.append([*map(escape, shown), *figures])
        blocks.append(rows)
    return blocks


def as_text(grid: Grid) -> str:
    """For a terminal, where a star marks the best."""
    above = [name if i == 0 else "" for name in grid.datasets for i in range(len(grid.columns))]
    header = [[*[""] * len(grid.stub), *above], [*grid.stub, *grid.columns * len(grid.datasets)]]
    body = [row for block in _rows(grid, str, "*TEXT") for row in block]
    paragraphs = [
        markup.aligned([*header, *body], len(grid.stub)),
        textwrap.wrap(grid.caption, 120),
        grid.notes,
        grid.verdicts,
    ]
    return "\n\n".join(markup.printable_lines(lines) for lines in paragraphs if lines) + "\n"


def as_markdown(grid: Grid) -> str:
    """With the verdicts, for a job summary."""
    header = [*grid.stub, *(f"{dataset} {column}" for dataset in grid.datasets for column in grid.columns)]
    body = [row for block in _rows(grid, markup.markdown, "**TEXT**") for row in block]
    table = markup.markdown_table([list(map(markup.markdown, header)), *body], len(grid.stub))
    return (
        "\n\n".join(filter(None, [markup.markdown_bullets(grid.verdicts), table, markup.markdown(grid.caption)])) + "\n"
    )


def as_csv(grid: Grid) -> str:
    """One row for each method and data set."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(spreadsheet_text, grid.records[0]))
    for record in grid.records:
        writer.writerow([spreadsheet_text(value) if isinstance(value, str) else value for value in record.values()])
    return text.getvalue()


def as_latex(grid: Grid) -> str:
    """For booktabs. Where graphicx is loaded, a wide table shrinks to the width of the text."""

    def escape(text: str) -> str:
        is_signed = text.startswith(("+", "-", "H - "))
        return markup.latex(text.replace("-", "−") if is_signed else text)

    left, width = len(grid.stub), len(grid.columns)
    spans = [rf"\multicolumn{{{width}}}{{c}}{{{markup.latex(name)}}}" for name in grid.datasets]
    starts = [left + 1 + i * width for i in range(len(grid.datasets))]
    lines = [
        markup.latex_row([*[""] * left, *spans]),
        " ".join(rf"\cmidrule(lr){{{start}-{start + width - 1}}}" for start in starts),
        markup.latex_row([*map(str.capitalize, grid.stub), *map(escape, grid.columns * len(grid.datasets))]),
    ]
    for block in _rows(grid, escape, r"\textbf{TEXT}"):
        lines += [r"\midrule", *map(markup.latex_row, block)]
    caption = markup.latex(grid.caption.replace("is marked", "is in bold").replace("H - ", "H − "))
    return markup.latex_table(caption, "l" * left + "r" * width * len(grid.datasets), lines)


FORMATS: dict[str, Callable[[Grid], str]] = {"text": as_text, "markdown": as_markdown, "csv": as_csv, "latex": as_latex}
