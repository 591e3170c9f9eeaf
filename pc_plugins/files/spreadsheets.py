"""Text files of cells, as people type them and spreadsheets save them."""

import csv
import io
import re
import statistics
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pc_plugins.errors import InputError

MAX_BYTES = 2**28
_NUMBER = re.compile(r"[-+−]?([\d.,]*\d[\d.,]*(e[-+]?\d+)?|inf|nan)", re.IGNORECASE)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_QUOTED = re.compile(r'"[^"]*"')
_REMARKS = re.compile(r"(remark|note|comment|description)s?")


def fold(name: str) -> str:
    """What is left of a name without its letter case, spacing and word separators."""
    caseless = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_+-]+", " ", caseless).strip()


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


class Row(NamedTuple):
    """The cells of a row, and its line number in the file."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """Cells of text (rows x columns), with each row's line number for messages."""

    header: list[str] | None
    cells: np.ndarray
    lines: np.ndarray
    separator: str

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.cells.shape[1]

    def numbers(self, columns: Sequence[int], rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A part of the table as floats. The first cell that is no number, or could be two, is refused."""
        cells = self.cells[rows][:, columns]
        lines = self.lines[rows]

        def error_at(where: np.ndarray, problem: str) -> InputError:
            row, column = np.argwhere(where)[0]
            name = self.header[columns[column]] if self.header else columns[column] + 1
            return InputError(f"line {lines[row]}, column {name}: {str(cells[row, column])!r} {problem}")

        commas = np.strings.find(cells, ",") >= 0
        if commas.any():
            points = np.strings.find(cells, ".") >= 0
            if points.any():
                problem = "has a comma, and there are decimal points too: use one decimal mark, and no other"
                raise error_at(commas, problem)
            if self.separator != ";" and all(map(_THOUSANDS.fullmatch, cells[commas])):
                problem = "may have a decimal comma or a thousands separator: write it with a point or none"
                raise error_at(commas, problem)
        plain = np.strings.replace(cells, ",", ".")
        plain = np.strings.replace(plain, "−", "-")
        try:
            return plain.astype(float)
        except ValueError:
            look_like_numbers = np.vectorize(is_number)(plain)
            several_points = np.strings.count(plain, ".") > 1
            raise error_at(~look_like_numbers | several_points, "is not a number") from None


def read_rows(path: Path) -> tuple[list[Row], str]:
    """The rows that are neither empty nor comments, and the separator that most of them use."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is past the limit of {MAX_BYTES // 2**20} MB for text files: use .npz")
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise InputError("this is not UTF-8 text: save it as UTF-8 (in a spreadsheet, as CSV UTF-8)")
    separator = _guess_separator(text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = []
    for padded in reader:
        cells = [cell.strip() for cell in padded]
        if any(cells) and not cells[0].startswith("# "):
            rows.append(Row(reader.line_num, cells))
    if not rows:
        raise InputError("it is empty")
    return rows, separator


def read_table(path: Path) -> Table:
    """A table of numbers and names. Titles above it, empty rows, and columns of remarks or of nothing are dropped."""
    rows, separator = read_rows(path)
    if all(len(row.cells) == 1 for row in rows):  # separated by spaces
        rows = [Row(row.line, row.cells[0].split()) for row in rows]
    titles = _count_titles([row.cells for row in rows])
    rows = rows[titles:]
    cells = _grid(rows)
    lines = np.array([row.line for row in rows])

    first = cells[0].tolist()
    if not (_is_text(first) or _counts_up(first)):
        return Table(None, cells, lines, separator)
    if len(cells) == 1:
        raise InputError("it has no rows of numbers")
    body = (cells != cells[0]).any(1)  # files that were joined repeat the header
    kept = [i for i, name in enumerate(first) if not _holds_remarks(name, cells[1:, i])]
    header = [first[i] for i in kept]
    return Table(header, cells[body][:, kept], lines[body], separator)


def _guess_separator(text: str) -> str:
    first_lines = text.split("\n", 200)[:200]
    unquoted = [_QUOTED.sub("", line) for line in first_lines if line.strip()]
    for separator in "\t;,|":
        users = sum(separator in line for line in unquoted)
        if users > len(unquoted) / 2:
            return separator
    return ","


def _count_filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_text(row: list[str]) -> bool:
    """Whether fewer than half of the filled cells are numbers."""
    return sum(map(is_number, row)) < _count_filled(row) / 2


def _counts_up(row: list[str]) -> bool:
    """Whether a row numbers the columns, as in 0, 1, 2."""
    numbers = [int(cell) for cell in row if cell.isdecimal()]
    return len(numbers) > 2 and all(right == left + 1 for left, right in pairwise(numbers))


def _holds_remarks(name: str, column: np.ndarray) -> bool:
    return _REMARKS.fullmatch(fold(name)) is not None and not any(map(is_number, column))


def _count_titles(rows: list[list[str]]) -> int:
    """How many rows stand above the header or, where there is none, above the numbers."""
    filled = [_count_filled(row) for row in rows]
    enough = max(2, statistics.mode(filled) - 1)  # a header may have a blank
    start = next((i for i, count in enumerate(filled) if count >= enough), 0)
    if not _is_text(rows[start]):  # no header to go by, so a short row of numbers is a fault and not a title
        return next(i for i, row in enumerate(rows) if not _is_text(row))
    while start + 1 < len(rows) and _is_text(rows[start + 1]) and filled[start + 1] > filled[start]:
        start += 1
    return start


def _grid(rows: list[Row]) -> np.ndarray:
    """The cells as a matrix, with short rows padded and empty columns dropped."""
    width = max(len(row.cells) for row in rows)
    padded = [row.cells + [""] * (width - len(row.cells)) for row in rows]
    cells = np.array(padded, dtype=np.dtypes.StringDType())
    used = (cells != "").any(0)
    return cells[:, used]
