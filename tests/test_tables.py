"""Attribute tables, class lists and word vectors as people save them."""

import numpy as np
import pytest

from pc_plugins import InputError
from pc_plugins.files.tables import read_class_list, read_class_table, rows_for
from pc_plugins.files.vectors import load_word_vectors

NAMES = ["grizzly_bear", "fox", "Otter"]
TABLE = "class,big,furry,swims\ngrizzly_bear,90.5,80,-1\nfox,2.25,75,0\nOtter,10,60.125,99\n"
VALUES = [[90.5, 80, -1], [2.25, 75, 0], [10, 60.125, 99]]


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "file.csv").write_bytes(text.encode(encoding))
        return tmp_path / "file.csv"

    return write


def attributes(path):
    listed, _, values = read_class_table(path)
    return values[rows_for(NAMES, listed, path, "images")].tolist()


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").replace(".", ",").replace("\n", "\r\n"),
        TABLE.replace(",", " "),
        "\ufeff" + TABLE,
        "Animals, rated in 2024\n\n" + TABLE,
        "Animals;;;\nversion;2;;\n;;;\n" + TABLE.replace(",", ";"),
        TABLE.replace("\n", ",,\n,,,,,\n\n"),
        TABLE.upper().replace("_", " ").replace(",", " , "),
        TABLE.replace("class", ""),
        TABLE.replace("swims", "swims,Remarks").replace("99", "99,checked"),
        TABLE.split("\n", 1)[1],
        '"class","big","furry","swims"\nOtter,10,"60,125",99\n"fox","2,25",75,0\ngrizzly+bear,"90,5",80,−1',
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(TABLE.splitlines())),
    ],
)
def test_a_table_in_any_ordinary_form(file, text):
    assert attributes(file(text)) == VALUES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("75", "n/a"), "line 3, column furry: 'n/a' is not a number"),
        (TABLE.replace(",75", ","), "line 3, column furry: '' is not a number"),
        (TABLE.replace("2.25", '"1,250"'), "decimal points too"),
        ('class,a\ngrizzly_bear,"1,250"\nfox,3\nOtter,4', "decimal comma or a thousands separator"),
        (TABLE + "fox,1,2,3\n", "more than one row is named fox"),
        (TABLE.replace("fox", "wolf"), "no row for fox, and has rows for wolf, which have no images"),
        ("\n\n", "empty"),
    ],
)
def test_a_bad_table_is_named(file, text, message):
    with pytest.raises(InputError, match=message):
        attributes(file(text))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_get_advice(file, encoding):
    with pytest.raises(InputError, match="save it as UTF-8"):
        attributes(file(TABLE.replace("big", "größe") if encoding == "cp1252" else TABLE, encoding))


@pytest.mark.parametrize(
    "text",
    [
        "grizzly_bear\nOtter",
        "\ufeff otter \r\n\r\nGrizzly Bear\r\n",
        "Unseen classes\notter\ngrizzly_bear\n",
        "Held out in 2024\n\notter;;\n;;\ngrizzly_bear;;\n",
        "otter, grizzly_bear",
        '"otter"\n"grizzly_bear"\notter',
    ],
)
def test_a_class_list_in_any_ordinary_form(file, text):
    assert read_class_list(file(text), NAMES) == [0, 2]


@pytest.mark.parametrize("text", ["oter\nfox\n", "fox\noter\n", "Unseen\noter\nfox"])
def test_a_misspelt_class_is_never_taken_for_a_title(file, text):
    with pytest.raises(InputError, match="'oter'"):
        read_class_list(file(text), NAMES)


def test_glove_text(file):
    path = file("3 2\nBig 9 9\nbig 1 2\n\nlong 1 0\nneck 0 1\n")
    np.testing.assert_allclose(load_word_vectors(path, ["BIG", "long_neck"]), [[1, 2], [0.5, 0.5]])
    with pytest.raises(InputError, match="no vector for the attributes furry"):
        load_word_vectors(path, ["big", "furry"])
