import pytest
import torch
from helpers import simulated, training

import pc_plugins
from pc_plugins.scores import shortlist

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("protocol", ["crossfit", "transfer", "inductive", "unlabelled"])
def test_the_gpu_gives_the_cpus_figures(monkeypatch, whole, protocol):
    if not whole:
        monkeypatch.setattr(shortlist, "WHOLE", 0)
    reports = []
    for device in "cpu", "cuda":
        test, val, train = (s.to(device) for s in (simulated(210), simulated(30), training(210)))
        reports.append(
            pc_plugins.compare(test, train=train, protocol=protocol, val=val if protocol == "transfer" else None)
        )
    for name, result in reports[0].methods.items():
        assert pytest.approx(result.H, abs=0.3) == reports[1].methods[name].H


@pytest.mark.parametrize("half", [False, True])
def test_a_patch_keeps_dtype_and_device_and_never_waits_for_the_gpu(half):
    scores, model = simulated(), torch.nn.Linear(12, 12).cuda().eval()
    correction, x = pc_plugins.fit("refine", scores, strength=1), scores.logits.cuda()
    with torch.inference_mode(), torch.autocast("cuda", enabled=half):
        plain = model(x)
        with pc_plugins.patch(model, correction, pc_plugins.ZLA(scores.seen * 5, 9)) as tap:
            model(x)
            torch.cuda.set_sync_debug_mode("error")
            try:
                corrected = model(x)
                tap.label(scores.labels)
            finally:
                torch.cuda.set_sync_debug_mode("default")
    assert (corrected.dtype, corrected.device) == (plain.dtype, plain.device)
    assert corrected.argmax(1).equal(correction(plain).argmax(1))
    assert tap.scores().logits.is_cuda
