"""The gate on fresh simulated test sets: how often it passes without a gain and with one, and the intervals' coverage.

The true value that an interval should hold is the mean of the estimate over all the test sets.
"""

import sys
from statistics import fmean

import torch
from common import World, row

import pc_plugins

METHODS = "cs", "pc", "refine"
SHAPES = {
    "balanced: 20 classes of 40": [40] * 20,
    "balanced: 20 classes of 5": [5] * 20,
    "long-tailed: 40 classes of 100 down to 2": [round(100 * 0.02 ** (i / 39)) for i in range(40)],
    "long-tailed: 20 classes of 200 down to 1": [round(200 * 0.005 ** (i / 19)) for i in range(20)],
    "tiny: 100 classes of 2": [2] * 100,
    "tiny: 200 classes of 1": [1] * 200,
}


def trials(logits_of, labels, seen, count):
    """Each method's result on `count` fresh test sets."""
    sets = (pc_plugins.Scores(logits_of(labels, seed), labels, seen) for seed in range(count))
    return [pc_plugins.compare(scores, METHODS, seed=seed, figures=False).methods for seed, scores in enumerate(sets)]


def passes(results, name):
    """The share of the test sets on which the rule `name>cs` passes."""
    return fmean(methods[name].versus["cs"][0] > 0 for methods in results)


def coverage(estimates, intervals):
    truth = fmean(estimates)
    return fmean(low <= truth <= high for low, high in intervals)


def gains(results, name):
    return [methods[name].H - methods["cs"].H for methods in results]


def shares(counts, count):
    classes = len(counts)
    labels = torch.arange(classes).repeat_interleave(torch.tensor(counts))
    world = World(classes, unseen=classes // 4, noise=1.3)

    def noise(labels, seed):
        return torch.randn(len(labels), classes, generator=torch.Generator().manual_seed(seed))

    def unbiased_within_groups(labels, seed):
        """Calibrated stacking is all that this model needs."""
        return noise(labels, seed) + 2 * torch.eye(classes)[labels] + 1.5 * world.seen

    null = [trials(logits_of, labels, world.seen, count) for logits_of in (noise, unbiased_within_groups)]
    real = trials(world.logits, labels, world.seen, count)
    of_h = [
        coverage([methods[name].H for methods in results], [methods[name].interval for methods in results])
        for results in (*null, real)
        for name in METHODS
    ]
    of_gains = [coverage(gains(real, name), [methods[name].versus["cs"] for methods in real]) for name in METHODS[1:]]
    false_passes = [max(passes(results, name) for name in METHODS[1:]) for results in null]
    power = [f"{passes(real, name):.0%} at {fmean(gains(real, name)):+.1f}" for name in METHODS[1:]]
    return [*(f"{share:.1%}" for share in false_passes), f"{min(of_h):.0%}", f"{min(of_gains):.0%}", *power]


def main(count=200):
    row("test set", "passes on noise", "without a gain", "least coverage of H", "of a gain", "power, pc", "refine")
    for name, counts in SHAPES.items():
        row(name, *shares(counts, int(count)))


if __name__ == "__main__":
    main(*sys.argv[1:])
