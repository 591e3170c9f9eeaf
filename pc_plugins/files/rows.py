"""The rows of a text file or a workbook, before anything is made of them."""

import csv
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from pc_plugins.errors import InputError, some
from pc_plugins.files.contents import binary_format
from pc_plugins.files.names import is_number

MAX_BYTES = 2**29
ENCODINGS = ("utf_8", "utf_16", "cp1252")
"""The first in which a file is valid counts, since nearly any bytes are valid in the last."""
SPACES = " "
"""As a separator, any run of them."""
CELL = "\x1f"
"""The separator of a workbook's rows."""

_ESCAPED = "\x1e"
"""Stands for the separator inside a cell."""
_QUOTED = re.compile(r'"[^"]*"')


@dataclass(frozen=True)
class Rows:
    """Rows that are not empty. Each stays one string, so that a large table is not millions of small ones."""

    texts: list[str]
    """The cells, without quotes, joined by the separator."""
    lines: list[int]
    separator: str

    def __len__(self) -> int:
        return len(self.texts)

    def cells(self, row: int) -> list[str]:
        """The cells of one row."""
        return [self._plain(cell) for cell in self.texts[row].split(self.separator)]

    def column(self, index: int, width: int) -> list[str]:
        """One cell of each row, all of which have `width` cells."""
        if index == 0 and width > 1:
            cells = (text[: text.index(self.separator)] for text in self.texts)
        elif index < width / 2:
            cells = (text.split(self.separator, index + 1)[index] for text in self.texts)
        else:
            cells = (text.rsplit(self.separator, width - index)[index - width] for text in self.texts)
        return [self._plain(cell) for cell in cells]

    def unescaped(self, text: str, separator: str) -> str:
        """A row with its cells as they were written, and another separator between them."""
        return text.replace(self.separator, separator).replace(_ESCAPED, self.separator)

    def take(self, rows: Sequence[int]) -> "Rows":
        """Some of the rows."""
        return Rows([self.texts[row] for row in rows], [self.lines[row] for row in rows], self.separator)

    def _plain(self, cell: str) -> str:
        return cell.replace(_ESCAPED, self.separator).strip()


def read_rows(path: Path) -> Rows:
    """The rows of a table, split by the separator that most of them use."""
    lines = read_lines(path)
    separator = CELL if binary_format(path) == ".xlsx" else _separator(lines)
    blank = f'{separator} \t\r\xa0"'
    rows = Rows([], [], separator)
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if separator != CELL and '"' in line:
            line = _unquoted(line, (following for _, following in numbered), separator)
        elif separator == SPACES:
            line = SPACES.join(line.split())
        if line[:8].strip(blank) or line.strip(blank):  # the start decides for most, without a copy of the line
            rows.texts.append(line)
            rows.lines.append(number)
    if not rows:
        raise InputError("it is empty")
    return rows


def read_lines(path: Path) -> list[str]:
    """The lines of a text file, or a line for each row of a workbook."""
    from charset_normalizer import from_path

    _check_size(path.stat().st_size)
    if binary_format(path) == ".xlsx":
        return _sheet_lines(path)
    readings = from_path(path, cp_isolation=list(ENCODINGS), threshold=math.inf)
    decoded = min(readings, key=lambda reading: ENCODINGS.index(reading.encoding), default=None)
    text = "\0" if decoded is None else str(decoded)
    del decoded, readings  # they hold the bytes too
    if "\0" in text:
        raise UnicodeError
    return text.split("\n" if "\n" in text else "\r")


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it is past the limit of {MAX_BYTES // 2**20} MB for text and workbooks: use .npz")


def _separator(lines: list[str]) -> str:
    filled = (_QUOTED.sub("q", line).strip(" \r") for line in lines if line.strip() and not line.startswith("# "))
    first_lines = list(islice(filled, 200))

    def holds_for_most(test: Callable[[str], bool]) -> bool:
        return sum(map(test, first_lines)) > len(first_lines) / 2

    def most_have(part: str) -> bool:
        return holds_for_most(lambda line: part in line)

    def gives_numbers(part: str) -> bool:
        return holds_for_most(lambda line: any(is_number(cell.strip()) for cell in line.split(part, 20)))

    found = list(filter(most_have, "\t;,|"))
    if found:  # all but one stand inside cells, as decimal commas or in names
        return next(filter(gives_numbers, found), found[0])
    return SPACES if most_have(SPACES) else ","


def _unquoted(line: str, following: Iterator[str], separator: str) -> str:
    """A row without its quotes. A quoted cell may go on in the following lines."""
    end = line.find(separator, line.rfind('"'))
    is_closed = line.count('"') % 2 == 0
    quoted, rest = (line[:end], line[end:]) if is_closed and end > 0 and separator != SPACES else (line, "")
    source = (f"{text.strip(' ')}\n" for text in chain([quoted.rstrip("\r")], following))
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error:
        cells = []
    if not cells or cells[-1].endswith("\n"):
        raise InputError(f"a quote is never closed in {line[:40]!r}")
    return separator.join(_one_line(cell).replace(separator, _ESCAPED) for cell in cells) + rest


def _one_line(cell: str) -> str:
    return cell.replace("\r", "").replace("\n", " ")


def _sheet_lines(path: Path) -> list[str]:
    """The only visible sheet that is filled or, of several, the only one that has a table of numbers."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
    sheets = {}
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        for sheet in workbook.sheets_metadata:
            rows = workbook.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            if rows and sheet.visible == SheetVisibleEnum.Visible:
                sheets[sheet.name] = [[_cell_text(value) for value in row] for row in rows]
    with_numbers = [name for name, rows in sheets.items() if sum(any(map(is_number, row)) for row in rows[:200]) > 2]
    candidates = with_numbers or list(sheets)
    if len(candidates) > 1:
        raise InputError(f"it has several sheets, {some(candidates)}: save the one to read as a file of its own")
    return [CELL.join(row) for name in candidates for row in sheets[name]]


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return _one_line(str(value))
