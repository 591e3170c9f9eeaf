"""Tables with one row per class, matched to the classes by name."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import holds_arrays, read_arrays, whole
from pc_plugins.files.class_lists import read_class_names
from pc_plugins.files.disk import PathLike, reading
from pc_plugins.files.names import (
    GROUP_COLUMN,
    ID_COLUMN,
    LABEL_COLUMN,
    OTHER_COLUMN,
    column_name,
    counts_the_rows,
    fold,
    is_column_name,
    numbering,
    positions,
)
from pc_plugins.files.spreadsheets import Table, read_table

_NAME_COLUMN = re.compile(r"(class |label )?names?|class|classes|label|category")

ClassTable = tuple[list[str], list[str], np.ndarray]
"""The class names, the column names, and the numbers."""


def read_class_table(path: PathLike, classes: PathLike | None = None) -> ClassTable:
    """One row per class. A bare matrix takes its class names from the list `classes`, or from a classes.txt nearby."""
    listed = None if classes is None else read_class_names(classes)
    with reading(path) as path:
        read = _from_arrays if holds_arrays(path) else _from_table
        names, columns, values = read(path, listed)
        if "" in names:
            raise InputError(f"row {names.index('') + 1} has no class name")
        repeated = [name for name, count in Counter(names).items() if count > 1]
        if repeated:
            raise InputError(f"more than one row is named {some(repeated)}")
        finite = np.isfinite(values).all(1)
        if not finite.all():
            raise InputError(f"the row of {names[int(finite.argmin())]} has a value that is not finite")
        return names, columns, values


def _from_arrays(path: Path, listed: list[str] | None) -> ClassTable:
    arrays = read_arrays(path)
    matrices = [key for key in ("original_att", "att", "attributes") if key in arrays][:1] or [
        key for key, array in arrays.readable.items() if len(array.shape) == 2 and min(array.shape) > 1
    ]
    if len(matrices) != 1:
        raise InputError(f"it needs one matrix, or one named attributes, but it holds {some(arrays)}")
    values = whole(arrays[matrices[0]]).astype(float)
    name_keys = [key for key in ("allclasses_names", "class_names", "classes") if key in arrays]
    if name_keys:
        own = [name.strip() for name in whole(arrays[name_keys[0]]).astype(str).ravel().tolist()]
        if listed and positions(listed, own) != list(range(len(own))):
            raise InputError(f"its {name_keys[0]} are not the classes of --classes, in their order: leave that out")
        listed = own
    is_xlsa = matrices[0].endswith("att") and path.suffix.lower() == ".mat"
    values = values.T if is_xlsa else values
    if len(values) > 4 and counts_the_rows([f"{value:g}" for value in values[:, 0]]):
        values = values[:, 1:]
    return _bare_matrix(path, values, listed, [])


def _from_table(path: Path, listed: list[str] | None) -> ClassTable:
    table = read_table(path)
    numeric = [column for column in table.columns if table.holds_numbers(column)]
    name_column = _name_column(table, numeric, is_listed=listed is not None)
    columns = [column for column in numeric if column != name_column]
    columns = [column for column in columns if not _is_no_attribute(table, column, name_column)] or _counting_weights(
        table, columns
    )
    if not columns:
        raise InputError("it needs a column of class names and at least one of numbers")
    for column in table.columns:
        if column != name_column and column not in numeric:
            _check_text_column(table, column)
    values = table.numbers(columns)
    headings = [table.name(column) for column in columns]
    if name_column is None:
        orders = (
            numbering(_whole_cells(table, column)) for column in numeric if column not in columns and table.name(column)
        )
        return _bare_matrix(path, values[next(filter(None, orders), slice(None))], listed, headings)
    return table.texts(name_column), _attribute_names(path, headings, len(columns)), values


def _name_column(table: Table, numeric: list[int], is_listed: bool) -> int | None:
    """A column of text, best one that is called so. Classes may also be named by numbers, in the first column."""
    texts = [column for column in table.columns if column not in numeric and all(table.sample.texts(column)[:1])]
    called_so = [column for column in texts if _NAME_COLUMN.fullmatch(fold(table.name(column)))]
    if texts:
        return (called_so or texts)[0]
    first = table.columns[0]
    return first if not is_listed and _are_ids(table.texts(first)) else None


def _are_ids(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def _whole_cells(table: Table, column: int) -> list[str]:
    return [re.sub(r"[.,]0+$", "", cell) for cell in table.texts(column)]


def _is_no_attribute(table: Table, column: int, name_column: int | None) -> bool:
    """Whether a column of numbers identifies the classes, or says which group or split they are in."""
    cells = _whole_cells(table, column)
    if not all(map(str.isdecimal, cells)):
        return False
    is_an_id = column_name(table.name(column)).endswith((" id", " idx"))
    if is_an_id or (table.is_called(column, GROUP_COLUMN, OTHER_COLUMN) and fold(table.name(column)) != "group"):
        return True
    is_unnamed_before_the_names = name_column is not None and column < name_column and not table.header
    looks_so = table.is_called(column, ID_COLUMN, LABEL_COLUMN) or is_unnamed_before_the_names
    return (looks_so and _are_ids(cells)) or (len(cells) > 4 and counts_the_rows(cells))


def _counting_weights(table: Table, columns: list[int]) -> list[int]:
    """The only column of numbers is one of weights if it is not called an id, whatever its values are."""
    is_named = len(columns) == 1 and table.name(columns[0])
    return columns if is_named and not table.is_called(columns[0], ID_COLUMN, LABEL_COLUMN) else []


def _check_text_column(table: Table, column: int) -> None:
    """Text beside the names is ignored if it is called a remark or the like, or differs for each class."""
    cells = table.texts(column)
    if table.name(column) and is_column_name(table.name(column)):
        return
    filled = list(filter(None, cells))
    if len(set(filled)) < len(filled) or any(cell[0].isdigit() for cell in filled) or not filled:
        table.numbers([column])  # names the first cell that is no number


def _bare_matrix(path: Path, values: np.ndarray, listed: list[str] | None, headings: list[str]) -> ClassTable:
    listed = listed or _names_nearby(path, "classes.txt")
    if not listed:
        raise InputError("it does not name its classes: list them, in the order of its rows, with --classes FILE")
    if values.ndim != 2 or len(listed) not in values.shape:
        raise InputError(f"it has shape {values.shape}, but there are {len(listed)} class names")
    if len(values) != len(listed):
        if any(headings):
            raise InputError(f"it has {len(values)} rows, but there are {len(listed)} class names")
        values = values.T
    return listed, _attribute_names(path, headings, values.shape[1]), values


def _attribute_names(path: Path, headings: list[str], count: int) -> list[str]:
    """From the header, or else from AwA2's or CUB's list of them."""
    if len(headings) == count and all(headings):
        return headings
    listed = _names_nearby(path, "predicates.txt") or _names_nearby(path, "attributes.txt")
    return listed if len(listed) == count else [f"column {i + 1}" for i in range(count)]


def _names_nearby(path: Path, name: str) -> list[str]:
    """AwA2 keeps its lists beside the matrix, and CUB one folder up."""
    folder = path.absolute().parent
    files = [folder / name, folder.parent / name] if folder.name == "attributes" else [folder / name]
    found = [file for file in files if file.is_file() and not file.samefile(path)]
    return read_class_names(found[0]) if found else []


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
