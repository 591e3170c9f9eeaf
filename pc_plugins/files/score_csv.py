"""A table of scores: a column per class, perhaps rows such as `seen`, and other columns that are all accounted for."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import Array
from pc_plugins.files.names import (
    GROUP_COLUMN,
    ID_COLUMN,
    LABEL_COLUMN,
    column_name,
    fold,
    is_column_name,
    is_number,
    positions,
)
from pc_plugins.files.score_columns import class_columns
from pc_plugins.files.spreadsheets import Table, read_table

_CLASS_ROWS = {"seen": "seen", "unseen": "unseen", "train counts": "train_counts"}
_FLAGS = {"true": 1, "yes": 1, "1": 1, "false": 0, "no": 0, "0": 0}


def read_score_table(
    path: Path, label_name: str | None, known_classes: Sequence[str] | None, notes: list[str]
) -> dict[str, Array]:
    """The table as the arrays that an .npz score file would hold. `notes` gets the columns that are left out."""
    table = read_table(path)
    table, class_rows = _split_off_class_rows(table)
    classes = class_columns(table, class_rows, label_name, known_classes)
    others = [column for column in table.columns if column not in classes]

    scores = table.numbers(classes, np.float32)
    arrays: dict[str, Array] = {"scores": scores}
    for field, row in class_rows.items():
        arrays[field] = row.numbers(classes) if field == "train_counts" else _flags(row, classes, field)
    names = [table.name(column) for column in classes]
    only_counts = any(
        all(table.name(column) == str(i) for i, column in enumerate(one)) for one in (classes, table.columns)
    )
    if table.header and not only_counts:
        arrays["class_names"] = np.array(names)

    label_column = _label_column(table, others, label_name, scores, names)
    if label_column is not None:
        arrays["labels"] = read_labels(table, label_column)
        others.remove(label_column)
    arrays |= _groups(table, others)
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
    label_columns = [column for column in table.columns if table.is_called(column, LABEL_COLUMN)]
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
    called_so = [column for column in others if table.is_called(column, LABEL_COLUMN)]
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


def _groups(table: Table, others: list[int]) -> dict[str, Array]:
    """Which samples are of unseen classes, if a column says so."""
    for column in (column for column in others if table.is_called(column, GROUP_COLUMN)):
        name = column_name(table.name(column))
        cells = table.texts(column)
        meaning = {"seen": False, "unseen": True, "test seen": False, "test unseen": True}
        if name not in ("split", "group"):
            marks_seen = "seen" in name.split()
            meaning |= {word: bool(flag) != marks_seen for word, flag in _FLAGS.items()}
        known = {cell: meaning.get(fold(cell)) for cell in set(cells)}
        if None not in known.values():
            return {"of_unseen": np.array([known[cell] for cell in cells])}
    return {}


def _id_column(table: Table, others: list[int]) -> int | None:
    """The first that differs for each sample, or failing that is called an id. A bare index comes last."""
    ranks = {}
    for column in others:
        cells = table.texts(column)
        is_distinct = len(set(cells)) == len(cells)
        is_fraction = is_number(cells[0]) and not cells[0].removesuffix(".0").isdecimal()
        is_called_so = table.is_called(column, ID_COLUMN)
        if all(cells) and (
            is_called_so or (is_distinct and not is_fraction and not is_column_name(table.name(column) or "?"))
        ):
            ranks[column] = not is_distinct, fold(table.name(column)) in ("", "index", "row", "unnamed: 0")
    return min(ranks, key=ranks.__getitem__, default=None)
