"""What a hook is told beside the scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import Thread
from typing import Any

from torch import Tensor, nn

from pc_plugins.hooks.adapter import Adapter
from pc_plugins.scores.prompts import Prompts
from pc_plugins.scores.scores import Scores


@dataclass(frozen=True, eq=False, repr=False)
class Context:
    """What `pc_eval_logits` and `pc_train_logits` know of a batch. Everything per class is in class order.

    Attributes:
        adapter: The declaration through which the model was patched.
        seen: The mask of seen classes, on the logits' device, or None if nobody has said.
        class_names: One name per class, or None.
        in_evaluator: Whether the batch is part of a call of the adapter's evaluator.
        model_version: A number that grows whenever the model has been trained or given other weights.
        thread: The thread that called the model. For a `DataParallel` replica, the one that called its parent.
        position: A number that puts the batches of one thread in order, those of replicas included.

    Example:
        >>> @hookimpl
        ... def pc_eval_logits(logits, context):
        ...     return logits - 2 * context.seen
    """

    adapter: Adapter
    seen: Tensor | None
    class_names: Sequence[str] | None
    in_evaluator: bool
    model_version: int
    thread: Thread
    position: int
    _read: Callable[[str], Any]

    def __repr__(self) -> str:
        return f"<Context {self.adapter.name}>"

    @cached_property
    def features(self) -> Tensor | None:
        """The vectors that the scores were made from, one per sample, or None where they are not known."""
        return self._read("features")

    @cached_property
    def prompts(self) -> Prompts | None:
        """A digest of each class's prompt, where the adapter declares them."""
        return self._read("prompts")

    @cached_property
    def input_sketch(self) -> Tensor | None:
        """In evaluation, a few values of each sample's input, by which to know it again. None unless it is a tensor."""
        return self._read("input_sketch")

    @cached_property
    def labels(self) -> Tensor | None:
        """In training, the class of each sample where the adapter declares it. In evaluation, always None."""
        return self._read("labels")

    @cached_property
    def train_counts(self) -> Tensor | None:
        """In training, how often the loss sees each class where the adapter declares it. It is on the CPU."""
        return self._read("train_counts")


@dataclass(frozen=True, eq=False, repr=False)
class EvaluationContext:
    """What `pc_evaluation` knows of a complete evaluation.

    Attributes:
        adapter: The declaration through which the model was patched.
        seen: The mask of seen classes.
        number: Which evaluation this is, from 1.
        predictions: The class that the evaluator found for each sample, or None without an evaluator.
        shipped: The class that it would have found without plugins, with the repo's own calibration left in.
        changed_by: The names of the plugins that changed the logits, in the order in which they ran.
        trained: Whether the model has been trained since it was patched.

    Example:
        >>> @hookimpl
        ... def pc_evaluation(scores, context):
        ...     save_scores(scores, f"evaluation-{context.number}.npz")
    """

    adapter: Adapter
    seen: Tensor
    number: int
    trained: bool
    predictions: Tensor | None = None
    shipped: Tensor | None = None
    changed_by: tuple[str, ...] = ()
    _read: Callable[[str], Any] = field(default=lambda _: None)
    _score_train: Callable[[int], Scores] | None = None

    def __repr__(self) -> str:
        return f"<EvaluationContext {self.adapter.name}, evaluation {self.number}>"

    def modules(self) -> dict[str, nn.Module]:
        """Return the modules behind the scores, by the names in the adapter's `weights`."""
        return named_modules(self._read("weights"))

    def train_scores(self, at_most: int) -> Scores | None:
        """Score the training samples with the model as it is now, while the patch is on. No plugin sees these calls.

        Args:
            at_most: About how many samples to score, evenly over the seen classes. Each gets at least two.

        Returns:
            Their scores and labels, or None if the adapter does not say where they are.
        """
        if self._score_train is None:
            return None
        modes = {part: part.training for module in self.modules().values() for part in module.modules()}
        try:
            for module in self.modules().values():
                module.eval()
            return self._score_train(at_most)
        finally:
            for part, was_training in modes.items():
                part.training = was_training

    def training_data(self) -> dict[str, Any]:
        """Return what the adapter declares as `features`: the samples that ZLAP trains on. It may be empty."""
        return dict(self._read("features") or {})


def named_modules(weights: object) -> dict[str, nn.Module]:
    """The modules in what an adapter's `weights` reads."""
    named = weights if isinstance(weights, Mapping) else {"model": weights}
    return {name: module for name, module in named.items() if isinstance(module, nn.Module)}
