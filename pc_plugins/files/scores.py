"""Score files, in the forms in which people save them."""

import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pc_plugins.errors import InputError
from pc_plugins.files.class_lists import read_class_list, read_class_names
from pc_plugins.files.disk import PathLike, reading, sha256, writing
from pc_plugins.files.names import is_number, positions
from pc_plugins.files.score_classes import ClassReader, is_documented
from pc_plugins.files.score_fields import FORMAT, SEEN, UNSEEN, Fields, Hints, read_fields
from pc_plugins.files.score_values import read_logits, read_vectors
from pc_plugins.methods.correction import Correction
from pc_plugins.scores.classes import agreed
from pc_plugins.scores.kinds import check_kind
from pc_plugins.scores.origin import Origin
from pc_plugins.scores.scores import Scores, check_size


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
    if scores.prompt_digests:
        fields["prompt_digests"] = np.array(scores.prompt_digests)
    if scores.ids is not None:
        fields["ids"] = scores.ids
    if any(scores.origin):
        fields["origin"] = json.dumps(scores.origin._asdict())
    if scores.captured:
        fields["captured"] = True
    if scores.model:
        fields["model"] = np.array(scores.model)
    for name, vectors in ("features", scores.features), ("attributes", scores.attributes):
        if vectors is not None:
            fields[name] = vectors[:].cpu().numpy()
    if note:
        fields["note"] = np.array(note)
    np.savez(path, scores=scores.logits[:].cpu().numpy(), kind="logits", format=FORMAT, **fields)


def load_scores(
    path: PathLike | Sequence[PathLike],
    *,
    kind: str | None = None,
    base: int | None = None,
    layout: str | None = None,
    key: str | None = None,
    labels: PathLike | Sequence[PathLike] | None = None,
    classes: PathLike | None = None,
    unseen: PathLike | None = None,
    like: Correction | None = None,
) -> Scores:
    """Read a score file. The options settle what the file leaves open, and must agree with what it says.

    Args:
        path: An .npz, .npy, .mat, .pt, .safetensors, .csv, .txt or .xlsx file. Besides `scores`, it may hold
            `labels`, `seen`, `unseen`, `class_names`, `train_counts`, `ids`, `features`, `attributes` and `model`.
            Several files are joined, such as one with the seen samples and one with the unseen.
        kind: As for `Scores`. The default is what the file says, or else what its values look like.
        base: The number of the first class, 0 or 1. By default it is worked out from the labels.
        layout: Whether the samples are the `rows` or the `columns` of the matrix. By default it is worked out from
            the lengths of the other arrays.
        key: The name of the scores, in a file with several matrices.
        labels: A file of labels, or the name of the array or column that holds them. One for each file.
        classes: A file that lists the class names, in the order of the columns.
        unseen: A file that lists the unseen classes.
        like: A correction for the same classes. Where the file does not, it says which classes are seen, and to
            which columns labels given by name refer.

    Returns:
        The scores as logits, with a note on how the file was read. A large matrix stays on disk.

    Raises:
        InputError: If the file cannot be read, contradicts itself, or can be read in two ways and no option says which.

    Example:
        >>> scores = load_scores("scores.npz")
        >>> from_matlab = load_scores("scores.mat", base=1, layout="columns", unseen="unseen.txt")
        >>> joined = load_scores(["seen.npy", "unseen.npy"], labels=["seen_labels.npy", "unseen_labels.npy"])
    """
    if layout not in (None, "rows", "columns"):
        raise InputError(f"the layout must be rows or columns, not {layout!r}")
    paths = _listed(path)
    label_sources = [None] * len(paths) if labels is None else _listed(labels)
    if len(label_sources) != len(paths) or not paths:
        raise InputError(f"give the labels once for each of the {len(paths)} score files, in the same order")
    with ThreadPoolExecutor(1) as thread:  # hashing takes as long as reading
        digest = thread.submit(_digest, [*paths, *filter(None, label_sources)])
        fields = read_fields(paths, label_sources, Hints(key, layout, like))
    with reading(paths[0]):
        check_size(*fields.matrix.shape)
        stated_kind = kind or fields.scalars.get("kind")
        logits, kind = read_logits(fields.matrix, str(stated_kind) if stated_kind else None, like)
        samples, width = logits.shape
        if like is not None:
            like.check_classes(width)

        names = _class_names(fields, classes)
        if fields.is_ours:
            base = 0
        reader = ClassReader(logits, names or (like.class_names if like else None), base, fields.notes)
        columns = _label_columns(fields, reader, is_npz=paths[0].suffix.lower() == ".npz")
        seen = _seen_classes(fields, reader, columns, unseen, like)
        counts = fields.vectors.get("train_counts")
        prompts = fields.vectors.get("prompt_digests")
        features = read_vectors(fields.extras, "features", samples, fields.notes)
        attributes = read_vectors(fields.extras, "attributes", width, fields.notes)
        note = ", ".join([f"{' + '.join(path.name for path in paths)} was read as {kind}", *fields.notes])
        scores = Scores(
            logits,
            columns,
            seen,
            class_names=names,
            prompt_digests=None if prompts is None else prompts.tolist(),
            train_counts=None if counts is None else counts.astype(np.int64),
            features=features,
            attributes=None if attributes is None else attributes[:],
            ids=fields.vectors["ids"].tolist() if len(fields.vectors.get("ids", ())) == samples else None,
            model=_text(fields, "model"),
            captured=fields.is_ours and bool(fields.scalars.get("captured")),
            name="+".join(path.stem for path in paths),
            notes=list(filter(None, [f"{note}.", _text(fields, "note")])),
            sha256=digest.result(),
        )
        if fields.is_ours and "origin" in fields.scalars:
            scores.origin = Origin(**json.loads(str(fields.scalars["origin"])))
    scores.kind = check_kind(kind)
    return scores


def as_scores(given: Scores | PathLike | None) -> Scores | None:
    """Scores as they are, or read from their file."""
    return given if given is None or isinstance(given, Scores) else load_scores(given)


def _listed(given: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def _digest(paths: list[Path]) -> str:
    hashes = [sha256(path) for path in paths if path.is_file()]
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def _text(fields: Fields, name: str) -> str | None:
    value = fields.scalars.get(name)
    return value if isinstance(value, str) else None


def _class_names(fields: Fields, classes: PathLike | None) -> list[str] | None:
    given = fields.vectors.get("class_names")
    own = None
    if given is not None:
        own = given.tolist() if given.dtype.kind == "U" else [f"{number:.15g}" for number in given.tolist()]
    if classes is None:
        return own
    listed = read_class_names(classes)
    if own and not all(map(is_number, own)) and positions(listed, own) != list(range(len(own))):
        raise InputError(f"it names its classes itself, and those in {classes} differ or are in another order")
    return listed


def _label_columns(fields: Fields, reader: ClassReader, is_npz: bool) -> torch.Tensor | None:
    labels = fields.vectors.get("labels")
    if labels is None:
        return None
    is_plain = is_npz and any(is_documented(labels, fields.vectors.get(name), reader.classes) for name in SEEN)
    return reader.labels(labels, usual_base=0 if is_plain or "one_hot" in fields.scalars else None)


def _seen_classes(
    fields: Fields, reader: ClassReader, labels: torch.Tensor | None, unseen: PathLike | None, like: Correction | None
) -> torch.Tensor:
    """A mask of the seen classes, from all that gives them."""
    claims: dict[str, torch.Tensor] = {}

    def claim(source: str, given: np.ndarray, are_seen: bool) -> None:
        known = next((seen if are_seen else ~seen for seen in claims.values()), None)
        listed = reader.mask(given, source, known)
        claims[source] = listed if are_seen else ~listed

    # What `save_scores` wrote always opens. `compare` and `fit` refuse it if its counts disagree.
    if "train_counts" in fields.vectors and not fields.is_ours:
        trained = torch.from_numpy(fields.vectors["train_counts"] > 0)
        if len(trained) == reader.classes:  # `Scores` refuses another length
            claims["train_counts"] = trained
    for name in (*SEEN, *UNSEEN):
        if name in fields.vectors:
            claim(name, fields.vectors[name], name in SEEN)
    if unseen is not None:
        claim(str(unseen), read_class_list(unseen, reader.names, reader.stated_base is not None), False)
    if fields.of_unseen is not None and labels is not None:
        claims |= _claim_of_parts(labels, torch.from_numpy(fields.of_unseen), reader.classes, claims)
    if claims:
        return agreed(claims, reader.names or [str(column) for column in range(reader.classes)])
    if like is not None and like.seen is not None:
        return like.seen
    raise InputError("it does not say which classes are seen: add seen, or list the others with --unseen FILE")


def _claim_of_parts(
    labels: torch.Tensor, of_unseen: torch.Tensor, classes: int, claims: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Samples that are stored by group tell the group of each class that has any."""
    in_seen, in_unseen = (labels[part].bincount(minlength=classes) > 0 for part in (~of_unseen, of_unseen))
    if (in_seen & in_unseen).any():
        raise InputError(
            "the seen and the unseen samples share labels, as if each group's classes were numbered apart: "
            "each label must be the column of its class among all classes"
        )
    if not claims and not (in_seen | in_unseen).all():
        return {}
    others = next(iter(claims.values()), in_seen)
    return {"the labels of the seen and the unseen samples": in_seen | (others & ~in_unseen)}
