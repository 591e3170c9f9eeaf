"""Corrected scores or top classes for unlabelled samples."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch

from pc_plugins.errors import InputError
from pc_plugins.files.disk import PathLike, writing
from pc_plugins.files.scores import save_scores
from pc_plugins.files.spreadsheets import as_text
from pc_plugins.methods.correction import Correction
from pc_plugins.scores.scores import Scores


def predict(correction: Correction, scores: Scores, out: PathLike, *, top: int = 1, overwrite: bool = False) -> None:
    """Apply a correction to scores, and write the corrected logits or each sample's most likely classes.

    Args:
        correction: A correction that was fitted on the same classes.
        scores: The scores to correct. They need no labels, but do need features if the correction reads them.
        out: An .npz file for the corrected logits, or a .csv file for the top classes and their probabilities.
            Both get the samples' ids, if the scores have any.
        top: How many classes the .csv file lists for each sample.
        overwrite: Whether to replace a file that exists.

    Raises:
        InputError: If the correction was made for other classes, `top` is out of range, or `out` cannot be written.

    Example:
        >>> correction = load_correction("correction.safetensors")
        >>> predict(correction, load_scores("new.npy", like=correction), "predictions.csv", top=5)
    """
    correction.check_classes(scores.classes, scores.seen, scores.class_names)
    correction.check_prompts(scores.prompt_digests)
    class_names = scores.class_names or correction.class_names
    if Path(out).suffix.lower() == ".npz":
        logits = torch.cat([correction.on(block, features) for _, block, features in scores.batches()])
        prompts = scores.prompt_digests
        corrected = Scores(
            logits, scores.labels, scores.seen, class_names=class_names, prompt_digests=prompts, ids=scores.ids
        )
        save_scores(corrected, out, overwrite=overwrite)
        return
    if Path(out).suffix.lower() != ".csv":
        raise InputError(f"{out}: predictions are written as .csv (top classes) or .npz (corrected scores)")
    if not 1 <= top <= scores.classes:
        raise InputError(f"top must lie between 1 and the number of classes, {scores.classes}")
    names = [as_text(name) for name in class_names or scores.names]
    blocks = (correction.probabilities(block, features) for _, block, features in scores.batches())
    with writing(out, overwrite) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(_header(top) + ([] if scores.ids is None else ["id"]))
        for number, cells in enumerate(_top_classes(blocks, names, top)):
            sample_id = [] if scores.ids is None else [as_text(scores.ids[number])]
            table.writerow([number, *cells, *sample_id])


def _header(top: int) -> list[str]:
    header = ["row"]
    for rank in range(1, top + 1):
        header += [f"class_{rank}", f"probability_{rank}"]
    return header


def _top_classes(blocks: Iterable[torch.Tensor], names: Sequence[str], top: int) -> Iterator[list[str]]:
    """For each sample, the name and the probability of each of its `top` classes."""
    for block in blocks:
        best = block.topk(top)
        for columns, probabilities in zip(best.indices.tolist(), best.values.tolist(), strict=True):
            cells = []
            for column, probability in zip(columns, probabilities, strict=True):
                cells += [names[column], f"{probability:.6g}"]
            yield cells
