"""Corrected scores or top classes for unlabelled rows."""

import csv
from pathlib import Path

import torch

from pc_plugins.errors import InputError
from pc_plugins.files.disk import PathLike, writing
from pc_plugins.files.scores import save_scores
from pc_plugins.files.tables import as_text
from pc_plugins.methods.correction import Correction
from pc_plugins.scores.scores import Scores


def predict(correction: Correction, scores: Scores, out: PathLike, *, top: int = 1, overwrite: bool = False) -> None:
    """Write corrected logits to an .npz file, or each row's `top` classes and their probabilities to a .csv file."""
    correction.check_classes(scores.classes, scores.seen, scores.class_names)
    known = scores.class_names or correction.class_names
    corrected = map(correction.apply, scores.blocks())
    if Path(out).suffix == ".npz":
        save_scores(
            Scores(torch.cat(list(corrected)), scores.labels, scores.seen, class_names=known), out, overwrite=overwrite
        )
        return
    if Path(out).suffix != ".csv":
        raise InputError(f"{out}: predictions are written as .csv (top classes) or .npz (corrected scores)")
    if not 1 <= top <= scores.classes:
        raise InputError(f"top must lie between 1 and the number of classes, {scores.classes}")
    names = [as_text(name) for name in known or scores.names]
    with writing(out, overwrite) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["row", *(f"{what}_{k + 1}" for k in range(top) for what in ("class", "probability"))])
        best = (block.softmax(1).topk(top) for block in corrected)
        rows = (zip(*pair, strict=True) for part in best for pair in zip(*(x.tolist() for x in part), strict=True))
        for number, row in enumerate(rows):
            table.writerow([number, *(cell for p, column in row for cell in (names[column], f"{p:.6g}"))])
