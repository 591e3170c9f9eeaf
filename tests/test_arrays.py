"""Array files in the forms in which people save them."""

import argparse
import struct
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from helpers import save_v73

from pc_plugins import InputError
from pc_plugins.files import arrays as arrays_module
from pc_plugins.files.arrays import Lazy, read_arrays, whole
from pc_plugins.files.disk import reading

Z = torch.randn(12, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(12) % 4
NAMES = ["ant", "bee", "cat", "dog"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name):
    with reading(name) as path:
        return read_arrays(path)


def from_pt(content):
    torch.save(content, "a.pt")
    return read("a.pt")


def assert_holds(arrays, expected):
    assert list(arrays.readable) == list(expected)
    for name, values in expected.items():
        assert whole(arrays[name]).tolist() == np.asarray(values).tolist()


def why(arrays, name):
    assert name in arrays
    with pytest.raises(InputError, match=name) as refusal:
        arrays[name]
    return str(refusal.value)


def cells(values):
    column = np.empty((len(values), 1), object)
    for row, value in enumerate(values):
        column[row, 0] = value
    return column


def test_an_unreadable_entry_spoils_only_itself():
    np.savez("a.npz", Scores=Z, args={"rate": 1}, X=Y, x=Y + 1)
    arrays = read("a.npz")
    assert_holds(arrays, {"scores": Z})
    assert "pickled" in why(arrays, "args")
    assert "'X' or 'x'" in why(arrays, "x")
    assert arrays.get("absent") is None


@pytest.mark.parametrize(
    "content",
    [
        Z,
        Z.clone().requires_grad_(),
        torch.nn.Parameter(Z),
        Z.to_sparse(),
        Z.tolist(),
        list(Z),
        list(Z.split(5)),
        list(Z.split(1)),
        Z.numpy(),
        np.asfortranarray(Z.numpy().astype(">f8")),
        list(Z.numpy()),
    ],
)
def test_a_lone_matrix_in_a_pt_file(content):
    assert_holds(from_pt(content), {"scores": Z})


@pytest.mark.parametrize(
    "content",
    [
        (Z, Y),
        [Z, Y],
        (Z, Y.tolist()),
        (Z.tolist(), Y.tolist()),
        (Z.split(4), Y.split(4)),
        [list(Z.split(5)), list(Y.split(5))],
        list(zip(Z.split(5), Y.split(5), strict=True)),
        [[z, y] for z, y in zip(Z.split(4), Y.split(4), strict=True)],
        [(z, y.tolist()) for z, y in zip(Z.split(4), Y.split(4), strict=True)],
        list(zip(Z, Y, strict=True)),
        list(zip(Z, Y.tolist(), strict=True)),
        list(zip(Z.tolist(), Y.tolist(), strict=True)),
        list(zip(Z.numpy(), Y.numpy(), strict=True)),
    ],
)
def test_pairs_and_batches_of_pairs(content):
    assert_holds(from_pt(content), {"item 1": Z, "item 2": Y})


@pytest.mark.parametrize(
    "content",
    [
        [{"logits": z, "labels": y} for z, y in zip(Z.split(4), Y.split(4), strict=True)],
        {"logits": list(Z.split(4)), "labels": list(Y.split(4))},
        defaultdict(list, logits=list(Z), labels=list(Y)),
        {"test": {"logits": Z.numpy(), "labels": list(Y.numpy())}},
    ],
)
def test_dicts_and_batches_of_dicts(content):
    assert_holds(from_pt(content), {"logits": Z, "labels": Y})


def test_a_tuple_of_like_tensors_is_not_joined():
    assert_holds(from_pt((Z, Z + 1)), {"item 1": Z, "item 2": Z + 1})


def test_inner_names_that_clash_are_qualified():
    arrays = from_pt({"val": {"logits": Z}, "test": {"logits": -Z, "labels": Y}, "labels": -Y})
    assert_holds(arrays, {"val.logits": Z, "test.logits": -Z, "test.labels": Y, "labels": -Y})


class Payload:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_objects_beside_the_tensors_are_neither_run_nor_in_the_way():
    unreadable = {"args": argparse.Namespace(out=Path("x")), "payload": Payload(), "model": torch.nn.Linear(2, 2)}
    unreadable |= {"nothing": None, "ragged": [[1], [2, 3]], "mixed": ["a", 1], "by_id": {0: "a"}}
    unreadable |= {"objects": np.array([{}]), "huge": torch.zeros(1).expand(10**7, 10**5)}
    allowed = torch.serialization.get_safe_globals()
    arrays = from_pt({"scores": Z, "names": np.array(NAMES), "pandas": np.array(NAMES, object), **unreadable})
    assert_holds(arrays, {"scores": Z, "names": NAMES, "pandas": NAMES})
    reasons = {name: why(arrays, name) for name in unreadable}
    assert "argparse.Namespace" in reasons["args"]
    assert "past the limit" in reasons["huge"]
    assert not Path("unpickled").exists()
    assert set(torch.serialization.get_safe_globals()) == set(allowed)


def test_an_object_in_torchs_old_format_is_named():
    torch.save({"scores": Z, "args": argparse.Namespace()}, "a.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"argparse\.Namespace"):
        read("a.pt")


def test_matlab_structs_cells_and_sparse_matrices():
    content = {"result": {"scores": scipy.sparse.csc_array(Z.double().numpy()), "names": cells(NAMES)}}
    content |= {"labels": cells(Y.tolist()), "rows": cells(list(Z.numpy())), "mixed": cells(["a", 1])}
    scipy.io.savemat("a.mat", content)
    arrays = read("a.mat")
    assert_holds(arrays, {"scores": Z, "names": NAMES, "labels": Y[:, None], "rows": Z})
    assert "cell array" in why(arrays, "mixed")


def matlab_string(name):
    """A `string` variable as version 5 holds it: an opaque object that points into MATLAB's own store."""

    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    def flags(matlab_class):
        return element(6, struct.pack("<II", matlab_class, 0))

    ids = element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    pointer = element(14, flags(13) + element(5, struct.pack("<ii", 6, 1)) + element(1, b"") + ids)
    return element(14, flags(17) + element(1, name) + element(1, b"MCOS") + element(1, b"string") + pointer)


def test_matlab_strings_in_version_5():
    scipy.io.savemat("a.mat", {"scores": Z.numpy()})
    with Path("a.mat").open("ab") as file:
        file.write(matlab_string(b"class_names") + matlab_string(b"model"))
    arrays = read("a.mat")
    assert_holds(arrays, {"scores": Z})
    assert "cellstr" in why(arrays, "class_names")
    assert "cellstr" in why(arrays, "model")


def test_matlab_version_73():
    save_v73("a.mat", {"result/scores": Z.numpy(), "names": np.array(NAMES), "texts": np.ones(6, "u4")})
    sparse = scipy.sparse.csc_array(Z.double().numpy())
    with h5py.File("a.mat", "r+") as file:
        file["texts"].attrs["MATLAB_class"] = np.bytes_("string")
        group = file.create_group("sparse")
        group.update(data=sparse.data, ir=sparse.indices.astype("u8"), jc=sparse.indptr.astype("u8"))
        group.attrs["MATLAB_sparse"] = 12
        numbers = [file.create_dataset(f"#refs#/{i}", data=[[label]]).ref for i, label in enumerate(Y.tolist())]
        file["labels"] = np.array([numbers], h5py.ref_dtype)
    arrays = read("a.mat")
    assert_holds(arrays, {"labels": Y[:, None], "names": NAMES, "scores": Z, "sparse": Z})
    assert "cellstr" in why(arrays, "texts")


def test_plain_hdf5_is_not_transposed_and_a_large_matrix_stays_on_disk(monkeypatch):
    monkeypatch.setattr(arrays_module, "SMALL", 20)
    with h5py.File("a.h5", "w") as file:
        file.update({"kind": "logits", "names": NAMES, "test/scores": Z.numpy()})
    arrays = read("a.h5")
    assert_holds(arrays, {"kind": "logits", "names": NAMES, "scores": Z})
    assert isinstance(arrays["scores"], Lazy)
    assert arrays["scores"].T[1:3].tolist() == Z.T[1:3].tolist()


@pytest.mark.parametrize("name", ["b.npy", "b.mat", "b.pt", "b.pkl", "b"])
def test_the_content_decides_the_format(name):
    np.savez("a.npz", labels=Y)
    torch.save({"labels": Y}, "a.pt")
    for saved in "a.npz", "a.pt":
        Path(saved).replace(name)
        assert_holds(read(name), {"labels": Y})
