"""`run` on Dassl: its stand-in, and the real CoOp where there are clones."""

import os
import re
import subprocess
import sys

import pytest
from helpers import LOOKALIKES, ROOT, checkout, report_in, us, ush

import pc_plugins

SCRIPT = LOOKALIKES / "Dassl.pytorch/train.py"


def accuracy(printed):
    return pytest.approx(float(re.findall(r"\* accuracy: ([\d.]+)%", printed)[-1]), abs=0.051)


def test_one_run_gives_the_scripts_base_and_new_figures_and_the_joint_ones(cli):
    new = cli("run", "--shims-only", SCRIPT, "new", "test")
    base = cli("run", "--shims-only", SCRIPT, "base", "save")
    joint = cli("run", "--out=out", SCRIPT, "all", "load")
    (report,) = pc_plugins.load_reports("out")
    own = report.methods["none"]
    assert (own.metrics["base"], own.metrics["new"], own.accuracy) == tuple(accuracy(x.out) for x in (base, new, joint))
    assert own.metrics["HM"] == pytest.approx(2 / (1 / own.metrics["base"] + 1 / own.metrics["new"]))
    assert report.seen == [True] * 3 + [False] * 3
    assert (report.model, report.dataset, report.class_names[5]) == ("Prompts RN50", "Pets", "pet 5")
    assert "anchor" in report.methods
    assert re.search("base +new +HM", joint.out)
    assert "No checkpoint showed" not in joint.out


def test_the_report_says_when_the_split_is_only_assumed(cli):
    assert "No checkpoint showed which classes were trained on" in cli("run", "--out=out", SCRIPT, "all", "test").out


@pytest.mark.parametrize("classes", ["new", "all"])
def test_a_checkpoint_of_other_classes_is_refused(cli, refused, classes):
    cli("run", "--shims-only", SCRIPT, classes, "save")
    assert "was not trained on the base classes" in refused("run", SCRIPT, "all", "load")


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ([SCRIPT, "base", "test"], "scores the base classes alone"),
        ([SCRIPT, "all", "train"], "trains on all classes"),
        ([SCRIPT, "unsplit", "test"], "no DATASET.SUBSAMPLE_CLASSES"),
        (["--zla=30", SCRIPT, "all", "test"], "ZLA needs train_counts"),
    ],
)
def test_what_is_not_gzsl_is_refused(refused, args, reason):
    assert reason in refused("run", *args)


@pytest.fixture(scope="module")
def coop(tmp_path_factory):
    """Runs the real script in another process, in which its download of CLIP is replaced by a tiny one."""
    clones = checkout("CoOp"), checkout("Dassl.pytorch")
    inputs = tmp_path_factory.mktemp("coop")
    subprocess.run([sys.executable, ROOT / "tests/coop_inputs.py", clones[0], inputs], check=True)
    path = os.pathsep.join(map(str, [inputs, ROOT, clones[1]]))

    def run(options, args, classes, status=0):
        ours = [sys.executable, "-m", "pc_plugins", "run", "--shim=pickled_checkpoints"]
        script = [clones[0] / "train.py", f"--root={inputs}", f"--config-file={inputs / 'tiny.yaml'}", "--seed=1"]
        command = [*ours, *options.split(), *script, *args.split(), "DATASET.SUBSAMPLE_CLASSES", classes]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        for clone in clones:
            assert not subprocess.check_output(["git", "status", "--porcelain"], cwd=clone)
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize("trainer", ["CoOp", "CoCoOp", "ZeroshotCLIP"])
def test_the_real_coop(coop, trainer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    learns = trainer != "ZeroshotCLIP"
    evaluate = f"--trainer={trainer} --eval-only" + (" --model-dir=base --load-epoch=2" if learns else "")
    base = coop("--shims-only", f"--trainer={trainer} --output-dir=base" if learns else evaluate, "base")
    new = coop("--shims-only", evaluate, "new")
    joint = coop("--out=out", evaluate, "all")
    methods = report_in("out")["methods"]
    own = methods["none"]
    assert (own["metrics"]["base"], own["metrics"]["new"], own["accuracy"]) == tuple(map(accuracy, (base, new, joint)))
    assert own["H"] > 30
    assert "anchor" in methods
    assert ("No checkpoint showed" in joint) != learns


def test_the_real_coop_under_a_correction_and_with_a_wrong_checkpoint(coop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    evaluate = "--trainer=CoOp --eval-only --load-epoch=2"
    coop("--out=out", evaluate, "all")
    coop("--out=again --correction=out/corrections/pc.safetensors", evaluate, "all")
    scores = pc_plugins.load_scores("out/scores.npz")
    corrected = pc_plugins.load_correction("out/corrections/pc.safetensors")(scores.logits)
    assert ush(corrected, scores)[:2] == us(report_in("again")["asides"]["applied"])
    coop("--shims-only", "--trainer=CoOp --output-dir=all", "all")
    assert "not trained on the base classes" in coop("", f"{evaluate} --model-dir=all", "all", status=2)
