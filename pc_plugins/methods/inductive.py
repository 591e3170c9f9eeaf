"""The offset between the groups from training samples alone, and the forms of `cs` and `pc` that need nothing else."""

from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.methods.correction import Correction
from pc_plugins.methods.offsets import OffsetTuner
from pc_plugins.scores.accuracy import GroupWinners
from pc_plugins.scores.scores import Scores

ALPHA = 0.5


class OffsetRule(NamedTuple):
    """Where H peaks, a model gives up about the same share of what it gets right, however strong its bias is."""

    given_up: float
    """That share of the training samples which are right among the seen classes."""
    optimism: float
    """γ then moves this part of the way to their median margin, since training flatters the weakest most."""

    def gamma(self, winners: GroupWinners, labels: Tensor) -> float:
        """From the training samples' margins."""
        right = winners.seen == labels.cpu()
        margins = winners.margin[right] if right.any() else winners.margin
        return float(margins.quantile(self.given_up).lerp(margins.median(), self.optimism))


OFFSET = OffsetRule(given_up=0.07, optimism=0.2)


def cs(train: Scores, val: Scores | None = None, *, gamma: float | None = None) -> Correction:
    """Calibrated stacking, with γ from the validation samples if there are any."""
    gamma = _gamma(train, val, torch.zeros_like(train.seen, dtype=torch.float), gamma)
    return Correction(-gamma * train.seen, settings={"gamma": gamma})


def pc(train: Scores, val: Scores | None = None, *, alpha: float = ALPHA, gamma: float | None = None) -> Correction:
    """Prior correction among the unseen classes, whose prior is their mean softmax over the training samples."""
    logits = train.shortlist
    unseen = ~train.seen
    among_unseen = logits.having(logits.values.where(logits.spread(unseen), -torch.inf))
    prior = among_unseen.softmax().column_means()[unseen]
    surplus = prior.clamp_min(prior[prior > 0].min()).log()
    bias = torch.zeros_like(train.seen, dtype=torch.float).masked_scatter(unseen, alpha * (surplus.mean() - surplus))
    gamma = _gamma(train, val, bias, gamma)
    return Correction(bias - gamma * train.seen, settings={"alpha": alpha, "gamma": gamma})


def _gamma(train: Scores, val: Scores | None, bias: Tensor, given: float | None) -> float:
    assert train.labels is not None
    if given is not None:
        return given
    if val is not None:
        return OffsetTuner(val, None)(val.shortlist.plus(bias).winners())[1]
    # A weak model loses more than the rule's share by itself. That is no reason to favour the seen classes further.
    return max(0.0, OFFSET.gamma(train.shortlist.plus(bias).winners(), train.labels))
