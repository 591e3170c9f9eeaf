"""Our ZLAP stage against its authors' code (a clone of cdb342/IJCAI-2022-ZLA), on the same generated rows."""

import time
from dataclasses import replace
from types import SimpleNamespace

import torch
from common import data, row, upstreams

import pc_plugins
from pc_plugins.files.xlsa import read_xlsa
from pc_plugins.hooks.patches import Patches
from pc_plugins.scores.accuracy import Accuracy
from pc_plugins.training.classifiers import fit_classifiers
from pc_plugins.training.generators import recentred, with_generated
from pc_plugins.training.scaling import Scaler
from pc_plugins.training.sigma import carried_over, validate
from pc_plugins.training.train import FOREIGN_COMMON

SIGMA = 30  # the paper's for CUB


def theirs(task, seen):
    """Their 60 epochs on min-max scaled features, with the best epoch chosen on test."""
    scale, of_seen = Scaler.of(task.features[seen[task.labels]], centred=False), seen[task.test_labels]
    loader = SimpleNamespace(
        seenclasses=seen.nonzero()[:, 0], unseenclasses=(~seen).nonzero()[:, 0], attribute=task.attributes
    )
    for name, rows in ("seen", of_seen), ("unseen", ~of_seen):
        vars(loader).update(
            {f"test_{name}_feature": scale(task.test_features[rows]), f"test_{name}_label": task.test_labels[rows]}
        )
    with Patches() as sites:
        pc_plugins.Launch(upstreams() / "IJCAI-2022-ZLA", sites, settings={"device": "cpu"}).enter(
            [pc_plugins.cpu_fallback]
        )
        from classifier_ZLAP import CLASSIFIER

        offset, sizes = pc_plugins.ZLA(task.counts, SIGMA, seen).offset(), [1024, task.features.shape[1]]
        return 100 * float(
            CLASSIFIER(offset, 0, sizes, scale(task.features), task.labels, loader, True, 1e-4, 0.5, 60, 512).H
        )


def timed(name, stage):
    started = time.perf_counter()
    row(name, stage(), f"{time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    torch.manual_seed(0)
    real, recipe = read_xlsa(data() / "xlsa17/CUB").task(), pc_plugins.Recipe(common=FOREIGN_COMMON)
    task = with_generated(real, replace(pc_plugins.Recipe.preset("paper"), hidden=1024, generator_epochs=20))
    accuracy, seen, val = Accuracy(task.test_labels, real.seen), real.seen, real.validation(0)
    sigma = carried_over(
        validate(with_generated(val, recipe), val.seen, recipe), recentred(task, seen, recipe), seen, recipe
    )

    def ours():
        (classifier,) = fit_classifiers(recentred(task, seen, recipe), seen, [sigma], recipe)
        return accuracy.accuracies(classifier(task.test_features).argmax(1))[2]

    timed(f"theirs, σ = {SIGMA}, best epoch on test", lambda: theirs(task, seen))
    timed(f"ours, σ = {sigma:g} from validation, last epoch", ours)
