"""A table of scores: one column per class, and perhaps a column of labels and rows named `seen` and `train_counts`."""

from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError
from pc_plugins.files.arrays import Array
from pc_plugins.files.tables import fold, is_number, read_table

_LABELS = {"label", "labels", "target", "class", "y", "true class", "true label", "ground truth"}
_IDS = {"", "id", "index", "row", "image", "file", "filename", "path"}
_FLAGS = {"true": "1", "yes": "1", "seen": "1", "false": "0", "no": "0", "unseen": "0"}


def _could_be_labels(cells: list[str]) -> bool:
    """Names or whole numbers. Written with decimals, nothing but 0 and 1 would more likely be probabilities."""
    numbers = [cell.replace(",", ".") for cell in cells if is_number(cell)]
    if all(map(str.isdecimal, numbers)):
        return True
    values = np.array([cell.replace("−", "-") for cell in numbers], dtype=float)
    return bool(
        np.isfinite(values).all() and (values == values.round()).all() and values.min() >= 0 and values.max() > 1
    )


def read_score_csv(path: Path) -> dict[str, Array]:
    table = read_table(path)
    cells, width = table.cells, table.cells.shape[1]
    if table.header:
        header = [fold(name) for name in table.header]
        labels = [i for i in range(width) if header[i] in _LABELS]
        ids = [i for i in range(width) if header[i] in _IDS]
    else:
        labels, ids = [i for i in {0, width - 1} if _could_be_labels(cells[:, i].tolist())], []
    if len(labels) > 1:
        raise InputError("more than one column could hold the labels: name exactly one of them label")
    columns = [i for i in range(width) if i not in labels + ids]
    arrays: dict[str, Array] = {}
    tags = np.array([fold(cell) for cell in cells[:, (labels or ids or [0])[0]]])
    if (flags := tags == "seen").any():
        cells[np.ix_(flags, columns)] = [
            [_FLAGS.get(cell.lower(), cell) for cell in row] for row in cells[flags][:, columns]
        ]
        arrays["seen"] = table.numbers(columns, flags)
    if (tags == "train counts").any():
        arrays["train_counts"] = table.numbers(columns, tags == "train counts")
    body = ~np.isin(tags, ["seen", "train counts"])
    arrays["scores"] = table.numbers(columns, body)
    if table.header and not all(table.header[i].isdecimal() for i in columns):
        arrays["class_names"] = np.array([table.header[i] for i in columns])
    if labels:
        numeric = all(map(is_number, cells[body, labels[0]]))
        arrays["labels"] = table.numbers(labels, body) if numeric else np.array(cells[body, labels[0]].tolist())
    return arrays
