"""A correction travels: by pickle, and inside an exported model."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import simulated
from torch import nn

from pc_plugins import fit

SCORES = simulated()
REFINE = fit("refine", SCORES, strength=1)
BATCH = ({0: torch.export.Dim("batch")},)


class Net(nn.Module):
    """Its last input says whether to mask a class, which the example input never does."""

    def forward(self, x):
        return x[:, :12] - 1e9 * x[:, 12:] * (torch.arange(12) == 3)


@pytest.fixture(params=[fit("pc", SCORES), REFINE], ids=["pc", "refine"])
def served(request):
    inputs = torch.cat([SCORES.logits, (torch.arange(360) % 7 == 6)[:, None]], 1)
    return nn.Sequential(Net(), request.param.to_module()).eval(), inputs, request.param(Net()(inputs))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_correction_can_be_copied_and_pickled(duplicate):
    twin = duplicate(REFINE)
    assert twin(SCORES.logits).equal(REFINE(SCORES.logits))
    assert (twin.method, twin.settings, twin.fitted_on) == (REFINE.method, REFINE.settings, REFINE.fitted_on)
    with pytest.raises(TypeError):
        twin.settings["gamma"] = 0


def test_the_module_is_the_correction_and_has_nothing_to_train(served):
    model, inputs, expected = served
    assert model(inputs).allclose(expected, atol=1e-4)
    assert not list(model.parameters())


def test_the_state_dict_holds_the_whole_correction():
    module = fit("refine", simulated(seed=1), strength=0.5).to_module()
    module.load_state_dict(REFINE.to_module().state_dict())
    assert module(SCORES.logits).allclose(REFINE(SCORES.logits), atol=1e-4)


def test_an_exported_program_runs_without_pc_plugins(served, tmp_path):
    model, inputs, expected = served
    torch.export.save(torch.export.export(model, (inputs[:4],), dynamic_shapes=BATCH), tmp_path / "model.pt2")
    torch.save((inputs, expected), tmp_path / "data.pt")
    script = (
        "import sys, torch; sys.modules['pc_plugins'] = None; x, expected = torch.load('data.pt');"
        "assert torch.export.load('model.pt2').module()(x).allclose(expected, atol=1e-4)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_onnx(served, tmp_path):
    import onnxruntime

    model, inputs, expected = served
    torch.onnx.export(model, (inputs[:4],), tmp_path / "model.onnx", input_names=["x"], dynamic_shapes=BATCH)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"x": inputs.numpy()})[0], expected, rtol=1e-4, atol=1e-3)
