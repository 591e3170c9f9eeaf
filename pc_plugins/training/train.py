"""`train`: a generator, a choice of σ, a classifier, and the comparison."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from torch import Tensor

from pc_plugins import results
from pc_plugins.comparison import compare, method_names
from pc_plugins.errors import InputError
from pc_plugins.files.disk import PathLike, reading, sha256, writing
from pc_plugins.files.scores import save_scores
from pc_plugins.files.task import Task
from pc_plugins.files.tensors import read_tensors, write_tensors
from pc_plugins.files.xlsa import read_xlsa
from pc_plugins.machine import pick_device
from pc_plugins.reports.report import Report
from pc_plugins.scores.scores import Scores
from pc_plugins.training.classifiers import fit_classifiers
from pc_plugins.training.generators import recentred, with_generated
from pc_plugins.training.recipe import Recipe
from pc_plugins.training.sigma import Choice, carried_over, validate

FOREIGN_COMMON = 1.0
"""Another program's generated rows may look far less real than ours, so their prototypes lean more on a bias."""


def train(
    data: PathLike,
    out: PathLike,
    recipe: Recipe | None = None,
    *,
    embedding: str | None = None,
    save_val: bool = False,
    methods: str | Sequence[str] | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Report:
    """Train on an xlsa17 folder, or only a classifier on the `features.safetensors` that `run` or `train` kept."""
    recipe, methods, device, data = recipe or Recipe(), method_names(methods), pick_device(device), Path(data)
    out = results.reserve(out, overwrite)
    at_start = results.stamps(out)
    if kept := data.is_file():
        if data.resolve().parent == out.resolve():
            raise InputError(f"{out} holds the run that made these features: choose another --out")
        task, seen = _kept(data, device)
        task, real = recentred(task, seen, recipe), task.training_rows(seen[task.labels])
        # The generator that made them has seen every training class, so in validation `centers` stands in for it.
        recipe = replace(recipe, generator="centers", generated=None, common=max(recipe.common, FOREIGN_COMMON))
    else:
        real = read_xlsa(data, embedding).task().to(device)
        seen = real.seen

    choice: Choice | None = None
    if save_val or recipe.chooses_sigma:
        val = real.validation(recipe.seed)
        choice = validate(
            with_generated(val, recipe, out / "validation-generator.safetensors", overwrite), val.seen, recipe
        )
    sigma = choice.sigma if choice else recipe.sigma
    if not kept:
        task = with_generated(real, recipe, out / "generator.safetensors", overwrite)
    elif choice and recipe.chooses_sigma:
        sigma = carried_over(choice, task, seen, recipe)
    (classifier,) = fit_classifiers(task, seen, [sigma], recipe)

    name = f"{'kept features' if kept else recipe.generator} + {recipe.classifier}"
    scores = Scores(
        classifier(task.test_features),
        task.test_labels,
        seen,
        class_names=task.class_names,
        train_counts=real.counts,
        name=name,
    )
    save_scores(scores, out / "scores.npz", overwrite=True)
    scores.sha256 = sha256(out / "scores.npz")
    results.discard_earlier(out, at_start)
    if choice:
        save_scores(choice.scores, out / "val_scores.npz", overwrite=True)
    files = {"classifier": classifier._asdict(), "features": {} if kept else vars(task) | {"seen": seen}}
    for what, fields in files.items():
        if tensors := {key: value for key, value in fields.items() if isinstance(value, Tensor)}:
            with writing(out / f"{what}.safetensors", overwrite=True) as temporary:
                write_tensors(temporary, what, tensors, {"class_names": task.class_names})

    report = compare(scores, methods, seed=recipe.seed)
    report.run = {
        "data": str(data),
        "device": device,
        "recipe": asdict(recipe),
        "sigma": sigma,
        "validation_H": choice and choice.tried,
    }
    how = "as given" if recipe.sigma else "chosen on a class-disjoint split of the training classes"
    report.notes.append(f"Trained with ZLA, σ = {sigma:g}, {how}." if sigma else "Trained without ZLA.")
    results.finish(out, scores, report, methods)
    return report


def _kept(path: Path, device: str) -> tuple[Task, Tensor]:
    with reading(path):
        tensors, record = read_tensors(path, "features")
        seen = tensors.pop("seen")
        return Task(**tensors, class_names=record.get("class_names")).to(device), seen.to(device)
