"""`run` on the real repos, which must stay clean. These take a while, and need clones under PC_PLUGINS_UPSTREAMS."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from helpers import checkout, example_plugins, gated, printed, report_in, top5, us, ush
from torch.optim.optimizer import register_optimizer_step_post_hook as hook

import pc_plugins

CE_GZSL = (
    "--class_embedding att --attSize 312 --resSize 1000 --nz 16 --embedSize 512 --outzSize 64 --ngh 256 --ndh 256 "
    "--nhF 64 --batch_size 64 --critic_iter 2 --lr 0.0004 --ins_weight 0.3 --cls_weight 0.3 --classifier_lr 0.003"
)
TF_VAEGAN = (
    "--gammaD 1 --gammaG 1 --ndh 256 --critic_iter 1 --syn_num 200 --lr 0.001 --batch_size 32 --feedback_loop 1 "
    "--a2 0 --nepoch 1"
)


@pytest.fixture
def run(cli):
    def run(repo, script, out, *options, args=""):
        root = checkout(repo)
        done = cli("run", "--out", out, *options, root / script, *args.split())
        assert done.status == 0, done.err
        assert not subprocess.run(["git", "status", "--porcelain"], cwd=root, capture_output=True, check=True).stdout
        assert "could not be scored" not in done.out
        assert Path(out, "train_scores.npz").exists()
        return done.out, report_in(out)

    return run


@pytest.fixture(scope="module")
def animals(data, tmp_path_factory):
    """Four photographs of each animal, through a pretrained ResNet-50. The word vectors are random."""
    checkout("TransZero")
    root = tmp_path_factory.mktemp("animals")
    for folder in (data / "animals/images").iterdir():
        (root / folder.name).mkdir()
        for image in sorted(folder.iterdir())[:4]:
            shutil.copy(image, root / folder.name)
    np.save(root / "w2v.npy", np.random.default_rng(0).normal(0, 0.4, (85, 300)))
    options = {"backbone": "resnet50.a1_in1k", "word_vectors": root / "w2v.npy", "maps": True, "batch_size": 8}
    pc_plugins.features(root, data / "animals/attributes.csv", data / "animals/unseen.txt", root / "animals", **options)
    return "--set", f"data={root / 'animals'}"


def corrected(folder, file):
    scores = pc_plugins.load_scores(f"{folder}/scores.npz")
    return ush(pc_plugins.load_correction(file)(scores.logits), scores)[:2]


def test_ce_gzsl(run, data):
    out, report = run("CE-GZSL", "CE_GZSL.py", "out", args=f"--dataroot {data}/xlsa17 {CE_GZSL} --nepoch 6")
    assert us(report["asides"]["script's pick"]) == max(printed(out), key=lambda x: x[0] * x[1] / sum(x))
    assert report["methods"]["pc"]["H"] > report["methods"]["cs"]["H"] > report["methods"]["none"]["H"]
    assert report["methods"]["anchor"]["H"] >= report["methods"]["refine"]["H"] + 2


def test_tf_vaegan_through_its_launcher(run, data):
    out, report = run(
        "tfvaegan", "scripts/run_cub_tfvaegan.py", "out", "--set", f"data={data}/xlsa17/CUB", args=TF_VAEGAN
    )
    assert [us(report["asides"]["script's pick"])] == printed(out)
    assert report["methods"]["anchor"]["H"] >= report["methods"]["refine"]["H"] + 2


@pytest.mark.parametrize(
    ("repo", "script", "args"),
    [
        ("CE-GZSL", "CE_GZSL.py", "--nepoch 2 --batch_size 16 --nz 8 --embedSize 32 --ngh 32 --ndh 32 --nhF 32"),
        ("tfvaegan", "scripts/run_awa_tfvaegan.py", "--nepoch 1 --batch_size 16 --syn_num 10 --ndh 32 --critic_iter 1"),
    ],
)
def test_the_generative_repos_read_our_features_and_watching_changes_no_weight(
    run, animals, monkeypatch, repo, script, args
):
    def weights(out):
        """The sum of the weights that every optimiser step leaves."""
        sums = []
        with hook(lambda optimizer, *_: sums.append(optimizer.param_groups[0]["params"][-1].detach().sum().item())):
            try:
                run(repo, script, out, *animals, "--set", "device=cpu", args=args)
            except AssertionError:
                assert out == "unwatched"
        return sums

    watched = weights("watched")
    monkeypatch.setattr("pc_plugins.runner.watched.attach", lambda *_: None)
    assert weights("unwatched") == watched != []


def test_the_video_scripts_are_refused(refused):
    assert "no scores over all classes" in refused("run", checkout("tfvaegan") / "scripts/run_ucf101_tfvaegan.py")


@pytest.mark.parametrize("script", ["train_cub.py", "train_sun.py", "train_awa2.py"])
def test_transzero(run, animals, script, monkeypatch):
    logged, wandb = [], ModuleType("wandb")  # the script prints only its best so far, and logs each evaluation
    vars(wandb).update(init=lambda config, **_: vars(wandb).update(config=SimpleNamespace(**config)), log=logged.append)
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    short = *animals, "--set=epochs=1", "--set=batch_size=15", "--set=wandb=offline"
    file = "plain/corrections/match.safetensors"
    report = run("TransZero", script, "plain", *short)[1]
    run("TransZero", script, "corrected", *short, "--correction", file)
    run("TransZero", script, "zla", *short, "--zla", "1000")
    plain, with_correction, _ = ((100 * entry["acc_unseen"], 100 * entry["acc_seen"]) for entry in logged)
    assert us(report["asides"]["as shipped"]) == plain
    assert with_correction == pytest.approx(corrected("corrected", file), abs=0.0051)
    assert [logged[0][key] == logged[2][key] for key in ("loss_CE", "loss_cal", "loss_reg")] == [False, True, True]


def test_psvma(run, animals):
    short = [f"--set={x}" for x in ("SOLVER.MAX_EPOCH=1", "DATALOADER.N_BATCH=2", "DATASETS.WAYS=2", "TEST.GAMMA=0.3")]
    config = f"--config-file {checkout('PSVMA')}/config/awa2.yaml"
    out, report = run("PSVMA", "train.py", "train", *animals, *short, "--zla", "5", args=config)
    assert us(report["asides"]["as shipped"]) == printed(out)[0]
    file = "train/corrections/match.safetensors"
    options = "--set", "checkpoint=train/weights.safetensors", "--correction", file
    out, report = run("PSVMA", "test.py", "test", *animals, *options, args=config)
    assert printed(out) == [pytest.approx(corrected("test", file), abs=0.0051)]


@pytest.mark.parametrize(
    ("repo", "script", "settings", "args"),
    [
        ("CE-GZSL", "CE_GZSL.py", "", "--nepoch 1 --batch_size 16 --nz 8 --embedSize 32 --ngh 32 --ndh 32 --nhF 32"),
        ("tfvaegan", "scripts/run_awa_tfvaegan.py", "", "--nepoch 1 --batch_size 16 --syn_num 10 --ndh 32"),
        ("TransZero", "train_awa2.py", "epochs=1 batch_size=15", ""),
        ("PSVMA", "train.py", "SOLVER.MAX_EPOCH=1 DATALOADER.N_BATCH=2 DATASETS.WAYS=2", "--config-file {}/awa2.yaml"),
    ],
)
def test_the_example_plugins(run, animals, repo, script, settings, args):
    """`run` checks the applied figures against those that the repo's own evaluator returns."""
    Path("spy.py").write_text(
        "def pc_train_logits(logits, context):\n"
        "    assert context.seen[context.labels].any() and len(context.features) == len(logits)\n"
        "def pc_eval_logits(logits, context):\n"
        "    assert context.labels is None and len(context.features) == len(logits)\n"
    )

    def with_plugins(out, *plugins):
        options = *animals, "--methods=none", *(f"--set={x}" for x in settings.split()), *example_plugins(*plugins)
        report = run(repo, script, out, *options, "--plugin=spy.py", args=args.format(checkout(repo) / "config"))[1]
        return pc_plugins.load_scores(f"{out}/scores.npz"), report

    scores, report = with_plugins("gated", "entropy_gate", "top5")
    assert us(report["asides"]["applied"]) == gated(scores)
    assert "entropy_gate.py" in report["asides"]["applied"]["note"]
    assert report["methods"]["none"]["metrics"] == {"top5": pytest.approx(top5(scores))}
    assert not with_plugins("margin", "margin")[0].logits.allclose(scores.logits)
