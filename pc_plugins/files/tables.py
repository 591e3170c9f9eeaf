"""Tables and lists of class names, as people type them and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError, some
from pc_plugins.files.disk import PathLike, reading

MAX_BYTES = 2**28
_NUMBER = re.compile(r"[-+−]?([\d.,]*\d[\d.,]*(e[-+]?\d+)?|inf|nan)", re.IGNORECASE)
_REMARKS = re.compile(r"(remark|note|comment|description)s?")
_HEADING = re.compile(r"^#|^sep=|:$|\b(class|classes|seen|unseen|names?|labels?|list)\b")


def fold(name: str) -> str:
    """What is left of a name without its letter case, spacing and word separators."""
    return re.sub(r"[\s_+-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def positions(wanted: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """Where each wanted name stands in `names`: spelt exactly so, or else the only one that folds alike."""
    counts = Counter(map(fold, names))
    exact = {name: i for i, name in enumerate(names)}
    folded = {fold(name): i for i, name in enumerate(names) if counts[fold(name)] == 1}
    return [exact.get(name, folded.get(fold(name))) for name in wanted]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _lines(path: Path) -> tuple[list[tuple[int, list[str]]], str]:
    """The rows that are not empty, with their line numbers, and the separator that most of them use."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is past the limit of {MAX_BYTES // 2**20} MB for text files: use .npz")
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise InputError("this is not UTF-8 text: save it as UTF-8 (in a spreadsheet, as CSV UTF-8)")
    sample = [re.sub(r'"[^"]*"', "", line) for line in text.split("\n", 200)[:200] if line.strip()]
    separator = next((s for s in "\t;,|" if 2 * sum(s in line for line in sample) > len(sample)), ",")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    if not (rows := [(line, row) for line, row in rows if any(row) and not row[0].startswith("# ")]):
        raise InputError("it is empty")
    return rows, separator


@dataclass(frozen=True)
class Table:
    header: list[str] | None
    cells: np.ndarray
    """Text, rows x columns."""
    lines: np.ndarray
    separator: str

    def numbers(self, columns: Sequence[int], rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        cells, lines = self.cells[rows][:, columns], self.lines[rows]

        def refuse(where: np.ndarray, problem: str) -> InputError:
            row, column = np.argwhere(where)[0]
            name = self.header[columns[column]] if self.header else columns[column] + 1
            return InputError(f"line {lines[row]}, column {name}: {str(cells[row, column])!r} {problem}")

        if (commas := np.strings.find(cells, ",") >= 0).any():
            if (np.strings.find(cells, ".") >= 0).any():
                raise refuse(
                    commas, "has a comma, and there are decimal points too: use one decimal mark, and no other"
                )
            if self.separator != ";" and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in cells[commas]):
                raise refuse(commas, "may have a decimal comma or a thousands separator: write it with a point or none")
        plain = np.strings.replace(np.strings.replace(cells, ",", "."), "−", "-")
        try:
            return plain.astype(float)
        except ValueError:
            bad = ~np.vectorize(is_number)(plain) | (np.strings.count(plain, ".") > 1)
            raise refuse(bad, "is not a number") from None


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_text(row: list[str]) -> bool:
    return 2 * sum(map(is_number, row)) < _filled(row)


def _title_rows(rows: list[list[str]]) -> int:
    """How many rows stand above the header or, where there is none, above the numbers."""
    usual = Counter(map(_filled, rows)).most_common(1)[0][0]
    start = next((i for i, row in enumerate(rows) if _filled(row) >= max(2, usual - 1)), 0)  # a header may have a blank
    if not _is_text(rows[start]):  # no header to go by, so a short row of numbers is a fault and not a title
        return next(i for i, row in enumerate(rows) if not _is_text(row))
    while start + 1 < len(rows) and _is_text(rows[start + 1]) and _filled(rows[start + 1]) > _filled(rows[start]):
        start += 1
    return start


def read_table(path: Path) -> Table:
    """A table of numbers and names. Titles above it, empty rows, and columns of remarks or of nothing are dropped."""
    rows, separator = _lines(path)
    if all(len(row) == 1 for _, row in rows):
        rows = [(line, row[0].split()) for line, row in rows]

    rows = rows[_title_rows([row for _, row in rows]) :]
    width = max(len(row) for _, row in rows)
    cells = np.array([row + [""] * (width - len(row)) for _, row in rows], dtype=np.dtypes.StringDType())
    cells, lines = cells[:, (cells != "").any(0)], np.array([line for line, _ in rows])
    first = cells[0].tolist()
    numbered = [int(cell) for cell in first if cell.isdecimal()]
    counts_up = len(numbered) > 2 and numbered == list(range(numbered[0], numbered[0] + len(numbered)))
    if not (_is_text(first) or counts_up):
        return Table(None, cells, lines, separator)
    if len(cells) == 1:
        raise InputError("it has no rows of numbers")
    body = np.r_[False, (cells[1:] != cells[0]).any(1)]  # files that were joined repeat the header
    kept = [
        i for i, name in enumerate(first) if not _REMARKS.fullmatch(fold(name)) or any(map(is_number, cells[1:, i]))
    ]
    return Table([first[i] for i in kept], cells[body][:, kept], lines[body], separator)


def read_class_list(path: PathLike, names: Sequence[str]) -> list[int]:
    """The positions in `names` of the classes that a file lists, one to a line or separated like cells."""
    with reading(path) as path:
        rows = [(line, [cell for cell in row if cell]) for line, row in _lines(path)[0]]
        entries = []
        for line, cells in rows:  # a name may itself hold a comma
            joined = ", ".join(cells)
            entries += [(line, cell) for cell in ([joined] if joined in names else cells)]
        found = positions((cell for _, cell in entries), names)
        first = next((line for (line, _), at in zip(entries, found, strict=True) if at is not None), 0)
        # An unknown name is a title only if it reads like one or stands apart, so that a typo is never dropped.
        above = [(line, " ".join(cells)) for line, cells in rows if line < first]
        titled = bool(above) and (above[-1][0] < first - 1 or _HEADING.search(fold(above[-1][1])) is not None)
        body = [(entry, at) for entry, at in zip(entries, found, strict=True) if not (titled and entry[0] < first)]
        if unknown := [f"{cell!r} (line {line})" for (line, cell), at in body if at is None]:
            raise InputError(f"there is no class {some(unknown)}; the classes are {some(names)}")
        return sorted({at for _, at in body if at is not None})


def read_class_table(path: PathLike) -> tuple[list[str], list[str], np.ndarray]:
    """One row per class: the class names, the column names, and the numbers."""
    with reading(path) as path:
        table = read_table(path)
        width = table.cells.shape[1]
        textual = [i for i in range(width) if 2 * sum(map(is_number, table.cells[:, i])) < len(table.cells)]
        key = textual[0] if textual else 0
        header = table.header or [f"column {i + 1}" for i in range(width)]
        is_index = [i < key and fold(header[i]) in ("", "id", "index", "#", "no", "column 1") for i in range(width)]
        if not (columns := [i for i in range(width) if i != key and not is_index[i]]):
            raise InputError("it needs a column of class names and at least one of numbers")
        names, values = table.cells[:, key].tolist(), table.numbers(columns)
        if "" in names:
            raise InputError(f"line {table.lines[names.index('')]} has no class name")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"more than one row is named {some(repeated)}")
        if not np.isfinite(values).all():
            raise InputError(f"line {table.lines[~np.isfinite(values).all(1)][0]} has a value that is not finite")
        return names, [header[i] for i in columns], values


def rows_for(names: Sequence[str], listed: Sequence[str], path: PathLike, what: str) -> list[int]:
    """For each class, its row in a table. Both sides must name the same classes."""
    found = positions(names, listed)
    problems = []
    if missing := [name for name, at in zip(names, found, strict=True) if at is None]:
        problems.append(f"has no row for {some(missing, 20)}")
    if spare := [listed[row] for row in sorted(set(range(len(listed))) - set(found))]:
        problems.append(f"has rows for {some(spare, 20)}, which have no {what}")
    if not problems and len(names) != len(listed):
        problems.append(f"has one row for several of {some(names)}")
    if problems:
        raise InputError(f"{path} {', and '.join(problems)}")
    return [at for at in found if at is not None]


def load_class_mix(path: PathLike, names: Sequence[str]) -> list[float]:
    """A table of class and weight, in the order of `names`."""
    listed, _, values = read_class_table(path)
    if values.shape[1] != 1:
        raise InputError(f"{path}: a class mix has two columns, the class and its weight")
    return values[rows_for(names, listed, path, "scores"), 0].tolist()


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
