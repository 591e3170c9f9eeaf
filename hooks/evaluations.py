"""An evaluator's passes, checked against its own figure and put together into whole evaluations."""

from typing import Any

import torch
from torch import Tensor

from pc_plugins.errors import PatchError
from pc_plugins.hooks.capture import Rows
from pc_plugins.scores.accuracy import Accuracy

TOLERANCE = 5e-5


class Evaluations:
    """An evaluation is complete once it has rows of both groups. Only the latest is kept."""

    def __init__(self) -> None:
        self.latest: Rows | None = None
        self.partial: dict[tuple[bool, bool], Rows] = {}
        self.disagreement: PatchError | None = None

    def check(self, rows: Rows, seen: Tensor, returned: Any) -> None:
        """The evaluator may give a fraction or a percentage, and for rows of both groups their H."""
        assert rows.labels is not None and rows.predictions is not None
        accuracy, predicted = Accuracy(rows.labels, seen), rows.predictions[:, 1]
        ours = [float(accuracy.per_class(predicted).nanmean()) / 100]
        if accuracy.of_seen.any() and not accuracy.of_seen.all():
            ours.append(accuracy.accuracies(predicted)[2] / 100)
        theirs = float(returned)
        if rows.logits.isfinite().all() and all(abs(x - theirs / unit) > TOLERANCE for x in ours for unit in (1, 100)):
            self.disagreement = self.disagreement or PatchError(
                f"the evaluator returned an accuracy of {theirs:.4f}, but its captured scores give {ours[-1]:.4f}: "
                "the two disagree, so the adapter's labels, bias or scores do not describe this code"
            )

    def add(self, rows: Rows, seen: Tensor) -> bool:
        """Returns whether this pass completed an evaluation."""
        assert rows.labels is not None
        of_seen = seen[rows.labels]
        groups = bool(torch.any(of_seen)), not torch.all(of_seen)
        if all(groups):
            self.partial.clear()
        self.partial[groups] = rows
        if not all(groups) and len(self.partial) < 2:
            return False
        self.latest = Rows.join(list(self.partial.values()))
        self.partial.clear()
        return True
