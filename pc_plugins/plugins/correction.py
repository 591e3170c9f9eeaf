"""A `Correction` as a plugin."""

import torch
from torch import Tensor

from pc_plugins.errors import PatchError
from pc_plugins.hooks.context import Context
from pc_plugins.hooks.specs import hookimpl
from pc_plugins.methods.correction import Correction


class CorrectionPlugin:
    """Applies a correction to every evaluation batch."""

    def __init__(self, correction: Correction) -> None:
        self.correction = correction
        self._copies: dict[tuple[torch.device, torch.dtype], Correction] = {}

    @hookimpl
    def pc_eval_logits(self, logits: Tensor, context: Context) -> Tensor:
        """The corrected logits."""
        self.correction.check_prompts(context.prompts)
        key = logits.device, logits.dtype
        if key not in self._copies:
            self.correction.check_classes(logits.shape[-1], context.seen, context.class_names)
            self._check_kind(context.adapter.kind)
            with torch.inference_mode(False):  # a later batch may need gradients
                self._copies[key] = self.correction.to(*key)
        return self._copies[key].on(logits, context.features if self.correction.reads_features else None)

    def _check_kind(self, declared: str | None) -> None:
        """Unlike probabilities, these kinds cannot be told from a model's first batch."""
        fitted = self.correction.fitted_on.get("kind")
        if declared is None and fitted in ("percentages", "sigmoids", "distances"):
            raise PatchError(
                f'the correction was fitted on {fitted}: say kind="{fitted}" in patch() or in the adapter if the '
                'model returns those, or else kind="logits"'
            )
