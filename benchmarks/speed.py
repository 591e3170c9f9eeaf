"""Tuning and comparing, each against what a user would otherwise run. Prints rows of a Markdown table."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from common import World, data, row, seconds

import pc_plugins
from pc_plugins.evaluation.protocols import stratified_folds
from pc_plugins.methods.sinkhorn import scaling

ALPHAS, OFFSETS = torch.linspace(0, 3, 31), torch.linspace(-10, 10, 101)


def h_of(predictions, labels, seen):
    """For any leading dimensions of `predictions`."""
    counts = labels.bincount(minlength=len(seen))
    weights = 100 / (counts * torch.where(seen, seen.sum(), (~seen).sum()))[labels]
    u, s = ((predictions == labels).float() @ torch.stack([weights * ~seen[labels], weights * seen[labels]], 1)).unbind(
        -1
    )
    return 2 * u * s / (u + s).clamp_min(1e-9)


def grid(logits, labels, seen, alphas=ALPHAS, targets=("frequency",)):
    """The baseline: every point takes one add and one argmax over the whole matrix. Returns H and its bias."""
    prior, found = logits.softmax(1).mean(0).log(), []
    for target in targets:
        term = (labels.bincount().log() if target == "frequency" else 0) - prior
        for alpha in alphas:
            biases = alpha * term - OFFSETS[:, None] * seen
            h = h_of(torch.stack([(logits + bias).argmax(1) for bias in biases]), labels, seen)
            found.append((float(h.max()), biases[h.argmax()]))
    return max(found, key=lambda pair: pair[0])


def grid_crossfit(path):
    """What `compare --methods cs,pc` does, by grid."""
    scores = pc_plugins.load_scores(path)
    folds = stratified_folds(scores.labels, scores.seen, 0)
    for options in {"alphas": [0]}, {"targets": ("frequency", "uniform")}:
        predictions = torch.empty_like(scores.labels)
        for held in (folds == fold for fold in range(5)):
            bias = grid(scores.logits[~held], scores.labels[~held], scores.seen, **options)[1]
            predictions[held] = (scores.logits[held] + bias).argmax(1)
        print(float(h_of(predictions, scores.labels, scores.seen)))


def tuning(name, scores):
    def fresh():
        return pc_plugins.Scores(*inputs)  # nothing is cached from an earlier repeat

    inputs = scores.logits, scores.labels, scores.seen
    for method, alphas, settings in ("cs", [0], {}), ("pc", ALPHAS, {"target": "frequency"}):
        found = []
        (theirs,) = seconds(
            lambda alphas=alphas, found=found: found.append(grid(*inputs, alphas)[0]),
            repeats=3 if method == "cs" else 1,
        )
        copies = [fresh() for _ in range(10)]
        (ours,) = seconds(lambda m=method, s=settings, copies=copies: pc_plugins.fit(m, copies.pop(), **s), repeats=10)
        h = float(h_of(pc_plugins.fit(method, scores, **settings)(scores.logits).argmax(1), *inputs[1:]))
        row(
            f"tuning `{method}`, {name}",
            f"{1e3 * theirs:.0f} ms",
            f"{1e3 * ours:.1f} ms",
            f"{theirs / ours:.0f}x",
            f"H {h - found[0]:+.2f}",
        )


def sinkhorn(name, scores):
    import ot

    logits = 6 * scores.logits / scores.shortlist.scale
    logits, mix = logits - logits.amax(1, keepdim=True), scores.labels.bincount() / scores.rows
    even, shortlist = (
        torch.full((scores.rows,), 1 / scores.rows),
        pc_plugins.Scores(logits, None, scores.seen).shortlist,
    )

    def error(bias):
        return float(((logits + bias).softmax(1).mean(0) - mix).norm())

    reached = error(scaling(shortlist, mix))
    pot = partial(ot.sinkhorn, even, mix, -logits, 1.0, stopThr=reached, numItermax=10**5)
    theirs, ours = seconds(pot, lambda: scaling(shortlist, mix))
    row(
        f"scaling, {name}",
        f"{1e3 * theirs:.0f} ms",
        f"{1e3 * ours:.1f} ms",
        f"{theirs / ours:.1f}x",
        f"error {reached:.0e}",
    )


def process(*args):
    return partial(subprocess.run, [sys.executable, *map(str, args)], check=True, stdout=subprocess.DEVNULL)


def commands(sizes):
    cub, ours = data() / "scores/cub_fclswgan_test.npz", partial(process, "-m", "pc_plugins")
    with tempfile.TemporaryDirectory() as folder:
        for name in "AWA2", "SUN":
            pc_plugins.save_scores(sizes[name], Path(folder, f"{name}.npz"))
        works = {"`--help`": ours("--help"), "`compare`, CUB": ours("compare", cub)}
        works |= {f"`compare`, {path.stem}": ours("compare", path) for path in sorted(Path(folder).iterdir())}
        importing, *times = seconds(process("-c", "import torch"), *works.values())
    for name, taken in zip(works, times, strict=True):
        row(
            f"{name}, against `import torch`",
            f"{importing:.2f} s",
            f"{taken:.2f} s",
            f"{taken / importing:.2f} of it",
            "",
        )
    theirs, two = seconds(process(__file__, cub), ours("compare", cub, "--methods", "cs,pc"), repeats=1)
    row("`compare --methods cs,pc`, CUB", f"{theirs:.1f} s", f"{two:.1f} s", f"{theirs / two:.1f}x", "")


if __name__ == "__main__" and len(sys.argv) > 1:
    grid_crossfit(sys.argv[1])
elif __name__ == "__main__":
    sizes = {"CUB": pc_plugins.load_scores(data() / "scores/cub_fclswgan_test.npz")}
    sizes |= {"AWA2": World(50, 10, 1.5).scores(13_795), "SUN": World(717, 72).scores(4_020)}
    for measure in tuning, sinkhorn:
        for name, scores in sizes.items():
            measure(name, scores)
    commands(sizes)
