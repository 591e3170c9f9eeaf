"""A draft runs unedited and gives the model's own scores, or there is none."""

from pathlib import Path

import pytest
import torch
from helpers import LOOKALIKES, ROOT, printed, report_in, us

import pc_plugins

SCRIPT = """
import numpy as np, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
attributes, seen = torch.randn(12, 6), torch.tensor([0, 2, 3, 5, 6, 8, 9, 11])
unseen = torch.tensor([1, 4, 7, 10])
centres = attributes @ torch.randn(6, 16) / 2
def draw(classes, each):
    y = classes.repeat(each)[len(classes) // 2 :]
    return centres[y] + 1.5 * torch.randn(len(y), 16), y
train, test_seen, test_unseen = draw(seen, 30), draw(seen, 20), draw(unseen, 31)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.main, self.aux = nn.Linear(16, 6), nn.Linear(16, 6)
        {init}
    def forward(self, x):
        a, b = self.main(x) @ attributes.T, self.aux(x.relu()) @ attributes.T
        self.last = a, b
        {forward}

def per_class(predictions, y):
    return float(np.mean([(predictions[y == c] == c).float().mean() for c in y.unique()]))

@torch.no_grad()
def evaluate(model, x, y, gamma=0.75):
    predictions = []
    for batch in x.split(50):
        out = model(batch)
        {predict}
    predictions = torch.cat(predictions)
    return {result}

def both(model, first, second):
    found = [zip(*[(model(x)[0].argmax(1), y) for x, y in loader]) for loader in (first, second)]
    return [per_class(*map(torch.cat, one)) for one in found]

model = Net()
optimizer = torch.optim.Adam(model.parameters(), {rate})
for epoch in range(4):
    for _ in range(15):
        optimizer.zero_grad()
        model.train()(train[0])
        sum(nn.functional.cross_entropy(z, train[1]) for z in model.last).backward()
        optimizer.step()
    model.eval()
    {evaluation}
x = torch.cat([test_seen[0], test_unseen[0]])
a, b = model.main(x) @ attributes.T, model.aux(x.relu()) @ attributes.T
torch.save(({truth}).detach(), "truth.pt")
"""
PLAIN = {
    "init": "self.seenclasses = seen",
    "forward": "return a, {'aux': b}",
    "predict": "predictions.append(out[0].argmax(1))",
    "result": "per_class(predictions, y)",
    "evaluation": "evaluate(model, *test_seen), evaluate(model, *test_unseen)",
    "truth": "a",
    "rate": 0.02,
}
BOTH = "*map(torch.cat, zip(test_seen, test_unseen))"
PROVED = {
    "plain": ({}, 'scores="head.result.0"'),
    "an auxiliary argmax": (
        {"predict": "out[0].max(1); predictions.append(out[1]['aux'].max(1)[1])", "truth": "b"},
        'scores="head.result.1.aux"',
    ),
    "a mix": (
        {
            "predict": "predictions.append((0.85 * out[0] + 0.15 * out[1]['aux']).argmax(1))",
            "truth": ".85 * a + .15 * b",
        },
        '"head.result.0": 0.85, "head.result.1.aux": 0.15',
    ),
    "numpy's argmax": ({"predict": "predictions.append(torch.tensor(out[0].numpy().argmax(1)))"}, "Net.forward"),
    "percent per sample": (
        {"result": "{'top1': 100 * (predictions == y).double().mean(), 'n': len(y)}"},
        "result.top1",
    ),
    "probabilities, calibrated in place": (
        {
            "forward": "return a.softmax(1), b",
            "predict": "z = out[0].numpy(); z[:, seen] -= gamma; predictions.append(torch.from_numpy(z).argmax(1))",
        },
        'later_bias=lambda at: -float(at.read("evaluator.gamma"))',
    ),
    "a calibration in the model": (
        {
            "init": "self.seen = seen; self.mask = torch.ones(12).index_fill(0, seen, -1); self.vec = self.mask * 1",
            "forward": "return a + self.vec, b",
        },
        'bias="head.self.vec"',
    ),
    "a calibration by assignment": (
        {"forward": "z = a.clone(); z[:, seen] -= 1.5; return z, b"},
        "bias=lambda at: -1.5",
    ),
    "raw scores beside the calibrated ones": (
        {"forward": "z = a.clone(); z[:, seen] -= 1.5; return z, a"},
        'scores="head.result.0"',
    ),
    "a calibration of another result": ({"forward": "z = b.clone(); z[:, seen] -= 1.5; return a, z"}, "result.0"),
    "a calibration of each group": (
        {"forward": "z = a.clone(); z[:, seen] -= 1; z[:, unseen] += 2; return z.log_softmax(1), b"},
        "bias=lambda at: -3.0",
    ),
    "a calibration through a view": (
        {
            "init": "self.seen = seen; self.gamma = 2",
            "forward": "z = a.clone(); [z[:, c].sub_(2) for c in seen]; return z, b",
        },
        'bias=lambda at: -float(at.read("head.self.gamma"))',
    ),
    "a calibration by where": ({"forward": "return (a - 1).where(torch.isin(torch.arange(12), seen), a), b"}, "-1.0"),
    "a calibration that the script sweeps": (
        {
            "init": "self.seen = seen; self.gamma = 0",
            "forward": "z = a.clone(); z[:, seen] -= self.gamma; return z, b",
            "evaluation": "for model.gamma in 0, 3, 1: " + PLAIN["evaluation"],
        },
        "head.self.gamma",
    ),
    "a rounded figure": ({"result": "round(100 * per_class(predictions, y), 1)"}, "accuracy="),
    "both loaders in one call": (
        {"evaluation": "both(model, *(DataLoader(TensorDataset(*one), 32) for one in (test_seen, test_unseen)))"},
        'Batches(["evaluator.first", "evaluator.second"], 1)',
    ),
    "distances": ({"forward": "return 30 - a, b", "predict": "predictions.append(out[0].argmin(1))"}, "distances"),
    "only the unseen classes are named": ({"init": "self.novel = unseen"}, "head.self.novel"),
    "no classes are named": ({"init": "pass"}, "seen=lambda at: [0, 2, 3, 5, 6, 8, 9, 11]"),
    "the seen classes are named in another numbering": (
        {"init": "self.seenclasses = torch.arange(8)"},
        "seen=lambda at: [0, 2, 3, 5, 6, 8, 9, 11]",
    ),
    "one pass that returns each group's figure": (
        {
            "result": "[per_class(predictions[m], y[m]) for m in (torch.isin(y, seen), torch.isin(y, unseen))]",
            "evaluation": f"evaluate(model, {BOTH})",
        },
        'seen="head.self.seenclasses"',
    ),
    "the training samples are evaluated too": (
        {"evaluation": "evaluate(model, *train), evaluate(model, *test_seen), evaluate(model, *test_unseen)"},
        "evaluate",
    ),
}
UNPROVED = {
    "a crash": ({"evaluation": "raise ValueError"}, "failed with status 1"),
    "a product of two heads": (
        {"predict": "predictions.append((out[0].exp() + out[1]['aux'].exp()).argmax(1))"},
        "no draft",
    ),
    "a second figure that nothing gives": ({"result": "per_class(predictions, y), 0.4321"}, "does not give 0.4321"),
    "a model at chance": ({"rate": 0, "init": "self.seen = seen; self.main.weight.data.zero_()"}, "above chance"),
    "a calibration that knows the group": (
        {"predict": "z = out[0].clone(); z[:, y.unique()] += 1; predictions.append(z.argmax(1))"},
        "not one offset on the seen classes",
    ),
    "a calibration under a softmax": (
        {"forward": "return (a + 4 * torch.isin(torch.arange(12), unseen)).softmax(1), b"},
        "cannot be taken out",
    ),
    "no seen classes": ({"init": "pass", "evaluation": f"evaluate(model, {BOTH})"}, "which classes are seen"),
    "seen classes that the loss contradicts": (
        {"init": "self.seen = torch.arange(8)", "evaluation": f"evaluate(model, {BOTH})"},
        "which classes are seen",
    ),
    "a part of the seen classes": (
        {"init": "self.train_classes = seen[:6]", "evaluation": f"evaluate(model, {BOTH})"},
        "which classes are seen",
    ),
    "validation samples too": (
        {"evaluation": "[evaluate(model, x + shift, y) for x, y in (test_seen, test_unseen) for shift in (0, 0.3)]"},
        "two sets of unseen samples",
    ),
    "only one group": ({"evaluation": "evaluate(model, *test_seen)"}, "only one group"),
    "a figure for each batch": (
        {
            "evaluation": "[evaluate(model, x[i:][:40], y[i:][:40]) "
            "for x, y in (test_seen, test_unseen) for i in (0, 40)]"
        },
        "no draft",
    ),
}


@pytest.mark.parametrize("name", PROVED)
def test_a_draft_captures_the_models_own_scores(cli, name):
    changes, expected = PROVED[name]
    Path("script.py").write_text(SCRIPT.format(**PLAIN | changes))
    found = cli("find", "script.py")
    assert found.status == 0, found.err
    assert expected in found.out
    Path("draft.py").write_text(found.out)
    done = cli("run", "--plugin", "draft.py", "--methods", "cs", "--out", "out", "script.py")
    assert done.status == 0, done.err
    captured = pc_plugins.load_scores("out/scores.npz")
    assert (~captured.seen).nonzero()[:, 0].tolist() == [1, 4, 7, 10]
    assert captured.logits.log_softmax(1).allclose(torch.load("truth.pt").log_softmax(1), atol=1e-3)


@pytest.mark.parametrize("name", UNPROVED)
def test_what_is_not_proved_gets_no_draft(cli, name):
    changes, message = UNPROVED[name]
    Path("script.py").write_text(SCRIPT.format(**PLAIN | changes))
    found = cli("find", "script.py")
    assert (found.status, found.out) == (2, "")
    assert message in found.err


def test_a_correction_reaches_the_evaluator_through_a_mix(cli):
    Path("script.py").write_text(SCRIPT.format(**PLAIN | PROVED["a mix"][0]))
    Path("draft.py").write_text(cli("find", "script.py").out)
    pc_plugins.save_correction(pc_plugins.Correction(torch.eye(12)[4] * 99), "c.safetensors")
    cli("run", "--plugin", "draft.py", "--correction", "c.safetensors", "--methods", "cs", "--out", "out", "script.py")
    assert report_in("out")["asides"]["applied"]["U"] == pytest.approx(25)


def test_it_follows_calls_into_an_installed_package_under_shims(cli, tmp_path, monkeypatch):
    library, loop = SCRIPT.format(**PLAIN).split("model = Net()")
    Path("site-packages").mkdir()
    Path("site-packages/framework.py").write_text(library)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    Path("main.py").write_text(f"import absent, missing\nfrom framework import *\nmodel = Net(){loop}")
    Path("shims.py").write_text(
        "import pc_plugins as pc\n@pc.hookimpl\ndef pc_shims(): return [pc.unused_imports('missing')]"
    )
    assert "--shim unused_imports=absent" in cli("find", "main.py").err
    Path("draft.py").write_text(cli("find", "--shim", "unused_imports=absent", "--plugin", "shims.py", "main.py").out)
    assert 'evaluator="framework:evaluate"' in Path("draft.py").read_text()
    assert cli("run", "--plugin", "draft.py", "--plugin", "shims.py", "--methods", "cs", "main.py").status == 0


def test_the_finders_draft_runs_an_unknown_script(cli):
    found = cli("find", script := ROOT / "examples/tutorial/experiment.py")
    assert "* experiment:Net.forward  head.result.log_probs  20 columns, log-probabilities" in found.err
    Path("draft.py").write_text(found.out)
    done = cli("run", "--plugin", "draft.py", "--out", "out", script)
    assert us(report_in("out")["methods"]["none"]) == printed(done.out.replace("seen ", "seen="))[2]


def test_the_finder_sees_through_training_in_a_constructor(cli, xlsa):
    args = f"--dataroot={xlsa.parent}", "--dataset=TOY", "--nclass_all=12", "--nepoch=1000"
    draft = cli("find", "--seconds=20", LOOKALIKES / "CE-GZSL/CE_GZSL.py", *args).out
    for part in (
        "LINEAR_LOGSOFTMAX.forward",
        "CLASSIFIER.val_gzsl",
        "evaluator.test_label",
        "evaluator.self.seenclasses",
    ):
        assert part in draft


def test_the_finder_watches_a_model_in_python(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/tutorial")
    import experiment

    attributes, seen, train, *loaders = experiment.make_data()
    model = experiment.Net(attributes, seen)
    x, y = train.dataset.tensors
    model.embed.weight.data = torch.linalg.lstsq(x, attributes[y]).solution.T
    with pc_plugins.Finder(model) as finder:
        for loader in loaders:
            experiment.validate(model, loader)
    assert finder.declaration() in (ROOT / "docs/adapters.md").read_text()


def test_a_script_without_a_model_class_whose_logger_closes_the_console(cli):
    Path("bare.py").write_text(
        "import sys, torch\n"
        "def score(x): return x[None] * 2\n"
        "def test(x, y, seen): return (score(x).argmax(2)[0] == y).float().mean()\n"
        "y = torch.arange(4).repeat(10)\n"
        "test(torch.eye(4)[y] + torch.rand(40, 4), y, torch.tensor([0, 2]))\n"
        "sys.stdout.close()\n"
    )
    found = cli("find", "bare.py")
    assert found.status == 0, found.err
    Path("draft.py").write_text(found.out)
    assert "40 samples, 2 seen and 2 unseen" in cli("run", "--plugin", "draft.py", "bare.py").out
