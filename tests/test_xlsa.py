"""xlsa17 folders that depart from the published ones."""

import shutil

import numpy as np
import pytest
from helpers import report_in, write_xlsa, xlsa_arrays

import pc_plugins
from pc_plugins import InputError, load_xlsa

QUICK = "--out", "out", "--epochs", "2", "--methods", "none,cs"
MAIN, SPLITS = xlsa_arrays()
NAMELESS = {name: value for name, value in SPLITS.items() if name != "allclasses_names"}


def test_a_lone_features_file_is_used_and_several_are_a_question(cli, refused, tmp_path):
    folder = write_xlsa(tmp_path / "data")
    (folder / "res101.mat").rename(folder / "tuned.mat")
    (folder / "._tuned.mat").write_bytes(b"\0")
    assert load_xlsa(folder).features_file.name == "tuned.mat"
    shutil.copy(folder / "tuned.mat", folder / "vit.mat")
    assert "choose from tuned, vit with --features-file" in refused("train", folder, *QUICK)
    assert "vit.mat and att_splits.mat" in cli("train", folder, *QUICK, "--features-file", "vit.mat").out
    shutil.copy(folder / "tuned.mat", folder / "res101.mat")
    assert load_xlsa(folder).features_file.name == "res101.mat"


def test_classes_without_samples_stay_classes(cli, tmp_path):
    att = np.c_[SPLITS["att"], np.eye(5, 2)]
    done = cli("train", write_xlsa(tmp_path / "data", (MAIN, NAMELESS | {"att": att})), *QUICK)
    assert "14 classes of 5 attributes" in done.out
    assert "left out of the means: 12, 13" in done.out
    assert pc_plugins.load_scores("out/scores.npz").seen.tolist()[-3:] == [True, False, False]
    assert report_in("out")["methods"]["cs"]["H"] > 30


@pytest.mark.parametrize("shape", [(12, 12), (14, 12), (14, 20), (14, 14)])
@pytest.mark.parametrize("turned", [False, True])
def test_unit_length_tells_the_classes_where_both_axes_fit(tmp_path, shape, turned):
    att = np.random.default_rng(0).random(shape)
    att /= np.linalg.norm(att, axis=1, keepdims=True)
    folder = write_xlsa(tmp_path / "data", (MAIN, NAMELESS | {"att": att if turned else att.T}))
    np.testing.assert_allclose(load_xlsa(folder).attributes, att, rtol=1e-6)


def test_a_square_att_has_its_classes_as_columns(tmp_path):
    att = np.arange(144.0).reshape(12, 12)
    assert load_xlsa(write_xlsa(tmp_path / "data", (MAIN, SPLITS | {"att": att}))).attributes.tolist() == att.T.tolist()


@pytest.mark.parametrize(
    ("main", "splits", "message"),
    [
        ({"features": MAIN["features"].T}, {"att": np.ones((12, 12))}, "rows or the columns of att"),
        ({"labels": MAIN["labels"] - 1}, {}, "labels holds a 0"),
        ({}, {"att": SPLITS["att"][:, :-1]}, "labels go up to 12"),
        ({}, {"allclasses_names": SPLITS["allclasses_names"][1:]}, "has 11 names"),
        ({}, {"trainval_loc": SPLITS["trainval_loc"][15:]}, "5 samples of test_seen_loc belong to classes that have"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, main, splits, message):
    with pytest.raises(InputError, match=message):
        load_xlsa(write_xlsa(tmp_path / "data", (MAIN | main, SPLITS | splits)))


def test_snu_b36_ex_trains_as_it_is(data, tmp_path):
    report = pc_plugins.train(data / "xlsa17/SNU-B36-EX", tmp_path, methods="none,cs")
    assert any("195 classes of 7 attributes" in note for note in report.notes)
