"""H of every method on the four published models' scores, under each protocol."""

from statistics import fmean

import torch
from common import FILES, data, row

import pc_plugins


def five_a_class(scores, seed):
    order = torch.randperm(scores.rows, generator=torch.Generator().manual_seed(seed))
    shuffled_labels = scores.labels[order]
    kept = torch.cat([order[shuffled_labels == label][:5] for label in range(scores.classes)])
    return pc_plugins.Scores(scores.logits[kept], scores.labels[kept], scores.seen)


def fifth_of_the_unseen(scores):
    of_seen_class = scores.seen[scores.labels]
    every_fifth = torch.arange(scores.rows) % 5 == 0
    return scores.select(of_seen_class | every_fifth)


def compare(scores, **options):
    return pc_plugins.compare(scores, figures=False, **options).methods


def crossfit(test, val):
    return [compare(test, seed=seed) for seed in range(3)]


def transfer(test, val):
    return [compare(test, val=val, protocol="transfer")]


def transfer_with_few_unseen(test, val):
    return transfer(fifth_of_the_unseen(test), val)


def crossfit_with_few_samples(test, val):
    return [compare(five_a_class(test, seed), seed=seed) for seed in range(10)]


TABLES = {
    "crossfit, mean of three seeds": crossfit,
    "transfer": transfer,
    "transfer, a fifth of the unseen samples": transfer_with_few_unseen,
    "crossfit, five samples a class, mean of ten draws": crossfit_with_few_samples,
}


def mean_h(runs, method):
    return fmean(run[method].H for run in runs)


def main():
    tests = [pc_plugins.load_scores(data() / f"scores/{name}_test.npz") for name in FILES]
    vals = [pc_plugins.load_scores(data() / f"scores/{name}_val.npz") for name in FILES]
    for title, experiment in TABLES.items():
        row(title, *FILES, "mean gain over cs")
        runs_by_file = [experiment(test, val) for test, val in zip(tests, vals, strict=True)]
        baseline = fmean(mean_h(runs, "cs") for runs in runs_by_file)
        first_run = runs_by_file[0][0]
        for method in first_run:
            h_by_file = [mean_h(runs, method) for runs in runs_by_file]
            row(f"`{method}`", *h_by_file, f"{fmean(h_by_file) - baseline:+.1f}")


if __name__ == "__main__":
    main()
