"""Tuning and comparing, each against what a user would otherwise run. Prints rows of a Markdown table."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from common import World, data, row, seconds

import pc_plugins
from pc_plugins.evaluation.protocols import stratified_folds
from pc_plugins.methods.sinkhorn import scaling
from pc_plugins.scores.order import canonical_order

ALPHAS = torch.linspace(0, 3, 31)
OFFSETS = torch.linspace(-10, 10, 101)
CUB = "scores/cub_fclswgan_test.npz"


def h_of(predictions, labels, seen):
    """For any leading dimensions of `predictions`."""
    counts = labels.bincount(minlength=len(seen))
    classes_in_group = torch.where(seen, seen.sum(), (~seen).sum())
    weights = 100 / (counts * classes_in_group)[labels]
    worth = torch.stack([weights * ~seen[labels], weights * seen[labels]], 1)
    hits = (predictions == labels).float()
    u, s = (hits @ worth).unbind(-1)
    return 2 * u * s / (u + s).clamp_min(1e-9)


def grid(logits, labels, seen, alphas=ALPHAS, targets=("frequency",)):
    """The baseline: every point takes one add and one argmax over the whole matrix. Returns H and its bias."""
    log_prior = logits.softmax(1).mean(0).log()
    found = []
    for target in targets:
        log_target = labels.bincount().log() if target == "frequency" else 0
        log_ratio = log_target - log_prior
        for alpha in alphas:
            biases = alpha * log_ratio - OFFSETS[:, None] * seen
            predictions = torch.stack([(logits + bias).argmax(1) for bias in biases])
            h = h_of(predictions, labels, seen)
            found.append((float(h.max()), biases[h.argmax()]))
    return max(found, key=lambda pair: pair[0])


def grid_crossfit(path):
    """What `compare --methods cs,pc` does, by grid."""
    scores = pc_plugins.load_scores(path)
    folds = stratified_folds(scores.labels, scores.seen, canonical_order(scores), 0)
    for options in {"alphas": [0]}, {"targets": ("frequency", "uniform")}:
        predictions = torch.empty_like(scores.labels)
        for fold in range(5):
            held = folds == fold
            _, bias = grid(scores.logits[~held], scores.labels[~held], scores.seen, **options)
            predictions[held] = (scores.logits[held] + bias).argmax(1)
        print(float(h_of(predictions, scores.labels, scores.seen)))


def tuning(name, scores, method, alphas, grid_repeats, **settings):
    """`fit` against the grid."""
    grid_h = []
    # Each repeat gets scores of its own, so that nothing is cached from an earlier one.
    copies = [pc_plugins.Scores(scores.logits, scores.labels, scores.seen) for _ in range(10)]

    def by_grid():
        h, _ = grid(scores.logits, scores.labels, scores.seen, alphas)
        grid_h.append(h)

    def by_fit():
        pc_plugins.fit(method, copies.pop(), **settings)

    (theirs,) = seconds(by_grid, repeats=grid_repeats)
    (ours,) = seconds(by_fit, repeats=len(copies))
    correction = pc_plugins.fit(method, scores, **settings)
    predictions = correction(scores.logits).argmax(1)
    our_h = float(h_of(predictions, scores.labels, scores.seen))
    row(
        f"tuning `{method}`, {name}",
        f"{1e3 * theirs:.0f} ms",
        f"{1e3 * ours:.1f} ms",
        f"{theirs / ours:.0f}x",
        f"H {our_h - grid_h[0]:+.2f}",
    )


def sinkhorn(name, scores):
    """Our scaling against POT's, which stops at the error that ours reaches."""
    import ot

    logits = 6 * scores.logits / scores.shortlist.scale
    logits = logits - logits.amax(1, keepdim=True)
    class_mix = scores.labels.bincount() / scores.rows
    sample_weights = torch.full((scores.rows,), 1 / scores.rows)
    shortlist = pc_plugins.Scores(logits, None, scores.seen).shortlist

    bias = scaling(shortlist, class_mix)
    reached_mix = (logits + bias).softmax(1).mean(0)
    error = float((reached_mix - class_mix).norm())
    pot = partial(ot.sinkhorn, sample_weights, class_mix, -logits, 1.0, stopThr=error, numItermax=10**5)
    theirs, ours = seconds(pot, partial(scaling, shortlist, class_mix))
    row(
        f"scaling, {name}",
        f"{1e3 * theirs:.0f} ms",
        f"{1e3 * ours:.1f} ms",
        f"{theirs / ours:.1f}x",
        f"error {error:.0e}",
    )


def csv_file():
    """`load_scores`, which also checks and hashes the file, against parsing alone."""
    scores = World(200, unseen=50).scores(47_000)
    with tempfile.TemporaryDirectory() as folder:
        path, unseen = Path(folder, "scores.csv"), Path(folder, "unseen.txt")
        pd.DataFrame(scores.logits.numpy()).assign(label=scores.labels.numpy()).to_csv(path, index=False)
        unseen.write_text(str((~scores.seen).nonzero()[:, 0].tolist()))
        theirs, ours = seconds(partial(pd.read_csv, path), partial(pc_plugins.load_scores, path, unseen=unseen, base=0))
    row("reading a CSV, against pandas", f"{theirs:.2f} s", f"{ours:.2f} s", f"{ours / theirs:.1f} of it", "")


def python(*args):
    """A function that runs Python with these arguments."""
    return partial(subprocess.run, [sys.executable, *map(str, args)], check=True, stdout=subprocess.DEVNULL)


def command(*args):
    return python("-m", "pc_plugins", *args)


def commands(data_sets):
    """Whole commands against importing torch, and against a script that searches by grid."""
    cub = data() / CUB
    works = {"`--help`": command("--help"), "`compare`, CUB": command("compare", cub)}
    test, train = (data() / f"models/cub_prototypes_{part}.npz" for part in ("test", "train"))
    works["`compare` with `anchor`, CUB"] = command("compare", test, "--train", train)
    with tempfile.TemporaryDirectory() as folder:
        for name in "AWA2", "SUN":
            path = Path(folder, f"{name}.npz")
            pc_plugins.save_scores(data_sets[name], path)
            works[f"`compare`, {name}"] = command("compare", path)
        importing, *times = seconds(python("-c", "import torch"), *works.values())
    for name, taken in zip(works, times, strict=True):
        row(
            f"{name}, against `import torch`",
            f"{importing:.2f} s",
            f"{taken:.2f} s",
            f"{taken / importing:.2f} of it",
            "",
        )
    theirs, ours = seconds(python(__file__, cub), command("compare", cub, "--methods", "cs,pc"), repeats=1)
    row("`compare --methods cs,pc`, CUB", f"{theirs:.1f} s", f"{ours:.1f} s", f"{theirs / ours:.1f}x", "")


def main():
    data_sets = {
        "CUB": pc_plugins.load_scores(data() / CUB),
        "AWA2": World(50, unseen=10, noise=1.5).scores(13_795),
        "SUN": World(717, unseen=72).scores(4_020),
    }
    for name, scores in data_sets.items():
        tuning(name, scores, "cs", alphas=[0], grid_repeats=3)
        tuning(name, scores, "pc", alphas=ALPHAS, grid_repeats=1, target="frequency")
    for name, scores in data_sets.items():
        sinkhorn(name, scores)
    csv_file()
    commands(data_sets)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        grid_crossfit(sys.argv[1])
    else:
        main()
