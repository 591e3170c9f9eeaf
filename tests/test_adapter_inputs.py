"""The scripts get the settings, data and weights that the user asked for. Most tests run on a stand-in and a clone."""

import subprocess
from argparse import Namespace

import numpy as np
import pytest
import scipy.io
from helpers import LOOKALIKES, checkout, report_in, write_xlsa, xlsa_arrays

import pc_plugins

SMALL = {
    "CE-GZSL": "CE_GZSL.py --nepoch 1 --batch_size 64 --nz 8 --embedSize 8 --ngh 8 --ndh 8 --nhF 8 --syn_num 5",
    "tfvaegan": "scripts/run_cub_tfvaegan.py --nepoch 1 --batch_size 135 --syn_num 20 --ndh 8 --critic_iter 1",
}
both = pytest.mark.parametrize("real", [False, True], ids=["lookalike", "real"])
generative = pytest.mark.parametrize("repo", SMALL)


@pytest.fixture
def root(real):
    """Finds a repo's folder. A clone must stay clean."""
    clones = []

    def find(repo):
        if real:
            clones.append(checkout(repo))
        return clones[-1] if real else LOOKALIKES / repo

    yield find
    for clone in set(clones):
        assert not subprocess.run(["git", "status", "--porcelain"], cwd=clone, capture_output=True, check=True).stdout


@pytest.fixture
def ran(cli):
    """The record and the logits of a run that must succeed."""

    def run(*command):
        done = cli(*command)
        h_stayed_zero = "name 'best_acc_seen' is not defined" in done.err  # TF-VAEGAN's last line then fails
        assert done.status == 0 or h_stayed_zero, done.err
        assert "could not be scored" not in done.out
        return report_in("out")["run"], pc_plugins.load_scores("out/scores.npz").logits[:].clone()

    return run


def command(script, *args, **settings):
    pairs = [f"--set={name}={value}" for name, value in ({"device": "cpu"} | settings).items()]
    return "run", "--out=out", "--force", "--methods=none", *pairs, script, *args


def small(root, repo, *args, **settings):
    script, *flags = SMALL[repo].split()
    return command(root(repo) / script, *flags, *args, **settings)


@pytest.fixture
def two_of_each(tmp_path):
    """Both kinds of class embedding and two files of features, without train_loc, val_loc and image_files."""
    main, splits = xlsa_arrays()
    folder = write_xlsa(tmp_path / "TOY")
    scipy.io.savemat(folder / "sent_splits.mat", splits | {"att": np.tile(splits["att"], (2, 1))})
    scipy.io.savemat(folder / "tuned.mat", main | {"features": main["features"][:9]})
    return folder


@both
@generative
def test_the_users_flags_win_over_data_and_data_over_a_launcher(ran, root, repo, two_of_each):
    def used(*flags):
        config = ran(*small(root, repo, *flags, data=two_of_each))[0]["config"]
        return [config[name] for name in ("class_embedding", "attSize", "image_embedding", "resSize")]

    assert used() == ["att", 5, "res101", 16]
    assert used("--class_emb", "sent", "--image_embedding=tuned") == ["sent", 10, "tuned", 9]
    assert any("tuned.mat and sent_splits.mat" in note for note in report_in("out")["notes"])
    (two_of_each / "att_splits.mat").unlink()
    assert used() == ["sent", 10, "res101", 16]


@both
def test_a_folder_without_the_unused_fields_loads_in_python_too(root, real, xlsa):
    options = Namespace(dataroot=str(xlsa.parent), dataset="TOY", image_embedding="res101", class_embedding="att")
    vars(options).update(matdataset=True, preprocessing=True, standardization=False, validation=False)
    with pc_plugins.upstream(root("CE-GZSL"), device="cpu"):
        from util import DATA_LOADER

        data = DATA_LOADER(options)
    assert len(data.train_label) == 135
    assert real or {"train_loc", "val_loc", "image_files"} <= data.fields


@both
@generative
def test_flags_that_cannot_work_are_refused(refused, root, repo, xlsa):
    assert "--attSize is 7" in refused(*small(root, repo, "--attSize=7", data=xlsa))
    assert "given twice" in refused(*small(root, repo, "--manualSeed=1", data=xlsa, seed=2))
    assert "wins over --set data" in refused(*small(root, repo, "--dataset=other", data=xlsa))
    assert "whole number" in refused(*small(root, repo, data=xlsa, seed=-1))


@both
@generative
def test_the_seed_of_the_generative_repos(ran, root, repo, xlsa):
    record, first = ran(*small(root, repo, data=xlsa, seed=1))
    assert record["seed"] == 1
    assert ran(*small(root, repo, "--manualSeed=1", data=xlsa))[1].equal(first)
    assert not ran(*small(root, repo, data=xlsa, seed=2))[1].equal(first)
