"""The Lightning callback logs what `compare` gives on each validation epoch, and trains with ZLA."""

import json
import math

import pytest
import torch
from helpers import ROOT
from test_distributed import torchrun

pl = pytest.importorskip("lightning.pytorch")

import pytorch_lightning  # noqa: E402
from lightning_task import QUIET, TRAIN, VAL, Steps, Task, by_group, loader  # noqa: E402

import pc_plugins  # noqa: E402
from pc_plugins import ZLA, InputError, PatchError  # noqa: E402
from pc_plugins.lightning import GZSLCallback  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:::pytorch_lightning")
COUNTS = 6 * VAL.seen


def fit(*callbacks, task=None, val=None, library=pl, **options):
    task = Task() if task is None else task
    options = {"max_epochs": 2, "enable_checkpointing": False, **QUIET, **options}
    trainer = library.Trainer(callbacks=list(callbacks), **options)
    trainer.fit(task, loader(TRAIN, shuffle=True), loader(VAL) if val is None else val)
    return task, trainer


def expected(weight, methods="none,cs,pc", rows=slice(None)):
    scores = pc_plugins.Scores(VAL.logits[rows] @ weight.T, VAL.labels[rows], VAL.seen)
    results = pc_plugins.compare(scores, methods).methods
    figures = {f"val_{method}_{name}": getattr(results[method], name) for method in results for name in "USH"}
    return pytest.approx(figures, abs=1e-3)


def logged(trainer):
    return {name: float(value) for name, value in trainer.callback_metrics.items()}


@pytest.mark.parametrize("head", ["", "net"])
@pytest.mark.parametrize("val", [loader(VAL, shuffle=True), by_group()], ids=["one loader", "two loaders"])
def test_each_methods_figures_are_logged_and_the_model_is_given_back(head, val):
    task, trainer = fit(GZSLCallback(VAL.seen, head=head, zla=ZLA(COUNTS, 30)), val=val)
    assert logged(trainer) == expected(task.net.weight)
    assert "forward" not in {*vars(task), *vars(task.net)}


def test_the_older_package_name():
    task = type("Task", (Steps, pytorch_lightning.LightningModule), {})()
    _, trainer = fit(GZSLCallback(VAL.seen), task=task, val=by_group(), library=pytorch_lightning)
    assert logged(trainer) == expected(task.net.weight)


def test_validate_alone_with_every_method_that_needs_no_training_scores():
    methods = "none,cs,pc,match,refine"
    gzsl = GZSLCallback(VAL.seen, methods=methods)
    (found,) = pl.Trainer(callbacks=[gzsl], enable_checkpointing=False, **QUIET).validate(Task(), loader(VAL))
    assert found == expected(torch.eye(15), methods)
    assert pc_plugins.fit("refine", gzsl.scores).fitted_on["rows"] == VAL.rows


def test_watching_changes_no_training():
    losses = []
    for callbacks in [], [GZSLCallback(VAL.seen)]:
        torch.manual_seed(0)
        losses.append(fit(*callbacks)[0].losses)
    assert losses[0] == losses[1]


def test_zla_is_in_every_steps_loss_also_around_validation_within_an_epoch():
    class ByHand(Task):
        def forward(self, x):
            return self.net(x) + self.training * ZLA(COUNTS, 30).offset()

    torch.manual_seed(0)
    by_hand, _ = fit(task=ByHand(), val_check_interval=2)
    torch.manual_seed(0)
    patched, _ = fit(GZSLCallback(VAL.seen, zla=ZLA(COUNTS, 30)), val_check_interval=2)
    assert patched.losses == pytest.approx(by_hand.losses)


def test_zla_that_misses_the_loss_stops_at_the_first_batch():
    class Direct(Task):
        def training_step(self, batch):
            return self.net(batch[0]).sum()

    with pytest.raises(PatchError, match="never acted"):
        fit(GZSLCallback(VAL.seen, zla=ZLA(COUNTS, 30)), task=(task := Direct()))
    assert task.trainer.global_step == 1


def test_the_best_checkpoint_is_that_of_the_best_h_and_the_sanity_check_does_not_count(tmp_path):
    history = []
    note = pl.callbacks.LambdaCallback(on_validation_end=lambda trainer, _: history.append(logged(trainer)))
    best = pl.callbacks.ModelCheckpoint(tmp_path, monitor="val_pc_H", mode="max")
    fit(GZSLCallback(VAL.seen), note, best, max_epochs=4, enable_checkpointing=True)
    sanity, *epochs = history
    assert (sanity, len(epochs)) == ({}, 4)
    weight = torch.load(best.best_model_path)["state_dict"]["net.weight"]
    assert max(epochs, key=lambda epoch: epoch["val_pc_H"]) == expected(weight)


def test_a_loader_that_is_no_part_of_the_evaluation():
    val = [loader(TRAIN), loader(VAL), loader(TRAIN)]
    task, trainer = fit(GZSLCallback(VAL.seen, loaders=[1]), val=val)
    assert logged(trainer) == expected(task.net.weight)


def test_the_same_samples_in_two_loaders_are_refused():
    with pytest.raises(PatchError, match=r"(?s)repeat earlier ones.*`loaders`"):
        fit(GZSLCallback(VAL.seen), val=[loader(VAL), loader(VAL)])


def test_samples_with_the_same_id_count_once():
    rows = [*range(VAL.rows), 0, 1, 2]
    val = torch.utils.data.DataLoader([{0: VAL.logits[i], "y": VAL.labels[i], "id": i} for i in rows], 20)
    gzsl = GZSLCallback(VAL.seen, labels="y", ids=lambda batch: batch["id"])
    task, trainer = fit(gzsl, val=val)
    assert gzsl.scores.rows == VAL.rows
    assert logged(trainer) == expected(task.net.weight)


def test_limit_val_batches_gives_the_figures_of_those_batches():
    task, trainer = fit(GZSLCallback(VAL.seen), limit_val_batches=6)
    assert logged(trainer) == expected(task.net.weight, rows=slice(120))


@pytest.mark.parametrize("options", [{"limit_val_batches": 1}, {"limit_val_batches": 0.5}, {"fast_dev_run": True}])
def test_a_missing_group_is_nan_in_a_trial_run(options):
    with pytest.warns(UserWarning, match="logged as NaN.*0 samples of unseen classes"):
        _, trainer = fit(GZSLCallback(VAL.seen), val=loader(TRAIN), **options)
    assert math.isnan(logged(trainer)["val_pc_H"])


def test_a_missing_group_is_an_error_otherwise():
    with pytest.raises(InputError, match="0 samples of unseen classes"):
        fit(GZSLCallback(VAL.seen), val=loader(TRAIN))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"head": "nett"}, "names no submodule"),
        ({"labels": "y"}, "finds no labels"),
        ({"labels": 0}, "300 labels for the 20 samples"),
        ({"loaders": [0, 1]}, "some of the 1 validation loaders"),
        ({"loaders": []}, "validation loaders"),
        ({"zla": 30}, "zla takes ZLA"),
        ({"methods": "cs,anchor"}, "anchor needs training scores"),
    ],
)
def test_a_wrong_argument_is_refused_before_training(arguments, message):
    task = Task()
    with pytest.raises(InputError, match=message):
        fit(GZSLCallback(VAL.seen, **arguments), task=task)
    assert not task.losses
    assert "forward" not in vars(task)


def test_two_ranks_log_the_figures_of_all_samples_each_once(tmp_path):
    torchrun(tmp_path, ROOT / "tests/lightning_task.py")
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    assert first["rows"] == VAL.rows
    assert first["logged"] == expected(torch.tensor(first["weight"]))
    assert len(list(tmp_path.glob("checkpoints/*.ckpt"))) == 1


def test_training_stops_where_the_loss_passes_zla_by():
    class Aside(Task):
        def training_step(self, batch, batch_idx):
            scores = self(batch[0])
            return torch.nn.functional.cross_entropy(self.net(batch[0]) if batch_idx else scores, batch[1])

    with pytest.raises(PatchError, match="loss of batch 1"):
        fit(GZSLCallback(VAL.seen, zla=ZLA(COUNTS, 30)), task=Aside())


def test_a_validation_epoch_that_is_resumed_midway_gives_no_figure(tmp_path):
    class Preempted(Task):
        def validation_step(self, batch, batch_idx):
            self(batch[0])
            if batch_idx == 2:
                raise TimeoutError

    saving = pl.callbacks.OnExceptionCheckpoint(tmp_path, "midway")
    with pytest.raises(TimeoutError):
        fit(GZSLCallback(VAL.seen), saving, task=Preempted(), enable_checkpointing=True, default_root_dir=tmp_path)
    trainer = pl.Trainer(callbacks=[GZSLCallback(VAL.seen)], max_epochs=1, enable_checkpointing=False, **QUIET)
    with pytest.warns(UserWarning, match="resumed midway"):
        trainer.fit(Task(), loader(TRAIN), loader(VAL), ckpt_path=tmp_path / "midway.ckpt")
    assert math.isnan(logged(trainer)["val_pc_H"])
