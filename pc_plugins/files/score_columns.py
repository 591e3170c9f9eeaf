"""Which columns of a table of scores are classes."""

from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pc_plugins.errors import InputError, some
from pc_plugins.files.names import (
    CONFIDENCE_COLUMN,
    GROUP_COLUMN,
    ID_COLUMN,
    LABEL_COLUMN,
    OTHER_COLUMN,
    SCORE_WORD,
    fold,
    is_column_name,
    is_number,
    positions,
)
from pc_plugins.files.spreadsheets import Table
from pc_plugins.scores.strays import ENOUGH, is_out_of_family, stray_column, whole_columns

CONFIDENCES = 3
"""How many outer columns may be known for confidences by their values alone."""


def class_columns(
    table: Table, class_rows: Mapping[str, Table], label_name: str | None, known: Sequence[str] | None
) -> list[int]:
    """A column of numbers is a class, unless its name or its values say otherwise. One that is in doubt is refused.

    Args:
        table: The samples.
        class_rows: Rows such as `seen`.
        label_name: The column of labels, if the user has named it.
        known: The class names of a correction that is to be applied.
    """
    numeric = [column for column in table.columns if table.holds_numbers(column)]
    if label_name:
        numeric = [column for column in numeric if fold(table.name(column)) != fold(label_name)]
    _check_count(numeric)
    values = torch.zeros(len(table.sample), table.width, dtype=torch.float64)
    values[:, numeric] = torch.from_numpy(table.sample.numbers(numeric))
    named = _named_as_classes(table, numeric, known)
    filled = _filled_in(class_rows, numeric)

    family = _with_one_score_word(table, numeric)
    if family and named <= set(family):
        return family
    classes = [column for column in numeric if column in named or not _is_called_otherwise(table, column, values)]
    if filled:
        classes = [column for column in classes if min(filled) <= column <= max(filled)]
    _check_count(classes)
    classes = _without_whole_numbers(table, classes, values, named)
    _check_count(classes)
    classes = _without_confidences(classes, values, named)
    _check_outer_columns(table, classes, values, named | filled)
    _check_other_columns(table, classes, numeric)
    return classes


def _check_count(columns: list[int]) -> None:
    if len(columns) < 2:
        raise InputError("it needs a column of numbers for each class")


def _named_as_classes(table: Table, numeric: list[int], known: Sequence[str] | None) -> set[int]:
    """The columns whose names the labels or a correction use."""
    named = set(known or ())
    for column in set(table.columns) - set(numeric):
        if table.is_called(column, LABEL_COLUMN):
            named |= set(table.texts(column))
    return {column for column in positions(named, table.header or ()) if column is not None}


def _filled_in(class_rows: Mapping[str, Table], numeric: list[int]) -> set[int]:
    rows = [row.rows.cells(0) for row in class_rows.values()]
    return {column for cells in rows for column in numeric if cells[column]}


def _with_one_score_word(table: Table, numeric: list[int]) -> list[int]:
    """Where most columns are called like `logit_fox`, those are the classes."""
    found = {column: SCORE_WORD.search(fold(table.name(column))) for column in numeric}
    words = {column: word[0] for column, word in found.items() if word}
    common = [word for word, count in Counter(words.values()).most_common() if count > max(2, len(numeric) / 4)]
    if len(common) > 1:
        raise InputError(f"it has several sets of scores, {some(map(str.strip, common))}: keep the columns of one")
    return [column for column, word in words.items() if word in common]


def _is_called_otherwise(table: Table, column: int, values: Tensor) -> bool:
    """A class may be called `file` or `group`, but then its scores are no whole numbers."""
    if table.is_called(column, CONFIDENCE_COLUMN):
        return True
    is_index = not table.name(column) and column == table.columns[0]
    is_whole = values[:, column].equal(values[:, column].round())
    return (is_whole or is_index) and table.is_called(column, ID_COLUMN, LABEL_COLUMN, GROUP_COLUMN, OTHER_COLUMN)


def _without_whole_numbers(table: Table, classes: list[int], values: Tensor, named: set[int]) -> list[int]:
    scores = values[:, classes]
    is_stray = whole_columns(scores)
    if not table.header:
        is_whole = (scores == scores.round()).all(0)
        if is_whole.all():
            raise InputError("all its numbers are whole, so any column could hold labels or ids: add a header")
        if len(scores) < 2 * ENOUGH:  # in a short table, labels are known only by being whole numbers at one end
            is_stray[[0, -1]] |= (is_whole & (scores.amax(0) > 0))[[0, -1]]
    return [column for column, stray in zip(classes, is_stray.tolist(), strict=True) if column in named or not stray]


def _without_confidences(classes: list[int], values: Tensor, named: set[int]) -> list[int]:
    """Several may stand together, and each is computed from the classes alone."""
    for count in range(min(CONFIDENCES, len(classes) - 3), 0, -1):
        for first in range(count + 1):
            inner = classes[first : len(classes) - count + first]
            outer = classes[:first] + classes[first + len(inner) :]
            if named.isdisjoint(outer) and all(stray_column(values[:, one], values[:, inner]) for one in outer):
                return inner
    return classes


def _check_outer_columns(table: Table, classes: list[int], values: Tensor, vouched: set[int]) -> None:
    for column, others in (classes[0], classes[1:]), (classes[-1], classes[:-1]):
        if column not in vouched and is_out_of_family(values[:, column], values[:, others]):
            raise InputError(
                f"column {table.title(column)} does not look like the other scores: remove it, or if it is a class, "
                "add a row named seen that has a value for it"
            )


def _check_other_columns(table: Table, classes: list[int], numeric: list[int]) -> None:
    for column in sorted(set(table.columns) - set(numeric)):
        if classes[0] < column < classes[-1] and not is_column_name(table.name(column)):
            table.numbers([column])  # among the classes, a column of text is one whose scores are missing
    unnamed = [column for column in table.columns if table.header and not table.name(column) and column > classes[0]]
    for column in unnamed:
        rows = [row for row, cell in enumerate(table.texts(column)) if is_number(cell)]
        if rows:
            raise table.error_at(rows[0], column, "has no name above it: name the column, or quote a name with a comma")
