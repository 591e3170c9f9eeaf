import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pc_plugins import ZLA, Adapter, InputError, ZLALoss, patch

COUNTS, LABELS = torch.tensor([30, 0, 10, 60, 0]), torch.tensor([0, 1, 2, 3, 4, 3])


def equation_15(logits, sigma):
    prior = [sigma * n / 100 if n else 1 / 2 for n in COUNTS.tolist()]
    rows = [
        (1 + sum(prior[other] / prior[y] * (z[other] - z[y]).exp() for other in range(5) if other != y)).log()
        for z, y in zip(logits, LABELS, strict=True)
    ]
    return sum(rows) / len(rows)


class Head(nn.Module):
    def forward(self, logits):
        return logits.log_softmax(1)


def patched_nll(logits, sigma):
    adapter = Adapter("head", head=f"{__name__}:Head.forward", kind="log-probabilities")
    with patch(head := Head(), ZLA(COUNTS, sigma), adapter=adapter):
        return nn.functional.nll_loss(head(logits), LABELS)


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, s: ZLALoss(COUNTS, s)(z, LABELS),
        lambda z, s: ZLALoss(COUNTS, s)(z.log_softmax(1), LABELS),
        patched_nll,
    ],
    ids=["logits", "log-probabilities", "patched"],
)
@given(seed=st.integers(0, 1000), sigma=st.floats(0.01, 1000))
def test_the_loss_is_equation_15_in_value_and_gradient(loss, seed, sigma):
    logits = torch.randn(6, 5, generator=torch.Generator().manual_seed(seed), requires_grad=True)
    ours, theirs = loss(logits, sigma), equation_15(logits, sigma)
    assert ours.allclose(theirs, atol=1e-5)
    assert torch.autograd.grad(ours, logits)[0].allclose(torch.autograd.grad(theirs, logits)[0], atol=1e-5)


def test_generated_rows_do_not_enter_the_prior():
    assert ZLA(COUNTS + 500 * (COUNTS == 0), 3, seen=COUNTS > 0).offset().equal(ZLA(COUNTS, 3).offset())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((COUNTS, 0), "positive"),
        ((COUNTS + 1, 2), "no class unseen"),
        ((None, 2), "needs train_counts"),
        (([7, 7, 0], 2), "would change nothing"),
    ],
)
def test_a_request_that_cannot_work_is_refused_before_training(arguments, message):
    with pytest.raises(InputError, match=message):
        patch(nn.Linear(3, 3), ZLA(*arguments))
