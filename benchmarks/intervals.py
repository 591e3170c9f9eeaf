"""How often the 95% intervals hold the true value: the mean of the estimate over many fresh test sets."""

from statistics import fmean

from common import World, row

import pc_plugins

TRIALS = 300


def trial(world, samples, seed):
    """Each method's result on a fresh test set."""
    scores = world.scores(samples, seed)
    return pc_plugins.compare(scores, "cs,pc,refine", seed=seed, figures=False).methods


def coverage(estimates, intervals):
    """The share of the intervals that hold the mean of the estimates."""
    truth = fmean(estimates)
    return fmean(low <= truth <= high for low, high in intervals)


def coverage_of_h(trials, name):
    results = [methods[name] for methods in trials]
    return coverage([result.H for result in results], [result.interval for result in results])


def coverage_of_gain(trials, name):
    gains = [methods[name].H - methods["cs"].H for methods in trials]
    intervals = [methods[name].versus["cs"] for methods in trials]
    return coverage(gains, intervals)


def main():
    row("classes", "samples a class", "H of cs", "H of pc", "H of refine", "pc - cs", "refine - cs")
    for classes, per_class in (20, 5), (20, 40), (100, 4):
        world = World(classes, unseen=classes // 4, noise=1.3)
        trials = [trial(world, classes * per_class, seed) for seed in range(TRIALS)]
        shares = [coverage_of_h(trials, name) for name in ("cs", "pc", "refine")]
        shares += [coverage_of_gain(trials, name) for name in ("pc", "refine")]
        row(classes, per_class, *(f"{share:.0%}" for share in shares))


if __name__ == "__main__":
    main()
