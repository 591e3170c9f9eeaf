"""A `Correction` as a plugin."""

import torch
from torch import Tensor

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
        key = logits.device, logits.dtype
        if key not in self._copies:
            self.correction.check_classes(logits.shape[-1], context.seen, context.class_names)
            with torch.inference_mode(False):  # a later batch may need gradients
                self._copies[key] = self.correction.to(*key)
        return self._copies[key].on(logits, context.features if self.correction.reads_features else None)
