"""The forward hooks, as an outside plugin meets them."""

from dataclasses import dataclass
from types import SimpleNamespace as Plugin

import pytest
import torch
from helpers import simulated
from torch import nn

import pc_plugins
from pc_plugins import ZLA, Adapter, InputError, PatchError, PluginError, fit, hookimpl, patch

SCORES = simulated()
X, LABELS, SEEN = SCORES.logits, SCORES.labels, SCORES.seen
CORRECTION = fit("pc", SCORES)
ORDER = torch.arange(12).roll(5)


@dataclass
class Add:
    by: torch.Tensor

    @hookimpl
    def pc_eval_logits(self, logits):
        return logits + self.by


class Tanh:
    @hookimpl
    def pc_eval_logits(self, logits):
        return logits.tanh()


class Net(nn.Module):
    """Returns log-probabilities in its own column order, with a calibration of its own."""

    def forward(self, x, y=None):
        return {"out": x[:, ORDER].log_softmax(1) - 3 * SEEN[ORDER]}


def validate(model, x, y):
    return ORDER[model(x)["out"].argmax(1)]


ADAPTER = Adapter(
    "net",
    head=f"{__name__}:Net.forward",
    scores="head.result.out",
    kind="log-probabilities",
    order=lambda at: ORDER,
    bias=lambda at: -3,
    embedding="head.x",
    loss_labels="head.y",
    evaluator=f"{__name__}:validate",
    labels="evaluator.y",
)
COLUMNS = ORDER.argsort()[LABELS]


@pytest.fixture
def model():
    return nn.Identity().eval()


def test_each_plugin_gets_the_result_of_the_one_before(model):
    look = Plugin(pc_eval_logits=lambda logits: None)
    with patch(model, Tanh(), look, CORRECTION, Add(X[0]), Add(X[0])):
        assert model(X).equal(CORRECTION(X.tanh()) + X[0] + X[0])
    with patch(model, CORRECTION, Tanh()):
        assert model(X).equal(CORRECTION(X).tanh())


def test_a_plugin_that_only_looks_changes_nothing_and_is_no_error(model):
    kept = []
    with patch(model, Plugin(pc_eval_logits=lambda logits: kept.append(logits))):
        assert model(X) is X
    assert kept[0].equal(X)


def test_a_plugin_that_only_looks_does_not_excuse_one_that_never_ran(model):
    with pytest.raises(PatchError, match="ZLA"), patch(model, Plugin(pc_eval_logits=lambda: None), ZLA(SEEN * 3, 9)):
        model(X)


def test_a_hook_gets_plain_logits_in_class_order_and_no_labels():
    calls = []

    def pc_eval_logits(logits, context):
        calls.append((logits, context))
        return logits.sin()

    with patch(net := Net().eval(), Plugin(pc_eval_logits=pc_eval_logits), adapter=ADAPTER, seen=SEEN) as tap:
        predictions = validate(net, X, COLUMNS)
    ((logits, context),) = calls
    assert logits.allclose(X.log_softmax(1), atol=1e-5)
    assert predictions.equal(logits.sin().argmax(1))
    assert (context.adapter, context.labels, context.train_counts) == (ADAPTER, None, None)
    assert context.seen.equal(SEEN)
    assert context.features.equal(X)
    assert tap.scores().logits.equal(logits), "what is captured is the model's own"


def test_a_training_hook_gets_the_labels_and_keeps_the_gradient():
    def pc_train_logits(logits, context):
        assert context.labels.equal(LABELS)
        return logits - 2 * torch.eye(12)[context.labels]

    x = X.clone().requires_grad_()
    with patch(net := Net(), Plugin(pc_train_logits=pc_train_logits), adapter=ADAPTER, seen=SEEN):
        loss = nn.functional.nll_loss(net(x, COLUMNS)["out"], COLUMNS)
    expected = nn.functional.cross_entropy(x - 3 * SEEN - 2 * torch.eye(12)[LABELS], LABELS)
    assert torch.autograd.grad(loss, x)[0].allclose(torch.autograd.grad(expected, x)[0], atol=1e-6)


@pytest.mark.parametrize(("model", "known"), [(nn.Identity(), True), (nn.Flatten(), False)])
def test_the_features_of_a_plain_module_are_its_input_if_that_is_one_vector_a_sample(model, known):
    contexts = []
    with patch(model.eval(), Plugin(pc_eval_logits=lambda context: contexts.append(context))):
        model(X if known else X.view(-1, 3, 4))
    assert contexts[0].features.equal(X) if known else contexts[0].features is None


def test_pc_evaluation_follows_each_complete_evaluation_and_cannot_change_it():
    calls = []

    def pc_evaluation(scores, context):
        calls.append((scores.rows, context.number, context.changed_by))
        scores.logits.zero_()

    of_seen = SEEN[LABELS]
    with patch(net := Net().eval(), Plugin(pc_evaluation=pc_evaluation), Tanh(), adapter=ADAPTER, seen=SEEN) as tap:
        for rows in of_seen, ~of_seen, of_seen, ~of_seen, of_seen:
            validate(net, X[rows], COLUMNS[rows])
    assert calls == [(360, 1, ("Tanh",)), (360, 2, ("Tanh",))]
    assert tap.scores().logits.any()


def test_without_an_evaluator_pc_evaluation_follows_each_labelled_one(model):
    sizes = []
    with patch(model, Plugin(pc_evaluation=lambda scores: sizes.append(scores.rows)), seen=SEEN) as tap:
        for size in 120, 240, 360:
            model.train()(X)
            model.eval()(X[:size])
            tap.label(LABELS[:size])
    tap.scores()
    assert sizes == [120, 240, 360]


def test_a_plugin_that_is_given_to_patch_adds_its_metric_and_its_adapter():
    offers = {"pc_metrics": hookimpl(lambda: {"size": lambda s: s.rows}), "pc_adapters": hookimpl(lambda: [ADAPTER])}
    with patch(net := Net().eval(), Plugin(**offers), seen=SEEN) as tap:
        validate(net, X, COLUMNS)
    assert pc_plugins.compare(tap.scores(), "cs").methods["cs"].metrics == {"size": 360}


def test_a_registered_plugin_acts_once_and_after_those_given(model):
    key = pc_plugins.register(tanh := Tanh())
    try:
        with patch(model, CORRECTION):
            assert model(X).equal(CORRECTION(X).tanh())
        with patch(model, tanh, CORRECTION):
            assert model(X).equal(CORRECTION(X.tanh()))
    finally:
        pc_plugins.unregister(key)


def in_place(logits):
    logits += 1


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (lambda logits: logits[:, 1:], r"shape \(360, 12\), and returned \(360, 11\)"),
        (lambda logits: logits.argmax(1), "not torch.int64"),
        (lambda logits: logits.numpy(), "must return a tensor"),
        (lambda logits: 1 / 0, "ZeroDivisionError"),
        (lambda logits: logits.log(), "returned NaN"),
        (in_place, "in place, but returned None"),
    ],
)
def test_a_hook_that_goes_wrong_is_named(model, mode, hook, message):
    plugin = Plugin(pc_eval_logits=hook, __name__="mine")
    with (
        pytest.raises(PluginError, match=f"pc_eval_logits of the plugin mine.*{message}"),
        mode(),
        patch(model, plugin),
    ):
        model(X)


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (object(), "offers nothing"),
        (Plugin(pc_eval_logit=lambda logits: logits), "unknown hook"),
        (Plugin(pc_eval_logits=lambda logits, labels: logits), "labels"),
        (Plugin(pc_eval_logits=lambda logits, context=None: logits), "never get its context"),
        (Plugin(pc_eval_logits=hookimpl(tryfirst=True)(lambda logits: logits)), "in the order given"),
        (Plugin(pc_eval_logits=nn.Tanh()), "plain function"),
    ],
)
def test_a_plugin_that_could_not_work_is_refused_at_once(model, plugin, message):
    with pytest.raises(PluginError, match=message):
        patch(model, plugin)
    assert "forward" not in vars(model)


@pytest.mark.parametrize(
    ("plugins", "message"),
    [([CORRECTION] * 2, "twice"), ([ZLA(SEEN * 3, 9), ZLA(SEEN * 3, 5)], "one ZLA"), (["pc.bin"], "load_correction")],
)
def test_plugins_that_cannot_be_meant_are_refused(model, plugins, message):
    with pytest.raises(InputError, match=message):
        patch(model, *plugins)
