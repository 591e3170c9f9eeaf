"""Our ZLAP stage against its authors' code (a clone of cdb342/IJCAI-2022-ZLA), on the same generated samples."""

import time
from types import SimpleNamespace

import torch
from common import data, row, upstreams

import pc_plugins
from pc_plugins.files.xlsa import load_xlsa
from pc_plugins.hooks.patches import Patches
from pc_plugins.scores.accuracy import Accuracy
from pc_plugins.training.fitting import fit_classifiers
from pc_plugins.training.generators import recentred, with_generated
from pc_plugins.training.scaling import Scaler
from pc_plugins.training.sigma import carried_over, validate

SIGMA = 30  # the paper's for CUB


def their_loader(task, seen, scaler):
    """The test samples, under the names that their code reads."""
    of_seen = seen[task.test_labels]
    return SimpleNamespace(
        seenclasses=seen.nonzero()[:, 0],
        unseenclasses=(~seen).nonzero()[:, 0],
        attribute=task.attributes,
        test_seen_feature=scaler(task.test_features[of_seen]),
        test_seen_label=task.test_labels[of_seen],
        test_unseen_feature=scaler(task.test_features[~of_seen]),
        test_unseen_label=task.test_labels[~of_seen],
    )


def theirs(task, seen):
    """H of their 60 epochs on min-max scaled features, with the best epoch chosen on test."""
    scaler = Scaler.of(task.features[seen[task.labels]], centred=False)
    loader = their_loader(task, seen, scaler)
    offset = pc_plugins.ZLA(task.counts, SIGMA, seen).offset()
    layer_sizes = [1024, task.features.shape[1]]
    with Patches() as patches:
        launch = pc_plugins.Launch(upstreams() / "IJCAI-2022-ZLA", patches, settings={"device": "cpu"})
        launch.enter([pc_plugins.cpu_fallback])
        from classifier_ZLAP import CLASSIFIER

        features = scaler(task.features)
        classifier = CLASSIFIER(offset, 0, layer_sizes, features, task.labels, loader, True, 1e-4, 0.5, 60, 512)
        return 100 * float(classifier.H)


def our_sigma(real, task, recipe):
    """σ as `train` chooses it for kept features."""
    split = real.validation(0)
    choice = validate(with_generated(split, recipe), split.seen, recipe)
    return carried_over(choice, recentred(task, real.seen, recipe), real.seen, recipe)


def ours(task, seen, sigma, recipe):
    """H after our last epoch."""
    (classifier,) = fit_classifiers(recentred(task, seen, recipe), seen, [sigma], recipe)
    predictions = classifier(task.test_features).argmax(1)
    _, _, h = Accuracy(task.test_labels, seen).accuracies(predictions)
    return h


def timed(name, stage):
    started = time.perf_counter()
    h = stage()
    row(name, h, f"{time.perf_counter() - started:.1f} s")


def main():
    torch.manual_seed(0)
    real = load_xlsa(data() / "xlsa17/CUB").task()
    task = with_generated(real, pc_plugins.Recipe.preset("paper", hidden=1024, generator_epochs=20))
    recipe = pc_plugins.Recipe.preset("upstream")
    sigma = our_sigma(real, task, recipe)
    timed(f"theirs, σ = {SIGMA}, best epoch on test", lambda: theirs(task, real.seen))
    timed(f"ours, σ = {sigma:g} from validation, last epoch", lambda: ours(task, real.seen, sigma, recipe))


if __name__ == "__main__":
    main()
