"""Choose the constants of `run --zlap` without any test sample.

Usage: `python benchmarks/zlap_constants.py FOLDER`. A class-disjoint validation task is cut from CUB's training
samples, and CE-GZSL and TF-VAEGAN train on it as on any data set. Each candidate then goes through the whole ZLAP
stage on their features, its own choice of σ included. FOLDER keeps the two runs, for the next call.
"""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean

import scipy.io
import torch
from common import data, row, upstreams

import pc_plugins
from pc_plugins import Recipe
from pc_plugins.files.task import Task
from pc_plugins.scores.accuracy import Accuracy
from pc_plugins.training.fitting import fit_classifiers
from pc_plugins.training.generators import recentred, with_generated
from pc_plugins.training.sigma import Choice, carried_over, validate
from pc_plugins.training.train import read_kept_features

SHORT_RUNS = {
    "CE-GZSL/CE_GZSL.py": (
        "--nz 16 --embedSize 512 --outzSize 64 --ngh 256 --ndh 256 --nhF 64 --batch_size 64 --critic_iter 2 "
        "--lr 0.0004 --ins_weight 0.3 --cls_weight 0.3 --classifier_lr 0.003 --nepoch 6"
    ),
    "tfvaegan/scripts/run_cub_tfvaegan.py": (
        "--gammaD 1 --gammaG 1 --ndh 256 --critic_iter 1 --syn_num 200 --lr 0.001 --batch_size 32 --feedback_loop 1 "
        "--a2 0 --nepoch 1"
    ),
}
"""Those of the pages in docs/upstreams."""
CANDIDATES = {"common": (0.0, 0.5, 1.0, 2.0, 4.0), "rate": (5e-4, 2e-3, 8e-3)}
"""Tried in this order, each with the best values of those before it."""
Kept = tuple[Task, torch.Tensor]


@cache
def validation_task() -> Task:
    return pc_plugins.load_xlsa(data() / "xlsa17/CUB", "att").task().validation(seed=0)


def write_xlsa(task: Task, folder: Path) -> None:
    features = torch.cat([task.features, task.test_features])
    labels = torch.cat([task.labels, task.test_labels])
    numbers = torch.arange(1, len(labels) + 1)
    training, held_out = numbers.tensor_split([len(task.labels)])
    of_seen = task.seen[task.test_labels]
    splits = {"trainval_loc": training, "test_seen_loc": held_out[of_seen], "test_unseen_loc": held_out[~of_seen]}
    files = {
        "res101.mat": {"features": features.T, "labels": labels + 1},
        "att_splits.mat": {"att": task.attributes.T, **splits},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, tensors in files.items():
        scipy.io.savemat(folder / name, {key: value.numpy() for key, value in tensors.items()}, oned_as="column")


def kept_by(script: str, folder: Path) -> Kept:
    """The real and generated features of an upstream on the validation task, and the seen classes."""
    out = folder / Path(script).parts[0]
    if not (out / "report.json").exists():
        write_xlsa(validation_task(), folder / "validation")
        options = {"settings": {"data": folder / "validation"}, "methods": "none", "overwrite": True}
        with redirect_stdout(sys.stderr):
            pc_plugins.run(upstreams() / script, SHORT_RUNS[script].split(), out=out, **options)
    task, seen, _ = read_kept_features(out / "features.safetensors", "cpu")
    return task, seen


@cache
def rehearsal(kept: Kept, recipe: Recipe) -> Choice:
    task, seen = kept
    split = task.with_training_samples(seen[task.labels]).validation(recipe.seed)
    return validate(with_generated(split, recipe), split.seen, recipe)


def validation_h(kept: Kept, recipe: Recipe) -> float:
    task, seen = kept
    task = recentred(task, seen, recipe)
    sigma = carried_over(rehearsal(kept, recipe), task, seen, recipe)
    (classifier,) = fit_classifiers(task, seen, [sigma], recipe)
    _, _, h = Accuracy(task.test_labels, seen).accuracies(classifier(task.test_features).argmax(1))
    return h


@cache
def mean_h(runs: tuple[Kept, ...], recipe: Recipe) -> float:
    """Print a candidate's row, and return its mean over the upstreams."""
    values = [validation_h(kept, recipe) for kept in runs]
    row(f"{recipe.common:g}", f"{recipe.rate:g}", *values, fmean(values))
    return fmean(values)


def main() -> None:
    runs = tuple(kept_by(script, Path(sys.argv[1])) for script in SHORT_RUNS)
    row(*CANDIDATES, *(Path(script).parts[0] for script in SHORT_RUNS), "mean")
    best = Recipe()
    for name, values in CANDIDATES.items():
        candidates = [replace(best, **{name: value}) for value in values]
        best = max(candidates, key=lambda recipe: mean_h(runs, recipe))
    print(f"best: {best}")


if __name__ == "__main__":
    main()
