"""A table of scores: a column per class, perhaps rows such as `seen`, and other columns that are all accounted for."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import Array
from pc_plugins.files.names import ID_COLUMN, LABEL_COLUMN, fold, is_column_name, is_number, positions
from pc_plugins.files.spreadsheets import Table, read_table
from pc_plugins.scores.strays import ENOUGH, holds_whole_numbers, is_out_of_family, stray_column

_CLASS_ROWS = {"seen": "seen", "unseen": "unseen", "train counts": "train_counts"}
_FLAGS = {"true": 1, "yes": 1, "1": 1, "false": 0, "no": 0, "0": 0}
CONFIDENCES = 3
"""How many outer columns may be known for confidences by their values alone."""


def read_score_table(
    path: Path, label_name: str | None, known_classes: Sequence[str] | None, notes: list[str]
) -> dict[str, Array]:
    """The table as the arrays that an .npz score file would hold. `notes` gets the columns that are left out."""
    table = read_table(path)
    table, class_rows = _split_off_class_rows(table)
    classes = _class_columns(table, class_rows, label_name, known_classes)
    others = [column for column in table.columns if column not in classes]

    scores = table.numbers(classes, np.float32)
    arrays: dict[str, Array] = {"scores": scores}
    for field, row in class_rows.items():
        arrays[field] = row.numbers(classes) if field == "train_counts" else _flags(row, classes, field)
    names = [table.name(column) for column in classes]
    if table.header and names != [str(i) for i in range(len(names))]:
        arrays["class_names"] = np.array(names)

    label_column = _label_column(table, others, label_name, scores, names)
    if label_column is not None:
        arrays["labels"] = read_labels(table, label_column)
        others.remove(label_column)
    id_column = _id_column(table, others)
    if id_column is not None:
        arrays["ids"] = np.array(table.texts(id_column))
        others.remove(id_column)
    if others:
        notes.append(f"without the columns {some(map(table.title, others))}")
    return arrays


def read_labels(table: Table, column: int) -> np.ndarray:
    """Numbers if every label is one, and otherwise names."""
    cells = table.texts(column)
    if "" in cells:
        raise table.error_at(cells.index(""), column, "is no label")
    distinct = set(cells)
    if all(map(str.isdecimal, distinct)):
        return np.array(cells, dtype=float)
    return table.numbers([column]) if all(map(is_number, distinct)) else np.array(cells)


def _split_off_class_rows(table: Table) -> tuple[Table, dict[str, Table]]:
    """Rows such as `seen` say something of each class. A column that gives each sample's group has many of them."""
    label_columns = [column for column in table.columns if LABEL_COLUMN.fullmatch(fold(table.name(column)))]
    found: dict[str, list[int]] = {}
    for column in dict.fromkeys([*label_columns, *table.columns[:1], *([] if table.header else table.columns[-1:])]):
        cells = table.texts(column)
        tags = {cell: _CLASS_ROWS.get(fold(cell)) for cell in set(cells) if cell[:1].isalpha() and len(cell) < 20}
        rows = [row for row, cell in enumerate(cells) if tags.get(cell)]
        if len(rows) < len(table) / 2 or len(rows) == 1:
            for row in rows:
                found.setdefault(str(tags[cells[row]]), []).append(row)
    for field, rows in found.items():
        if len({table.rows.texts[row].strip() for row in rows}) > 1:
            raise InputError(f"lines {some(table.rows.lines[row] for row in rows)} all give {field}, but differently")
    tagged = {row for rows in found.values() for row in rows}
    samples = table.take([row for row in range(len(table)) if row not in tagged])
    if not samples:
        raise InputError("it has no rows of scores")
    return samples, {field: table.take(rows[:1]) for field, rows in found.items()}


def _flags(row: Table, columns: list[int], field: str) -> np.ndarray:
    words = _FLAGS | {"seen": int(field == "seen"), "unseen": int(field == "unseen")}
    cells = row.rows.cells(0)
    flags = [words.get(cells[column].lower()) for column in columns]
    flags = [
        row.numbers([column]).item() if flag is None else flag for flag, column in zip(flags, columns, strict=True)
    ]
    for flag, column in zip(flags, columns, strict=True):
        if flag not in (0, 1):
            raise row.error_at(0, column, "is neither 1 nor 0")
    return np.array(flags, dtype=bool)


def _class_columns(
    table: Table, class_rows: dict[str, Table], label_name: str | None, known: Sequence[str] | None
) -> list[int]:
    """A column of numbers is a class, unless its name or its values say otherwise."""
    numeric = [column for column in table.columns if table.holds_numbers(column)]
    if label_name:
        numeric = [column for column in numeric if fold(table.name(column)) != fold(label_name)]
    if len(numeric) < 2:
        raise InputError("it needs a column of numbers for each class")
    values = dict(zip(numeric, torch.from_numpy(table.sample.numbers(numeric).T), strict=True))
    vouched = _vouched_for(table, numeric, class_rows, known)

    def is_called_otherwise(column: int) -> bool:
        """A class may be called `file` or `target`, but then its scores are no whole numbers."""
        name = fold(table.name(column))
        is_whole = values[column].equal(values[column].round())
        if not table.header or not is_column_name(name):
            return False
        if ID_COLUMN.fullmatch(name) or LABEL_COLUMN.fullmatch(name):
            return is_whole or (not name and column == table.columns[0])
        return is_whole or column not in vouched

    classes = [column for column in numeric if not is_called_otherwise(column)]
    classes = _without_strays(table, classes, values, vouched)
    for column in table.columns:
        if (
            column not in numeric
            and column in range(classes[0], classes[-1])
            and not is_column_name(table.name(column))
        ):
            table.numbers([column])  # among the classes, a column of text is one whose scores are missing
        if table.header and not table.name(column) and column > classes[0] and any(map(is_number, table.texts(column))):
            row = next(row for row, cell in enumerate(table.texts(column)) if is_number(cell))
            raise table.error_at(row, column, "has no name above it: name the column, or quote a name with a separator")
    return classes


def _vouched_for(
    table: Table, numeric: list[int], class_rows: dict[str, Table], known: Sequence[str] | None
) -> set[int]:
    """The columns that something else in the file, or a correction, takes for classes."""
    vouched = set()
    for row in class_rows.values():
        cells = row.rows.cells(0)
        vouched |= {column for column in numeric if cells[column]}
    named = set(known or ())
    for column in table.columns:
        if column not in numeric and LABEL_COLUMN.fullmatch(fold(table.name(column))):
            named |= set(table.texts(column))
    return vouched | {column for column in positions(named, table.header or ()) if column is not None}


def _without_strays(table: Table, classes: list[int], values: dict[int, torch.Tensor], vouched: set[int]) -> list[int]:
    def stacked(columns: list[int], without: int) -> torch.Tensor:
        return torch.stack([values[column] for column in columns if column != without], 1)

    if len(classes) < 2:
        raise InputError("it needs a column of numbers for each class")
    everything = stacked(classes, -1)
    is_whole = (everything == everything.round()).all(0)
    fractional = everything[:, ~is_whole]
    whole = [column for column, flag in zip(classes, is_whole.tolist(), strict=True) if flag]
    strays = {column for column in whole if holds_whole_numbers(values[column], fractional)}
    if not table.header:
        strays |= _whole_ends(classes, whole, values)
    classes = [column for column in classes if column not in strays]

    # Several confidences may stand together, and each is computed from the classes alone.
    for count in range(min(CONFIDENCES, len(classes) - 3), 0, -1):
        for first in range(count + 1):
            inner = classes[first : len(classes) - count + first]
            scores = stacked(inner, -1)
            outer = classes[:first] + classes[first + len(inner) :]
            if all(stray_column(values[column], scores) for column in outer):
                return inner
    for column in classes[0], classes[-1]:
        if column not in vouched and len(classes) > 2 and is_out_of_family(values[column], stacked(classes, column)):
            raise InputError(
                f"column {table.title(column)} does not look like the other scores: remove it, or if it is a class, "
                "add a row named seen that has a value for it"
            )
    return classes


def _whole_ends(classes: list[int], whole: list[int], values: dict[int, torch.Tensor]) -> set[int]:
    """In a short table without a header, labels are known only by being whole numbers at one end."""
    if len(whole) == len(classes):
        raise InputError("all its numbers are whole, so any column could hold labels or ids: add a header")
    ends = {classes[0], classes[-1]} & set(whole)
    return {column for column in ends if len(values[column]) < 2 * ENOUGH and values[column].max() > 0}


def _label_column(
    table: Table, others: list[int], wanted: str | None, scores: np.ndarray, names: list[str]
) -> int | None:
    if wanted:
        found = [column for column in others if fold(table.name(column)) == fold(wanted)]
        if not found:
            raise InputError(f"{wanted} is neither a file nor one of its columns, {some(table.header or ())}")
        return found[0]
    if not table.header:
        return _unnamed_label_column(table, others, scores)
    called_so = [column for column in others if LABEL_COLUMN.fullmatch(fold(table.name(column)))]
    if len(called_so) < 2:
        return called_so[0] if called_so else None
    cells = [table.texts(column) for column in called_so]
    say_the_same = all(len(set(one)) == len(set(zip(*cells, strict=True))) for one in cells)
    by_name = [column for column, one in zip(called_so, cells, strict=True) if None not in positions(set(one), names)]
    by_number = [column for column in called_so if table.holds_numbers(column)]
    if not say_the_same or not (by_name or len({tuple(table.texts(column)) for column in by_number}) == 1):
        raise InputError(
            f"the columns {some(map(table.title, called_so))} could each hold the labels: say --labels NAME"
        )
    return (by_name or by_number)[0]


def _unnamed_label_column(table: Table, others: list[int], scores: np.ndarray) -> int | None:
    """Ids differ for each of many samples, and predictions follow the scores. What else there is holds the labels."""
    samples, classes = scores.shape
    candidates = []
    for column in others:
        cells = table.texts(column)
        distinct = len(set(cells))
        is_id = distinct == samples and (samples > classes or not table.holds_numbers(column))
        is_prediction = samples > 30 and distinct == len(set(zip(cells, scores.argmax(1).tolist(), strict=True)))
        is_prediction &= distinct == len(np.unique(scores.argmax(1)))
        if distinct <= classes + 1 and not is_id and not is_prediction:
            candidates.append(column)
    if len(candidates) > 1:
        raise InputError("more than one column could hold the labels: add a header, and name exactly one of them label")
    return candidates[0] if candidates else None


def _id_column(table: Table, others: list[int]) -> int | None:
    """The first that is called an id or differs for each sample. A bare index comes last."""
    ids = []
    for column in others:
        name = fold(table.name(column))
        cells = table.texts(column)
        is_distinct = len(set(cells)) == len(cells) and not is_column_name(name) and "." not in cells[0][:2]
        if (table.header and ID_COLUMN.fullmatch(name) and all(cells)) or is_distinct:
            ids.append(column)
    return min(ids, key=lambda column: fold(table.name(column)) in ("", "index", "row", "unnamed: 0"), default=None)
