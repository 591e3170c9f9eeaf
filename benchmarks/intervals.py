"""How often the 95% intervals hold the true value: the mean of the estimate over many fresh test sets."""

from statistics import fmean

from common import World, row

import pc_plugins

TRIALS = 300

if __name__ == "__main__":
    row("classes", "rows a class", "H of cs", "H of pc", "H of refine", "pc - cs", "refine - cs")
    for classes, each in (20, 5), (20, 40), (100, 4):
        world = World(classes, classes // 4, 1.3)
        trials = [
            pc_plugins.compare(world.scores(classes * each, seed), "cs,pc,refine", seed=seed, figures=False).methods
            for seed in range(TRIALS)
        ]
        series = [[(t[name].H, t[name].interval) for t in trials] for name in ("cs", "pc", "refine")]
        series += [[(t[name].H - t["cs"].H, t[name].versus["cs"]) for t in trials] for name in ("pc", "refine")]
        truths = [fmean(estimate for estimate, _ in one) for one in series]
        covered = [
            fmean(low <= truth <= high for _, (low, high) in one) for one, truth in zip(series, truths, strict=True)
        ]
        row(classes, each, *(f"{share:.0%}" for share in covered))
