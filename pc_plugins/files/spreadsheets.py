"""A table among the rows of a file: its header, its columns and its numbers."""

import csv
import io
import os
import re
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError
from pc_plugins.files.names import column_name, fold, is_column_name, is_number
from pc_plugins.files.rows import CELL, MAX_BYTES, SPACES, Rows, read_rows

SAMPLE = 200
"""How many rows show what the columns hold."""
PIECE = 2**22


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


@dataclass(frozen=True)
class Table:
    """Rows of `width` cells each. Columns are given by their place in the file."""

    header: list[str] | None
    rows: Rows
    width: int

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def sample(self) -> "Table":
        """Rows from all over the table."""
        return self.take(np.unique(np.linspace(0, len(self) - 1, SAMPLE).astype(int)).tolist())

    @cached_property
    def columns(self) -> list[int]:
        """Those that have a name or a value."""
        return [i for i, cells in enumerate(self._sampled) if any(cells) or self.name(i) or any(self.texts(i))]

    @cached_property
    def _sampled(self) -> list[tuple[str, ...]]:
        return list(zip(*map(self.sample.rows.cells, range(len(self.sample))), strict=True))

    def name(self, column: int) -> str:
        """As the header has it, or nothing."""
        return self.header[column] if self.header else ""

    def is_called(self, column: int, *patterns: re.Pattern[str]) -> bool:
        """Whether the header gives a column one of these kinds of name."""
        return bool(self.header) and any(pattern.fullmatch(column_name(self.name(column))) for pattern in patterns)

    def title(self, column: int) -> str:
        """What messages call a column."""
        return self.name(column) or str(column + 1)

    def holds_numbers(self, column: int) -> bool:
        """Whether at least half of its cells are numbers."""
        cells = self._sampled[column]
        return sum(map(is_number, cells[::4])) == len(cells[::4]) or sum(map(is_number, cells)) >= len(cells) / 2

    def take(self, rows: Sequence[int]) -> "Table":
        """Some of the rows."""
        return replace(self, rows=self.rows.take(rows))

    def texts(self, column: int) -> list[str]:
        """The cells of a column."""
        return self.rows.column(column, self.width)

    def numbers(self, columns: Sequence[int], dtype: type[np.floating] = np.float64) -> np.ndarray:
        """Some columns as floats. The first cell that is no number, or could be two, is refused."""
        try:
            values = _parsed(self.rows.texts, self.rows.separator, columns, dtype)
        except ValueError:
            values = self._respelt_numbers(columns, dtype)
        else:
            self._check_thousands(columns, ".")
        return values

    def error_at(self, row: int, column: int, problem: str) -> InputError:
        """A message that quotes one cell."""
        cell = self.rows.cells(row)[column]
        return InputError(f"line {self.rows.lines[row]}, column {self.title(column)}: {cell!r} {problem}")

    def _respelt_numbers(self, columns: Sequence[int], dtype: type[np.floating]) -> np.ndarray:
        """With decimal commas, percent signs or typeset minus signs."""
        texts = [self.rows.unescaped(text, CELL) for text in self.rows.texts]
        texts = [text.replace("−", "-").replace(" %", "%").replace("%", "e-2") for text in texts]
        for mark, other in ",.", ".,":
            try:
                values = _parsed([text.replace(other, "?").replace(mark, ".") for text in texts], CELL, columns, dtype)
            except ValueError:
                continue
            self._check_thousands(columns, mark)
            return values
        raise self._first_fault(columns)

    def _cells(self, columns: Sequence[int]) -> Iterator[tuple[int, int, str]]:
        for row in range(len(self)):
            cells = self.rows.cells(row)
            yield from ((row, column, cells[column]) for column in columns)

    def _first_fault(self, columns: Sequence[int]) -> InputError:
        with_comma = None
        for row, column, cell in self._cells(columns):
            if not is_number(cell) or "nan" in cell.lower() or cell.count(".") > 1 or cell.count(",") > 1:
                return self.error_at(row, column, "is not a number")
            if "," in cell:
                with_comma = with_comma or (row, column)
        if with_comma is None:
            return InputError("some of its numbers cannot be read")
        return self.error_at(*with_comma, "has a comma, and there are decimal points too: use one mark, and no other")

    def _check_thousands(self, columns: Sequence[int], mark: str) -> None:
        """Beside whole numbers, 1.200 and 1,200 could be either of two. Any other use of the mark settles it."""
        if self.rows.separator == CELL and mark == ".":  # a workbook holds numbers, not their spelling
            return
        thousands = re.compile(rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
        marked = None
        is_open = mark == "," and self.rows.separator == ","
        for row, column, cell in self._cells(columns):
            if mark not in cell:
                is_open |= cell != "0"
            elif not thousands.fullmatch(cell):
                return
            else:
                marked = marked or (row, column)
        if marked and is_open:
            decimal = "decimal comma" if mark == "," else "decimal point"
            advice = "leave out thousands separators, or write a fourth decimal"
            raise self.error_at(*marked, f"may have a {decimal} or a thousands separator: {advice}")


def _parsed(texts: list[str], separator: str, columns: Sequence[int], dtype: type[np.floating]) -> np.ndarray:
    """Pieces of a few megabytes stay in the cache, and pandas parses them side by side."""
    import pandas as pd

    values = np.empty((len(texts), len(columns)), dtype)
    step = max(1, PIECE // len(texts[0]))

    def parse(start: int) -> None:
        piece = io.BytesIO("\n".join(texts[start : start + step]).encode())
        frame = pd.read_csv(
            piece,
            sep=separator,
            header=None,
            usecols=list(columns),
            dtype=dtype,
            quoting=csv.QUOTE_NONE,
            na_filter=False,
            skip_blank_lines=False,
            low_memory=False,
        )
        values[start : start + step] = frame.to_numpy()

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        list(threads.map(parse, range(0, len(texts), step)))
    return values


def read_table(path: Path) -> Table:
    """A table of numbers and names. Titles above it, comments and empty rows are dropped."""
    rows = _with_vectors_split(read_rows(path))
    is_comment = [text.startswith("# ") for text in rows.texts]
    body = rows.take([row for row in range(len(rows)) if not is_comment[row]])
    if not body:
        raise InputError("it has no rows of numbers")
    first_rows = [body.cells(row) for row in range(min(len(body), SAMPLE))]
    start = _count_titles(first_rows, body.lines)

    header = None
    if _is_header(first_rows[start], first_rows[start + 1 : start + 20]):
        header = first_rows[start]
        repeat = body.texts[start].strip()  # files that were joined repeat the header
        kept = [row for row in range(start + 1, len(body)) if not _is_same(body.texts[row], repeat)]
    else:
        kept = list(range(start, len(body)))
        if is_comment[0]:  # as numpy.savetxt writes a header
            comment = rows.cells(is_comment.index(False) - 1)
            names = list(filter(None, [comment[0][1:].strip(), *comment[1:]]))
            if len(names) == len(first_rows[start]) and (rows.separator != SPACES or any(map(is_column_name, names))):
                header = names
    return rectangular(header, body.take(kept))


def _is_same(text: str, header: str) -> bool:
    return abs(len(text) - len(header)) < 4 and text.strip("\ufeff\r\t ") == header


def _with_vectors_split(rows: Rows) -> Rows:
    """Where a list of names was pasted beside a matrix, tabs part the first cells and spaces the rest."""
    last_cell = rows.texts[-1].rstrip().rpartition("\t")[2].split()
    if rows.separator != "\t" or len(last_cell) < 3 or not all(map(is_number, last_cell)):
        return rows
    parts = (text.rstrip().rpartition("\t") for text in rows.texts)
    return replace(rows, texts=[names + tab + "\t".join(vector.split()) for names, tab, vector in parts])


def _count_filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_text(row: list[str]) -> bool:
    """Whether fewer than half of the filled cells are numbers."""
    return sum(map(is_number, row)) < _count_filled(row) / 2


def _count_titles(rows: list[list[str]], lines: list[int]) -> int:
    """How many rows stand above the header or, where there is none, above the numbers."""
    filled = [_count_filled(row) for row in rows]
    usual = max(statistics.multimode(filled))
    enough = min(usual, max(2, usual - 1))  # a header may have a blank
    first_numbers = next((i for i, row in enumerate(rows) if not _is_text(row)), len(rows))
    start = next(i for i, count in enumerate(filled) if count >= enough)
    if not _is_header(rows[start], rows[start + 1 : start + 20]):
        return min(start, first_numbers)  # no header to go by, so a short row of numbers is a fault and not a title
    while start + 1 < len(rows) and _is_text(rows[start + 1]) and "seen" not in map(fold, rows[start + 1]):
        stands_apart = lines[start + 1] > lines[start] + 1
        names_columns = any(map(is_column_name, filter(None, rows[start + 1])))
        is_no_header = stands_apart or not any(map(is_column_name, filter(None, rows[start])))
        if filled[start + 1] <= filled[start] and not (is_no_header and names_columns):
            break
        start += 1
    return start


def _is_header(row: list[str], below: list[list[str]]) -> bool:
    """A header is mostly text. Or it numbers the classes, and names its other columns as usual."""
    words = [cell for cell in row if cell and not is_number(cell)]
    numbers = [cell for cell in row if is_number(cell)]
    numbers_below = [cell for cells in below for cell in cells if is_number(cell)]
    if _is_text(row) and (not numbers or len(numbers) * len(below) != len(numbers_below)):
        return True
    if not all(map(str.isdecimal, numbers)) or len(set(numbers)) < len(numbers):
        return False
    if len(numbers) > 2 and words:
        return all(map(is_column_name, words)) and "seen" not in map(fold, words)
    counts_up = all(int(right) == int(left) + 1 for left, right in pairwise(numbers))
    return len(numbers) > 2 and (counts_up or not row[0])


def rectangular(header: list[str] | None, rows: Rows) -> Table:
    """Short rows are padded. R writes no name above its row names."""
    if not rows:
        raise InputError("it has no rows of numbers")
    widths = [text.count(rows.separator) + 1 for text in rows.texts]
    if header and set(widths) == {len(header) + 1} and all(rows.cells(0)) and is_number(rows.cells(0)[-1]):
        row_names = rows.column(0, widths[0])
        if len(set(row_names)) == len(row_names):
            header = ["", *header]
    width = max(*widths, len(header or ()))
    if width * len(rows) > MAX_BYTES // 2:
        raise InputError(f"{len(rows):,} rows of {width:,} cells are past the limit of {MAX_BYTES // 2:,} cells")
    texts = [
        text if count == width else text.rstrip("\r") + rows.separator * (width - count)
        for text, count in zip(rows.texts, widths, strict=True)
    ]
    padded_header = header + [""] * (width - len(header)) if header else None
    return Table(padded_header, replace(rows, texts=texts), width)
