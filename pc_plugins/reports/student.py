"""Two-sided 95% intervals over a few runs."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)


def t_quantile(degrees_of_freedom: float, tail: float = 0.025) -> float:
    """The value that Student's distribution exceeds with the probability `tail`."""
    from scipy.special import stdtrit

    return float(stdtrit(min(degrees_of_freedom, 1e6), 1 - tail))


def interval_of_mean(values: Sequence[float]) -> list[float]:
    """Of two or more values."""
    half = t_quantile(len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return [fmean(values) - half, fmean(values) + half]
