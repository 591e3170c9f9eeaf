"""Attribute tables, class lists and word vectors as people save them."""

import numpy as np
import pytest
import scipy.io
from helpers import save_xlsx

from pc_plugins import InputError, load_class_mix
from pc_plugins.files.class_lists import read_class_list, read_class_names
from pc_plugins.files.tables import read_class_table, rows_for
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
        "".join(f"{7 * i or 'class_id'},{line}\n" for i, line in enumerate(TABLE.splitlines())),
        "".join(f"{line},{i or 'label'},{i % 2 if i else 'is_seen'}\n" for i, line in enumerate(TABLE.splitlines())),
        "".join(f"{f'n0{i}' if i else 'wnid'},{line}\n" for i, line in enumerate(TABLE.splitlines())),
        "".join(f"{f'{i}.0' if i else 'id'},{line}\n" for i, line in enumerate(TABLE.splitlines())),
        '"big" "furry" "swims"\n"grizzly bear" 90.5 80 -1\n"fox" 2.25 75 0\n"Otter" 10 60.125 99\n',
        "   1\tgrizzly+bear\t  90.5  80  -1\n   2\tfox\t 2.25 75   0\n   3\totter\t10 60.125 99\n",
        TABLE.replace("\n", "\r"),
        TABLE.replace("swims", "swims,notes").replace("99", '99,"two\nlines, and ""quotes"""'),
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
        (TABLE.replace("fox", '"fox'), "quote is never closed"),
        ("1.5,2\n3,4.5\n5,6\n", "--classes FILE"),
    ],
)
def test_a_bad_table_is_named(file, text, message):
    with pytest.raises(InputError, match=message):
        attributes(file(text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_encodings_that_excel_writes(file, encoding):
    names, columns, values = read_class_table(file(TABLE.replace("big", "größe").replace("fox", "Rüppell’s"), encoding))
    assert (names[1], columns[0], values.tolist()) == ("Rüppell’s", "größe", VALUES)


def test_a_workbook(tmp_path):
    rows = [["Animals"], [], ["class", "big", "furry", "swims"], *([n, *v] for n, v in zip(NAMES, VALUES, strict=True))]
    assert attributes(save_xlsx(tmp_path / "a.xlsx", about=[["Rated by two people"]], table=rows)) == VALUES
    with pytest.raises(InputError, match="several sheets, old, new"):
        attributes(save_xlsx(tmp_path / "b.xlsx", old=rows, new=rows))
    listed = save_xlsx(tmp_path / "c.xlsx", unseen=[["id", "name"], [3, "otter"], [1, "Grizzly bear"]])
    assert read_class_list(listed, NAMES).tolist() == ["Otter", "grizzly_bear"]


@pytest.mark.parametrize("name", ["m.txt", "m.csv", "m.npy", "turned.npy", "m.mat"])
def test_a_bare_matrix_takes_its_names_from_a_list(tmp_path, name):
    values = np.c_[VALUES, [1, 2, 3.5]]
    np.savetxt(tmp_path / "m.txt", values, "%8.3f")
    np.savetxt(tmp_path / "m.csv", values, delimiter=",")
    np.save(tmp_path / "m.npy", values)
    np.save(tmp_path / "turned.npy", values.T)
    scipy.io.savemat(tmp_path / "m.mat", {"att": values.T})
    with pytest.raises(InputError, match="--classes FILE"):
        attributes(tmp_path / name)
    (tmp_path / "names.txt").write_text("grizzly bear\nfox\notter\n")
    assert read_class_table(tmp_path / name, tmp_path / "names.txt")[2].tolist() == values.tolist()
    (tmp_path / "classes.txt").write_text("     1\tgrizzly+bear\n     2\tfox\n     3\totter\n")
    assert attributes(tmp_path / name) == values.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1 001.Sooty_Tern\n2 deer, red\n",
        "2\tdeer, red\n1\t001.Sooty_Tern\n",
        'class\n001.Sooty_Tern\n"deer, red"\n',
        'id,name\n0,001.Sooty_Tern\n1,"deer, red"\n',
        '"1"\t"001.Sooty_Tern"\tchecked\n"2"\t"deer, red"\t\n',
        "Birds and beasts\n001.Sooty_Tern,1\ndeer, red,2\n",
        "['001.Sooty_Tern', 'deer, red']",
        "001.Sooty_Tern\r\ndeer, red\r\n",
    ],
)
def test_the_names_of_all_classes(file, text):
    assert read_class_names(file(text)) == ["001.Sooty_Tern", "deer, red"]


def test_a_class_mix_with_a_mark_that_may_part_thousands(file):
    for weights in ("1.200", "800", "350"), ("1,200", "800", "350"):
        with pytest.raises(InputError, match=r"line 1.*thousands separator"):
            load_class_mix(file("".join(f"{n};{w}\n" for n, w in zip(NAMES, weights, strict=True))), NAMES)
    assert load_class_mix(file("grizzly_bear,1.200\nfox,0.500\notter,3"), NAMES) == [1.2, 0.5, 3]
    assert load_class_mix(file("grizzly_bear,50%\nfox,12.5%\notter,37.5%"), NAMES) == [0.5, 0.125, 0.375]
    assert load_class_mix(file("class,weight\n2,1\n0,2\n1,3"), ["0", "1", "2"]) == [2, 3, 1]


@pytest.mark.parametrize(
    "text",
    [
        "grizzly_bear\nOtter",
        "\ufeff otter \r\n\r\nGrizzly Bear\r\n",
        "Unseen classes\notter\ngrizzly_bear\n",
        "Held out in 2024\n\notter;;\n;;\ngrizzly_bear;;\n",
        "otter, grizzly_bear",
        '"otter"\n"grizzly_bear"\notter',
        "3 otter\n1 grizzly bear\n",
        "1. otter\n2. grizzly bear\n",
        "- otter\n- grizzly bear\n",
        "     3\totter\n     1\tgrizzly+bear\n",
        "labels_id,labels\n0,otter\n1,grizzly_bear\n",
        ",0\n0,otter\n1,grizzly_bear\n",
        "0\notter\ngrizzly_bear\n",
        "class,split\notter,unseen\nfox,seen\ngrizzly_bear,unseen\n",
        "otter grizzly_bear",
        "['otter', 'grizzly bear']",
        "['otter'\n 'grizzly bear']",
        "[np.str_('otter'), np.str_('grizzly bear')]",
        "array(['otter', 'grizzly bear'], dtype='<U12')",
        "unseen = {'otter', 'grizzly bear'}",
        '[\n  "otter",\n  "grizzly bear"\n]',
        '[1] "otter"        "grizzly bear"',
        'c("otter", "grizzly bear")',
        '"x"\n"1" "otter"\n"2" "grizzly bear"\n',
        '"","x"\n"1","otter"\n"2","grizzly bear"\n',
    ],
)
def test_a_class_list_in_any_ordinary_form(file, text):
    assert set(read_class_list(file(text), NAMES)) == {"grizzly_bear", "Otter"}


@pytest.mark.parametrize(
    "text",
    [
        "4\n11",
        "4, 11",
        "4,11",
        "4 11",
        "4.000000000000000000e+00\n1.100000000000000000e+01\n",
        "# unseen\n4.0\n11.0",
        "[4, 11]",
        "[ 4 11]",
        "tensor([ 4, 11], device='cuda:0')",
        "[np.int64(4), np.int64(11)]",
        "[1]  4 11",
        '"x"\n"1" 4\n"2" 11\n',
        ",0\n0,4\n1,11\n",
        "class_id\n4\n11",
    ],
)
def test_a_list_of_ids_in_any_ordinary_form(file, text):
    assert read_class_list(file(text), None).tolist() == [4, 11]


@pytest.mark.parametrize("text", ["otter\ndeer,_red", "otter\nDeer, red", '"deer, red",otter', "1,otter\n2,deer, red"])
def test_a_name_may_hold_a_comma(file, text):
    assert set(read_class_list(file(text), ["otter", "deer,_red", "deer", "red"])) == {"otter", "deer,_red"}


@pytest.mark.parametrize("text", ["oter\nfox\n", "fox\noter\n", "Unseen\noter\nfox"])
def test_a_misspelt_class_is_never_taken_for_a_title(file, text):
    with pytest.raises(InputError, match="'oter'"):
        read_class_list(file(text), NAMES)


def test_glove_text(file):
    path = file("3 2\nBig 9 9\nbig 1 2\n\nlong 1 0\nneck 0 1\n")
    np.testing.assert_allclose(load_word_vectors(path, ["BIG", "long_neck"]), [[1, 2], [0.5, 0.5]])
    with pytest.raises(InputError, match="no vector for the attributes furry"):
        load_word_vectors(path, ["big", "furry"])


@pytest.mark.parametrize(
    "text",
    [
        "name,images\nfox,30\notter,7\nbear,12\n",
        "name\tseen\nfox\t1\notter\t0\nbear\t1\n",
        "id,name,count\n3,bear,12\n1,fox,30\n2,otter,7\n",
        "name,split\nfox,seen\notter,unseen\nbear,seen\n",
        '{"bear": 2, "fox": 0, "otter": 1}',
        "0\nfox\notter\nbear\n",
    ],
)
def test_only_a_numbering_orders_the_class_names(file, text):
    assert read_class_names(file(text)) == ["fox", "otter", "bear"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0\n1\n4\n7\n", "pandas' header"),
        ("0,1,2\n1,4,7\n", "several columns"),
        ("Seen classes:\nfox\n", "must list the unseen"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(file, text, message):
    with pytest.raises(InputError, match=message):
        read_class_list(file(text), NAMES)


def test_ids_are_no_weights_and_counts_are_no_ids(file):
    assert load_class_mix(file("count,class,class_id\n500,grizzly_bear,1\n30,fox,2\n20,otter,3"), NAMES) == [
        500,
        30,
        20,
    ]
    with pytest.raises(InputError, match="at least one of numbers"):
        load_class_mix(file("1\tgrizzly+bear\n2\tfox\n3\totter\n"), NAMES)
    assert read_class_list(file("class_id,n_images\n4,8\n11,5\n"), None).tolist() == [4, 11]


def test_rows_without_names_follow_their_ids(file, tmp_path):
    (tmp_path / "names.txt").write_text("1 grizzly bear\n2 fox\n3 otter\n")
    table = file("ClassID,a,skin fold\n3,0.5,1\n1,1.5,0\n2,2.5,1\n")
    assert read_class_table(table, tmp_path / "names.txt")[2].tolist() == [[1.5, 0], [2.5, 1], [0.5, 1]]


@pytest.mark.parametrize("text", ["1\tfox\n\n2\totter\n3\tbear\n", "n/a\tfox\n2\totter\n3\tbear\n"])
def test_a_slip_in_a_numbered_list_changes_no_name(tmp_path, text):
    (tmp_path / "classes.txt").write_text(text)
    assert read_class_names(tmp_path / "classes.txt") == ["fox", "otter", "bear"]
