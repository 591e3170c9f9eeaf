"""Nothing needs float64 or a sparse tensor on the model's device."""

import numpy as np
import pytest
import torch
from helpers import simulated, training
from limited_device import DEVICE, Constructors, Factories

import pc_plugins
from pc_plugins.scores import shortlist


@pytest.fixture(autouse=True)
def limited_device():
    with Constructors(), Factories():
        yield


def test_the_stand_in_has_its_limits():
    tensor = torch.ones(3).to(DEVICE)
    assert (2 * tensor).cpu().tolist() == [2, 2, 2]
    for beyond in tensor.double, tensor.to_sparse, lambda: tensor + torch.ones(3):
        with pytest.raises(AssertionError):
            beyond()


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("protocol", ["oracle", "transfer", "inductive", "unlabelled"])
def test_fitting_and_comparing(monkeypatch, whole, protocol):
    monkeypatch.setattr(shortlist, "WHOLE", shortlist.WHOLE * whole)
    monkeypatch.setattr(shortlist, "KEPT", 4)
    reports = []
    for device in "cpu", DEVICE:
        test, val, train = (s.to(device) for s in (simulated(), simulated(9), training()))
        test.metrics = {"mean": lambda scores: scores.logits.mean()}
        reports.append(
            pc_plugins.compare(test, train=train, protocol=protocol, val=val if protocol == "transfer" else None)
        )
    for name, result in reports[0].methods.items():
        assert pytest.approx(result.H, abs=0.5) == reports[1].methods[name].H


def validate(model, x, y):
    return model(x)


def test_patching_capturing_and_cross_fitting():
    scores, model = simulated(), torch.nn.Identity()
    x, labels = scores.logits.to(DEVICE), scores.labels.numpy().astype(float)
    correction = pc_plugins.fit("refine", scores, strength=1)
    in_double = pc_plugins.Correction(torch.zeros(12, dtype=torch.float64))
    zla = pc_plugins.ZLA((5 * scores.seen).to(DEVICE), 9)
    adapter = pc_plugins.Adapter(
        "limited",
        head="torch.nn.modules.linear:Identity.forward",
        bias=lambda at: np.zeros(12),
        evaluator=f"{__name__}:validate",
        labels="evaluator.y",
    )
    with pc_plugins.patch(model, correction, in_double, zla, adapter=adapter) as tap:
        assert model(x).cpu().allclose(scores.logits + zla.offset().cpu())
        assert validate(model.eval(), x, labels).cpu().allclose(correction(scores.logits), atol=1e-4)
        assert tap.scores().logits.device == DEVICE
        model(x)
        tap.label(labels, rows=range(360))
    assert pc_plugins.compare(tap.scores(), "pc").methods["pc"].H == pc_plugins.compare(scores, "pc").methods["pc"].H
    assert correction.to_module().to(DEVICE)(x).cpu().allclose(correction(scores.logits), atol=1e-4)
