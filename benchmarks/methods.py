"""H of every method on the four published models' scores, under each protocol."""

from statistics import fmean

import torch
from common import FILES, data, row

import pc_plugins


def five_a_class(scores, seed):
    order = torch.randperm(scores.rows, generator=torch.Generator().manual_seed(seed))
    rows = torch.cat([order[scores.labels[order] == c][:5] for c in range(scores.classes)])
    return pc_plugins.Scores(scores.logits[rows], scores.labels[rows], scores.seen)


def fifth_of_the_unseen(scores):
    return scores.select(scores.seen[scores.labels] | (torch.arange(scores.rows) % 5 == 0))


def compare(scores, **options):
    return pc_plugins.compare(scores, figures=False, **options).methods


TABLES = {
    "crossfit, mean of three seeds": lambda test, val: [compare(test, seed=seed) for seed in range(3)],
    "transfer": lambda test, val: [compare(test, val=val, protocol="transfer")],
    "transfer, a fifth of the unseen rows": lambda test, val: [
        compare(fifth_of_the_unseen(test), val=val, protocol="transfer")
    ],
    "crossfit, five rows a class, mean of ten draws": lambda test, val: [
        compare(five_a_class(test, seed), seed=seed) for seed in range(10)
    ],
}

if __name__ == "__main__":
    pairs = [
        [pc_plugins.load_scores(data() / f"scores/{name}_{part}.npz") for part in ("test", "val")] for name in FILES
    ]
    for title, runs in TABLES.items():
        row(title, *FILES, "mean gain over cs")
        found = [runs(*pair) for pair in pairs]
        h = {name: [fmean(run[name].H for run in file) for file in found] for name in found[0][0]}
        for name, values in h.items():
            row(f"`{name}`", *values, f"{fmean(values) - fmean(h['cs']):+.1f}")
