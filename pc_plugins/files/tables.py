"""Lists of classes, and tables with one row per class, matched to the classes by name."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from pc_plugins.errors import InputError, some
from pc_plugins.files.disk import PathLike, reading
from pc_plugins.files.spreadsheets import Row, Table, fold, is_number, read_rows, read_table

_HEADING = re.compile(r"^#|^sep=|:$|\b(class|classes|seen|unseen|names?|labels?|list)\b")
_INDEX_NAMES = {"", "id", "index", "#", "no", "column 1"}


def positions(wanted: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """Where each wanted name stands in `names`: spelt exactly so, or else the only one that folds alike."""
    counts = Counter(map(fold, names))
    exact = {name: i for i, name in enumerate(names)}
    folded = {fold(name): i for i, name in enumerate(names) if counts[fold(name)] == 1}
    return [exact.get(name, folded.get(fold(name))) for name in wanted]


def read_class_list(path: PathLike, names: Sequence[str]) -> list[int]:
    """The positions in `names` of the classes that a file lists, one to a line or separated like cells."""
    with reading(path) as path:
        rows, _ = read_rows(path)
        rows = [Row(row.line, list(filter(None, row.cells))) for row in rows]
        lines, entries = _entries(rows, names)
        found = positions(entries, names)
        class_lines = [line for line, position in zip(lines, found, strict=True) if position is not None]
        title_end = _title_end(rows, min(class_lines, default=0))
        unknown = []
        for line, entry, position in zip(lines, entries, found, strict=True):
            if position is None and line > title_end:
                unknown.append(f"{entry!r} (line {line})")
        if unknown:
            raise InputError(f"there is no class {some(unknown)}; the classes are {some(names)}")
        return sorted({position for position in found if position is not None})


def _entries(rows: list[Row], names: Sequence[str]) -> tuple[list[int], list[str]]:
    """The line number and the text of each entry in a list."""
    lines = []
    entries = []
    for row in rows:
        joined = ", ".join(row.cells)  # a name may itself hold a comma
        cells = [joined] if joined in names else row.cells
        lines += [row.line] * len(cells)
        entries += cells
    return lines, entries


def _title_end(rows: list[Row], first_class_line: int) -> int:
    """The last line of the title above a list, or 0 if there is none.

    An unknown name is a title only if it reads like one or stands apart, so that a typo is never dropped.
    """
    above = [row for row in rows if row.line < first_class_line]
    if not above:
        return 0
    last = above[-1]
    stands_apart = last.line < first_class_line - 1
    reads_like_a_title = _HEADING.search(fold(" ".join(last.cells)))
    return last.line if stands_apart or reads_like_a_title else 0


def read_class_table(path: PathLike, classes: PathLike | None = None) -> tuple[list[str], list[str], np.ndarray]:
    """One row per class: the class names, the column names, and the numbers."""
    with reading(path) as path:
        table = read_table(path)
        header = table.header or [f"column {i + 1}" for i in range(table.width)]
        name_column = _name_column(table)
        index_columns = [i for i in range(name_column) if fold(header[i]) in _INDEX_NAMES]
        columns = [i for i in range(table.width) if i != name_column and i not in index_columns]
        if not columns:
            raise InputError("it needs a column of class names and at least one of numbers")
        names = table.cells[:, name_column].tolist()
        values = table.numbers(columns)
        _check_rows(names, values, table.lines)
        return names, [header[i] for i in columns], values


def _name_column(table: Table) -> int:
    """The first column that is mostly text, or else the first of all."""
    for i in range(table.width):
        numbers = sum(map(is_number, table.cells[:, i]))
        if numbers < len(table.cells) / 2:
            return i
    return 0


def _check_rows(names: list[str], values: np.ndarray, lines: np.ndarray) -> None:
    """Each row needs a name of its own, and finite values."""
    if "" in names:
        raise InputError(f"line {lines[names.index('')]} has no class name")
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(f"more than one row is named {some(repeated)}")
    finite = np.isfinite(values).all(1)
    if not finite.all():
        raise InputError(f"line {lines[~finite][0]} has a value that is not finite")


def rows_for(names: Sequence[str], listed: Sequence[str], path: PathLike, what: str) -> list[int]:
    """For each class, its row in a table. Both sides must name the same classes."""
    found = positions(names, listed)
    used = set(found)
    missing = [name for name, row in zip(names, found, strict=True) if row is None]
    spare = [name for row, name in enumerate(listed) if row not in used]
    problems = []
    if missing:
        problems.append(f"has no row for {some(missing, 20)}")
    if spare:
        problems.append(f"has rows for {some(spare, 20)}, which have no {what}")
    if not problems and len(names) != len(listed):
        problems.append(f"has one row for several of {some(names)}")
    if problems:
        raise InputError(f"{path} {', and '.join(problems)}")
    return [row for row in found if row is not None]


def load_class_mix(path: PathLike, names: Sequence[str]) -> list[float]:
    """Read how common each class is expected to be.

    Args:
        path: A table with two columns, the class and its weight. Its rows may be in any order.
        names: The class names, in the order of the scores' columns.

    Returns:
        The weights as the table gives them, in the order of `names`.

    Raises:
        InputError: If the table has other columns, or does not name exactly these classes.

    Example:
        >>> scores = load_scores("new.npz")
        >>> correction = fit("match", scores, target=load_class_mix("mix.csv", scores.names))
    """
    listed, _, values = read_class_table(path)
    if values.shape[1] != 1:
        raise InputError(f"{path}: a class mix has two columns, the class and its weight")
    rows = rows_for(names, listed, path, "scores")
    return values[rows, 0].tolist()
