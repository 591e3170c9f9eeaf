"""Score files, in the forms in which people save them."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import Array, read_arrays, whole
from pc_plugins.files.disk import PathLike, check_version, reading, sha256, writing
from pc_plugins.files.score_classes import class_mask, columns_by_name, label_base
from pc_plugins.files.score_csv import read_score_csv
from pc_plugins.files.score_values import read_logits, read_vectors
from pc_plugins.files.tables import read_class_list
from pc_plugins.methods.correction import Correction
from pc_plugins.scores.classes import seen_mask
from pc_plugins.scores.scores import Scores, check_size

FORMAT = 1
TEXT = (".csv", ".tsv", ".txt")
KEYS = {
    "scores": ("scores", "logits", "log_probs", "probs", "probabilities"),
    "labels": ("labels", "label", "targets", "y"),
    "seen": ("seen", "seen_classes", "seenclasses", "seen_mask"),
    "unseen": ("unseen", "unseen_classes", "unseenclasses"),
    "class_names": ("class_names", "classes", "allclasses_names"),
    "train_counts": ("train_counts",),
    "kind": ("kind",),
    "format": ("format",),
}
"""The names under which a file may hold each field. The first that it has is used."""

_Fields = dict[str, np.ndarray]


def save_scores(scores: Scores, path: PathLike, *, overwrite: bool = False) -> None:
    """Write scores as an .npz file of logits, which `load_scores` reads without any option.

    Args:
        scores: The scores to save. Under `torch.distributed`, only this rank's samples are written.
        path: The file to write. Its name must end in `.npz`.
        overwrite: Whether to replace a file that exists.

    Raises:
        InputError: If the name has another ending, or the file exists and `overwrite` is false.

    Example:
        >>> save_scores(Scores(logits, labels, seen), "scores.npz")
    """
    if Path(path).suffix != ".npz":
        raise InputError(f"{path}: score files are written as .npz")
    with writing(path, overwrite) as temporary:
        write_scores(temporary, scores)


def write_scores(path: Path, scores: Scores, note: str | None = None) -> None:
    """Write straight to `path`. A `note` is shown in every report on the file."""
    fields: dict[str, Any] = {}  # savez's signature accepts no narrower type for **fields
    if scores.labels is not None:
        fields["labels"] = scores.shard.mine(scores.labels).cpu().numpy()
    fields["seen"] = scores.seen.cpu().numpy()
    if scores.train_counts is not None:
        fields["train_counts"] = scores.train_counts.cpu().numpy()
    if scores.class_names:
        fields["class_names"] = np.array(scores.class_names)
    if scores.model:
        fields["model"] = np.array(scores.model)
    for name, vectors in ("features", scores.features), ("attributes", scores.attributes):
        if vectors is not None:
            fields[name] = vectors[:].cpu().numpy()
    if note:
        fields["note"] = np.array(note)
    np.savez(path, scores=scores.logits[:].cpu().numpy(), kind="logits", format=FORMAT, **fields)


def load_scores(
    path: PathLike,
    *,
    kind: str | None = None,
    base: int | None = None,
    layout: str | None = None,
    unseen: PathLike | None = None,
    like: Correction | None = None,
) -> Scores:
    """Read a score file. The options settle what the file leaves open.

    Args:
        path: An .npz, .npy, .mat, .pt, .pth, .safetensors, .csv, .tsv or .txt file. Besides `scores`, it may hold
            `labels`, `seen` or `unseen`, `class_names`, `train_counts`, `features`, `attributes` and `model`.
        kind: `logits`, `log-probabilities` or `probabilities`. The default is what the file says, or else what its
            values look like.
        base: The number of the first class, 0 or 1. By default it is worked out from the labels.
        layout: Whether the samples are the `rows` or the `columns` of the matrix. By default it is worked out from
            the lengths of the other arrays.
        unseen: A file that lists the unseen classes. It takes precedence over what the score file says.
        like: A correction for the same classes. Where the file does not, it says which classes are seen, and to
            which columns labels given by name refer.

    Returns:
        The scores as logits, with a note on how the file was read. A large matrix stays on disk.

    Raises:
        InputError: If the file cannot be read, or can be read in two ways and no option says which.

    Example:
        >>> scores = load_scores("scores.npz")
        >>> from_matlab = load_scores("scores.mat", base=1, layout="columns", unseen="unseen.txt")
    """
    if layout not in (None, "rows", "columns"):
        raise InputError(f"the layout must be rows or columns, not {layout!r}")
    with reading(path) as path:
        is_text = path.suffix.lower() in TEXT
        arrays = read_score_csv(path) if is_text else read_arrays(path)
        matrix, fields = _matrix_and_fields(arrays)
        if "format" in fields:  # written by save_scores
            check_version(fields["format"][0], FORMAT, "score file")
            base = 0
            layout = "rows"
        if len(matrix.shape) != 2 or 0 in matrix.shape:
            raise InputError(f"scores must be a matrix of samples x classes, not of shape {matrix.shape}")

        notes = []
        if layout is None:
            layout = "rows" if is_text else _guess_layout(matrix, fields, like)
        if layout == "columns":
            matrix = matrix.T
            notes.append("stored as classes x samples")
        samples, classes = matrix.shape
        check_size(samples, classes)
        if not kind and "kind" in fields:
            kind = fields["kind"][0]
        logits, kind = read_logits(matrix, kind)
        if like is not None:
            like.check_classes(classes)

        names = fields["class_names"].astype(str).tolist() if "class_names" in fields else None
        labels = fields.get("labels")
        if labels is not None and labels.dtype.kind == "U":
            fitted_names = like.class_names if like else None
            labels = columns_by_name(labels, names or fitted_names, "labels")
            notes.append("labels given by name")
        elif labels is not None:
            if base is None:
                base = label_base(labels, logits, fields.get("seen"), is_npz=path.suffix == ".npz")
            labels = labels.astype(np.float64) - base
            notes.append(f"labels counted from {base}")

        seen = _seen_classes(fields, classes, names, base, unseen, like)
        counts = fields["train_counts"].astype(np.int64) if "train_counts" in fields else None
        features = read_vectors(arrays, "features", samples, notes)
        attributes = read_vectors(arrays, "attributes", classes, notes)
        note = ", ".join([f"{path.name} was read as {kind}", *notes])
        return Scores(
            logits,
            labels,
            seen,
            class_names=names,
            train_counts=counts,
            features=features,
            attributes=None if attributes is None else attributes[:],
            model=_text(arrays, "model"),
            name=path.stem,
            notes=list(filter(None, [f"{note}.", _text(arrays, "note")])),
            sha256=sha256(path),
        )


def as_scores(given: Scores | PathLike | None) -> Scores | None:
    """Scores as they are, or read from their file."""
    return given if given is None or isinstance(given, Scores) else load_scores(given)


def _matrix_and_fields(arrays: dict[str, Array]) -> tuple[Array, _Fields]:
    """The scores, and the other fields as vectors under their standard names."""
    found = {}
    for field, keys in KEYS.items():
        present = [key for key in keys if key in arrays]
        if present:
            found[field] = arrays[present[0]]
    if "scores" not in found:
        raise InputError(f"there is no array named scores, only {some(arrays) or 'nothing'}")
    matrix = found.pop("scores")
    fields = {field: _as_vector(field, whole(array)) for field, array in found.items()}
    return matrix, fields


def _text(arrays: dict[str, Array], name: str) -> str | None:
    recorded = arrays.get(name)
    is_text = isinstance(recorded, np.ndarray) and recorded.size == 1 and recorded.dtype.kind == "U"
    return str(whole(arrays[name]).item()) if is_text else None


def _as_vector(field: str, array: np.ndarray) -> np.ndarray:
    if array.squeeze().ndim > 1 or not array.size:
        raise InputError(f"{field} must be a list, not of shape {array.shape}")
    if array.dtype.kind in "SU":
        return np.strings.strip(array.astype(str)).ravel()
    return array.ravel()


def _guess_layout(matrix: Array, fields: _Fields, like: Correction | None) -> str:
    """Whether the samples are rows or columns, going by the number of labels or else of classes."""
    height, width = matrix.shape
    if height == width:
        raise InputError(
            "the scores are square, so each sample may be a row or a column: say --layout rows or --layout columns"
        )
    if "labels" in fields:
        return "columns" if len(fields["labels"]) == width else "rows"
    class_counts = [len(fields[key]) for key in ("seen", "class_names") if key in fields]
    if like is not None:
        class_counts.append(len(like.bias))
    return "columns" if height in class_counts and width not in class_counts else "rows"


def _seen_classes(
    fields: _Fields,
    classes: int,
    names: list[str] | None,
    base: int | None,
    unseen: PathLike | None,
    like: Correction | None,
) -> torch.Tensor:
    """A mask of the seen classes, from the first source that gives them."""
    if unseen is not None:
        first_id = base or 0
        ids = [str(first_id + column) for column in range(classes)]
        unseen_columns = read_class_list(unseen, names or ids)
        return ~seen_mask(unseen_columns, classes)
    if "seen" in fields:
        return class_mask(fields["seen"], classes, names, base, "seen")
    if "unseen" in fields:
        return ~class_mask(fields["unseen"], classes, names, base, "unseen")
    if like is not None and like.seen is not None:
        return like.seen
    raise InputError("it does not say which classes are seen: add seen, or list the others with --unseen FILE")
