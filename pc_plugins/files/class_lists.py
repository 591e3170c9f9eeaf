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
from pc_plugins.files.names import (
    LABEL_COLUMN,
    column_name,
    counts_the_rows,
    fold,
    is_column_name,
    is_number,
    name_finder,
    numbering,
)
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


def read_class_list(path: PathLike, names: Sequence[str] | None, zero_is_a_class: bool = False) -> np.ndarray:
    """The unseen classes in a file: the names as `names` spells them, or else numbers, which may be ids or a mask."""
    with reading(path) as path:
        if holds_arrays(path):
            key, listed = _lone_array(path)
            _check_title(key)
            if listed.dtype.kind != "U":
                return listed
            lines = [Line(i, text, [text]) for i, text in enumerate(listed.tolist(), 1)]
        else:
            lines = _lines(path, name_finder(names or ()))
        listed = _classes(lines, names or ())
        could_be_a_header = path.suffix.lower() == ".csv" and lines[0].text == "0" and is_number(lines[-1].text)
        if could_be_a_header and len(set(listed)) > 2 and not zero_is_a_class:
            raise InputError("its first line, 0, may be pandas' header or a class: remove it, or say --base 0")
        return listed


def _check_title(title: str) -> None:
    words = re.findall(r"[a-z]+", title.lower())
    if "unseen" not in words and not {"not", "never"} & set(words) and {"seen", "seenclasses", "trainval"} & set(words):
        raise InputError(f"it is headed {title!r}, but it must list the unseen classes")


def read_class_columns(path: PathLike, names: Sequence[str]) -> list[int]:
    """The positions in `names` of the classes that a file lists by name."""
    listed = read_class_list(path, names)
    if listed.dtype.kind != "U":
        raise InputError(f"{path} must list the classes by name, since numbers could count them in several orders")
    return sorted(set(map(list(names).index, listed.tolist())))


def _lone_array(path: Path) -> tuple[str, np.ndarray]:
    arrays = read_arrays(path)
    if len(arrays) != 1:
        raise InputError(f"a list of classes is one array, but it holds {some(arrays) or 'none'}")
    (key,) = arrays
    return key, whole(arrays[key]).ravel()


def read_class_names(path: PathLike) -> list[str]:
    """The names of all classes, in the order of their numbers, as in AwA2's and CUB's lists, or else as they stand."""
    with reading(path) as path:
        if holds_arrays(path):
            return _lone_array(path)[1].astype(str).tolist()
        lines = _lines(path, lambda _: None)
        while len(lines) > 1 and (_is_heading(lines[0]) or _stands_apart(lines)):
            del lines[0]
        if any(re.search(r"[\"']\s*:", line.text) for line in lines):  # a dict of names and numbers
            pairs = re.findall(
                r"[\"']?([^\"'{,]+)[\"']?\s*:\s*[\"']?([^\"',}]+)", ",".join(line.text for line in lines)
            )
            rows = [[cell.strip() for cell in pair] for pair in pairs]
        elif len(lines) == 1 or lines[0].text.startswith(("[", "(", "c(", "array(")):
            return [item for line in lines for item in line.items]
        else:
            rows = _rows(lines)
        columns = list(zip(*rows, strict=False))
        texts = (column for column in columns if sum(map(is_number, column)) <= len(column) / 2)
        names = next(texts, columns[-1])
        orders = (numbering(column) for column in columns if column is not names)
        return [names[row] for row in next(filter(None, orders), range(len(names)))]


def _rows(lines: list[Line]) -> list[list[str]]:
    """The cells of each line. A comma or a space parts them only if it does so in every line, or follows a number."""
    rows = [
        [_unquoted(cell.strip()) for cell in re.split(f'[;\t|{CELL}]|(?<=")[, ](?=")', line.text)] for line in lines
    ]
    if len(rows[-1]) == 1:
        numbered = [_NUMBERED.fullmatch(line.text) for line in lines]
        by_commas = [line.items for line in lines]
        if all(len(items) == len(by_commas[0]) > 1 for items in by_commas) and all("," in line.text for line in lines):
            rows = by_commas
        elif sum(map(bool, numbered)) > len(lines) / 2:
            rows = [
                [match[1], _unquoted(match[2])] if match else row for match, row in zip(numbered, rows, strict=True)
            ]
        else:
            rows = [[_unquoted(cell) for cell in re.split(r",(?=\d+$)", line.text)] for line in lines]
    first = next(i for i, row in enumerate(rows) if len(row) >= min(2, len(rows[-1])))
    for line, row in zip(lines[first:], rows[first:], strict=True):
        if len(row) < min(2, len(rows[first])):
            raise InputError(f"line {line.number} has no number, unlike the others: {line.text!r}")
    return rows[first:]


def _lines(path: Path, find: Callable[[str], int | None]) -> list[Line]:
    lines = []
    for number, line in enumerate(read_lines(path), 1):
        text = _BULLET.sub("", line.strip().strip(f" {_SEPARATORS}"))
        items = _items(text, find)
        if number == 1 and re.fullmatch(r'("")?,"?\w+"?\s*', line) and find(items[0]) is None:
            lines.append(Line(number, "index,id", ["index", "id"]))  # as pandas and R head a vector with its index
        elif items and not text.startswith("# "):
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
    are_usual = [
        is_column_name(word) or fold(word) in ("name", "names", "classes", "x") for word in filter(None, words)
    ]
    return (any(are_usual) and not any(map(is_number, words)) and are_usual[0]) or line.text == "0"


def _stands_apart(lines: list[Line]) -> bool:
    """Whether an empty line follows the first, though none follows the second. One numbered like that is no title."""
    gaps = [below.number - above.number > 1 for above, below in pairwise(lines[:3])]
    is_numbered = all(_NUMBERED.fullmatch(line.text) for line in lines[:2])
    return gaps == [True, False] and not is_numbered


def _classes(lines: list[Line], names: Sequence[str]) -> np.ndarray:
    find = name_finder(names)
    lines = [line for line in lines if "seen" not in map(fold, line.items[1:])]  # a table of classes and their groups
    named = [line for line in lines if any(find(item) is not None and not is_number(item) for item in line.items)]
    numeric = [line for line in lines if all(map(_is_value, line.items))]
    first = (named or numeric or lines or [Line(0, "", [])])[0]
    body = _without_title(lines, first.number, names)
    titles = lines[: len(lines) - len(body)]
    lines = body
    for title in titles:
        _check_title(title.text)
    if named:
        entries = _named_entries(lines, find)
    else:
        entries = [(line, item) for line in _ids(lines, titles) for item in line.items]
    unknown = [(line, item) for line, item in entries if find(item) is None and (named or not _is_value(item))]
    if unknown:
        listed = some(f"{item!r} (line {line.number})" for line, item in unknown)
        known = (
            f"the classes are {some(names)}" if names else "the classes have no names: give them with --classes FILE"
        )
        raise InputError(f"there is no class {listed}; {known}")
    if names and len({find(item) for _, item in entries}) == len(names) and named:
        raise InputError("it lists every class: list only the unseen ones")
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


def _ids(lines: list[Line], titles: list[Line]) -> list[Line]:
    """Of several columns of numbers, the one that is called the class, or the one beside the row numbers."""
    width = len(lines[0].items) if lines else 0
    header = titles[-1].items if titles and len(titles[-1].items) == width else []
    is_printed = any(set(line.text) & set("[](){}") for line in lines)
    if width < 2 or is_printed or any(len(line.items) != width for line in lines) or (len(lines) == 1 and not header):
        return lines
    called_so = [i for i, name in enumerate(header) if name == "id" or LABEL_COLUMN.fullmatch(column_name(name))]
    if not called_so and width == 2 and len(lines) > 1 and counts_the_rows([line.items[0] for line in lines]):
        called_so = [1]
    if len(called_so) != 1:
        raise InputError("it has several columns of numbers: keep only the ids, or name their column class")
    return [line._replace(items=[line.items[called_so[0]]]) for line in lines]
