"""Matching the names of classes and columns, however they are spelt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

_NUMBER = re.compile(r"[-+−]?([\d.,]*\d[\d.,]*(e[-+]?\d+)?|inf|infinity|nan) ?%?", re.IGNORECASE | re.ASCII)
_DECORATION = re.compile(r"^(\d+\.|(logit|score|prob|proba|probability|p)s? )\s*(?=\S)")
"""CUB's `001.` before a name, or what a table of scores puts before each."""

LABEL_COLUMN = re.compile(
    r"((true|gt|actual|ground truth|test) )?(label|target|class|y)s?( (id|idx|index|name|true|test))?"
    r"|true|truth|gt|ground truth|actual"
)
ID_COLUMN = re.compile(r"|#|no\.?|nr|row|image|img|sample|unnamed: \d+|(.* )?(id|idx|index|uid|path|file|filename)s?")
"""Like the other patterns for columns, it is for a name that has been folded."""
OTHER_COLUMN = re.compile(
    r"(.* )?(fold|split|group|epoch|seed|batch|correct|seen|unseen|pred|predicted|prediction|argmax|conf|confidence"
    r"|entropy|loss|remark|note|comment|description)s?|(pred|predicted|prediction|max|top ?\d) .*|y ?hat|top ?\d"
)


def fold(name: str) -> str:
    """What is left of a name without its letter case, spacing and word separators."""
    caseless = unicodedata.normalize("NFKC", name).casefold()
    if is_number(caseless):  # -1 is not 1
        return caseless
    return re.sub(r"[\s_+-]+", " ", caseless).strip()


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def is_column_name(cell: str) -> bool:
    """Whether a cell is what people call a column of labels, of ids or of other things than scores."""
    return any(pattern.fullmatch(fold(cell)) for pattern in (LABEL_COLUMN, ID_COLUMN, OTHER_COLUMN))


def positions(wanted: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """Where each wanted name stands in `names`: spelt exactly so, or else the only one that is spelt alike."""
    find = name_finder(names)
    return [find(name) for name in wanted]


def name_finder(names: Sequence[str]) -> Callable[[str], int | None]:
    """`positions`, for one name at a time."""
    spellings: list[Callable[[str], str]] = [str, fold, _bare]
    lookups = []
    for spell in spellings:
        spelt = [spell(name) for name in names]
        counts = Counter(spelt)
        lookups.append({name: i for i, name in enumerate(spelt) if counts[name] == 1})

    def find(name: str) -> int | None:
        found = (lookup.get(spell(name)) for spell, lookup in zip(spellings, lookups, strict=True))
        return next((position for position in found if position is not None), None)

    return find


def _bare(name: str) -> str:
    if is_number(name):
        return name
    return re.sub(r" ?, ?", ",", _DECORATION.sub("", fold(name)))
