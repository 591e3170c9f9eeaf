"""Every built-in adapter keeps the public contract, and the contract catches wrong adapters."""

import runpy
from dataclasses import replace
from types import SimpleNamespace

import adapter_examples
import pytest
import torch
import vision_language
from helpers import LOOKALIKES, REPOS, ROOT, checkout, ush

import pc_plugins
from pc_plugins.plugins import registry
from pc_plugins.testing import AdapterContract

BUILT_IN = [entry.name for entry in registry.entries() if entry.kind == "adapter" and entry.origin == "built in"]


def built(name, root, adapter=None):
    with pc_plugins.upstream(root, adapter or name, device="cpu"):
        torch.manual_seed(0)
        yield getattr(adapter_examples, name.replace("-", "_"))()


@pytest.mark.parametrize("real", [False, True], ids=["lookalike", "real"])
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in vision_language.ADAPTERS.values()])
class TestBuiltIn(AdapterContract):
    @pytest.fixture
    def example(self, name, real):
        self.adapter = name
        yield from built(name, checkout(REPOS[name]) if real else LOOKALIKES / REPOS[name])

    def test_the_adapter_is_recognised_and_predicts_as_its_captured_scores_do(self, example):
        named = self.adapter if self.adapter == "transzero-test" else None  # its class has the other branch's name
        with pc_plugins.patch(example.model, seen=example.seen, adapter=named) as tap:
            example.evaluate()
        correction = pc_plugins.fit("refine", scores := tap.scores(), strength=1)
        predictions = []
        spy = SimpleNamespace(pc_evaluation=lambda context: predictions.append(context.predictions))
        with pc_plugins.patch(example.model, correction, spy, adapter=named) as tap:
            example.evaluate()
        assert tap.adapter.name == self.adapter
        assert predictions[0].equal(correction(scores.logits).argmax(1))

    def test_an_outside_plugin_with_a_nonlinear_map_changes_what_the_evaluator_sees(self, example):
        def pc_eval_logits(logits):
            return -(logits - logits.mean(1, keepdim=True)).abs()

        calls = []
        spy = SimpleNamespace(pc_evaluation=lambda context: calls.append(context))
        with pc_plugins.patch(
            example.model, SimpleNamespace(pc_eval_logits=pc_eval_logits), spy, seen=example.seen, adapter=self.adapter
        ) as tap:
            found = [100 * float(x) for x in example.evaluate()]
        scores = tap.scores()
        assert found == pytest.approx(ush(pc_eval_logits(scores.logits), scores)[:2], abs=1e-3)
        assert not calls[0].predictions.equal(calls[0].shipped)


@pytest.mark.parametrize("family", vision_language.ADAPTERS)
class TestVisionLanguage(AdapterContract):
    @pytest.fixture
    def example(self, family):
        self.adapter = vision_language.ADAPTERS[family]
        return vision_language.Tiny(family).example()


class TestCadaVae(AdapterContract):
    (adapter,) = runpy.run_path(ROOT / "examples" / "cada_vae.py")["pc_adapters"]()

    @pytest.fixture
    def example(self):
        yield from built("cada-vae", checkout("CADA-VAE-PyTorch") / "model", self.adapter)


@pytest.mark.parametrize(
    ("name", "mistake", "test", "message"),
    [
        ("ce-gzsl", {"kind": "logits"}, "kind_is_right", "wrong kind.*look like log-probabilities"),
        ("transzero", {"kind": "probabilities"}, "kind_is_right", "wrong kind.*look like logits"),
        ("psvma", {"order": None, "seen": None}, "order_and_bias_round_trip", "wrong order"),
        ("psvma", {"order": None}, "order_and_bias_round_trip", "wrong order"),
        ("transzero", {"bias": None}, "order_and_bias_round_trip", "bias is left in"),
        ("psvma", {"later_bias": None}, "correction_reaches_the_evaluator", "later_bias"),
        ("ce-gzsl", {"training": lambda at: True}, "zla_acts_in_training_only", "ZLA acts at evaluation"),
        ("ce-gzsl", {"training": lambda at: False}, "zla_acts_in_training_only", "does not reach the loss"),
    ],
)
def test_a_wrong_adapter_fails_with_its_mistake(name, mistake, test, message):
    contract = AdapterContract()
    contract.adapter = replace(registry.adapters()[name], **mistake)
    for example in built(name, LOOKALIKES / REPOS[name]):
        with pytest.raises(AssertionError, match=message):
            getattr(contract, f"test_{test}")(example)


@pytest.mark.parametrize("file", ["cada_vae.py", "pc-plugins-dazle/pc_plugins_dazle.py"])
def test_the_example_adapters_are_short_and_use_the_public_api(file):
    lines = (ROOT / "examples" / file).read_text().splitlines()
    assert len(lines) < 40
    assert all(line.startswith("from pc_plugins import") for line in lines if line.startswith(("from", "import")))
