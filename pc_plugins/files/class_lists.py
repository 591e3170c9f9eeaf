"""Lists of classes, as people type them and as spreadsheets, NumPy, R and Python write them."""

import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import holds_arrays, read_arrays, whole
from pc_plugins.files.disk import PathLike, reading
from pc_plugins.files.names import fold, is_column_name, is_number, name_finder
from pc_plugins.files.rows import CELL, read_lines

_HEADING = re.compile(r"^#|^sep=|:$|^x$|^v1$|\b(class|classes|seen|unseen|names?|labels?|list|ids?)\b")
_PRINTED = re.compile(
    r"^\s*\[\d+\](?=\s+\S)|^\s*\w+\s*(=|<-)\s*(?=[\[({c])|\b(np\.\w+|array|tensor|c)\(|,\s*(dtype|device)=[^)]*"
)
"""What R and Python print around the items of a list."""
_SEPARATORS = f",;\t|{CELL}"
_ITEM = re.compile(rf""" *(?:"((?:[^"]|"")*)"|'((?:[^']|'(?=\w))*)'(?!\w)|([^{_SEPARATORS}"]+))""")
_NUMBERED = re.compile(rf"(\d+)(?:[.):]?[\s{_SEPARATORS}]+|\))(.+)")
_BULLET = re.compile(r"^[-*•]\s+")


class Line(NamedTuple):
    """What one line of a list holds."""

    number: int
    text: str
    items: list[str]


def read_class_list(path: PathLike, names: Sequence[str] | None) -> np.ndarray:
    """The classes that a file lists: the names as `names` spells them, or else numbers, which may be ids or a mask."""
    with reading(path) as path:
        if holds_arrays(path):
            listed = _lone_array(path)
            if listed.dtype.kind != "U":
                return listed
            lines = [Line(i, text, [text]) for i, text in enumerate(listed.tolist(), 1)]
        else:
            lines = _lines(path, name_finder(names or ()))
        return _classes(lines, names or ())


def read_class_columns(path: PathLike, names: Sequence[str]) -> list[int]:
    """The positions in `names` of the classes that a file lists by name."""
    listed = read_class_list(path, names)
    if listed.dtype.kind != "U":
        raise InputError(f"{path} must list the classes by name, since numbers could count them in several orders")
    return sorted(set(map(list(names).index, listed.tolist())))


def read_class_names(path: PathLike) -> list[str]:
    """The names of all classes, in their order. Each may have a number before it, as in AwA2's and CUB's lists."""
    with reading(path) as path:
        if holds_arrays(path):
            return _lone_array(path).astype(str).tolist()
        lines = _lines(path, lambda _: None)
        while len(lines) > 1 and (_is_heading(lines[0]) or _stands_apart(lines)):
            del lines[0]
        if len(lines) == 1 or lines[0].text.startswith(("[", "(", "c(")):
            return [item for line in lines for item in line.items]
        numbered = [_number_and_name(line.text) for line in lines]
        with_number = [(number, name) for number, name in numbered if number is not None]
        if 2 * len(with_number) <= len(lines):
            return [_unquoted(line.text) for line in lines]
        first = next(i for i, (number, _) in enumerate(numbered) if number is not None)
        for line, (number, _) in zip(lines[first:], numbered[first:], strict=True):
            if number is None:
                raise InputError(f"line {line.number} has no number, unlike the others: {line.text!r}")
        return [name for _, name in sorted(with_number)]


def _number_and_name(text: str) -> tuple[int | None, str]:
    """In a row of cells, the first number and the first text. Otherwise the name may hold commas and spaces."""
    cells = [_unquoted(cell.strip()) for cell in re.split(f'[;\t|{CELL}]|(?<=")[, ](?=")|,(?=\\d+$)', text)]
    numbers = [cell for cell in cells if cell.isdecimal()]
    names = [cell for cell in cells if cell and not cell.isdecimal()]
    if numbers and names:
        return int(numbers[0]), names[0]
    numbered = _NUMBERED.fullmatch(text)
    return (int(numbered[1]), _unquoted(numbered[2])) if numbered else (None, text)


def _lone_array(path: Path) -> np.ndarray:
    arrays = read_arrays(path)
    if len(arrays) != 1:
        raise InputError(f"a list of classes is one array, but it holds {some(arrays) or 'none'}")
    return whole(next(iter(arrays.values()))).ravel()


def _lines(path: Path, find: Callable[[str], int | None]) -> list[Line]:
    lines = []
    for number, line in enumerate(read_lines(path), 1):
        text = _BULLET.sub("", line.strip().strip(f" {_SEPARATORS}"))
        items = _items(text, find)
        is_pandas_header = number == 1 and re.fullmatch(r",\d+\s*", line)
        if items and not text.startswith("# ") and not is_pandas_header:
            lines.append(Line(number, text, items))
    if not lines:
        raise InputError("it is empty")
    return lines


def _items(text: str, find: Callable[[str], int | None]) -> list[str]:
    """A name may hold commas, spaces and brackets, so a text is split only as long as it is no name."""
    if find(text) is not None:
        return [text]
    numbered = _NUMBERED.fullmatch(text)
    if numbered and not is_number(numbered[2]) and find(numbered[2]) is not None:
        return [numbered[1], numbered[2]]
    bare = _PRINTED.sub("", text).strip(" [](){}")
    items = []
    for double_quoted, single_quoted, plain in _ITEM.findall(bare):
        words = plain.strip(" [](){}").split()
        if find(plain.strip()) is not None:
            items.append(plain.strip())
        elif all(is_number(word) or find(word) is not None for word in words):
            items += words
        else:
            items.append(" ".join(words))
        items.append((double_quoted.replace('""', '"') or single_quoted).strip())
    return list(filter(None, items))


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1].strip() if is_quoted else text.strip()


def _is_heading(line: Line) -> bool:
    words = re.split(rf"[{_SEPARATORS}]", line.text.replace('"', ""))
    return all(is_column_name(word) or fold(word) in ("name", "names", "classes", "x") for word in words)


def _stands_apart(lines: list[Line]) -> bool:
    """Whether an empty line follows the first, though none follows the second."""
    gaps = [below.number - above.number > 1 for above, below in pairwise(lines[:3])]
    return gaps == [True, False]


def _classes(lines: list[Line], names: Sequence[str]) -> np.ndarray:
    find = name_finder(names)
    lines = [line for line in lines if "seen" not in map(fold, line.items[1:])]  # a table of classes and their groups
    named = [line for line in lines if any(find(item) is not None and not is_number(item) for item in line.items)]
    numeric = [line for line in lines if all(map(_is_value, line.items))]
    first = (named or numeric or lines or [Line(0, "", [])])[0]
    lines = _without_title(lines, first.number, names)
    if named:
        entries = _named_entries(lines, find)
    else:
        entries = [(line, item) for line in _without_row_numbers(lines) for item in line.items]
    unknown = [(line, item) for line, item in entries if find(item) is None and (named or not _is_value(item))]
    if unknown:
        listed = some(f"{item!r} (line {line.number})" for line, item in unknown)
        known = (
            f"the classes are {some(names)}" if names else "the classes have no names: give them with --classes FILE"
        )
        raise InputError(f"there is no class {listed}; {known}")
    if not entries:
        raise InputError("it lists no class")
    items = [item if named else _plain_number(item) for _, item in entries]
    found = [position for position in map(find, items) if position is not None]
    if len(found) == len(items) and (named or any(map(is_number, names))):
        return np.array([names[position] for position in found])
    return np.array(items, dtype=float)


def _is_value(item: str) -> bool:
    return re.fullmatch(r"-?\d+\.?\d*(e[-+]?\d+)?|true|false", item.lower()) is not None


def _plain_number(item: str) -> str:
    """NumPy writes 1 as 1.000e+00. A name such as 007 stays as it is."""
    if item.isdecimal():
        return item
    return {"true": "1", "false": "0"}.get(item.lower()) or f"{float(item):.15g}"


def _without_title(lines: list[Line], first_class_line: int, names: Sequence[str]) -> list[Line]:
    """An unknown name is a title only if it reads like one or stands apart, so that a typo is never dropped."""
    above = [line for line in lines if line.number < first_class_line]
    if not above:
        return lines
    last = above[-1]
    stands_apart = last.number < first_class_line - 1 and not get_close_matches(fold(last.text), list(map(fold, names)))
    is_title = stands_apart or _HEADING.search(fold(" ".join(last.items))) or last.items == ["0"]
    return lines[len(above) :] if is_title else lines


def _named_entries(lines: list[Line], find: Callable[[str], int | None]) -> list[tuple[Line, str]]:
    """Numbers beside names only number them. Where each line has one name, in one column, the others are remarks."""
    places = [
        [i for i, item in enumerate(line.items) if find(item) is not None and not is_number(item)] for line in lines
    ]
    if len(lines) > 1 and len(places[0]) == 1 and places.count(places[0]) == len(lines):
        return [(line, line.items[places[0][0]]) for line in lines]
    entries = []
    for line in lines:
        words = [item for item in line.items if not is_number(item) or find(item) is not None]
        entries += [(line, item) for item in words or line.items]
    return entries


def _without_row_numbers(lines: list[Line]) -> list[Line]:
    firsts = [line.items[0] for line in lines]
    counts_up = any(firsts == [str(start + i) for i in range(len(lines))] for start in (0, 1))
    if len(lines) > 1 and counts_up and all(len(line.items) == 2 for line in lines):
        return [line._replace(items=line.items[1:]) for line in lines]
    return lines
