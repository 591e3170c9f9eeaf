"""`train`: a generator, a choice of σ, a classifier, and the comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from pc_plugins.errors import InputError
from pc_plugins.files.disk import PathLike, reading, sha256
from pc_plugins.files.folder import Writer
from pc_plugins.files.scores import write_scores
from pc_plugins.files.task import Task
from pc_plugins.files.tensors import fingerprint, read_tensors, write_tensors
from pc_plugins.files.xlsa import load_xlsa
from pc_plugins.machine import pick_device
from pc_plugins.reports.report import Report
from pc_plugins.request import Request
from pc_plugins.results import ResultsFolder
from pc_plugins.scores.classes import evenly_by_class
from pc_plugins.scores.origin import Origin, training_origin
from pc_plugins.scores.scores import Scores
from pc_plugins.training.classifiers import Classifier
from pc_plugins.training.fitting import fit_classifiers
from pc_plugins.training.generators import recentred, with_generated
from pc_plugins.training.recipe import Recipe
from pc_plugins.training.sigma import Choice, carried_over, validate


class _Prepared(NamedTuple):
    """Everything that the final classifier is trained from."""

    source: str
    """Where the generated samples come from, for the report's name."""
    task: Task
    """With real and generated samples."""
    seen: Tensor
    real_counts: Tensor
    recipe: Recipe
    sigma: float | None
    choice: Choice | None
    kept_from: Origin | None = None
    """The origin of the features, if an earlier run kept them."""


def train(
    data: PathLike,
    out: PathLike,
    recipe: Recipe | None = None,
    *,
    embedding: str | None = None,
    features_file: str | None = None,
    save_val: bool = False,
    methods: str | Sequence[str] | None = None,
    method_settings: Mapping[str, Any] | None = None,
    protocol: str = "crossfit",
    features: bool = False,
    device: str | None = None,
    overwrite: bool = False,
) -> Report:
    """Generate samples of the unseen classes, train a classifier with ZLA, and compare the corrections on it.

    Args:
        data: An xlsa17 folder. Or the `features.safetensors` that `run` or `train` kept, to train only a classifier.
        out: The folder for the scores, the classifier, the corrections and the report. An interrupted generator
            resumes from it.
        recipe: The settings of the generator and the classifier. None takes the defaults.
        embedding: Which class embedding to read from the folder: `sent` reads `sent_splits.mat`.
        features_file: Which file of features to read from the folder: `tuned` reads `tuned.mat`. The default is
            `res101.mat`, or else the only other one.
        save_val: Write `val_scores.npz` even if σ is not being chosen.
        methods: The methods to compare, as names or as one string with commas. None takes the default ones.
        method_settings: Their settings, as `compare` takes them.
        protocol: Any but `holdout`. Beside `crossfit`, the inductive figures are shown.
        features: Keep the features in the score files, so that `anchor` reads them.
        device: Where to train, such as `cpu` or `cuda:1`. By default a GPU if there is one.
        overwrite: Replace the results of an earlier run in `out`.

    Returns:
        The comparison on the test samples. Its `run` holds the recipe and σ.

    Raises:
        InputError: The data cannot be read, there is no such device, or `out` holds results that would be lost.

    Example:
        >>> report = pc_plugins.train("data/CUB", "runs/cub", pc_plugins.Recipe(generator="vae"))
        >>> print(report.run["sigma"], report.methods["none"].H)
    """
    recipe = recipe or Recipe()
    request = Request(methods, method_settings or {}, protocol, recipe.seed)
    save_val = save_val or request.protocol == "transfer"
    device = pick_device(device)
    data = Path(data)
    with ResultsFolder(out, overwrite, request, inputs=[data]) as folder:
        features_are_kept = data.is_file()
        note = None
        if features_are_kept:
            prepared = _from_kept_features(data, folder.path, recipe, device, save_val, overwrite)
        else:
            real, note = _read_folder(data, embedding, features_file, device)
            prepared = _from_real_features(real, folder.path, recipe, save_val, overwrite)
        task = prepared.task
        (classifier,) = fit_classifiers(task, prepared.seen, [prepared.sigma], prepared.recipe)

        scores = _scores(classifier, prepared, task.test_features, task.test_labels, features)
        scores.origin = training_origin(scores.name, str(data.resolve()), asdict(recipe), prepared.kept_from)
        chosen = evenly_by_class(task.labels, prepared.seen, scores.rows)
        train_scores = _scores(classifier, prepared, task.features[chosen], task.labels[chosen], features)
        train_scores.name = "train_scores"
        val_scores = prepared.choice.scores if prepared.choice else None
        tensors = {"classifier": classifier._asdict()}
        if not features_are_kept:
            tensors["features"] = vars(task) | {"seen": prepared.seen}
        _save(folder, {"scores": scores, "train_scores": train_scores, "val_scores": val_scores}, tensors)

        inputs = request.inputs(scores, val_scores, train_scores)
        report = request.compare(inputs)
        if note:
            report.notes.append(note)
        _describe_training(report, prepared, data, device)
        report.run["inputs"] = {"features": features_file, "embedding": embedding}
        folder.finish(report, inputs)
    return report


def _read_folder(data: Path, embedding: str | None, features_file: str | None, device: str) -> tuple[Task, str]:
    """The task in an xlsa17 folder, and the report's note on how it was read."""
    folder = load_xlsa(data, embedding, features_file)
    classes, attributes = folder.attributes.shape
    files = f"{folder.features_file.name} and {folder.splits_file.name}"
    return folder.task().to(device), f"Data: {files}, with {classes} classes of {attributes} attributes."


def _from_real_features(real: Task, out: Path, recipe: Recipe, save_val: bool, overwrite: bool) -> _Prepared:
    """Choose σ, and generate the samples of the unseen classes."""
    choice = _validation(real, out, recipe, save_val, overwrite)
    sigma = choice.sigma if choice else recipe.sigma
    task = with_generated(real, recipe, out / "generator.safetensors", overwrite)
    return _Prepared(recipe.generator, task, real.seen, real.counts, recipe, sigma, choice)


def _from_kept_features(
    path: Path, out: Path, recipe: Recipe, device: str, save_val: bool, overwrite: bool
) -> _Prepared:
    """Read the real and generated samples of an earlier run, and choose a σ for them."""
    if path.resolve().parent == out.resolve():
        raise InputError(f"{out} holds the run that made these features: choose another --out")
    task, seen, origin = read_kept_features(path, device)
    real = task.with_training_samples(seen[task.labels])
    task = recentred(task, seen, recipe)

    # The generator that made them has seen every training class, so in validation `centers` stands in for it.
    recipe = replace(recipe, generator="centers", generated=None)
    choice = _validation(real, out, recipe, save_val, overwrite)
    sigma = recipe.sigma
    if choice and recipe.chooses_sigma:
        sigma = carried_over(choice, task, seen, recipe)
    return _Prepared("kept features", task, seen, real.counts, recipe, sigma, choice, origin)


def read_kept_features(path: Path, device: str) -> tuple[Task, Tensor, Origin]:
    """The task with its generated samples, the mask of its seen classes, and where they come from."""
    with reading(path):
        tensors, record = read_tensors(path, "features")
        seen = tensors.pop("seen")
        task = Task(**tensors, class_names=record.get("class_names"))
        return task.to(device), seen.to(device), Origin(*record.get("origin", ()))


def _validation(real: Task, out: Path, recipe: Recipe, save_val: bool, overwrite: bool) -> Choice | None:
    """Rehearse on the training classes alone, if σ or the validation scores are wanted."""
    if not (save_val or recipe.chooses_sigma):
        return None
    split = real.validation(recipe.seed)
    task = with_generated(split, recipe, out / "validation-generator.safetensors", overwrite)
    return validate(task, split.seen, recipe)


def _scores(
    classifier: Classifier, prepared: _Prepared, features: Tensor, labels: Tensor, keep_features: bool
) -> Scores:
    task = prepared.task
    return Scores(
        classifier(features),
        labels,
        prepared.seen,
        class_names=task.class_names,
        train_counts=prepared.real_counts,
        features=features if keep_features else None,
        attributes=task.attributes,
        model=fingerprint({"weight": classifier.weight}),
        captured=True,
        name=f"{prepared.source} + {prepared.recipe.classifier}",
    )


def _save(
    folder: ResultsFolder, scores: Mapping[str, Scores | None], fields: Mapping[str, Mapping[str, object]]
) -> None:
    """Write the score files and, of each set of fields, those that are tensors."""
    score_files = {f"{name}.npz": one for name, one in scores.items() if one}
    writers: dict[str, Writer] = {name: partial(write_scores, scores=one) for name, one in score_files.items()}
    record = {"class_names": score_files["scores.npz"].class_names}
    for what, named in fields.items():
        origin = {"origin": score_files["scores.npz"].origin} if what == "features" else {}
        tensors = {key: value for key, value in named.items() if isinstance(value, Tensor)}
        writers[f"{what}.safetensors"] = partial(write_tensors, what=what, tensors=tensors, record=record | origin)
    folder.write(writers)
    for name, one in score_files.items():
        one.sha256 = sha256(folder.file(name))


def _describe_training(report: Report, prepared: _Prepared, data: Path, device: str) -> None:
    report.run = {
        "data": str(data),
        "device": device,
        "recipe": asdict(prepared.recipe),
        "sigma": prepared.sigma,
        "validation_H": prepared.choice.tried if prepared.choice else None,
    }
    if prepared.sigma:
        how = "as given" if prepared.recipe.sigma else "chosen on a class-disjoint split of the training classes"
        report.notes.append(f"Trained with ZLA, σ = {prepared.sigma:g}, {how}.")
    else:
        report.notes.append("Trained without ZLA.")
