"""`run`, on the stand-ins."""

import builtins
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from types import ModuleType, SimpleNamespace

import pytest
import safetensors.torch
import torch
from helpers import LOOKALIKES, example_plugins, gated, printed, report_in, top5, us, ush

import pc_plugins
from pc_plugins.plugins import registry
from pc_plugins.plugins.zla import NO_UNSEEN_LABEL

CE, TF = LOOKALIKES / "CE-GZSL/CE_GZSL.py", LOOKALIKES / "tfvaegan/scripts/run_cub_tfvaegan.py"
TRANSZERO, PSVMA = LOOKALIKES / "TransZero/train_cub.py", LOOKALIKES / "PSVMA"


@pytest.fixture
def ce(xlsa):
    return ["run", "--out", "out", "--methods", "none,cs,pc", "--set", f"data={xlsa}", CE]


@pytest.fixture
def psvma(image_folder, tmp_path):
    safetensors.torch.save_file({"head.weight": torch.zeros(1)}, tmp_path / "vit.safetensors")
    return ["run", "--set", f"data={image_folder}", "--set", "vit=vit.safetensors"]


def test_watching_prints_and_trains_what_the_script_would(cli, ce, xlsa, tmp_path):
    keep = ["--then", "print(cls.model.fc.weight.tolist(), torch.rand(1))"]
    done = cli(*ce, *keep)
    with pc_plugins.upstream(CE.parent), pytest.MonkeyPatch.context() as monkeypatch, open("plain.txt", "w") as file:  # noqa: PTH123
        monkeypatch.setattr(sys, "argv", ["x", f"--dataroot={xlsa.parent}", "--dataset=TOY", "--nclass_all=12", *keep])
        monkeypatch.setattr(sys, "stdout", file)
        exec(CE.read_text(), {})
    assert done.status == 0
    assert done.out.startswith((tmp_path / "plain.txt").read_text())
    report = report_in("out")
    assert us(report["asides"]["script's pick"]) == max(printed(done.out), key=lambda x: x[0] * x[1] / sum(x))
    assert report["run"]["evaluations"] == 6
    assert report["class_names"][3] == "class 3"


def test_the_kept_weights_give_the_kept_scores_and_fit_the_kept_corrections(cli, ce):
    cli(*ce)
    scores, weights = pc_plugins.load_scores("out/scores.npz"), pc_plugins.load_weights("out/weights.safetensors")
    features = safetensors.torch.load_file("out/features.safetensors")["test_features"]
    logits = features @ weights["model"]["fc.weight"].T + weights["model"]["fc.bias"]
    assert logits.log_softmax(1).allclose(scores.logits, atol=1e-4)
    assert pc_plugins.load_correction("out/corrections/pc.safetensors").bias.allclose(pc_plugins.fit("pc", scores).bias)


def test_shims_are_undone(cli, ce, xlsa):
    def state():
        return (
            dict(vars(torch.Tensor)),
            dict(vars(torch.nn.Module)),
            os.system,
            torch.load,
            dict(os.environ),
            list(sys.path),
        )

    cli(*ce)  # what imports set for good is set now
    before, hooks = state(), (list(sys.meta_path), signal.getsignal(signal.SIGTERM), sys.modules["__main__"])
    assert cli("run", "--set", f"data={xlsa}", "--methods", "cs", TF, "--nepoch", "1").status == 0
    assert state() == before
    assert hooks == (sys.meta_path, signal.getsignal(signal.SIGTERM), sys.modules["__main__"])
    assert not {"util", "datasets", "classifiers.classifier_images"} & set(sys.modules)


def test_the_tf_vaegan_launcher_runs_in_process(cli, xlsa, tmp_path, monkeypatch):
    (tmp_path / "site/datasets").mkdir(parents=True)
    (tmp_path / "site/datasets/__init__.py").write_text("raise SystemExit('the installed package was imported')")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    done = cli("run", "--out", "out", "--set", f"data={xlsa}", "--set", "nepoch=1", TF)
    assert "cost=1.0 gpus=0 note=kept" in done.out
    assert [us(report_in("out")["asides"]["script's pick"])] == printed(done.out)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("1 / 0", 1),
        ("raise SystemExit(7)", 7),
        ("raise KeyboardInterrupt", 130),
        ("import signal; signal.raise_signal(15)", 143),
    ],
)
def test_however_the_script_ends_its_latest_evaluation_is_compared(cli, ce, ending, status):
    done = cli(*ce, "--then", ending)
    assert done.status == status
    assert ("ZeroDivisionError" in done.err) == (status == 1)
    assert report_in("out")["run"] | {"status": status, "evaluations": 3} == report_in("out")["run"]


def test_the_latest_evaluation_survives_sigkill(ce, tmp_path):
    command = [sys.executable, "-m", "pc_plugins", *map(str, ce), "--then", "import time; time.sleep(600)"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        for _ in range(1200):
            time.sleep(0.1)
            weights = tmp_path / "out/weights.safetensors"
            if weights.exists() and b'evaluation\\": 3' in weights.read_bytes():
                break
        process.kill()
    assert b'evaluation\\": 3' in weights.read_bytes()
    assert pc_plugins.load_scores(tmp_path / "out/scores.npz").rows == 105


def test_memory_does_not_grow_with_the_evaluations(cli, ce):
    count = (
        "import gc; print('tensors', sum(type(x) is torch.Tensor for x in gc.get_objects())) if epoch in (1, 7) else 0"
    )
    early, late = (
        int(line.split()[1])
        for line in cli(*ce, "--nepoch", "8", "--then", count).out.splitlines()
        if "tensors" in line
    )
    assert late <= early + 10


def test_a_larger_sigma_raises_u_and_lowers_s_and_leaves_the_zsl_classifier_alone(cli, ce):
    runs = [cli("run", "--force", "--zla", sigma, *ce[1:]) for sigma in (1, 100)]
    (u_low, s_low), (u_high, s_high) = (printed(done.out)[-1] for done in runs)
    assert u_high > u_low
    assert s_high < s_low
    assert len({line for done in runs for line in done.out.splitlines() if line.startswith("zsl")}) == 2


def test_zlap_is_reported_beside_the_repos_classifier_and_can_be_trained_again(cli, ce):
    assert "(ZLAP + pc)" in cli("run", "--zlap", *ce[1:]).out
    assert report_in("out")["asides"]["ZLAP"]["H"] == report_in("out/zlap")["methods"]["none"]["H"] > 30
    assert cli("train", "out/features.safetensors", "--preset", "upstream", "--out", "same").status == 0
    assert pc_plugins.load_scores("same/scores.npz").logits.equal(pc_plugins.load_scores("out/zlap/scores.npz").logits)
    assert cli("train", "out/features.safetensors", "--sigma", "3", "--out", "again").status == 0


def test_transzero_with_a_correction_and_zla(cli, image_folder):
    def run(out, *options):
        return cli("run", "--out", out, "--set", f"data={image_folder}", "--set", "epochs=8", *options, TRANSZERO).out

    plain = run("plain")
    assert us(report_in("plain")["asides"]["as shipped"]) == printed(plain)[-1]
    assert "wandb" not in sys.modules
    corrected = run("corrected", "--correction", "plain/corrections/match.safetensors")
    scores, correction = (
        pc_plugins.load_scores("corrected/scores.npz"),
        pc_plugins.load_correction("plain/corrections/match.safetensors"),
    )
    assert scores.logits.equal(pc_plugins.load_scores("plain/scores.npz").logits)
    assert printed(corrected)[-1] == pytest.approx(ush(correction(scores.logits), scores)[:2], abs=0.006)
    assert "OPTIMISTIC" in report_in("corrected")["asides"]["applied"]["note"]
    first, adjusted = (text.split()[:2] for text in (plain, run("zla", "--zla", "50")))
    assert first[0] != adjusted[0], "the offset must reach the classification loss"
    assert first[1] == adjusted[1], "and no other loss"


@pytest.mark.parametrize("declares_labels", [True, False])
def test_the_report_says_when_no_unseen_label_reached_zla(tmp_path, xlsa, image_folder, declares_labels):
    def notes(name, script, data, zla):
        adapter = registry.named_adapter(name)
        if not declares_labels:
            adapter = replace(adapter, loss_labels=None)
        options = {"adapter": adapter, "zla": zla, "settings": {"data": data}, "methods": "none"}
        return pc_plugins.run(script, out=tmp_path / f"{name}-{zla}", **options).report.notes

    assert NO_UNSEEN_LABEL in notes("transzero", TRANSZERO, image_folder, 30)
    assert NO_UNSEEN_LABEL not in notes("transzero", TRANSZERO, image_folder, None)
    assert NO_UNSEEN_LABEL not in notes("ce-gzsl", CE, xlsa, 30)


def test_zla_on_a_balanced_loader_that_would_change_nothing_is_refused(refused, image_folder):
    settings = "--set", f"data={image_folder}", "--set", "balance=true"
    assert "would change nothing" in refused("run", "--zla", "2", *settings, TRANSZERO)


def test_psvma_from_training_to_a_corrected_test(cli, psvma):
    trained = cli(*psvma, "--out", "train", "--zla", "3", PSVMA / "train.py")
    report = report_in("train")
    assert [us(report["asides"]["as shipped"])] == printed(trained.out)
    assert [name for name, seen in zip(report["class_names"], report["seen"], strict=True) if not seen] == [
        "gold",
        "sea_green",
    ]
    assert report["run"]["word_vectors"]["file"].endswith("attribute_w2v.npy")
    options = "--set", "checkpoint=train/psvma/best_model.pth", "--correction", "train/corrections/pc.safetensors"
    tested = cli(*psvma, "--out", "test", *options, "--set", "TEST.GAMMA=30.0", PSVMA / "test.py")
    scores, correction = pc_plugins.load_scores("test/scores.npz"), pc_plugins.load_correction(options[-1])
    assert printed(tested.out) == [pytest.approx(ush(correction(scores.logits), scores)[:2], abs=0.006)]


def test_a_disagreement_stops_the_first_evaluation_and_keeps_its_scores(refused, ce, tmp_path):
    source = shutil.copytree(CE.parent, tmp_path / "fork") / "classifier_embed_contras.py"
    source.write_text(source.read_text().replace("/ len(target_classes)", "/ len(target_classes) / 2"))
    assert "disagree" in refused(*ce[:-1], "fork/CE_GZSL.py")
    assert pc_plugins.load_scores("out/scores.npz").rows == 105
    assert b'evaluation\\": 1' in (tmp_path / "out/weights.safetensors").read_bytes()


def test_the_scripts_own_help_is_no_error(cli):
    done = cli("run", CE, "--help")
    assert (done.status, "--nepoch" in done.out) == (0, True)


def test_a_missing_hook_point_is_named(refused, ce, tmp_path):
    source = shutil.copytree(CE.parent, tmp_path / "fork") / "classifier_embed_contras.py"
    source.write_text(source.read_text().replace("val_gzsl", "validate"))
    assert "CLASSIFIER.val_gzsl is missing" in refused(*ce[:-1], "fork/CE_GZSL.py")


def test_a_model_that_diverges_does_not_stop_the_script(cli, ce):
    done = cli(*ce, "--then", "data.train_feature *= float('nan'); data.generate = lambda _: (x, y)")
    assert done.status == 0
    assert "Evaluation 6 could not be used: scores hold NaN" in done.out


def test_results_are_replaced_only_when_asked(cli, refused, ce, tmp_path):
    cli("run", "--zlap", *ce[1:])
    assert "--force" in refused(*ce)
    (backup := tmp_path / "out/scores_backup.npz").write_bytes(b"the user's")
    os.utime(backup, (0, 0))
    assert cli("run", "--force", *ce[1:]).status == 0
    assert not (tmp_path / "out/zlap/report.json").exists(), "the earlier run's results must not pass for this one's"
    assert backup.exists()


def test_requests_that_cannot_work_are_named(cli, refused, ce, psvma, tmp_path, image_folder):
    pc_plugins.save_correction(pc_plugins.Correction(torch.zeros(12)), "c.safetensors")
    (tmp_path / "other.py").write_text("print('ran')")
    for args, message in [
        (["run", "--correction", "c.safetensors", CE], "trains a new classifier each epoch"),
        (["run", "--zla", "3", *ce[1:], "--gzsl", "0"], "would change nothing"),
        ([*ce, "--gzsl", "0"], "no GZSL evaluation"),
        (["run", CE], "res101.mat is missing: get xlsa17"),
        (["run", "--zla", "0", CE], "positive"),
        (["run", "--zlap", TRANSZERO], "makes none"),
        (["run", TRANSZERO], "feature_map_ResNet_101_CUB.hdf5 is missing"),
        (["run", "--set", "epoch=1", TRANSZERO], "no such setting"),
        (["run", "--set", "device=tpu", CE], "no device tpu"),
        (["run", "--correction", "c.safetensors", "--set", f"data={image_folder}", TRANSZERO], "other classes"),
        ([*psvma, PSVMA / "test.py"], "--set checkpoint=FILE"),
        ([*psvma, "--zla", "2", PSVMA / "test.py"], "trains nothing"),
        ([*psvma, "--set", "w2v=none.npy", PSVMA / "train.py"], "none.npy is missing"),
        (["run", "other.py"], "no adapter recognises"),
        (["run", "--adapter", "psvma", "other.py"], "PSVMANet.forward"),
        (["run", "absent.py"], "no such script"),
    ]:
        assert message in refused(*args)


@pytest.fixture(params=["ce-gzsl", "tf-vaegan", "transzero", "psvma"])
def command(request, xlsa, image_folder, psvma):
    return {
        "ce-gzsl": ["--set", f"data={xlsa}", CE],
        "tf-vaegan": ["--set", f"data={xlsa}", TF],
        "transzero": ["--set", f"data={image_folder}", TRANSZERO],
        "psvma": [*psvma[1:], PSVMA / "train.py"],
    }[request.param]


def test_the_training_scores_come_for_free(cli, command):
    done = cli("run", "--out=out", "--features", *command)
    test, train = (pc_plugins.load_scores(f"out/{name}.npz") for name in ("scores", "train_scores"))
    assert train.labels.unique().equal(test.seen.nonzero()[:, 0])
    assert train.rows <= test.rows
    assert train.model == test.model is not None
    assert train.features.shape[1] == test.features.shape[1]
    assert all(text in done.out for text in ("\nanchor ", "(inductive anchor)", "anchor reads the features"))
    again = cli(
        "compare", "out/scores.npz", "--train=out/train_scores.npz", "--protocol=inductive", "--json=report.json"
    )
    assert again.status == 0
    assert report_in(".")["methods"]["anchor"]["H"] == report_in("out")["asides"]["inductive anchor"]["H"]


def test_the_training_scores_have_the_evaluated_weights_and_real_samples_and_the_script_keeps_its_own(cli, ce):
    spoil = "import builtins; builtins.last = cls.model; cls.model.fc.weight.data.zero_()"
    cli("run", "--features", *ce[1:], "--then", spoil)
    train, weights = pc_plugins.load_scores("out/train_scores.npz"), pc_plugins.load_weights("out/weights.safetensors")
    logits = train.features @ weights["model"]["fc.weight"].T + weights["model"]["fc.bias"]
    assert logits.log_softmax(1).allclose(train.logits, atol=1e-4)
    kept = safetensors.torch.load_file("out/features.safetensors")
    twins = torch.cdist(train.features, kept["features"]).argmin(1)
    assert kept["labels"][twins].equal(train.labels)
    last = vars(builtins).pop("last")
    assert last.training
    assert not last.fc.weight.any()


@pytest.mark.parametrize("protocol", ["inductive", "unlabelled", "oracle"])
def test_run_keeps_the_corrections_that_its_protocol_evaluates(cli, xlsa, protocol):
    cli("run", "--out=out", f"--protocol={protocol}", f"--set=data={xlsa}", CE)
    report, scores = report_in("out"), pc_plugins.load_scores("out/scores.npz")
    assert (report["protocol"], scores.features) == (protocol, None)
    for name in "cs", "anchor":
        correction = pc_plugins.load_correction(f"out/corrections/{name}.safetensors")
        assert us(report["methods"][name]) == ush(correction(scores.logits), scores)[:2]


def test_a_method_that_cannot_be_fitted_costs_no_report(cli, ce):
    done = cli("run", "--protocol=unlabelled", *ce[1:-1], "--methods=cs,match", CE)
    assert (done.status, list(report_in("out")["methods"])) == (0, ["cs"])
    assert "Left out: without labels, match" in done.out


def test_training_samples_that_cannot_be_scored_cost_no_report_that_can_do_without(cli, refused, xlsa):
    script = f"--set=data={xlsa}", CE, "--nepoch=1", "--then=del cls.train_X"
    done = cli("run", "--out=out", *script)
    assert done.status == 0
    assert "The training samples could not be scored: AttributeError" in done.out
    assert "could not be scored" in refused("run", "--out=other", "--protocol=inductive", *script)
    assert pc_plugins.load_scores("other/scores.npz").rows == 105


def test_the_example_plugins_act_on_every_stand_in(cli, command):
    def run(out, *plugins):
        done = cli("run", "--out", out, "--methods=none,cs", *example_plugins(*plugins), *command)
        assert done.status == 0, done.err
        return pc_plugins.load_scores(f"{out}/scores.npz"), report_in(out)

    plain, _ = run("plain")
    scores, report = run("gated", "entropy_gate", "top5")
    assert scores.logits.equal(plain.logits), "the model's own scores are kept"
    assert us(report["asides"]["applied"]) == gated(scores)
    assert "entropy_gate.py" in report["asides"]["applied"]["note"]
    assert report["methods"]["none"]["metrics"] == {"top5": pytest.approx(top5(scores))}
    scores, report = run("margin", "margin")
    assert not scores.logits.allclose(plain.logits)
    assert "applied" not in report["asides"]
    assert any("Training logits were changed by" in note and "margin.py" in note for note in report["notes"])


def test_plugins_given_in_python_act_in_order_and_for_one_run(xlsa, tmp_path):
    class Shift:
        def __init__(self, by):
            self.by, self.totals = by, []

        def pc_eval_logits(self, logits):
            self.totals.append(logits.logsumexp(1)[0].item())
            return logits + self.by

    first, second = Shift(3), Shift(1)
    options = {"settings": {"data": xlsa}, "methods": "cs", "method_settings": {"gamma": 2.0}}
    done = pc_plugins.run(CE, out=tmp_path / "a", plugins=[first, second], **options)
    assert (first.totals[0], second.totals[0]) == pytest.approx((0, 3), abs=1e-4)
    assert done.report.methods["cs"].fitted[0] == {"gamma": 2}
    assert "applied" not in pc_plugins.run(CE, out=tmp_path / "b", **options).report.asides


def test_a_plugin_that_the_script_never_reaches_is_an_error(cli, refused, psvma):
    cli(*psvma, "--out=train", "--methods=cs", PSVMA / "train.py")
    checkpoint = "--set=checkpoint=train/psvma/best_model.pth"
    assert "margin.py changed nothing" in refused(*psvma, checkpoint, *example_plugins("margin"), PSVMA / "test.py")


def test_the_real_wandb_is_used_only_when_asked(cli, image_folder, monkeypatch):
    calls, wandb = [], ModuleType("wandb")
    wandb.init = lambda **options: (
        calls.append(options["mode"]) or setattr(wandb, "config", SimpleNamespace(**options["config"]))
    )
    wandb.log = calls.append
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    for options, expected in ([], 0), (["--set", "wandb=offline"], 2):
        assert (
            cli(
                "run",
                "--out",
                f"out{expected}",
                "--set",
                f"data={image_folder}",
                "--set",
                "epochs=1",
                *options,
                TRANSZERO,
            ).status
            == 0
        )
        assert len(calls) == expected
    assert calls[0] == "offline"
