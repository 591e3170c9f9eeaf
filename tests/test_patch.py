import copy
import io
from collections import namedtuple

import pytest
import torch
from helpers import simulated, ush
from torch import nn
from torch.utils.checkpoint import checkpoint

from pc_plugins import ZLA, Adapter, InputError, PatchError, Rewrite, fit, patch
from pc_plugins.hooks.wrap import Wrapper

SCORES = simulated()
X, LABELS, SEEN = SCORES.logits, SCORES.labels, SCORES.seen
CORRECTION = fit("refine", SCORES, strength=1)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Dropout(0.3), nn.Linear(12, 12)).eval()


def test_watching_captures_a_copy_of_each_batch(model):
    with patch(model, seen=SEEN) as tap:
        for rows in torch.arange(len(X)).split(50):
            model(X[rows]).data.zero_()
            tap.label(LABELS[rows])
    assert tap.scores().logits.allclose(model(X), atol=1e-5)
    assert tap.scores().labels.equal(LABELS)


def test_a_correction_acts_in_evaluation_and_zla_in_training(model):
    plain, zla = model(X), ZLA(SEEN * 5, sigma=30)
    model[0].p = 0
    with patch(model, CORRECTION, zla) as tap:
        assert model(X).equal(CORRECTION(plain))
        assert model.train()(X).allclose(plain + zla.offset())
        with torch.no_grad():
            assert model(X).equal(CORRECTION(plain))
        assert repr(tap) == "<Tap module, the refine correction, ZLA with σ = 30: on>"


@pytest.mark.parametrize("fails", [False, True])
def test_removal_leaves_no_trace(model, fails):
    def state():
        torch.manual_seed(1)
        return model.train()(X).tolist(), model.eval()(X).tolist(), repr(vars(model)), repr(model.state_dict())

    before, stream = state(), torch.get_rng_state()
    with pytest.raises(RuntimeError) if fails else torch.enable_grad(), patch(model, CORRECTION):
        model(X[:, :5] if fails else X)
    assert torch.get_rng_state().equal(stream)
    assert state() == before


def test_patching_twice_is_an_error_until_the_first_patch_is_removed(model):
    tap = patch(model, seen=SEEN)
    for again in model, nn.Sequential, nn.DataParallel(model):
        with pytest.raises(PatchError, match="already patched"):
            patch(again, CORRECTION)
    tap.remove()
    tap.remove()
    patch(model, CORRECTION).remove()


@pytest.mark.parametrize("thing", [object(), nn.Module(), len, nn.ModuleList()])
def test_nothing_to_attach_to_is_an_error(thing):
    with pytest.raises(PatchError, match="nothing to attach to"):
        patch(thing, seen=SEEN)


def test_an_adapter_for_another_model_is_an_error(model):
    with pytest.raises(PatchError, match="nothing to attach to"):
        patch(model, adapter="transzero")


def test_a_class_patch_reaches_instances_built_later():
    class Net(nn.Module):
        def forward(self, x):
            return x

    with patch(Net, CORRECTION):
        assert Net().eval()(X).equal(CORRECTION(X))
    assert Net().eval()(X).equal(X)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, torch.enable_grad])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, "autocast"])
def test_dtype_is_kept_in_every_mode(model, mode, dtype):
    x = X if dtype == "autocast" else X.to(dtype)
    model.to(x.dtype)
    with mode(), torch.autocast("cpu", enabled=dtype == "autocast"):
        plain = model(x)
        with patch(model, CORRECTION):
            corrected = model(x)
    assert corrected.dtype == plain.dtype
    assert corrected.argmax(1).equal(CORRECTION(plain.detach().double()).argmax(1))


def test_a_copy_of_a_patched_model_is_its_own_plain_model(model):
    plain = model(X)
    with patch(model, CORRECTION):
        twin = copy.deepcopy(model)
        torch.save(model, io.BytesIO())
        assert twin(X).equal(plain)
        assert model(X).equal(CORRECTION(plain))
        nn.init.zeros_(twin[1].weight)
        assert not twin(X).equal(plain)


@pytest.mark.parametrize("compiled_first", [True, False])
def test_torch_compile(model, compiled_first):
    plain, compiled = model(X), torch.compile(model, backend="eager")
    if compiled_first:
        compiled(X)
    with patch(compiled if compiled_first else model, CORRECTION) as tap:
        for rows in torch.arange(len(X)).chunk(2):
            assert compiled(X[rows]).allclose(CORRECTION(plain)[rows], atol=1e-4)
            tap.label(LABELS[rows])
    assert tap.scores().labels.equal(LABELS)
    assert compiled(X).allclose(plain)


def test_mistakes_in_capture_are_named(model):
    with patch(model.train(), seen=SEEN) as tap:
        model(X)
        with pytest.raises(PatchError, match="training mode"):
            tap.label(LABELS)
        model.eval()(X)
        with pytest.raises(InputError, match="5 labels for the 360 samples"):
            tap.label(LABELS[:5])
    with pytest.raises(InputError, match="other classes"):
        patch(model, CORRECTION, seen=~SEEN)
    with pytest.raises(InputError, match="other classes"), patch(wide := nn.Linear(12, 13).eval(), CORRECTION):
        wide(X)
    with pytest.raises(PatchError, match="adapter must say"), patch(lstm := nn.LSTM(12, 12).eval(), seen=SEEN):
        lstm(X)


def test_wrappers_come_off_in_any_order():
    class Owner:
        def value(self):
            return 1

    original = Owner.value
    first, second = (Wrapper(Owner, "value", lambda call, this, k=k: call(this) + k) for k in (10, 100))
    assert Owner().value() == 111
    first.remove()
    assert Owner().value() == 101
    second.remove()
    assert vars(Owner)["value"] is original


Heads = namedtuple("Heads", "first second")


class TwoHeads(nn.Module):
    def forward(self, x):
        return Heads(2 * x, -x)


def top_class(scores):
    return scores.argmax(1)


def test_two_heads_that_are_mixed_outside_the_model():
    mixed = Rewrite(lambda at: sum(at.head.result), lambda at, z: Heads(z / 2, z / 2))
    model = TwoHeads().eval()
    with patch(model, CORRECTION, adapter=Adapter("mixed", head=f"{__name__}:TwoHeads.forward", scores=mixed)):
        assert sum(model(X)).allclose(CORRECTION(X))


def test_probabilities_in_another_order_that_only_a_function_receives():
    order = torch.arange(12).roll(3)
    fields = {"scores": "head.scores", "kind": "probabilities", "order": lambda at: order}
    with (
        torch.no_grad(),
        patch(top_class, CORRECTION, adapter=Adapter("f", head=f"{__name__}:top_class", **fields)) as tap,
    ):
        assert order[top_class(X.softmax(1)[:, order])].equal(CORRECTION(X).argmax(1))
        tap.label(order.argsort()[LABELS])
    assert tap.scores().labels.equal(LABELS)


def test_a_function_that_was_imported_by_name_is_reached_too():
    adapter = Adapter("f", head="helpers:ush", scores="head.logits")
    expected = ush(CORRECTION(X), SCORES)
    with torch.no_grad(), patch(ush, CORRECTION, adapter=adapter):
        assert ush(X, SCORES) == expected
    assert ush(X, SCORES) != expected


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(12, 12)

    def forward(self, x):
        return self.net(x)

    def encode_image(self, x):
        return self.net(x)


@pytest.mark.parametrize(
    ("plugin", "use", "message"),
    [
        (
            CORRECTION,
            lambda model: model.eval().net(X),
            "refine correction expected .* evaluation.*patch that submodule",
        ),
        (CORRECTION, lambda model: model.eval().encode_image(X), "no such call reached forward"),
        (CORRECTION, lambda model: model.train()(X), "only in training mode"),
        (ZLA(SEEN * 5, 30), lambda model: model.eval()(X), "ZLA with σ = 30 expected .* training.*use train()"),
    ],
)
def test_leaving_a_patch_that_never_acted_is_an_error(plugin, use, message):
    model = Outer()
    with pytest.raises(PatchError, match=f"never acted.*{message}"), patch(model, plugin):
        use(model)
    assert "forward" not in vars(model)


def test_an_idle_patch_is_no_error_if_it_only_watches_or_ends_otherwise_or_one_plugin_acts(model):
    with patch(model, seen=SEEN):
        pass
    with pytest.raises(ZeroDivisionError), patch(model, CORRECTION):
        print(1 / 0)
    patch(model, CORRECTION).remove()
    with patch(model, CORRECTION, ZLA(SEEN * 5, 30)):
        model(X)
    assert "forward" not in vars(model)


@pytest.mark.parametrize(
    ("kind", "head"), [("probabilities", nn.Softmax(1)), ("log-probabilities", nn.LogSoftmax(1)), (None, nn.Identity())]
)
def test_a_plain_module_gets_its_declared_kind_back(kind, head):
    with patch(head.eval(), CORRECTION, kind=kind) as tap:
        corrected = head(X)
        tap.label(LABELS)
    assert corrected.allclose(head(CORRECTION(X)), atol=2e-3)
    assert tap.scores().logits.softmax(1).allclose(X.softmax(1), atol=1e-5)


@pytest.mark.parametrize("plugins", [(), (CORRECTION,), (ZLA(SEEN * 5, 30),)], ids=["watching", "correction", "zla"])
def test_undeclared_probabilities_are_refused(plugins):
    head = nn.Softmax(1).train(any(isinstance(plugin, ZLA) for plugin in plugins))
    with pytest.raises(PatchError, match='kind="probabilities"'), patch(head, *plugins, seen=SEEN):
        head(X)


@pytest.mark.parametrize("scores", [X.log_softmax(1), X.sigmoid(), X.relu() / 1000, 0 * X], ids=range(4))
def test_anything_else_is_logits(scores):
    with patch(model := nn.Identity().eval(), CORRECTION):
        assert model(scores).equal(CORRECTION(scores))


def test_zla_reaches_a_loss_on_undeclared_log_probabilities():
    zla = ZLA(SEEN * 5, 30)
    with patch(head := nn.LogSoftmax(1), zla):
        loss = nn.functional.nll_loss(head(X), LABELS)
    assert loss.allclose(nn.functional.cross_entropy(X + zla.offset(), LABELS))


def test_a_kind_that_the_scores_contradict_is_refused(model):
    with pytest.raises(PatchError, match="some are negative"), patch(model, CORRECTION, kind="probabilities"):
        model(X)


def test_a_model_and_its_part_cannot_both_be_patched():
    model = Outer().eval()
    for first, second in (model, model.net), (model.net, model), (nn.Linear, model):
        with patch(first, seen=SEEN), pytest.raises(PatchError, match="already patched"):
            patch(second, CORRECTION)
    with pytest.raises(PatchError, match="already patched"), patch(Outer, CORRECTION), patch(model.net, CORRECTION):
        model(X)
    with patch(model, CORRECTION):
        assert model(X).equal(CORRECTION(model.net(X)))


def test_a_patched_model_may_call_another_that_is_not_its_part():
    teacher = nn.Identity().eval()
    student = type("Student", (nn.Module,), {"forward": lambda self, x: teacher(x)})().eval()
    with patch(teacher, seen=SEEN) as tap, patch(student, CORRECTION):
        assert student(X).equal(CORRECTION(X))
    assert tap.scores().logits.equal(X)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_traced_model_and_vmap(model):
    plain, traced = model(X), torch.jit.trace(model, X)
    with patch(traced, CORRECTION):
        assert traced(X).allclose(CORRECTION(plain), atol=1e-4)
    with patch(model, CORRECTION):
        assert torch.vmap(model)(X).allclose(CORRECTION(plain), atol=1e-4)


@pytest.mark.parametrize("reentrant", [True, False])
def test_gradient_checkpointing_is_training(reentrant):
    zla, x = ZLA(SEEN * 5, 30), X.clone().requires_grad_()
    with patch(model := nn.Tanh(), CORRECTION, zla):
        assert checkpoint(model, x, use_reentrant=reentrant).allclose(X.tanh() + zla.offset())


@pytest.mark.parametrize("kind", [None, "log-probabilities"])
def test_neither_a_useless_first_batch_nor_a_wrong_kind_lets_probabilities_through(kind):
    with pytest.raises(PatchError, match="look like probabilities"), patch(head := nn.Softmax(1), seen=SEEN, kind=kind):
        head.eval()(X * torch.nan)
        head(X)


def test_a_masked_class_stays_masked_and_spoils_no_other():
    masked = X.scatter(1, X.argmin(1, keepdim=True), -1e9)
    with patch(model := nn.Identity().eval(), CORRECTION):
        corrected = model(masked)
    assert (corrected < -1e8).equal(masked < -1e8)
    assert ush(corrected, SCORES)[2] > ush(X, SCORES)[2] + 10


def test_rows_with_one_id_count_once(model):
    with patch(model, seen=SEEN) as tap:
        for rows in torch.arange(200), torch.arange(100, 360):
            model(X[rows])
            tap.label(LABELS[rows], rows=rows)
    assert tap.scores().labels.equal(LABELS)
