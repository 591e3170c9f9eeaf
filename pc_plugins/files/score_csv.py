"""A table of scores: one column per class, and perhaps a column of labels and rows named `seen` and `train_counts`."""

from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError
from pc_plugins.files.arrays import Array
from pc_plugins.files.spreadsheets import Table, fold, is_number, read_table

_LABELS = {"label", "labels", "target", "class", "y", "true class", "true label", "ground truth"}
_IDS = {"", "id", "index", "row", "image", "file", "filename", "path"}
_FLAGS = {"true": "1", "yes": "1", "seen": "1", "false": "0", "no": "0", "unseen": "0"}


def read_score_csv(path: Path) -> dict[str, Array]:
    """The table as the arrays that an .npz score file would hold."""
    table = read_table(path)
    label_columns, id_columns = _label_and_id_columns(table)
    other_columns = label_columns + id_columns
    class_columns = [i for i in range(table.width) if i not in other_columns]

    tag_column = other_columns[0] if other_columns else 0
    tags = np.array([fold(cell) for cell in table.cells[:, tag_column]])
    seen_rows = tags == "seen"
    count_rows = tags == "train counts"
    sample_rows = ~(seen_rows | count_rows)

    arrays: dict[str, Array] = {}
    if seen_rows.any():
        _replace_flags(table, class_columns, seen_rows)
        arrays["seen"] = table.numbers(class_columns, seen_rows)
    if count_rows.any():
        arrays["train_counts"] = table.numbers(class_columns, count_rows)
    arrays["scores"] = table.numbers(class_columns, sample_rows)
    if table.header:
        names = [table.header[i] for i in class_columns]
        if not all(map(str.isdecimal, names)):
            arrays["class_names"] = np.array(names)
    if label_columns:
        arrays["labels"] = _labels(table, label_columns[0], sample_rows)
    return arrays


def _label_and_id_columns(table: Table) -> tuple[list[int], list[int]]:
    """The columns that hold no scores. Without a header, only the first or the last may hold the labels."""
    if table.header:
        header = [fold(name) for name in table.header]
        labels = [i for i, name in enumerate(header) if name in _LABELS]
        ids = [i for i, name in enumerate(header) if name in _IDS]
    else:
        outermost = {0, table.width - 1}
        labels = [i for i in outermost if _could_be_labels(table.cells[:, i].tolist())]
        ids = []
    if len(labels) > 1:
        raise InputError("more than one column could hold the labels: name exactly one of them label")
    return labels, ids


def _could_be_labels(cells: list[str]) -> bool:
    """Names or whole numbers. Written with decimals, nothing but 0 and 1 would more likely be probabilities."""
    numbers = [cell.replace(",", ".") for cell in cells if is_number(cell)]
    if all(map(str.isdecimal, numbers)):
        return True
    values = np.array([cell.replace("−", "-") for cell in numbers], dtype=float)
    are_whole = np.isfinite(values).all() and (values == values.round()).all()
    return bool(are_whole and values.min() >= 0 and values.max() > 1)


def _replace_flags(table: Table, columns: list[int], rows: np.ndarray) -> None:
    """Turn words such as yes and no into 1 and 0, in place."""
    for row in np.flatnonzero(rows):
        table.cells[row, columns] = [_FLAGS.get(cell.lower(), cell) for cell in table.cells[row, columns]]


def _labels(table: Table, column: int, rows: np.ndarray) -> np.ndarray:
    """Numbers if every label is one, and otherwise names."""
    cells = table.cells[rows, column].tolist()
    if all(map(is_number, cells)):
        return table.numbers([column], rows)
    return np.array(cells)
