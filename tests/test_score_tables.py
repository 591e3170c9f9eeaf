"""Scores in a CSV file or a workbook, and round trips through every format."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import save_xlsx
from hypothesis import example, given, settings
from hypothesis import strategies as st
from test_score_files import CLEAN, NAMES, SAVE, SEEN, P, Y, Z, assert_clean

import pc_plugins
from pc_plugins import InputError, load_scores

ROWS = np.arange(len(Y))
EXTRA = {
    "image_id": ROWS * 7 + 1000,
    "Unnamed: 0": ROWS,
    "path": [f"birds/{i}, cropped.jpg" for i in ROWS],
    "fold": ROWS % 5,
    "shard": ROWS % 5,
    "epoch": np.full(len(Y), 30),
    "pred": Z.argmax(1),
    "guess": Z.argmax(1),
    "predicted_class": np.array(NAMES)[Z.argmax(1)],
    "label_name": np.array(NAMES)[Y],
    "answer": Y,
    "is_seen": SEEN[Y].astype(int),
    "novel": (~SEEN[Y]).astype(int),
    "split": np.where(SEEN[Y], "seen", "unseen"),
    "correct": Z.argmax(1) == Y,
    "confidence": P.max(1),
    "certainty": P.max(1).round(3),
    "best": Z.max(1),
    "loss": -np.log(P[ROWS, Y]),
}


@pytest.fixture
def load(tmp_path):
    (tmp_path / "unseen.txt").write_text("1, 4, 7, 10")

    def run(frame, **options):
        frame.to_csv(tmp_path / "x.csv", **{"index": False} | options)
        return load_scores(tmp_path / "x.csv", unseen=tmp_path / "unseen.txt", base=0)

    return run


def frame(scores=Z, names=NAMES, labels=Y):
    return pd.DataFrame(scores, columns=names).assign(label=labels)


def table(labels=Y):
    rows = [["label", *NAMES], ["seen", *SEEN.astype(int)], *([y, *z] for y, z in zip(labels, Z, strict=True))]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        table(),
        table(np.array(NAMES)[Y]),
        table(Y + 1).replace("seen,1,0,", "Seen,1E+00,FALSE,"),
        "\ufeffsep=;\r\nMy scores;;;\r\n;;;\r\n"
        + table().replace(",", ";").replace(".", ",").replace("\n", "\r\n\r\n"),
        table().upper().replace(",", " \t "),
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(table().splitlines())),
        "".join('"' + line.replace(",", '","') + '"\n' for line in table().splitlines()),
    ],
    ids=["clean", "names", "1-based", "spreadsheet", "tabs", "pandas", "quoted"],
)
def test_csv(tmp_path, text):
    (tmp_path / "x.CSV").write_text(text, newline="")
    assert_clean(load_scores(tmp_path / "x.CSV"))


@pytest.mark.parametrize("label_format", ["%d", "%.18e"])
@pytest.mark.parametrize("header", ["", ",".join([*"abcdefghijkl", "label"])])
def test_what_savetxt_writes(tmp_path, label_format, header):
    np.savetxt(tmp_path / "x.csv", np.c_[Z, Y], ["%.6f"] * 12 + [label_format], ",", header=header)
    (tmp_path / "unseen.txt").write_text("1, 4, 7, 10")
    assert_clean(load_scores(tmp_path / "x.csv", unseen=tmp_path / "unseen.txt"))


@pytest.mark.parametrize("scores", [Z, P], ids=["logits", "probabilities"])
@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("name", EXTRA)
def test_a_column_that_is_no_class_is_left_out(load, name, first, scores):
    extended = frame(scores)
    extended.insert(0 if first else 13, name, scores.max(1) if name == "best" else EXTRA[name])
    assert_clean(load(extended))


def test_all_such_columns_together(load):
    scores = load(frame().assign(**EXTRA), index=True)
    assert_clean(scores)
    assert "without the columns" in scores.notes[0]
    assert scores.ids[1] == "1007"


def test_without_a_header_ids_and_predictions_are_no_labels(load):
    assert_clean(load(frame().assign(pred=Z.argmax(1)), header=False, index=True))
    assert load(frame().assign(label=Z.argmax(1)), header=False).labels is None
    with pytest.raises(InputError, match="add a header"):
        load(frame().assign(fold=ROWS % 5), header=False)


def test_a_column_unlike_the_others_is_asked_about(load):
    with pytest.raises(InputError, match="column p_true does not look like the other scores"):
        load(frame().assign(p_true=P[ROWS, Y]))


def test_a_class_stays_a_class_whatever_its_name_and_without_samples(load):
    names = ["file", "target", *NAMES[2:11], "image"]
    assert_clean(load(frame(names=names)))
    assert load(frame()[Y != 11]).classes == 12
    assert load(frame(np.c_[P, np.zeros(len(Y))], [*NAMES, "never"])).classes == 13


@pytest.mark.parametrize("names", [range(12), range(1, 13), [5 * i for i in range(12)], sorted(range(12), key=str)])
def test_classes_named_by_numbers(tmp_path, names):
    names = np.array(names)
    frame(names=names, labels=names[Y]).to_csv(tmp_path / "x.csv", index=False)
    (tmp_path / "unseen.txt").write_text(str(names[~SEEN].tolist()))
    assert_clean(load_scores(tmp_path / "x.csv", unseen=tmp_path / "unseen.txt"))


def test_a_prefix_before_each_class_name(load):
    assert_clean(load(frame(names=[f"logit_{name}" for name in NAMES], labels=np.array(NAMES)[Y])))


def test_a_shifted_row_is_refused(tmp_path):
    lines = table().splitlines()
    lines[50] = lines[50].replace(".", ",", 1)
    (tmp_path / "x.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match="line 51, column 14"):
        load_scores(tmp_path / "x.csv")


def test_predict_carries_the_ids(cli):
    pc_plugins.save_correction(pc_plugins.fit("pc", CLEAN), "c.safetensors")
    ids = [f"00{i}" for i in ROWS]
    pd.DataFrame(Z).assign(image_id=ids).to_csv("new.csv")
    for out in "top.csv", "corrected.npz":
        assert cli("predict", "new.csv", "--correction", "c.safetensors", "--out", out).status == 0
    assert [row["id"] for row in csv.DictReader(Path("top.csv").read_text().splitlines())] == ids
    assert load_scores("corrected.npz").ids.tolist() == ids


NAME = st.from_regex(r"[A-Za-zéü]{3,6}(, |_| |;|\")[a-z]{2,5}", fullmatch=True).filter(lambda name: name.count("é") < 2)


@pytest.mark.parametrize("form", [*SAVE, "ours.npz", "x.xlsx", ",", ";", "\t"])
@settings(max_examples=20)
@example(names=["AAA;aa", "AAA, aa", "AAA, bo"], samples=11, seed=5, encoding="utf-8")
@given(
    names=st.lists(NAME, min_size=3, max_size=7, unique_by=str.lower),
    samples=st.integers(8, 40),
    seed=st.integers(0, 2**16),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_scores_come_back_from_each_format(tmp_path_factory, form, names, samples, seed, encoding):
    rng = np.random.default_rng(seed)
    logits = (rng.normal(size=(samples, len(names))) * 10.0 ** rng.integers(-1, 3)).astype(np.float32)
    labels = np.r_[0, rng.integers(0, len(names), samples - 1)]
    seen = np.r_[True, False, rng.random(len(names) - 2) < 0.5]
    rows = [["label", *names], ["seen", *seen.astype(int).tolist()]]
    rows += [[names[y], *z] for y, z in zip(labels, logits.tolist(), strict=True)]
    path = tmp_path_factory.mktemp("trip") / (form if "." in form else "x.csv")
    if form in SAVE:
        text = {} if form == "x.safetensors" else {"class_names": np.array(names)}
        SAVE[form](path, {"scores": logits, "labels": labels, "seen": seen, **text})
    elif form == "ours.npz":
        pc_plugins.save_scores(pc_plugins.Scores(logits, labels, seen, class_names=names), path)
    elif form == "x.xlsx":
        save_xlsx(path, scores=rows)
    else:
        with path.open("w", newline="", encoding=encoding) as file:
            csv.writer(file, delimiter=form).writerows(rows)
    scores = load_scores(path)
    assert scores.logits.equal(torch.from_numpy(logits))
    assert (scores.labels.tolist(), scores.seen.tolist()) == (labels.tolist(), seen.tolist())
    assert scores.class_names == (None if form == "x.safetensors" else tuple(names))


@pytest.mark.parametrize("votes", [(10 * P).round(), np.eye(12)[Z.argmax(1)]], ids=["votes", "top class"])
def test_whole_scores_keep_all_their_classes(load, votes):
    scores = load(frame(votes.astype(int), ["scottish_fold", *NAMES[1:]]).assign(photo=ROWS))
    assert (scores.classes, scores.ids[5]) == (12, "5")


@pytest.mark.parametrize("name", ["scottish_fold", "hair_loss", "max_speed", "group", "note"])
def test_a_class_is_not_dropped_for_its_name(load, name):
    assert_clean(load(frame(names=[*NAMES[:-1], name])))


@pytest.mark.parametrize("values", [40 + ROWS / 7, np.full(len(Y), 0.07), np.abs(np.sin(ROWS)) * 3 + 0.1])
def test_a_measurement_beside_the_scores_is_no_class(load, values):
    with pytest.raises(InputError, match="column extra does not look like"):
        load(frame().assign(extra=values))
    assert_clean(load(frame(names=[f"logit_{i}" for i in range(12)]).assign(extra=values)))


def test_a_column_of_groups_must_agree_with_the_list(load):
    with pytest.raises(InputError, match="bird a have training samples"):
        load(frame().assign(split=np.where(SEEN[Y] & (Y > 0), "seen", "unseen")))


def test_a_header_that_only_counts_names_nothing(load):
    assert load(pd.DataFrame(np.c_[ROWS, Z])).class_names is None


@pytest.mark.parametrize(("values", "kind"), [(P.round(1), "probabilities"), ((100 * P).round(), "percentages")])
def test_rounding_does_not_change_the_kind(load, values, kind):
    assert load(frame(values)).kind == kind
