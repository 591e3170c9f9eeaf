"""Matching the names of classes and columns, however they are spelt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

_NUMBER = re.compile(r"[-+−]?([\d.,]*\d[\d.,]*(e[-+]?\d+)?|inf|infinity|nan) ?%?", re.IGNORECASE | re.ASCII)
_SCORE = "(?:logit|score|prob|proba|probability|conf|\\.?pred|p)s?"
SCORE_WORD = re.compile(rf"^{_SCORE} (?=\S)|(?<=\S) {_SCORE}$")
"""What a table of scores puts before or after each class name."""

# The patterns for columns are for names as `column_name` gives them.
LABEL_COLUMN = re.compile(
    r"((true|gt|actual|ground truth|test) )?(label|target|class|y)s?( (id|idx|index|no|name|true|test))?"
    r"|true|truth|gt|ground truth|actual"
)
ID_COLUMN = re.compile(
    r"|#|no\.?|nr|row|unnamed: \d+|(image|img|sample|file)( (name|no))?|path|filename|fname"
    r"|(.* )?(id|idx|index|uid|path)s?"
)
GROUP_COLUMN = re.compile(r"(is )?(seen|unseen|novel)( flag)?|split|group")
OTHER_COLUMN = re.compile(
    r"(cv |k ?)?fold|epoch|seed|batch|(is )?(correct|train|test)|argmax|y ?hat|top ?\d|(n|num) (image|sample)s"
    r"|(y )?pred(icted|iction)?( (label|class|id|idx|index|name))?|(remark|note|comment|description)s?"
)
CONFIDENCE_COLUMN = re.compile(
    r"(max|top ?1|pred|predicted) (conf|confidence|prob|probability|score|logit)|conf|confidence|entropy|loss|nll"
    r"|ood( score)?|logsumexp|true (logit|prob|probability|score)"
)


def fold(name: str) -> str:
    """What is left of a name without its letter case, spacing and word separators."""
    caseless = unicodedata.normalize("NFKC", name).casefold()
    if is_number(caseless):  # -1 is not 1
        return caseless
    return re.sub(r"[\s_+-]+", " ", caseless).strip()


def column_name(cell: str) -> str:
    """A header's cell, folded, with `ClassID` as two words."""
    return fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell))


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def is_column_name(cell: str) -> bool:
    """Whether a cell is what people call a column of labels, of ids or of other things than scores."""
    patterns = LABEL_COLUMN, ID_COLUMN, GROUP_COLUMN, OTHER_COLUMN, CONFIDENCE_COLUMN
    return any(pattern.fullmatch(column_name(cell)) for pattern in patterns)


def counts_the_rows(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2 and so on, or 1, 2, 3."""
    return any(list(cells) == [str(start + i) for i in range(len(cells))] for start in (0, 1))


def numbering(cells: Sequence[str]) -> list[int] | None:
    """If the cells count the rows in some order, the rows in the order of their numbers."""
    if not all(map(str.isdecimal, cells)):
        return None
    rows = sorted(range(len(cells)), key=lambda row: int(cells[row]))
    return rows if counts_the_rows([str(int(cells[row])) for row in rows]) else None


def positions(wanted: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """Where each wanted name stands in `names`: spelt exactly so, or else the only one that is spelt alike."""
    find = name_finder(names)
    return [find(name) for name in wanted]


def name_finder(names: Sequence[str]) -> Callable[[str], int | None]:
    """`positions`, for one name at a time."""
    spellings: list[Callable[[str], str]] = [str, fold, bare]
    lookups = []
    for spell in spellings:
        spelt = [spell(name) for name in names]
        counts = Counter(spelt)
        lookups.append({name: i for i, name in enumerate(spelt) if counts[name] == 1})

    def find(name: str) -> int | None:
        found = (lookup.get(spell(name)) for spell, lookup in zip(spellings, lookups, strict=True))
        return next((position for position in found if position is not None), None)

    return find


def bare(name: str) -> str:
    """A folded name without CUB's `001.` before it, or a word such as `logit`."""
    if is_number(name):
        return name
    undecorated = SCORE_WORD.sub("", re.sub(r"^\d+\. ?(?=\S)", "", fold(name)), count=1)
    return re.sub(r" ?, ?", ",", undecorated)
