"""The handle of a live patch."""

from dataclasses import replace

from pc_plugins.errors import PatchError
from pc_plugins.hooks.forward import ForwardPath
from pc_plugins.hooks.patches import Patches
from pc_plugins.hooks.plugin import EVAL
from pc_plugins.hooks.ranks import Ballot
from pc_plugins.hooks.samples import Samples
from pc_plugins.plugins.capture import Capture
from pc_plugins.plugins.epochs import Epoch
from pc_plugins.plugins.lineup import Lineup
from pc_plugins.scores.classes import Array
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shard import world

IN_TRAINING = "the model ran only in training mode: use eval() or torch.no_grad()"
ELSEWHERE = (
    "If the scores come from a submodule or another method, patch that submodule, or name the method in an adapter"
)


class Tap:
    """What `patch()` returns: a handle, and a context manager that removes the patch.

    Leaving the block without an exception is a `PatchError` if the patch was given plugins with logit hooks, and none
    of them acted on any rank.

    Attributes:
        adapter: The declaration through which the model is patched.

    Example:
        >>> with patch(model.eval(), seen=seen) as tap:
        ...     for images, labels in loader:
        ...         model(images)
        ...         tap.label(labels)
        >>> report = compare(tap.scores())
    """

    def __init__(self, path: ForwardPath, patches: Patches, capture: Capture, lineup: Lineup) -> None:
        self.adapter = path.adapter
        self._path = path
        self._patches = patches
        self._capture = capture
        self._plugins = lineup.plugins
        self._metrics = lineup.offered("metric")
        heads = [target for _, target in path.adapter.targets("head") if target in patches.attached]
        self._targets = " or ".join(heads) or "forward"
        self._expected = path.expected
        self._ballot = Ballot(", ".join(plugin.name for plugin in self._expected)) if self._expected else None
        self._is_on = True

    def __repr__(self) -> str:
        doing = ", ".join(plugin.name for plugin in self._plugins) or "watching"
        return f"<Tap {self.adapter.name}, {doing}: {'on' if self._is_on else 'removed'}>"

    def __enter__(self) -> "Tap":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        was_on = self._is_on
        self._remove(acted=bool(error_type) or self._has_acted())
        if error_type or not was_on:
            return
        if self._ballot and not self._has_acted() and not self._ballot.any_acted():
            raise self._never_acted()
        self._announce_if_alone(self._capture.labelled)

    def label(self, labels: Array, rows: Array | None = None) -> None:
        """Give the labels of the samples that this thread has scored since its last call.

        Args:
            labels: The true column of each sample, in the model's own numbering.
            rows: An id for each sample. Samples with the same id count once.
        """
        if not self._capture.is_waiting:
            raise self._nothing_captured()
        self._announce_if_alone(self._capture.label(labels, rows))

    def scores(self, *, local: bool = False) -> Scores:
        """Get the model's own scores, as they were before any plugin changed them.

        Under `torch.distributed` every rank calls it, unless it asks for its `local` samples.

        Args:
            local: Take this rank's samples alone.

        Returns:
            The labelled samples since the model last changed. Failing those, the evaluator's latest evaluation.
            Failing that, the unlabelled samples.

        Raises:
            PatchError: If nothing was captured, or not one whole evaluation.
        """
        scores = self._path.codec.as_scores(self._samples(local))
        scores.metrics = {**scores.metrics, **self._metrics}
        return scores

    def clear(self) -> None:
        """Forget the samples that were captured outside an evaluator, such as those of a warm-up or an earlier pass."""
        self._announce_if_alone(self._capture.labelled)
        self._capture.clear()

    def drop_unlabelled(self) -> None:
        """Forget the samples that have no labels yet, such as those of a batch that is not to count."""
        self._capture.drop_waiting()

    def remove(self) -> None:
        """Give the model back as it was. What was captured stays."""
        self._remove(self._has_acted())

    def _remove(self, acted: bool) -> None:
        self._patches.close()
        if self._is_on and self._ballot:
            self._ballot.cast(acted)
        self._is_on = False

    def _samples(self, local: bool) -> Samples:
        evaluations = self._path.evaluations
        evaluated = evaluations.latest or next(iter(evaluations.partial.values()), None)
        if evaluated and not self._capture.labelled:
            if evaluations.disagreement:
                raise evaluations.disagreement
            return evaluated
        epoch = self._capture.epoch()
        if not epoch:
            raise self._nothing_captured()
        if local and world()[1] > 1:
            epoch.check_whole(ids=None)
            return self._in_class_order(epoch.samples())
        samples = self._each_once(epoch)
        self._announce(epoch, samples)
        return samples

    def _in_class_order(self, samples: Samples) -> Samples:
        if samples.labels is None or not self._path.codec.columns:
            return samples
        return replace(samples, labels=self._path.codec.columns.classes_of_labels(samples.labels))

    def _each_once(self, epoch: Epoch) -> Samples:
        samples = self._in_class_order(epoch.samples())
        ids = epoch.ids()
        if ids is None and world()[1] == 1:
            epoch.check_whole(ids=None)
            return samples
        if ids is None:
            ids = self._path.sampler_indices.ids(len(samples.logits))
        if ids is None or len(ids) != len(samples.logits):
            raise PatchError(
                "repeated samples cannot be told apart: give every sample's id with label(labels, rows=ids). Several "
                "ranks may instead draw them with a DistributedSampler, or ask for scores(local=True)"
            )
        epoch.check_whole(ids)
        return samples.each_once(ids)

    def _announce(self, epoch: Epoch, samples: Samples) -> None:
        if samples.labels is not None and not epoch.announced:
            epoch.announced = True
            self._path.announce(samples)

    def _announce_if_alone(self, epoch: Epoch | None) -> None:
        """Several ranks bring their samples together only in `scores()`, which all are known to call."""
        if epoch and not epoch.announced and self._path.has_listeners and world()[1] == 1:
            self._announce(epoch, self._each_once(epoch))

    def _has_acted(self) -> bool:
        """A plugin that was called and only looked has done what it was for."""
        return any(plugin.changed for plugin in self._expected) or all(plugin.called for plugin in self._expected)

    def _never_acted(self) -> PatchError:
        idle = next(plugin for plugin in self._expected if not plugin.called)
        phase = "evaluation" if EVAL in idle.hooks else "training"
        if phase == "evaluation" and self._path.version.trained:
            cause = IN_TRAINING
        elif phase == "training" and self._path.version.evaluated and not self._path.version.trained:
            cause = "the model ran only in evaluation: use train(), with gradients on"
        else:
            cause = f"no such call reached {self._targets}. {self.adapter.advice or ELSEWHERE}"
        return PatchError(f"the patch never acted: {idle.name} expected a forward pass in {phase}, but {cause}")

    def _nothing_captured(self) -> PatchError:
        if self._path.version.trained and not self._path.version.evaluated:
            return PatchError(f"no scores were captured, as {IN_TRAINING}")
        if self.adapter.advice and not self._path.version.evaluated:
            return PatchError(f"no scores were captured, as no call reached {self._targets}. {self.adapter.advice}")
        return PatchError("no scores were captured: call the model inside the patch, and label() after each batch")
