"""An evaluator's passes, checked against its own figure and put together into whole evaluations."""

import threading
from collections.abc import Iterable
from typing import SupportsFloat

from torch import Tensor

from pc_plugins.errors import PatchError
from pc_plugins.hooks.samples import Samples
from pc_plugins.scores.accuracy import harmonic

TOLERANCE = 5e-5


def own_figures(labels: Tensor, predictions: Tensor, seen: Tensor | None) -> list[float]:
    """What an evaluator may return, as fractions: the accuracy or both groups' H, per class or per sample."""
    labels = labels.cpu()
    right = (predictions.cpu() == labels).double()
    per_class = labels.bincount(right) / labels.bincount()
    figures = [per_class.nanmean(), right.mean()]
    if seen is not None and len(seen.cpu()[labels].unique()) == 2:
        seen = seen.cpu()[: len(per_class)]
        h = harmonic(per_class[~seen].nanmean(), per_class[seen].nanmean())
        figures = [h, harmonic(right[~seen[labels]].mean(), right[seen[labels]].mean()), *figures]
    return list(map(float, figures))


def is_among(returned: float, figures: Iterable[float]) -> bool:
    """Whether it is one of these fractions, perhaps in percent, and perhaps rounded to a tenth of a point."""

    def gives(figure: float, unit: int) -> bool:
        is_rounded = abs(round(figure, 3) - returned / unit) < 1e-9
        return is_rounded or abs(figure - returned / unit) <= TOLERANCE

    return any(gives(figure, unit) for figure in figures for unit in (1, 100))


class Evaluations:
    """An evaluation is complete once it has samples of both groups. Only the latest is kept."""

    def __init__(self) -> None:
        self.latest: Samples | None = None
        self.partial: dict[bool, Samples] = {}
        """The latest pass over the seen classes (True) or the unseen ones (False), until the other follows."""
        self._halves: dict[bool, Samples] = {}
        """Likewise, but kept until the model changes."""
        self.count = 0
        self.unusable = ""
        """Why the latest evaluation gave no scores, if it did not."""
        self.disagreement: PatchError | None = None
        self._lock = threading.Lock()

    def check(self, samples: Samples, seen: Tensor, returned: SupportsFloat) -> None:
        """Note a disagreement with what the evaluator `returned`."""
        assert samples.labels is not None and samples.predictions is not None
        if self.disagreement or not samples.logits.amax(1).isfinite().all():
            return
        ours = own_figures(samples.labels, samples.predictions, seen)
        theirs = float(returned)
        if not is_among(theirs, ours):
            self.disagreement = PatchError(
                f"the evaluator returned an accuracy of {theirs:.4f}, but its captured scores give {ours[0]:.4f}: "
                "the two disagree, so the adapter's labels, bias or scores do not describe this code"
            )

    def start_over(self) -> None:
        """Call this when the model has changed, so that two models' passes are never put together."""
        self.partial.clear()
        self._halves.clear()

    def add(self, samples: Samples, seen: Tensor, *, replaces: bool) -> Samples | None:
        """Returns the evaluation that this pass completed, if it did.

        A pass that `replaces` its group's earlier one completes this model's evaluation again.
        """
        assert samples.labels is not None
        of_seen = seen[samples.labels]
        with self._lock:
            if of_seen.all() or not of_seen.any():
                self.partial[bool(of_seen[0])] = self._halves[bool(of_seen[0])] = samples
                if replaces:
                    self.partial |= self._halves
                if len(self.partial) < 2:
                    return None
                samples = Samples.join(list(self.partial.values()))
            self.partial.clear()
            self.latest = samples
            return samples
