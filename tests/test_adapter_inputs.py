"""The scripts get the settings, data and weights that the user asked for. Most tests run on a stand-in and a clone."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from argparse import Namespace
from pathlib import Path

import h5py
import huggingface_hub
import numpy as np
import pytest
import scipy.io
import torch
import torchvision
from helpers import LOOKALIKES, checkout, printed, report_in, us, write_xlsa, xlsa_arrays
from test_distributed import torchrun

import pc_plugins
from pc_plugins.adapters._psvma_weights import AUTHORS_VIT, OTHER_VIT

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
    (two_of_each / "res101.mat").unlink()
    assert used() == ["sent", 10, "tuned", 9]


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
def test_flags_that_cannot_work_are_refused(refused, real, root, repo, xlsa):
    assert "--attSize is 7" in refused(*small(root, repo, "--attSize=7", data=xlsa))
    if real and repo == "CE-GZSL":
        assert "--nclass_seen is 5" in refused(*small(root, repo, "--nclass_seen=5", data=xlsa))
    assert "given twice" in refused(*small(root, repo, "--manualSeed=1", data=xlsa, seed=2))
    assert "wins over --set data" in refused(*small(root, repo, "--dataset=other", data=xlsa))
    assert "whole number" in refused(*small(root, repo, data=xlsa, seed=-1))


@both
@generative
def test_a_link_to_the_data_keeps_its_name(ran, root, repo, xlsa, tmp_path):
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/CUB").symlink_to(xlsa)
    config = ran(*small(root, repo, "--dataset=CUB", data="linked/CUB"))[0]["config"]
    assert Path(config["dataroot"], config["dataset"]).samefile(xlsa)


@pytest.mark.parametrize("real", [True])
def test_false_is_false_for_a_flag_of_type_bool(ran, root, xlsa):
    assert ran(*small(root, "CE-GZSL", data=xlsa, preprocessing="false"))[0]["config"]["preprocessing"] is False


@both
@generative
def test_the_seed_of_the_generative_repos(ran, root, repo, xlsa):
    record, first = ran(*small(root, repo, data=xlsa, seed=1))
    assert record["seed"] == 1
    assert ran(*small(root, repo, "--manualSeed=1", data=xlsa))[1].equal(first)
    assert not ran(*small(root, repo, data=xlsa, seed=2))[1].equal(first)


@pytest.fixture
def transzero(root, image_folder, real):
    short = {"data": image_folder, "epochs": 1} | ({"batch_size": 12} if real else {})
    return lambda **settings: command(root("TransZero") / "train_cub.py", **short | settings)


@both
def test_transzeros_settings(ran, refused, transzero):
    record, first = ran(*transzero(seed=1, lambda_reg="5e-5", config="wandb_config/cub_gzsl.yaml"))
    assert (record["seed"], record["config"]["lambda_reg"], record["config"]["num_class"]) == (1, 5e-5, 6)
    assert ran(*transzero(random_seed=1, lambda_reg="0.00005"))[1].equal(first)
    assert not ran(*transzero(seed=2, lambda_reg="5e-5"))[1].equal(first)
    assert "is a number" in refused(*transzero(lambda_reg="small"))
    assert "differ" in refused(*transzero(seed=1, random_seed=2))


@both
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_feature_maps_on_disk_give_the_same_bits(ran, transzero, image_folder, compression):
    (source,) = image_folder.glob("*.hdf5")
    with h5py.File(source) as old, h5py.File(source.name, "w") as new:
        for name in old:
            new.create_dataset(name, data=old[name], compression=compression if name == "feature_map" else None)
        size = old["feature_map"].nbytes

    def run(maps):
        tracemalloc.start()  # it sees NumPy's arrays
        try:
            test = ran(*transzero(data=source.name, maps=maps))[1]
            return test, pc_plugins.load_scores("out/train_scores.npz").logits[:], tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    ran(*transzero())  # imports are no part of the peak
    in_memory, on_disk = run("memory"), run("disk")
    assert on_disk[0].equal(in_memory[0])
    assert on_disk[1].equal(in_memory[1])
    assert on_disk[2] < size < in_memory[2]


@pytest.fixture
def published(root, real, image_folder, monkeypatch):
    """The test branch, a checkpoint in the published layout, and a small network in the ResNet-101's place."""

    def resnet101(weights=None):
        if weights:
            raise OSError("there is no network")
        layers = torch.nn.AdaptiveAvgPool2d(14), torch.nn.Conv2d(3, 2048, 1), torch.nn.Identity(), torch.nn.Identity()
        return torch.nn.Sequential(*layers)

    monkeypatch.setattr(torchvision.models, "resnet101", resnet101)
    torch.manual_seed(0)
    folder = pc_plugins.load_xlsa(image_folder)
    state = {"att": folder.attributes, "mask_bias": 1.0 - 2 * folder.seen[None], "weight_ce": torch.eye(6)}
    state |= {"V": torch.randn(3, 8), "W_1": torch.randn(8, 2048)}
    if real:
        config = json.loads((root("TransZero-test") / "config/CUB_GZSL.json").read_text())
        config = type("Config", (), config | {"num_class": 6, "tf_aux_embed": True})
        with pc_plugins.upstream(root("TransZero"), device="cpu"):
            from model import TransZero

            classes = folder.seen.nonzero()[:, 0], (~folder.seen).nonzero()[:, 0]
            state = TransZero(config, folder.attributes, torch.randn(3, 300), *classes).state_dict()
    backbone = resnet101().state_dict()

    def make(state=state, config="config/CUB_GZSL.json", **settings):
        torch.save(state, "published.pth")
        torch.save(backbone, "resnet.pth")
        usual = {"data": image_folder, "checkpoint": "published.pth", "resnet": "resnet.pth", "num_workers": 0}
        settings = {name: value for name, value in (usual | settings).items() if value is not None}
        return command(root("TransZero-test") / "test.py", f"--config={config}", img_size=32, **settings)

    return make, state


@both
def test_transzeros_published_checkpoints(ran, published):
    make, state = published
    record, logits = ran(*make())
    assert (record["adapter"], record["checkpoint"], record["resnet"]) == (
        "transzero-test",
        "published.pth",
        "resnet.pth",
    )
    assert "as shipped" in report_in("out")["asides"]
    shutil.copy("out/weights.safetensors", "kept.safetensors")
    assert ran(*make(checkpoint="kept.safetensors", resnet=None))[1].equal(logits)
    assert ran(*make({f"module.{key}": value for key, value in state.items()}))[1].equal(logits)
    assert ran(*make(state | {"W_9": torch.zeros(1)}, unused="W_9"))[1].equal(logits)


@pytest.mark.parametrize("real", [True])
def test_kept_transzero_weights_need_the_settings_of_their_run(ran, refused, published):
    make, _ = published
    logits = ran(*make(tf_heads=4))[1]
    shutil.move("out", "first")
    kept = {"checkpoint": "first/weights.safetensors", "resnet": None}
    assert "needs --set tf_heads=4" in refused(*make(**kept))
    assert ran(*make(tf_heads=4, **kept))[1].equal(logits)


@both
def test_a_transzero_checkpoint_loads_whole_or_is_refused(refused, published):
    make, state = published
    assert "it lacks W_1" in refused(*make({key: value for key, value in state.items() if key != "W_1"}))
    assert "no place for W_9" in refused(*make(state | {"W_9": torch.zeros(1)}))
    assert "att ([2], not [6, 3])" in refused(*make(state | {"att": torch.zeros(2)}))
    assert "other classes" in refused(*make(state | {"mask_bias": -state["mask_bias"]}))
    assert "no state dict" in refused(*make([1, 2]))
    assert "it lacks 1.weight" in refused(*make(resnet="published.pth"))
    assert "--set resnet=FILE" in refused(*make(resnet=None))
    assert "_GZSL.json" in refused(*make(zsl_task="CZSL"))
    assert "trains nothing" in refused(*make(seed=1))


@pytest.mark.parametrize("real", [True])
def test_the_test_branch_reads_its_own_lists(ran, refused, published, image_folder):
    make, _ = published
    logits = ran(*make())[1]
    folder = pc_plugins.load_xlsa(image_folder)
    images = Path(folder.image_files[0]).parents[1]
    splits = scipy.io.loadmat(image_folder / "att_splits.mat")
    lists = {name: value.ravel() - 1 for name, value in splits.items() if name.endswith("_loc")}
    lists |= {"image_files": [os.path.relpath(x, images) for x in folder.image_files], "labels": folder.labels.numpy()}
    lists |= {"seenclasses": folder.seen.nonzero()[:, 0], "unseenclasses": (~folder.seen).nonzero()[:, 0]}
    Path("lists.pkl").write_bytes(pickle.dumps(lists))
    own = {"data": None, "pkl_path": "lists.pkl", "num_class": 6, "num_attribute": 3}
    assert ran(*make(images=images, **own))[1].equal(logits)
    assert "--set images=DIR" in refused(*make(**own))


SMALL_PSVMA = """
import dataclasses, multiprocessing, os
from pc_plugins import hookimpl
from pc_plugins.adapters import psvma

START = os.environ.get("START")
if START:
    multiprocessing.set_start_method(START, force=True)

def small(launch):
    def vit(init, *args, **kwargs):
        init(*args, **kwargs | {"depth": 2})

    def loader(init, *args, num_workers=0, **kwargs):
        init(*args, num_workers=min(num_workers, int(bool(START))), **kwargs)

    launch.sites.wrap("torch.utils.data:DataLoader.__init__", loader)
    if (launch.root / "framework.png").exists():
        launch.sites.wrap("models.modeling.backbone_vit.vit_model:VisionTransformer.__init__", vit)

@hookimpl
def pc_adapters():
    (adapter,) = psvma.pc_adapters()
    return [dataclasses.replace(adapter, name="small", shims=[*adapter.shims, small])]
"""


@pytest.fixture
def psvma(root, real, image_folder, tmp_path):
    """The real model gets an untrained ViT of two blocks, at most one loader worker, and two images of a class."""
    state = {"head.weight": torch.zeros(1)}
    data = shutil.copytree(image_folder, tmp_path / "data", ignore=shutil.ignore_patterns("*.hdf5"))
    if real:
        import timm

        state = timm.create_model("vit_base_patch16_224", depth=2).state_dict()
        labels = pc_plugins.load_xlsa(data).labels.numpy()
        splits = {key: value for key, value in scipy.io.loadmat(data / "att_splits.mat").items() if key[0] != "_"}
        for name in "trainval_loc", "test_seen_loc", "test_unseen_loc":
            of = labels[splits[name].ravel() - 1]
            splits[name] = np.concatenate([splits[name][of == label][:2] for label in np.unique(of)])
        scipy.io.savemat(data / "att_splits.mat", splits)
    torch.save(state, tmp_path / "vit.pth")
    (tmp_path / "small.py").write_text(SMALL_PSVMA)
    short = {"SOLVER.MAX_EPOCH": 1, "DATALOADER.N_BATCH": 2, "DATASETS.WAYS": 1, "DATASETS.SHOTS": 2} if real else {}

    def make(script, *args, **settings):
        settings = {"data": data, "vit": "vit.pth", "TEST.GAMMA": 0} | short | settings
        run, *rest = command(root("PSVMA") / script, *args, **{k: v for k, v in settings.items() if v is not None})
        return run, "--plugin=small.py", *rest

    yield make
    for file in [*tmp_path.rglob("*.pth"), *tmp_path.rglob("*.safetensors")]:
        file.unlink()


@both
def test_a_psvma_checkpoint_loads_whole_or_is_refused(ran, refused, psvma):
    logits = ran(*psvma("train.py"))[1]
    state = pc_plugins.load_weights("out/weights.safetensors")["model"]
    torch.save({"model": {f"module.{key}": value for key, value in state.items()}}, "ranks.pth")
    assert ran(*psvma("test.py", checkpoint="ranks.pth"))[1].sort(0).values.allclose(logits.sort(0).values, atol=1e-5)
    key, value = state.popitem()
    torch.save({"model": state | {"other": value}}, "partial.pth")
    assert f"lacks {key}; the model has no place for other" in refused(*psvma("test.py", checkpoint="partial.pth"))
    assert "partial.pth does not fit VisionTransformer" in refused(*psvma("train.py", vit="partial.pth"))
    assert "is for test.py" in refused(*psvma("train.py", checkpoint="ranks.pth"))


@both
def test_kept_weights_need_no_vit_but_their_own_vectors_and_split(ran, refused, psvma, tmp_path):
    logits = ran(*psvma("train.py"))[1]
    shutil.move("out", "train")
    kept = {"checkpoint": "train/weights.safetensors", "vit": None}
    assert ran(*psvma("test.py", **kept))[1].sort(0).values.allclose(logits.sort(0).values, atol=1e-5)
    np.save("other.npy", -np.load(tmp_path / "data/attribute_w2v.npy"))
    assert "needs the word vectors in" in refused(*psvma("test.py", w2v="other.npy", **kept))
    trained = pc_plugins.load_scores("train/scores.npz")
    other_split = pc_plugins.Scores(trained.logits[:].clone(), trained.labels, seen=~trained.seen)
    pc_plugins.save_scores(other_split, "train/scores.npz", overwrite=True)
    assert "trained on some of this data's unseen" in refused(*psvma("test.py", **kept))


@pytest.mark.parametrize("real", [True])
def test_psvma_settings_that_would_be_ignored_or_lose_a_file_are_refused(refused, psvma, tmp_path):
    assert "never reads it" in refused(*psvma("train.py", **{"MODEL.WEIGHT": "last.pth"}))
    assert "whole number" in refused(*psvma("train.py", groups=1.5))
    assert "mine/" in refused(*psvma("train.py", **{"MODEL.ATTENTION.W2V_PATH": tmp_path / "mine"}))
    (tmp_path / "out/psvma").mkdir(parents=True, exist_ok=True)
    (tmp_path / "out/psvma/awa.log").write_text("mine")
    assert "would replace it" in refused(*psvma("train.py", LOG_FILE_NAME="awa.log"))


@pytest.mark.parametrize("real", [False])
def test_a_refused_run_keeps_track_of_the_checkpoint_that_it_moved(ran, refused, psvma):
    ran(*psvma("train.py"))
    refused(*psvma("train.py", typo=1))
    assert Path("out/earlier/psvma/best_model.pth").exists()
    ran(*psvma("train.py"))
    assert not Path("out/earlier").exists()


@pytest.mark.parametrize("real", [False])
def test_a_checkpoint_that_an_edited_script_never_loads_is_refused(ran, refused, psvma, tmp_path):
    ran(*psvma("train.py"))
    shutil.copy("out/psvma/best_model.pth", "edited.pth")
    script = shutil.copytree(LOOKALIKES / "PSVMA", tmp_path / "fork") / "test.py"
    script.write_text(script.read_text().replace("checkpoints/best_model_cub", "edited"))
    assert "vit.pth was never loaded" in refused(*psvma(script, checkpoint="vit.pth"))


@both
def test_psvma_in_bfloat16_gives_nearly_the_same_scores(ran, refused, psvma):
    exact = ran(*psvma("train.py"))[1]
    shutil.move("out", "train")
    rounded = ran(*psvma("test.py", checkpoint="train/weights.safetensors", DTYPE="bfloat16"))[1]
    error = rounded.sort(0).values - exact.sort(0).values
    assert 1e-4 < error.abs().max() < 0.3
    assert "The transformer blocks ran in bfloat16." in report_in("out")["notes"]
    assert "would take for float32" in refused(*psvma("train.py", DTYPE="bf16"))


@both
def test_psvmas_seed(ran, psvma, real):
    record, plain = ran(*psvma("train.py"))
    assert record["seed"] == (12345 if real else 0)
    assert ran(*psvma("train.py", seed=record["seed"]))[1].equal(plain)
    record, other = ran(*psvma("train.py", seed=7))
    assert record["seed"] == 7
    assert not other.equal(plain)


@pytest.mark.parametrize("real", [False])
@pytest.mark.parametrize("available", [[AUTHORS_VIT, OTHER_VIT], [OTHER_VIT], []])
def test_psvma_starts_from_the_authors_vit_where_that_can_be_had(cli, psvma, monkeypatch, available):
    def download(name, _):
        if name not in available:
            raise FileNotFoundError(name)
        return "vit.pth"

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    done = cli(*psvma("train.py", vit=None))
    if available:
        assert f"ViT: {available[0]}" in done.out
        assert report_in("out")["run"]["vit"] == available[0]
    else:
        assert (done.status, "--set vit=FILE" in done.err) == (2, True)


@both
def test_psvmas_default_config_is_refused_on_other_data(ran, refused, psvma, real, tmp_path):
    script = "train.py"
    if not real:
        fork = shutil.copytree(LOOKALIKES / "PSVMA", tmp_path / "fork")
        (fork / "common.py").write_text((fork / "common.py").read_text().replace("=None", "='config/sun.yaml'"))
        (fork / "config").mkdir()
        for name, gamma in ("sun", 1.5), ("awa2", 3.5):
            (fork / f"config/{name}.yaml").write_text(f"TEST:\n  GAMMA: {gamma}")
        script = fork / script
    no_gamma = {"TEST.GAMMA": None}
    assert "tuned for SUN" in refused(*psvma(script, **no_gamma))
    assert "is a number" in refused(*psvma(script, **{"TEST.GAMMA": "high"}))
    assert ran(*psvma(script, "--config-file=config/awa2.yaml", **no_gamma))[0]["config"]["TEST.GAMMA"] == 3.5
    assert "may therefore understate PSVMA" in " ".join(report_in("out")["notes"])
    assert ran(*psvma(script, **{"TEST.GAMMA": "5e-5"}))[0]["config"]["TEST.GAMMA"] == 5e-5
    assert "understate" not in " ".join(report_in("out")["notes"])


@both
@pytest.mark.parametrize("start", ["spawn", "forkserver"])
def test_psvma_with_workers_that_are_not_forked(psvma, tmp_path, start):
    words = [sys.executable, "-m", "pc_plugins", *map(str, psvma("train.py"))]
    done = subprocess.run(words, cwd=tmp_path, env=os.environ | {"START": start}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert us(report_in(tmp_path / "out")["asides"]["as shipped"]) == printed(done.stdout)[0]
    assert (tmp_path / "out/train_scores.npz").exists()


@pytest.mark.parametrize("real", [False])
def test_psvma_is_told_its_rank(cli, psvma, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert "rank 3" in cli(*psvma("train.py")).out
    assert "rank 1" in cli(*psvma("train.py", "--local_rank=1")).out


@pytest.mark.parametrize("real", [True])
def test_psvma_under_torchrun(ran, psvma, tmp_path, monkeypatch):
    monkeypatch.setattr("test_distributed.SCRIPT", Path(pc_plugins.__file__).parent)  # the ranks import this copy
    torchrun(tmp_path, "-m", "--", "pc_plugins", *psvma("train.py"))
    shared = report_in("out")
    shards = [pc_plugins.load_scores(f"out/scores.rank{rank}.npz").logits[:].clone() for rank in (0, 1)]
    shutil.move("out", "ranks")
    logits = ran(*psvma("test.py", checkpoint="ranks/weights.safetensors"))[1]
    assert torch.cat(shards).sort(0).values.allclose(logits.sort(0).values, atol=1e-4)
    assert shared["methods"]["none"]["H"] == pytest.approx(report_in("out")["methods"]["none"]["H"])
