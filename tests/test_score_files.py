"""Each form of a score file gives the clean file's result, or a message that names the cause."""

import io
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import torch
from helpers import arrays_of, save_v73, simulated

import pc_plugins
from pc_plugins import InputError, load_scores
from pc_plugins.files import arrays

NAMES = [f"bird {c}" for c in "abcdefghijkl"]
CLEAN = simulated(names=NAMES)
Z, Y, SEEN = arrays_of(CLEAN).values()
P = CLEAN.logits.softmax(1).numpy()
SAVE = {
    "x.npz": lambda path, a: np.savez(path, **a),
    "compressed.npz": lambda path, a: np.savez_compressed(path, **a),
    "v5.mat": lambda path, a: scipy.io.savemat(path, a),
    "v73.mat": save_v73,
    "x.pt": lambda path, a: torch.save(
        {k: v.tolist() if v.dtype.kind == "U" else torch.tensor(v) for k, v in a.items()}, path
    ),
    "x.safetensors": lambda path, a: safetensors.numpy.save_file(
        {k: np.ascontiguousarray(v) for k, v in a.items()}, path
    ),
}
FORMS = {
    "clean": {},
    "log-probabilities": {"scores": np.log(P)},
    "probabilities": {"scores": P},
    "a dropped column": {"scores": P * np.linspace(0.1, 1, len(P))[:, None]},
    "percentages": {"scores": 100 * P},
    "sigmoids": {"scores": 1 / (1 + np.exp(-Z.astype(float)))},
    "another key": {"scores": None, "pred_test": Z},
    "distances under that name": {"scores": None, "distances": 20 - Z},
    "one-hot labels": {"labels": np.eye(12)[Y]},
    "counts alone": {"seen": None, "train_counts": 40 * SEEN},
    "both groups' ids": {"seen": np.flatnonzero(SEEN), "unseen": np.flatnonzero(~SEEN)},
    "classes named by numbers": {"class_names": 7 * np.arange(12), "labels": 7 * Y, "seen": 7 * np.flatnonzero(SEEN)},
    "classes named by numbers in another order": {"class_names": np.arange(12)[::-1].copy(), "labels": 11 - Y},
    "columns of classes named by numbers": {"class_names": np.arange(12)[::-1].copy()},
    "each group apart": {
        "scores": None,
        "labels": None,
        "seen": None,
        "logits_seen": Z[SEEN[Y]],
        "labels_seen": Y[SEEN[Y]],
        "unseen_logits": Z[~SEEN[Y]],
        "unseen_labels": Y[~SEEN[Y]],
    },
    "half": {"scores": Z.astype(np.float16)},
    "classes x samples": {"scores": Z.T},
    "a column of floats": {"labels": Y[:, None].astype(float)},
    "MATLAB's labels and ids": {"labels": Y + 1.0, "seen": np.flatnonzero(SEEN) + 1.0},
    "1-based integers": {"labels": Y + 1},
    "ids": {"seen": np.flatnonzero(SEEN)},
    "a mask of numbers": {"seen": SEEN.astype(float)},
    "names": {
        "labels": np.char.upper(np.array(NAMES)[Y]),
        "class_names": np.array(NAMES),
        "seen": np.array(NAMES)[SEEN],
    },
}


def saved(tmp_path, name="x.npz", **changes):
    SAVE[name](tmp_path / name, {k: v for k, v in (arrays_of(CLEAN) | changes).items() if v is not None})
    return tmp_path / name


def assert_clean(scores):
    found, clean = scores.labels.argsort(stable=True), Y.argsort(stable=True)
    np.testing.assert_allclose(torch.cat(list(scores.blocks())).log_softmax(1)[found], np.log(P)[clean], atol=0.03)
    assert (scores.labels[found].tolist(), scores.seen.tolist()) == (Y[clean].tolist(), SEEN.tolist())


@pytest.mark.parametrize(
    ("name", "form"), [(n, f) for n in SAVE for f in FORMS if (n, f) != ("x.safetensors", "names")]
)
def test_forms(tmp_path, name, form):
    assert_clean(load_scores(saved(tmp_path, name, **FORMS[form])))


@pytest.mark.parametrize("name", SAVE)
@pytest.mark.parametrize("form", ["probabilities", "classes x samples"])
def test_a_large_matrix_stays_on_disk_and_gives_the_same_result(tmp_path, monkeypatch, name, form):
    expected = pc_plugins.compare(path := saved(tmp_path, name, **FORMS[form]), "pc", figures=False).methods["pc"].H
    monkeypatch.setattr(arrays, "SMALL", 1000)
    monkeypatch.setattr("pc_plugins.scores.blocks.BLOCK", 500)
    assert_clean(scores := load_scores(path))
    assert isinstance(scores.logits, torch.Tensor) == (name == "v5.mat")
    assert pytest.approx(expected) == pc_plugins.compare(scores, "pc").methods["pc"].H


def test_labels_in_a_second_file(cli, refused, tmp_path):
    np.savez("pred.npz", pred_test=Z, pred_val=Z[:50])
    np.save("labels.npy", Y)
    Path("unseen.txt").write_text("1\n4\n7\n10\n")
    options = "--key", "pred_test", "--labels", "labels.npy", "--unseen", "unseen.txt"
    assert f"{pc_plugins.compare(CLEAN, 'cs').methods['cs'].H:.2f}" in cli("compare", "pred.npz", *options).out
    assert "is an input" in refused("compare", "pred.npz", *options, "--json", "labels.npy", "--force")

    np.savez("named.npz", scores=Z, seen=SEEN, ids=[f"{i}.jpg" for i in range(360)], class_names=NAMES)
    for text in [
        "\n".join(map(str, Y)),
        "\n".join(f"{y:.18e}" for y in Y),
        " ".join(map(str, Y)),
        str(Y.tolist()),
        "\n".join(NAMES[y] for y in Y),
        "label\n" + "\n".join(NAMES[y] for y in Y),
        ",0\n" + "\n".join(f"{i},{y}" for i, y in enumerate(Y)),
        "\n".join(f"{i + 1} {y + 1}" for i, y in enumerate(Y)),
        "\n".join(f"{i}.jpg {Y[i]}" for i in reversed(range(360))),
        "photo;class\n" + "\n".join(f"{i}.jpg;{NAMES[Y[i]]}" for i in reversed(range(360))),
    ]:
        Path("labels.txt").write_text(text)
        assert_clean(load_scores("named.npz", labels="labels.txt"))
    np.save("other.npy", Y[::-1])
    with pytest.raises(InputError, match="labels of its own"):
        load_scores(saved(tmp_path), labels="other.npy")


def test_the_groups_in_two_files(cli, refused, monkeypatch):
    for name, rows in ("seen", SEEN[Y]), ("unseen", ~SEEN[Y]):
        np.savez(f"test_{name}.npz", scores=Z[rows], labels=Y[rows])
        np.savez(f"own_{name}.npz", scores=Z[rows], labels=np.unique(Y[rows], return_inverse=True)[1])
        np.savez(f"mask_{name}.npz", scores=Z[rows], labels=Y[rows], seen=SEEN)
    assert cli("compare", "test_seen.npz", "test_unseen.npz", "--join").status == 0
    assert "--join" in refused("compare", "mask_seen.npz", "mask_unseen.npz")
    assert "numbered apart" in refused("compare", "own_seen.npz", "own_unseen.npz", "--join")
    assert "given twice" in refused("compare", "mask_seen.npz", "mask_seen.npz", "--join")
    monkeypatch.setattr(arrays, "SMALL", 1000)
    monkeypatch.setattr("pc_plugins.scores.blocks.BLOCK", 500)
    assert_clean(load_scores(["test_seen.npz", "test_unseen.npz"]))


def test_a_tuple_and_a_list_of_batches(tmp_path):
    (tmp_path / "unseen.txt").write_text("1 4 7 10")
    batches = list(zip(CLEAN.logits.split(50), CLEAN.labels.split(50), strict=True))
    for content in (CLEAN.logits, CLEAN.labels), [CLEAN.labels, CLEAN.logits], batches:
        torch.save(content, tmp_path / "x.pt")
        assert_clean(load_scores(tmp_path / "x.pt", unseen=tmp_path / "unseen.txt"))
    torch.save((CLEAN.logits, CLEAN.logits.argmax(1), CLEAN.labels), tmp_path / "x.pt")
    with pytest.raises(InputError, match="could be the labels"):
        load_scores(tmp_path / "x.pt", unseen=tmp_path / "unseen.txt")
    assert_clean(load_scores(tmp_path / "x.pt", unseen=tmp_path / "unseen.txt", labels="item 3"))


def test_a_list_of_unseen_classes_must_agree_with_the_file(refused, tmp_path):
    Path("unseen.txt").write_text("bird a\nbird b\n")
    path = saved(tmp_path, class_names=np.array(NAMES))
    assert "bird a have training samples according to seen" in refused("compare", path, "--unseen", "unseen.txt")
    Path("unseen.txt").write_text("2 5 8 11")
    assert_clean(load_scores(path, unseen="unseen.txt"))


def test_ids_from_1_beside_labels_from_0_are_questioned(cli, refused, tmp_path):
    path = saved(tmp_path, seen=None, scores=Z + 3 * SEEN)
    Path("unseen.txt").write_text("2 5 8 11")
    assert "seem to count from 1" in refused("compare", path, "--unseen", "unseen.txt")
    assert cli("compare", path, "--unseen", "unseen.txt", "--base", "0", "--methods", "cs").status == 0


def test_our_own_files_keep_labels_as_columns(tmp_path):
    names = [str(number) for number in reversed(range(12))]
    pc_plugins.save_scores(simulated(names=names), tmp_path / "x.npz")
    assert_clean(load_scores(tmp_path / "x.npz"))


@pytest.mark.parametrize("kind", ["distances", "sigmoids"])
def test_a_correction_remembers_the_kind_of_its_scores(cli, refused, tmp_path, kind):
    values = {"distances": 20 - Z, "sigmoids": 1 / (1 + np.exp(-Z.astype(float)))}[kind]
    cli("fit", saved(tmp_path, scores=values), "--kind", kind, "--method", "pc", "--out", "c.safetensors")
    correction = pc_plugins.load_correction("c.safetensors")
    np.save("one.npy", values[:1])
    if kind == "distances":
        assert "--kind distances" in refused("predict", "one.npy", "--correction", "c.safetensors", "--out", "x.csv")
    new = load_scores("one.npy", like=correction, kind=kind if kind == "distances" else None)
    assert new.logits.log_softmax(1).allclose(CLEAN.logits[:1].log_softmax(1), atol=1e-3)

    model = torch.nn.Identity().eval()
    with pytest.raises(pc_plugins.PatchError, match=f'kind="{kind}"'), pc_plugins.patch(model, correction):
        model(torch.tensor(values))
    with pc_plugins.patch(model, correction, kind=kind):
        corrected = model(torch.tensor(values))
    best = corrected.argmin(1) if kind == "distances" else corrected.argmax(1)
    assert best.equal(correction(CLEAN.logits).argmax(1))


@pytest.mark.parametrize(
    "form", [lambda p: p.astype(np.float16), lambda p: p.round(3), lambda p: torch.tensor(p.round(3)).log().numpy()]
)
def test_probabilities_with_exact_zeros_work(tmp_path, form):
    found, clean = (
        pc_plugins.compare(x, "none,cs,pc,refine").methods for x in (saved(tmp_path, scores=form(P)), CLEAN)
    )
    assert pytest.approx(clean["none"].H, abs=1) == found["none"].H
    assert found["refine"].H > found["cs"].H > found["none"].H


def test_the_report_says_how_the_file_was_read(cli, tmp_path):
    out = cli("compare", saved(tmp_path, "v5.mat", scores=P.T, labels=Y + 1), "--methods", "cs").out
    assert "v5.mat was read as probabilities, stored as classes x samples, labels counted from 1." in out


def test_where_two_readings_are_possible_the_message_names_both(cli, refused, tmp_path):
    middle = (Y > 0) & (Y < 11)
    path = saved(tmp_path, "v5.mat", scores=Z[middle], labels=Y[middle])
    assert "--base 0 or --base 1" in refused("compare", path)
    assert cli("compare", path, "--base", "0").status == 0
    assert load_scores(saved(tmp_path, scores=Z[middle], labels=Y[middle])).labels.min() == 1, "the documented format"
    assert "say --base 1" in refused("compare", saved(tmp_path, scores=Z[middle], labels=Y[middle] + 1))
    assert "--layout rows or --layout columns" in refused(
        "compare", path := saved(tmp_path, scores=Z[:12].T, labels=Y[:12])
    )
    assert load_scores(path, layout="columns").logits.equal(CLEAN.logits[:12])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scores": np.where(np.arange(360)[:, None] == 17, np.nan, Z)}, "NaN, first in row 17"),
        ({"scores": np.where(Z > 9, np.inf, Z)}, "infinite"),
        ({"scores": Z[:, 0]}, "matrix"),
        ({"scores": Z[:0], "labels": Y[:0]}, "shape"),
        ({"scores": None}, "no array named scores"),
        ({"labels": Y[:-1]}, "360 samples, but there are 359 labels"),
        ({"labels": np.r_[Y[:-1], 12]}, "label 12 is out of range"),
        ({"labels": np.r_[Y[:-1], -1]}, "label -1 is out of range"),
        ({"labels": np.r_[Y[:-1], 2.5]}, "label 2.5"),
        ({"labels": None}, "has no labels"),
        ({"labels": Y * 0}, "0 samples of unseen classes"),
        ({"seen": np.ones(12, bool)}, "no unseen class"),
        ({"seen": SEEN[:-1]}, "seen has 11 entries"),
        ({"seen": None}, "which classes are seen"),
        ({"class_names": np.array(NAMES[:3])}, "class_names has 3 entries"),
        ({"class_names": np.array(NAMES, dtype=object)}, "pickled"),
        ({"unseen": np.array([0, 1, 4, 7, 10])}, "classes 0 have training samples according to seen"),
        ({"train_counts": np.full(12, 5)}, "1, 4, 7, 10 have training samples according to train_counts"),
        ({"scores": None, "a": Z, "b": Z}, "--key NAME"),
        ({"kind": np.array("probabilities")}, "negative"),
        ({"format": np.array(2), "kind": np.array("logits")}, "format 2"),
    ],
)
def test_bad_input_gets_one_message(refused, tmp_path, changes, message):
    assert message in refused("compare", saved(tmp_path, **changes))


def test_a_missing_file_and_a_folder(refused):
    assert "absent.npz: no such file" in refused("compare", "absent.npz")
    assert "folder" in refused("compare", ".")


@pytest.mark.parametrize("name", SAVE)
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file(refused, tmp_path, name, kept):
    content = (path := saved(tmp_path, name)).read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    assert "truncated" in refused("compare", path)


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_a_pickle_is_never_run(refused, tmp_path):
    torch.save({"scores": Payload()}, "a.pt")
    np.savez("b.npz", scores=np.array([Payload()]))
    Path("c.npz").write_bytes(pickle.dumps(Payload()))
    assert all("pickled" in refused("compare", name) for name in ("a.pt", "b.npz"))
    assert "is a pickle" in refused("compare", "c.npz")
    assert not Path("unpickled").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
def test_a_shape_past_the_limit_is_refused_under_a_memory_cap(tmp_path):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (10**7, 10**5)}
    )
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("scores.npy", header.getvalue())
    command = f"ulimit -d 2000000; exec {sys.executable} -m pc_plugins compare {tmp_path / 'huge.npz'}"
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    assert done.returncode == 2
    assert "past the limit" in done.stderr


def test_an_interrupted_write_destroys_nothing(tmp_path, monkeypatch):
    pc_plugins.save_scores(CLEAN, path := tmp_path / "x.npz")
    with pytest.raises(InputError, match="exists"):
        pc_plugins.save_scores(CLEAN, path)

    def interrupted(file, **_):
        file.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        pc_plugins.save_scores(simulated(seed=1), path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert_clean(load_scores(path))


def test_fit_then_predict(cli, refused, tmp_path):
    names = np.array(["=SUM(A1)", *NAMES[1:]])
    assert cli("fit", saved(tmp_path, class_names=names), "--method", "refine", "--out", "c.safetensors").status == 0
    np.save("new.npy", P.T)
    for out in "top.csv", "corrected.npz":
        assert cli("predict", "new.npy", "--correction", "c.safetensors", "--out", out, "--top", "2").status == 0
    expected = pc_plugins.fit("refine", CLEAN)(CLEAN.logits).argmax(1)
    assert load_scores("corrected.npz").logits.argmax(1).equal(expected)
    top = [line.split(",")[1] for line in Path("top.csv").read_text().splitlines()[1:]]
    assert top == [["'=SUM(A1)", *NAMES[1:]][column] for column in expected]
    again = "--correction", "c.safetensors", "--out", "other.csv"
    assert "other classes" in refused("predict", saved(tmp_path, seen=~SEEN), *again)
    assert "other classes" in refused("predict", saved(tmp_path, class_names=names[::-1]), *again)
    assert "not a correction file" in refused(
        "predict", "new.npy", "--correction", saved(tmp_path, "x.safetensors"), "--out", "y.csv"
    )


def test_fit_without_labels_to_an_expected_mix(cli, tmp_path):
    Path("mix.csv").write_text(
        "Class;Share\n" + "".join(f"{name};{i + 1},5\n" for i, name in reversed(list(enumerate(NAMES))))
    )
    path = saved(tmp_path, labels=None, class_names=np.array(NAMES))
    assert cli("fit", path, "--method", "match", "--target", "mix.csv", "--out", "c.safetensors").status == 0
    expected = pc_plugins.fit("match", CLEAN.unlabelled(), target=np.arange(12) + 1.5)
    assert pc_plugins.load_correction("c.safetensors").bias.allclose(expected.bias)
