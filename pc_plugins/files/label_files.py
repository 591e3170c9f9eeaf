"""The labels of a score file, in a file of their own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import holds_arrays, read_arrays, whole
from pc_plugins.files.disk import PathLike, reading
from pc_plugins.files.names import ID_COLUMN, LABEL_COLUMN, fold, is_column_name
from pc_plugins.files.rows import SPACES, Rows, read_lines, read_rows
from pc_plugins.files.score_csv import read_labels
from pc_plugins.files.spreadsheets import Table, rectangular


def read_label_file(path: PathLike, keys: Sequence[str], sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray | None]:
    """The labels, and the samples' ids if the file names a column so. There are as many samples as one of `sizes`."""
    with reading(path) as path:
        if not holds_arrays(path):
            return _from_table(_table(path, sizes))
        arrays = read_arrays(path)
        found = [key for key in keys if key in arrays][:1] or list(arrays)
        if len(found) != 1:
            raise InputError(f"it needs one array, or one named labels, but it holds {some(arrays) or 'none'}")
        return whole(arrays[found[0]]), None


def _table(path: Path, sizes: Sequence[int]) -> Table:
    """Labels may all be text, so the header is known by its names, or by being one row too many."""
    rows = read_rows(path)
    rows = rows.take([row for row, text in enumerate(rows.texts) if not text.startswith("# ")])
    if len(rows) == 1 and len(rows.cells(0)) in sizes:
        cells = [cell.strip("[]'") for cell in rows.cells(0)]
        return rectangular(None, Rows(cells, rows.lines * len(cells), "\n"))
    if rows.separator == SPACES and len({text.partition(SPACES)[0] for text in rows.texts}) < len(rows):
        lines = read_lines(path)  # the first words are no ids, so these are names with spaces in them
        rows = Rows([lines[line - 1].strip().strip('"') for line in rows.lines], rows.lines, "\t")
    for row in range(min(len(rows), 10)):
        cells = rows.cells(row)
        names_labels = any(LABEL_COLUMN.fullmatch(fold(cell)) for cell in cells) and len(rows) - row not in sizes
        is_spare = len(rows) - row - 1 in sizes and (all(map(is_column_name, cells)) or cells[-1] in ("x", "0"))
        if names_labels or (is_spare and len(rows) not in sizes):
            return rectangular(cells, rows.take(range(row + 1, len(rows))))
    return rectangular(None, rows)


def _from_table(table: Table) -> tuple[np.ndarray, np.ndarray | None]:
    names = {column: fold(table.name(column)) for column in table.columns}
    labels = [column for column, name in names.items() if LABEL_COLUMN.fullmatch(name)]
    ids = [column for column, name in names.items() if name and ID_COLUMN.fullmatch(name) and column not in labels]
    if not labels:
        labels = [column for column in names if len(names) == 1 or len(set(table.texts(column))) < len(table)]
    if len(labels) != 1:
        raise InputError("it needs one column of labels: name exactly one of its columns label")
    if not table.header and len(names) == 2:
        ids = [column for column in names if column not in labels and not table.holds_numbers(column)]
    return read_labels(table, labels[0]), np.array(table.texts(ids[0])) if ids else None
