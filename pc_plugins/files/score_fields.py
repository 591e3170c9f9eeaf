"""What score files hold, under standard names. Nothing is interpreted yet."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import Array, Arrays, Lazy, holds_arrays, read_arrays, whole
from pc_plugins.files.disk import PathLike, check_version, reading
from pc_plugins.files.label_files import read_label_file
from pc_plugins.files.score_csv import read_score_table
from pc_plugins.methods.correction import Correction

FORMAT = 1
MATRIX = ("scores", "logits", "log_probs", "probs", "probabilities", "distances")
SEEN = ("seen", "seen_classes", "seenclasses", "seen_mask")
UNSEEN = tuple(f"un{name}" for name in SEEN)
VECTORS = {
    "labels": ("labels", "label", "targets", "y", "target", "y_true", "true_labels", "gt", "test_labels", "y_test"),
    "ids": ("ids", "id", "image_ids", "image_files", "filenames", "paths"),
    **{name: (name,) for name in (*SEEN, *UNSEEN)},
    "class_names": ("class_names", "classes", "allclasses_names"),
    "train_counts": ("train_counts",),
    "prompt_digests": ("prompt_digests",),
}
"""The names under which a file may hold each field. The first that it has is used."""
SCALARS = ("kind", "format", "model", "note", "captured", "origin")
EXTRAS = ("features", "attributes")
_PER_SAMPLE = ("labels", "ids")
_GROUP = re.compile(r"(?:^|[_.])(unseen|seen)(?=[_.]|$)")


@dataclass
class Fields:
    """The matrix has its samples in the rows."""

    matrix: Array
    vectors: dict[str, np.ndarray]
    scalars: dict[str, str | int | bool]
    extras: dict[str, Array]
    notes: list[str] = field(default_factory=list)
    """Clauses for the sentence on how the file was read."""
    of_unseen: np.ndarray | None = None
    """Which samples were stored as those of the unseen classes, if they were stored apart."""

    @property
    def is_ours(self) -> bool:
        """Whether `save_scores` wrote it."""
        return isinstance(self.scalars.get("format"), int) and "kind" in self.scalars


@dataclass(frozen=True)
class Hints:
    """What the user has said of a file, as `load_scores` describes it."""

    key: str | None
    layout: str | None
    like: Correction | None


def read_fields(paths: Sequence[PathLike], labels: Sequence[PathLike | None], hints: Hints) -> Fields:
    """Read one file, or several that each hold some of the samples."""
    parts: dict[tuple[Path, str], Fields] = {}
    for path, its_labels in zip(paths, labels, strict=True):
        with reading(path) as path:
            if any(map(path.samefile, {file for file, _ in parts})):
                raise InputError("it is given twice")
            for group, fields in _read_file(path, its_labels, hints).items():
                parts[path, group] = fields
    if len(parts) == 1:
        return next(iter(parts.values()))
    joined = _joined(list(parts.values()), some(dict.fromkeys(path for path, _ in parts)))
    are_unseen = ["unseen" in (group or path.stem.lower()) for path, group in parts]
    if any(are_unseen) and not all(are_unseen):
        joined.of_unseen = np.repeat(are_unseen, [part.matrix.shape[0] for part in parts.values()])
    return joined


def _read_file(path: Path, labels: PathLike | None, hints: Hints) -> dict[str, Fields]:
    """The file's samples, in two parts if it has a matrix for each group."""
    is_file = labels is not None and (Path(labels).exists() or bool(Path(labels).suffix))
    label_name = None if is_file or labels is None else str(labels)
    label_file = labels if is_file else None
    if not holds_arrays(path):
        notes: list[str] = []
        table = read_score_table(path, label_name, hints.like.class_names if hints.like else None, notes)
        fields = _fields(Arrays(table), Hints(None, hints.layout or "rows", hints.like), None, label_file)
        fields.notes += notes
        fields.of_unseen = whole(table["of_unseen"]) if "of_unseen" in table else None
        return {"": fields}
    arrays = read_arrays(path)
    groups = {} if hints.key or any(name in arrays for name in MATRIX) else _by_group(arrays)
    if groups and label_file:
        raise InputError("it holds each group's samples apart, so their labels must be in it too")
    return {group: _fields(part, hints, label_name, label_file) for group, part in (groups or {"": arrays}).items()}


def _by_group(arrays: Arrays) -> dict[str, Arrays]:
    """Arrays such as `logits_seen` and `unseen_labels`, under the names that are left without their group."""
    shared = {}
    groups: dict[str, dict[str, Array]] = {"seen": {}, "unseen": {}}
    for name, array in arrays.readable.items():
        found = _GROUP.search(name)
        if found and name not in (*SEEN, *UNSEEN):
            groups[found[1]][_GROUP.sub("", name).strip("_.").removeprefix("test_")] = array
        else:
            shared[name] = array
    if not all(map(_matrices, groups.values())):
        return {}
    return {group: Arrays(shared | own) for group, own in groups.items()}


def _matrices(arrays: Mapping[str, Array]) -> list[str]:
    """The names of those arrays that could be the scores."""
    taken = {*EXTRAS, *(name for names in VECTORS.values() for name in names)}
    shaped = [name for name, array in arrays.items() if len(array.shape) == 2 and min(array.shape) > 1]
    return [name for name in shaped if name not in taken and arrays[name][:1].dtype.kind in "fiu"]


def _matrix_name(arrays: Arrays, key: str | None) -> str:
    names = [key.lower()] if key else MATRIX
    found = [name for name in names if name in arrays][:1]
    if not found and not key:
        found = _matrices(arrays.readable)
    if len(found) > 1:
        raise InputError(f"any of {some(found)} could be the scores: say which with --key NAME")
    if not found:
        for name in arrays.keys() - arrays.readable.keys():
            arrays[name]  # raises the reason why it cannot be read
        raise InputError(f"there is no array named {names[0]}, only {some(arrays) or 'nothing'}")
    return found[0]


def _fields(arrays: Arrays, hints: Hints, label_name: str | None, label_file: PathLike | None) -> Fields:
    name = _matrix_name(arrays, hints.key)
    matrix = arrays[name]
    if len(matrix.shape) != 2 or 0 in matrix.shape:
        raise InputError(f"scores must be a matrix of samples x classes, not of shape {matrix.shape}")
    scalars = {key: whole(arrays[key]).item() for key in SCALARS if _is_scalar(arrays.readable.get(key))}
    if name == "distances":
        scalars.setdefault("kind", name)
    extras = {key: arrays.readable[key] for key in EXTRAS if key in arrays.readable}
    fields = Fields(matrix, _vectors(arrays, matrix, label_name), scalars, extras)
    if name not in MATRIX:
        fields.notes.append(f"from its {name}")
    if label_file is not None:
        _add_labels(fields, label_file)
    if "labels" in fields.vectors and _is_one_hot(fields.vectors["labels"], matrix.shape):
        fields.vectors["labels"] = fields.vectors["labels"].argmax(1)
        fields.scalars["one_hot"] = True
    fields.vectors = {field: _as_vector(field, array) for field, array in fields.vectors.items()}

    layout = hints.layout
    if fields.is_ours:
        check_version(scalars["format"], FORMAT, "score file")
        layout = "rows"
    if (layout or _layout(fields, hints.like)) == "columns":
        fields.matrix = matrix.T
        fields.notes.append("stored as classes x samples")
    return fields


def _is_scalar(array: Array | None) -> bool:
    return isinstance(array, np.ndarray) and array.size == 1


def _vectors(arrays: Arrays, matrix: Array, label_name: str | None) -> dict[str, np.ndarray]:
    keys = {field: next((name for name in names if name in arrays), None) for field, names in VECTORS.items()}
    if label_name:
        if label_name.lower() not in arrays:
            raise InputError(f"{label_name} is neither a file nor one of its arrays, {some(arrays)}")
        keys["labels"] = label_name.lower()
    else:
        keys["labels"] = _label_key(arrays, matrix)
    ids = arrays.readable.get(keys.pop("ids") or "")
    vectors = {field: whole(arrays[key]) for field, key in keys.items() if key}
    if isinstance(ids, np.ndarray) and ids.size == max(ids.shape, default=0) and ids.size in matrix.shape:
        vectors["ids"] = ids.ravel()
    return vectors


def _label_key(arrays: Arrays, matrix: Array) -> str | None:
    """The array that is called so or else, in a tuple, the vector with a whole number for each sample."""
    called_so = [name for name in VECTORS["labels"] if name in arrays]
    names = called_so or [name for name in arrays if re.fullmatch(r"item \d+|arr_\d+", name)]
    fitting = [
        name
        for name in names
        if name in arrays.readable and arrays[name].shape in [matrix.shape[:1], (matrix.shape[0], 1)]
    ]
    vectors = {name: whole(arrays[name]).ravel() for name in fitting}
    found = [name for name, vector in vectors.items() if vector.dtype.kind in "iuU" or _is_whole(vector)]
    numbers = [name for name in found if vectors[name].dtype.kind != "U"]
    if any(not np.array_equal(vectors[name], vectors[numbers[0]]) for name in numbers):
        raise InputError(f"any of {some(numbers)} could be the labels: say which, as in --labels '{numbers[0]}'")
    if called_so or not found:
        return called_so[0] if called_so else None
    predictions = matrix[:1000].argmax(1)
    if len(predictions) > 30 and np.array_equal(predictions, vectors[found[0]][:1000]):
        raise InputError(f"{found[0]} equals the predictions: if it holds the labels, say --labels '{found[0]}'")
    return found[0]


def _is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and bool((array == array.round()).all())


def _is_one_hot(labels: np.ndarray, shape: tuple[int, ...]) -> bool:
    is_shaped_alike = labels.shape == shape and min(shape) > 1 and labels.dtype.kind in "fiub"
    return is_shaped_alike and bool(((labels == 1).sum(1) == 1).all()) and np.count_nonzero(labels) == len(labels)


def _as_vector(field: str, array: np.ndarray) -> np.ndarray:
    if array.squeeze().ndim > 1 or not array.size:
        raise InputError(f"{field} must be a list, not of shape {array.shape}")
    if array.dtype.kind in "SU":
        return np.strings.strip(array.astype(str)).ravel()
    return array.ravel()


def _add_labels(fields: Fields, path: PathLike) -> None:
    """A file of labels may list the samples in another order, if both files have their ids."""
    labels = read_label_file(path, VECTORS, fields.matrix.shape, fields.vectors.get("ids"))
    if "labels" in fields.vectors and not np.array_equal(fields.vectors["labels"].ravel(), labels.ravel()):
        raise InputError(f"it has labels of its own, and those in {path} differ from them")
    fields.vectors["labels"] = labels


def _layout(fields: Fields, like: Correction | None) -> str:
    """Whether the samples are rows or columns, going by the number of labels or else of classes."""
    height, width = fields.matrix.shape
    if height == width:
        raise InputError(
            "the scores are square, so each sample may be a row or a column: say --layout rows or --layout columns"
        )
    if "labels" in fields.vectors:
        return "columns" if len(fields.vectors["labels"]) == width else "rows"
    class_counts = [len(fields.vectors[key]) for key in (*SEEN, "class_names") if key in fields.vectors]
    if like is not None:
        class_counts.append(len(like.bias))
    return "columns" if height in class_counts and width not in class_counts else "rows"


def _joined(parts: list[Fields], files: str) -> Fields:
    """The samples of all parts. What they say of the classes and the model must agree."""
    widths = [part.matrix.shape[1] for part in parts]
    if len(set(widths)) > 1:
        raise InputError(f"the parts of {files} have {some(widths)} columns: each needs the scores of all classes")
    for part in parts:
        if "labels" in part.vectors and len(part.vectors["labels"]) != part.matrix.shape[0]:
            samples, labels = part.matrix.shape[0], len(part.vectors["labels"])
            raise InputError(f"a part of {files} has {samples} samples, but there are {labels} labels")
    joined = Fields(_stacked([part.matrix for part in parts]), {}, {}, {})
    joined.notes = [*dict.fromkeys(note for part in parts for note in part.notes), f"joined from {len(parts)} parts"]
    for name in _PER_SAMPLE:
        if all(name in part.vectors for part in parts):
            joined.vectors[name] = np.concatenate([part.vectors[name] for part in parts])
    for part in parts:
        per_class = {name: vector for name, vector in part.vectors.items() if name not in _PER_SAMPLE}
        differing = [
            name for name, one in per_class.items() if not np.array_equal(joined.vectors.setdefault(name, one), one)
        ]
        differing += [name for name, one in part.scalars.items() if joined.scalars.setdefault(name, one) != one]
        if differing:
            raise InputError(f"the parts of {files} cannot be joined: they differ in {some(differing)}")
        joined.extras = part.extras | joined.extras
    features = [part.extras.get("features") for part in parts]
    fitting = [
        one
        for one, part in zip(features, parts, strict=True)
        if one is not None and one.shape[0] == part.matrix.shape[0]
    ]
    if len(fitting) == len(parts) and len({one.shape[1:] for one in fitting}) == 1:
        joined.extras["features"] = _stacked(fitting)
    return joined


def _stacked(matrices: list[Array]) -> Array:
    if not any(isinstance(matrix, Lazy) for matrix in matrices):
        return np.concatenate([whole(matrix) for matrix in matrices])
    starts = np.cumsum([0, *(matrix.shape[0] for matrix in matrices)]).tolist()

    def read(samples: slice, columns: slice) -> np.ndarray:
        first, last, _ = samples.indices(starts[-1])
        pieces = [
            matrix[max(first - start, 0) : max(last - start, 0)]
            for matrix, start in zip(matrices, starts, strict=False)
        ]
        return np.concatenate(pieces)[:, columns]

    return Lazy((starts[-1], matrices[0].shape[1]), read)
