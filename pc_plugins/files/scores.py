"""Score files, in the forms in which people save them."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import Array, Lazy, read_arrays, whole
from pc_plugins.files.disk import PathLike, check_version, reading, sha256, writing
from pc_plugins.files.score_csv import read_score_csv
from pc_plugins.files.tables import positions, read_class_list
from pc_plugins.methods.correction import Correction
from pc_plugins.scores.kinds import Kind, check_kind, guess_kind, to_logits
from pc_plugins.scores.scores import Scores, Stored, check_size, check_values, seen_mask
from pc_plugins.scores.shortlist import BLOCK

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


def save_scores(scores: Scores, path: PathLike, *, overwrite: bool = False) -> None:
    """Write the rows held here as an .npz file."""
    if Path(path).suffix != ".npz":
        raise InputError(f"{path}: score files are written as .npz")
    labels = None if scores.labels is None else scores.shard.mine(scores.labels)
    known = {"labels": labels, "seen": scores.seen, "train_counts": scores.train_counts}
    arrays: dict[str, Any] = {key: value.cpu().numpy() for key, value in known.items() if value is not None}
    if scores.class_names:
        arrays["class_names"] = np.array(scores.class_names)
    with writing(path, overwrite) as temporary:
        np.savez(
            temporary, scores=torch.cat(list(scores.blocks())).cpu().numpy(), kind="logits", format=FORMAT, **arrays
        )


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

    `base` is the number of the first class, `layout` says whether examples are rows or columns, `unseen` is a file
    that lists the unseen classes, and `like` is a correction that supplies the classes.
    """
    if layout not in (None, "rows", "columns"):
        raise InputError(f"the layout must be rows or columns, not {layout!r}")
    with reading(path) as path:
        is_text = path.suffix.lower() in TEXT
        arrays = read_score_csv(path) if is_text else read_arrays(path)
        found = {field: arrays[key] for field, keys in KEYS.items() for key in reversed(keys) if key in arrays}
        if "scores" not in found:
            raise InputError(f"there is no array named scores, only {some(arrays) or 'nothing'}")
        matrix = found.pop("scores")
        fields = {field: _vector(field, whole(array)) for field, array in found.items()}
        if "format" in fields:
            check_version(fields["format"][0], FORMAT, "score file")
            base, layout = 0, "rows"
        if len(matrix.shape) != 2 or 0 in matrix.shape:
            raise InputError(f"scores must be a matrix of rows x classes, not of shape {matrix.shape}")
        notes = []
        if (layout or ("rows" if is_text else _layout(matrix, fields, like))) == "columns":
            matrix = matrix.T
            notes.append("stored as classes x rows")
        check_size(*matrix.shape)
        classes = matrix.shape[1]
        logits, kind = _logits(matrix, kind or next(iter(fields.get("kind", [])), None))
        names = fields["class_names"].astype(str).tolist() if "class_names" in fields else None
        if like is not None:
            like.check_classes(classes)

        labels = fields.get("labels")
        if labels is not None and labels.dtype.kind == "U":
            labels = _named(labels, names or (like.class_names if like else None), "labels")
            notes.append("labels given by name")
        elif labels is not None:
            documented = path.suffix == ".npz" and labels.dtype.kind == "i" and _is_mask(fields.get("seen"), classes)
            if base is None and documented and not _fits_better_from_1(labels, logits):
                base = int(labels.min() > 0 and labels.max() == classes)
            base = _base(labels, classes, "labels") if base is None else base
            labels = labels.astype(np.float64) - base
            notes.append(f"labels counted from {base}")

        if unseen is not None:
            listed = names or [str(i + (base or 0)) for i in range(classes)]
            seen = ~seen_mask(read_class_list(unseen, listed), classes)
        elif "seen" in fields or "unseen" in fields:
            key = "seen" if "seen" in fields else "unseen"
            seen = _group(fields[key], classes, names, base, key) ^ (key == "unseen")
        elif like is not None and like.seen is not None:
            seen = like.seen
        else:
            raise InputError("it does not say which classes are seen: add seen, or list the others with --unseen FILE")
        note = ", ".join([f"{path.name} was read as {kind}", *notes]) + "."
        counts = fields["train_counts"].astype(np.int64) if "train_counts" in fields else None
        return Scores(
            logits,
            labels,
            seen,
            class_names=names,
            train_counts=counts,
            name=path.stem,
            notes=[note],
            sha256=sha256(path),
        )


def _vector(field: str, array: np.ndarray) -> np.ndarray:
    if sum(size > 1 for size in array.shape) > 1 or not array.size:
        raise InputError(f"{field} must be a list, not of shape {array.shape}")
    return np.strings.strip(array.astype(str)).ravel() if array.dtype.kind in "SU" else array.ravel()


def _is_mask(array: np.ndarray | None, classes: int) -> bool:
    if array is None or array.dtype.kind == "U":
        return False
    return array.dtype == bool or (len(array) >= min(classes, 3) and bool(np.isin(array, (0, 1)).all()))


def _layout(matrix: Array, fields: dict[str, np.ndarray], like: Correction | None) -> str:
    if matrix.shape[0] == matrix.shape[1]:
        raise InputError(
            "the scores are square, so each example may be a row or a column: say --layout rows or --layout columns"
        )
    if "labels" in fields:
        return "columns" if len(fields["labels"]) == matrix.shape[1] else "rows"
    per_class = [fields[key] for key in ("seen", "class_names") if key in fields]
    sizes = [len(x) for x in per_class] + ([] if like is None else [len(like.bias)])
    return "columns" if matrix.shape[0] in sizes and matrix.shape[1] not in sizes else "rows"


def _logits(matrix: Array, stated: str | None) -> tuple[torch.Tensor | Stored, Kind]:
    """Check every value, tell the kind, and put probabilities of zero just below the smallest score in the file."""

    def read(start: int, stop: int) -> torch.Tensor:
        part = matrix[start:stop]
        if part.dtype.kind not in "fiu":
            raise InputError("scores must be numbers")
        return torch.from_numpy(np.ascontiguousarray(part, np.float16 if part.dtype == np.float16 else np.float32))

    rows, classes = matrix.shape
    step = max(1, BLOCK // classes)
    guesses, lowest, smallest, zeros = set(), math.inf, 1e-6, False
    for start in range(0, rows, step):
        block = read(start, start + step).float()
        check_values(block, start)
        guesses.add(guess_kind(block))
        zeros |= (low := float(block.min())) == -math.inf
        lowest = min(lowest, float(block.nan_to_num(neginf=math.inf).min()) if zeros else low)
        if low >= 0:
            smallest = min(smallest, low or float(block.where(block > 0, 1).min()))
    kind = check_kind(stated) if stated else guesses.pop() if len(guesses) == 1 else "logits"
    if kind == "probabilities" and (lowest < 0 or zeros):
        raise InputError("scores were given as probabilities, but some are negative")
    floor = (math.log(smallest) if kind == "probabilities" else lowest) - math.log(2)
    stored = Stored((rows, classes), lambda start, stop: to_logits(read(start, stop), kind, floor))
    return stored if isinstance(matrix, Lazy) else stored[:], kind


def _named(given: np.ndarray, names: Sequence[str] | None, what: str) -> np.ndarray:
    if not names:
        raise InputError(f"{what} are names, so the file needs class_names, in column order")
    distinct, inverse = np.unique(given, return_inverse=True)
    found = positions(distinct.tolist(), names)
    if unknown := [repr(str(name)) for name, at in zip(distinct, found, strict=True) if at is None]:
        raise InputError(f"{what} name classes that have no column: {some(unknown)}")
    return np.array(found)[inverse]


def _base(ids: np.ndarray, classes: int, what: str, otherwise: int | None = None) -> int:
    if not ids.min() > 0 or ids.max() > classes:
        return 0
    if ids.max() == classes:
        return 1
    if otherwise is None:
        raise InputError(
            f"{what} run from {ids.min():g} to {ids.max():g} with {classes} classes, so they may be 0-based or "
            "1-based: say --base 0 or --base 1"
        )
    return otherwise


def _fits_better_from_1(labels: np.ndarray, logits: torch.Tensor | Stored) -> bool:
    top = logits[: max(1, BLOCK // logits.shape[1])].argmax(1).numpy()[: len(labels)]
    return bool((top == labels[: len(top)] - 1).sum() > 2 * (top == labels[: len(top)]).sum() + 5)


def _group(given: np.ndarray, classes: int, names: list[str] | None, base: int | None, what: str) -> torch.Tensor:
    if given.dtype.kind == "U":
        return seen_mask(_named(given, names, f"{what} classes"), classes)
    if _is_mask(given, classes):
        return seen_mask(given.astype(bool), classes)
    return seen_mask(given.astype(np.float64) - _base(given, classes, f"the ids in {what}", base), classes)
