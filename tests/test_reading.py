"""A sound file is never called damaged."""

import bz2
import errno
import gzip
import io
import pickle
import shutil
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch

import pc_plugins
from pc_plugins import InputError
from pc_plugins.files.arrays import read_arrays
from pc_plugins.files.disk import reading

pytestmark = pytest.mark.usefixtures("cli")  # for its empty folder


def refusal(name, read=read_arrays):
    with pytest.raises(InputError, match=name) as raised, reading(name) as path:
        read(path)
    return str(raised.value)


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, "1")
    return content.getvalue()


@pytest.mark.parametrize("name", ["a.mat", "a.npz", "a.pt", "a.csv"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"/annex/objects/MD5E-s9--00.mat\n", "git annex get"),
        (b"\n<!DOCTYPE html>\n<html><title>Virus scan warning</title>", "HTML page"),
        (b"# Created by Octave 8.4.0\n# name: x\n", "save -v7"),
        (pickle.dumps([1]), "is a pickle"),
        (zlib.compress(pickle.dumps([1]), 3), "is a pickle"),
        (gzip.compress(b"1,2", mtime=0), "gzip"),
        (bz2.compress(b"1,2"), "bzip2"),
        (zipped("scores.csv"), "(zip): unpack"),
        (zipped("model/data.pkl", "model/constants.pkl"), "TorchScript"),
        (b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_no_reader_takes_is_named_before_it_is_read(name, content, message):
    Path(name).write_bytes(content)
    said = refusal(name, Path.read_bytes)
    assert message in said
    assert "damaged" not in said


@pytest.mark.parametrize("text", ["x^2,y\n1,2\n", "PAR1,PAR2\n", "MATLAB,R\n", "€,$\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_text_is_not_taken_for_something_else(text, encoding):
    Path("a.csv").write_text(text, encoding)
    with reading("a.csv") as path:
        assert path.read_text(encoding) == text


def test_links_archives_and_wrong_endings():
    Path("annexed.mat").symlink_to("../.git/annex/objects/a/b")
    assert "git annex get" in refusal("annexed.mat")
    Path("moved.mat").symlink_to("gone.mat")
    assert "broken link: gone.mat" in refusal("moved.mat")
    np.savetxt("text.mat", np.eye(2))
    assert "is text" in refusal("text.mat")
    shutil.make_archive("all", "tar", base_dir="text.mat")
    assert "(tar)" in refusal("all.tar")
    Path("old.pkl").write_bytes(pickle.dumps([1], 0))
    assert "is a pickle" in refusal("old.pkl")

    np.save("a.npy", np.eye(2))
    assert "is a NumPy array, but text" in refusal("a.npy", Path.read_text)
    shutil.copy("a.npy", "b.csv")
    assert "rename it to b.npy" in refusal("b.csv", Path.read_text)
    Path("noise.csv").write_bytes(b"\x81\0\xff")
    assert "is not text in UTF-8, UTF-16 or Windows-1252" in refusal("noise.csv", Path.read_text)
    assert "not a correction file" in refusal("a.npy", pc_plugins.load_correction)
    assert "not a checkpoint" in refusal("a.npy", pc_plugins.load_checkpoint)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MemoryError(), "out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "out of memory"),
        (PermissionError(errno.EACCES, "Permission denied"), "cannot be read: Permission denied"),
    ],
)
def test_a_fault_of_the_machine_is_not_blamed_on_the_file(error, message):
    def fail(path):
        raise error

    np.save("a.npy", np.eye(2))
    assert message in refusal("a.npy", fail)


@pytest.mark.parametrize("kept", [0.02, 0.3, 0.9, 0.99])
def test_a_truncated_file_is_called_so(kept):
    content = {"scores": np.random.default_rng(0).random((30, 9))}
    np.save("a.npy", content["scores"])
    np.savez("a.npz", **content)
    scipy.io.savemat("a.mat", content)
    scipy.io.savemat("b.mat", content, do_compression=True)
    torch.save(torch.rand(30, 9), "a.pt")
    for path in Path().iterdir():
        whole = path.read_bytes()
        path.write_bytes(whole[: int(kept * len(whole))])
        assert "truncated" in refusal(path.name, lambda path: read_arrays(path)["scores"])
