"""The labels of a score file, in a file of their own."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import holds_arrays, read_arrays, whole
from pc_plugins.files.disk import PathLike, reading
from pc_plugins.files.names import LABEL_COLUMN, counts_the_rows, fold, is_column_name
from pc_plugins.files.rows import SPACES, Rows, read_lines, read_rows
from pc_plugins.files.score_csv import read_labels
from pc_plugins.files.spreadsheets import Table, rectangular


def read_label_file(
    path: PathLike, keys: Mapping[str, Sequence[str]], sizes: Sequence[int], ids: np.ndarray | None
) -> np.ndarray:
    """Read labels, in the order of the samples' `ids` if the file has them too.

    Args:
        path: A table, or a file of arrays.
        keys: The names under which arrays may hold `labels` and `ids`.
        sizes: The number of samples is one of these.
        ids: Those of the score file, if it has any.
    """
    with reading(path) as path:
        labels, id_columns = _from_arrays(path, keys) if holds_arrays(path) else _from_table(_table(path, sizes))
        return labels if ids is None else _in_order(labels, id_columns, ids.astype(str).tolist())


def _from_arrays(path: Path, keys: Mapping[str, Sequence[str]]) -> tuple[np.ndarray, list[list[str]]]:
    arrays = read_arrays(path)
    found = [key for key in keys["labels"] if key in arrays][:1] or list(arrays)
    if len(found) != 1:
        raise InputError(f"it needs one array, or one named labels, but it holds {some(arrays) or 'none'}")
    ids = [whole(arrays[key]).astype(str).ravel().tolist() for key in keys["ids"] if key in arrays]
    return whole(arrays[found[0]]), ids


def _in_order(labels: np.ndarray, id_columns: list[list[str]], wanted: list[str]) -> np.ndarray:
    """Numbers that only count the rows of either file are no ids."""
    if counts_the_rows(wanted):
        id_columns = [ids for ids in id_columns if set(ids) == set(wanted)]
    for ids in id_columns:
        place = {name: i for i, name in enumerate(ids)}
        if ids == wanted:
            return labels
        if len(place) == len(ids) and place.keys() >= set(wanted):
            return labels.reshape(len(ids), -1)[[place[name] for name in wanted]]
    for ids in id_columns:
        if not counts_the_rows(ids):
            missing = set(wanted) - set(ids)
            raise InputError(f"it has no label for {some(sorted(missing))}" if missing else "it repeats some ids")
    return labels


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


def _from_table(table: Table) -> tuple[np.ndarray, list[list[str]]]:
    cells = {column: table.texts(column) for column in table.columns}
    distinct = [column for column in cells if len(set(cells[column])) == len(table) and len(cells) > 1]
    labels = [column for column in cells if table.is_called(column, LABEL_COLUMN)]
    labels = labels or [column for column in cells if column not in distinct]
    if len(labels) != 1:
        raise InputError("it needs one column of labels: name exactly one of its columns label")
    return read_labels(table, labels[0]), [cells[column] for column in distinct if column not in labels]
