"""`anchor` under three protocols, `refine` without labels, their calibration, and what `anchor` costs."""

from functools import partial
from statistics import fmean

import torch
from common import FILES, data, row, seconds
from mixes import MIXES, draws

import pc_plugins
from pc_plugins import Scores

MODELS = ("cub_prototypes", "cub_overfit", "banking77", "cifar100_siglip", "cifar100_siglip_tuned")
Pair = tuple[Scores, Scores | None]


def h(test: Scores, methods: str, **options: object) -> dict[str, float]:
    report = pc_plugins.compare(test, methods, figures=False, **options)
    return {name: result.H for name, result in report.methods.items()}


def mean(runs: list[dict[str, float]]) -> dict[str, float]:
    return {name: fmean(run[name] for run in runs) for name in runs[0]}


def tuned_on_test(test: Scores) -> dict[str, float]:
    return {"cs tuned on test": h(test, "cs", protocol="oracle")["cs"]}


def by_mix(test: Scores, train: Scores | None, methods: str) -> list[dict[str, float]]:
    def one(subset: Scores) -> dict[str, float]:
        return tuned_on_test(subset) | h(subset, methods, train=train, protocol="unlabelled")

    return [mean([one(subset) for subset in draws(test, mix)]) for mix in MIXES]


def table(title: str, by_model: list[dict[str, float]], baseline: str) -> None:
    row(title, *MODELS, f"mean gain over {baseline}")
    for name in by_model[0]:
        gain = fmean(figures[name] - figures[baseline] for figures in by_model)
        row(f"`{name}`", *(figures[name] for figures in by_model), f"{gain:+.1f}")


def floor(method: str, by_model: dict[str, list[dict[str, float]]]) -> None:
    gains = {name: [mix[method] - mix["none"] for mix in mixes] for name, mixes in by_model.items()}
    row(f"`{method}` over `none`", *gains)
    row("mean of the mixes", *(f"{fmean(values):+.1f}" for values in gains.values()))
    row("worst mix", *(f"{min(values):+.1f}" for values in gains.values()))


def calibration_error(probabilities: torch.Tensor, labels: torch.Tensor) -> float:
    """The expected calibration error over 15 bins, in percent."""
    confidence, predicted = probabilities.max(1)
    bins = (15 * confidence).long().clamp_max(14)
    excess = torch.zeros(15).index_add_(0, bins, confidence - (predicted == labels).float())
    return 100 * float(excess.abs().sum()) / len(labels)


def calibration(models: dict[str, Pair]) -> None:
    """Each correction is fitted on half the samples, and judged on the other half."""
    row("calibration error", "model", "`refine`", "without labels", "`anchor`", "without labels")
    for name, (test, train) in models.items():
        is_first = torch.arange(test.rows) % 2 == 0
        first, second = test.select(is_first), test.select(~is_first)
        probabilities = [second.logits.softmax(1)]
        for method in ["refine", "anchor"] if train else ["refine"]:
            for fitted_on in first, first.unlabelled():
                correction = pc_plugins.fit(method, fitted_on, train=train)
                probabilities.append(correction.probabilities(second.logits, second.features))
        row(name, *(calibration_error(values, second.labels) for values in probabilities))


def cost(test: Scores, train: Scores) -> None:
    def fit(method: str, **files: Scores) -> None:
        fresh = {name: Scores(scores.logits, scores.labels, scores.seen) for name, scores in files.items()}
        pc_plugins.fit(method, **fresh)

    works = partial(fit, "refine", scores=test), partial(fit, "anchor", scores=test, train=train)
    refine, anchor = seconds(*works, repeats=7)
    row("fitting `refine` and `anchor`", f"{1e3 * refine:.0f} ms", f"{1e3 * anchor:.0f} ms", f"{anchor / refine:.1f}x")


def load(folder: str, name: str, part: str) -> Scores:
    return pc_plugins.load_scores(data() / folder / f"{name}_{part}.npz")


if __name__ == "__main__":
    pairs = {name: (load("models", name, "test"), load("models", name, "train")) for name in MODELS}
    published = {name: (load("scores", name, "test"), None) for name in FILES}
    cost(*pairs["cub_prototypes"])

    crossfit = []
    inductive = []
    for test, train in pairs.values():
        crossfit.append(mean([h(test, "none,cs,pc,refine,anchor", train=train, seed=seed) for seed in range(3)]))
        inductive.append(tuned_on_test(test) | h(test, "none,cs,pc,anchor", train=train, protocol="inductive"))
    table("`crossfit`, mean of three seeds", crossfit, "cs")
    table("`inductive`", inductive, "cs tuned on test")

    mixes = {name: by_mix(*pair, "none,cs,pc,refine,anchor") for name, pair in pairs.items()}
    table("`unlabelled`, mean of the mixes", [mean(figures) for figures in mixes.values()], "cs tuned on test")
    for method in "cs", "pc", "anchor":
        floor(method, mixes)
    floor("refine", {name: by_mix(*pair, "none,refine") for name, pair in published.items()} | mixes)
    calibration(published | pairs)
