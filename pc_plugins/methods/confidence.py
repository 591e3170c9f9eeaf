"""A temperature under which corrected scores claim about as much as they get right. It changes no prediction."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.methods.correction import Correction
from pc_plugins.scores.blocks import evenly_spaced
from pc_plugins.scores.masks import without_masks
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shortlist import Shortlist

MOST_SCORES = 2**18
"""The temperature is found on about this many, and on no fewer than `LEAST_SAMPLES`."""
LEAST_SAMPLES = 500
STEPS = 10
MENDED = 0.7
"""The share of the model's errors that a method mends, for each share of the predictions that it changes."""
SPREAD = 2.2
SPREAD_PER_CHANGE = 4.0
"""Calibrated logits have about this spread, and more the more predictions have changed."""


def calibrated(correction: Correction, held_out: Shortlist, scores: Scores, temperature: float | None) -> Correction:
    """For a method whose scale is its own to choose: the temperature goes into the map itself.

    `held_out` are the corrected logits of `scores`, as they would be for samples that were not fitted on.
    """
    if temperature is None:
        temperature = _temperature(held_out, scores)
    if temperature <= 0:
        raise InputError(f"temperature must be above 0, not {temperature}")
    return replace(
        correction,
        bias=correction.bias / temperature,
        scale=correction.scale / temperature,
        expand=None if correction.expand is None else correction.expand / temperature,
        settings={**correction.settings, "temperature": temperature},
    )


def with_temperature(correction: Correction, scores: Scores) -> Correction:
    """For any other method: the map stays as its formula says, and only its `probabilities` change."""
    if "temperature" in correction.settings or correction.temperature != 1:
        return correction
    scores = scores.select(_some(scores, scores.classes))
    corrected = torch.cat([correction.on(logits, features) for _, logits, features in scores.batches()])
    shortlist = Shortlist.of(lambda: [without_masks(corrected)], scores.rows, scores.seen, scores.shard)
    return correction.having(temperature=_temperature(shortlist, scores))


def _some(scores: Scores, width: int) -> Tensor:
    return evenly_spaced(scores.rows, max(LEAST_SAMPLES, MOST_SCORES // width)).to(scores.seen.device)


def _temperature(corrected: Shortlist, scores: Scores) -> float:
    chosen = _some(scores, corrected.values.shape[1])
    positions = scores.shard.mine(chosen).nonzero()[:, 0]

    def gaps_of(logits: Shortlist) -> Tensor:
        values = logits.values.index_select(0, positions)
        return values - values.amax(1, keepdim=True)

    def confidence(gaps: Tensor, temperature: float) -> float:
        top_probabilities = 1 / (gaps / temperature).clamp_min_(-45).exp_().sum(1)
        return float(scores.shard.total(top_probabilities.sum())) / int(chosen.sum())

    gaps = gaps_of(corrected)
    predictions = corrected.winners().predictions()
    if scores.labels is not None:
        accuracy = float((predictions == scores.labels.cpu()).float().mean())
    else:
        # Two rough guesses at the accuracy. The first is good where the model is calibrated, the second where not.
        own = confidence(gaps_of(scores.shortlist), 1.0)
        changed = float((predictions != scores.shortlist.winners().predictions()).float().mean())
        from_model = own + MENDED * changed * (1 - own)
        from_spread = confidence(gaps, corrected.scale / (SPREAD + SPREAD_PER_CHANGE * changed))
        accuracy = (from_model + from_spread) / 2

    low = math.log(corrected.scale / 100)
    high = math.log(2 * corrected.scale)
    for _ in range(STEPS):
        middle = (low + high) / 2
        if confidence(gaps, math.exp(middle)) > accuracy:
            low = middle
        else:
            high = middle
    return math.exp((low + high) / 2)
