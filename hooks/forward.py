"""The forward path: decode a model's scores, call the plugins' hooks, encode the result and hand it back."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pc_plugins.errors import InputError, PatchError
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.batch import BatchReader, sketch_of
from pc_plugins.hooks.calls import Caller, Calls
from pc_plugins.hooks.codec import Codec, Decoded
from pc_plugins.hooks.context import Context, EvaluationContext, named_modules
from pc_plugins.hooks.evaluations import Evaluations
from pc_plugins.hooks.passes import EvaluatorPass
from pc_plugins.hooks.plugin import EVAL, EVALUATION, FORWARD_HOOKS, TRAIN, Plugin, chain
from pc_plugins.hooks.sample_sets import SampleSets, Verdict
from pc_plugins.hooks.samples import SamplerIndices, Samples
from pc_plugins.hooks.versions import ModelVersion, weights_sketch
from pc_plugins.scores.classes import Classes, evenly_by_class
from pc_plugins.scores.kinds import Kind
from pc_plugins.scores.scores import Scores
from pc_plugins.scores.shard import world


class Step(NamedTuple):
    """One call of the head or the loss."""

    role: str
    caller: Caller
    position: int
    evaluator_pass: EvaluatorPass | None


class ForwardPath:
    """What happens to one model's scores, as its adapter declares. It knows nothing of threads or wrappers."""

    def __init__(
        self,
        adapter: Adapter,
        plugins: Sequence[Plugin],
        seen: Classes | None = None,
        class_names: Sequence[str] | None = None,
        *,
        keeps_features: bool = False,
        sample_sets: SampleSets | None = None,
        expected: Sequence[Plugin] = (),
    ) -> None:
        self.expected = expected
        """The plugins that the caller counts on to get the scores."""
        self.keeps_features = keeps_features
        self.sample_sets = sample_sets
        """Where a script chooses what to evaluate, it tells the test samples from others."""
        self.adapter = adapter
        self.codec = Codec(adapter, seen, class_names)
        self.evaluations = Evaluations()
        self.version = ModelVersion()
        self._evaluated_weights = b""
        self.sampler_indices = SamplerIndices()
        self._plugins = {hook: [plugin for plugin in plugins if hook in plugin.hooks] for hook in FORWARD_HOOKS}
        self._training_batches: list[Samples] | None = None
        """While the training samples are being scored: their batches, which no plugin sees."""

    def is_training(self, caller: Caller, role: str) -> bool:
        """Whether the call in this role is one of training."""
        if self.adapter.training is not None:
            return bool(caller.read("training", self.adapter.training))
        module = caller.running[role].module
        in_training_mode = module is None or module.training
        return in_training_mode and _will_have_gradients() and "evaluator" not in caller.running

    def check_bypass(self, caller: Caller) -> None:
        """Refuse a call outside the head whose scores an expected plugin would miss."""
        hook = TRAIN if self.is_training(caller, "bypass") else EVAL
        for plugin in self.expected:
            if hook in plugin.hooks:
                problem = f"{plugin.name} cannot reach scores that are made from this call's features."
                raise PatchError(f"{problem} {self.adapter.advice}".strip())

    def scores_are_ready(self, step: Step) -> None:
        """Call this once the head or the loss has its scores."""
        adapter = self.adapter
        if self._training_batches is not None:
            if step.role == "head":
                batch = self.codec.read(step.caller, step.role, training=False)
                context = self._context(step, batch, training=False)
                self._training_batches.append(Samples.of(batch.logits, context, self.keeps_features))
        elif not self.is_training(step.caller, step.role):
            self.version.evaluated = True
            if step.role == "head" and (adapter.when is None or step.caller.read("when", adapter.when)):
                self._evaluate(step)
        elif step.role == "loss":
            self._train(step)
        else:
            self.version.note_training()
            if self.sample_sets:
                self.sample_sets.start_training_step()
                if self.sample_sets.training.has_room:
                    self.sample_sets.training.remember(sketch_of(step.caller, adapter))
            self.evaluations.start_over()
            self.sampler_indices.passes.clear()
            if adapter.loss is None:
                self._train(step)

    def _train(self, step: Step) -> None:
        if not self._plugins[TRAIN]:
            return
        batch = self.codec.read(step.caller, step.role, training=True)
        logits, changed_by = chain(self._plugins[TRAIN], TRAIN, batch.logits, self._context(step, batch, training=True))
        if changed_by:
            self.codec.write(step.caller, step.role, batch.encode(logits))

    def _evaluate(self, step: Step) -> None:
        if not self._plugins[EVAL] and not step.evaluator_pass:
            return
        batch = self.codec.read(step.caller, step.role, training=False)
        later_bias = batch.columns.bias(step.caller, "later_bias", batch.logits.dtype) if step.evaluator_pass else None
        context = self._context(step, batch, training=False)
        logits, changed_by = chain(self._plugins[EVAL], EVAL, batch.logits, context)
        given = batch.shipped
        if changed_by:
            given = batch.encode(logits)
            if later_bias is not None:
                given = (given - later_bias).to(given.dtype)
            self.codec.write(step.caller, step.role, given)

        if step.evaluator_pass:
            as_shipped = _top_columns(batch.shipped, later_bias, batch.kind)
            predicted = _top_columns(given, later_bias, batch.kind) if changed_by else as_shipped
            samples = Samples.of(batch.logits, context, self.keeps_features)
            samples = replace(samples, shipped=as_shipped, predictions=predicted, changed_by=tuple(changed_by))
            known_by = None
            if self.sample_sets:
                known_by = samples.logits if context.input_sketch is None else context.input_sketch
            step.evaluator_pass.add(step.caller, step.position, samples, known_by)

    def _context(self, step: Step, batch: Decoded, *, training: bool) -> Context:
        return Context(
            adapter=self.adapter,
            seen=batch.columns.seen_for_plugins,
            class_names=self.codec.class_names,
            in_evaluator=step.evaluator_pass is not None,
            model_version=self.version.number,
            thread=step.caller.thread,
            position=step.position,
            _read=BatchReader(step.caller.snapshot(), batch.columns, batch.logits.shape[:-1], training),
        )

    def start_pass(self, caller: Caller) -> EvaluatorPass:
        """Call this before the evaluator runs."""
        self.codec.describe_classes()
        self.sampler_indices.passes.clear()
        return EvaluatorPass(self.adapter, caller)

    def end_pass(self, finished: EvaluatorPass) -> None:
        """Call this once the evaluator has returned."""
        samples = finished.finish()
        columns = self.codec.columns
        if not samples or not columns:
            return
        assert samples.labels is not None and samples.shipped is not None and samples.predictions is not None
        samples = replace(
            samples,
            labels=columns.classes_of_labels(samples.labels),
            shipped=columns.classes_of(samples.shipped),
            predictions=columns.classes_of(samples.predictions),
        )
        seen = columns.known_seen().to(samples.logits.device)
        ids = self.sampler_indices.ids(len(samples.logits))
        of_all_ranks = samples.each_once(ids) if world()[1] > 1 and ids is not None else samples
        self._note_weights(finished.caller)
        verdict = self.sample_sets.judge(of_all_ranks, seen) if self.sample_sets else Verdict.COUNTS
        if verdict is Verdict.LEFT_OUT:
            return
        if self.adapter.accuracy is not None:
            self.evaluations.check(samples, seen, finished.caller.read("accuracy", self.adapter.accuracy))

        complete = self.evaluations.add(of_all_ranks, seen, replaces=verdict is Verdict.REPLACES)
        if complete:
            self.announce(complete, finished.caller.snapshot())
        # A plugin that keeps evaluations gets this one whole before the error ends the script.
        if self.evaluations.disagreement and (complete or not self.has_listeners):
            raise self.evaluations.disagreement

    def _note_weights(self, caller: Caller) -> None:
        """A checkpoint or another module may have taken the model's place since the last pass."""
        weights = weights_sketch(named_modules(caller.read("weights", self.adapter.weights)).values())
        if weights != self._evaluated_weights:
            self._evaluated_weights = weights
            self.evaluations.start_over()
            if self.sample_sets:
                self.sample_sets.note_new_weights()

    @property
    def has_listeners(self) -> bool:
        """Whether any plugin has `pc_evaluation`."""
        return bool(self._plugins[EVALUATION])

    def announce(self, samples: Samples, caller: Caller | None = None) -> None:
        """Give a complete evaluation to `pc_evaluation`."""
        evaluations = self.evaluations
        evaluations.count += 1
        if not self.has_listeners:
            return
        try:
            scores = self.codec.as_scores(samples)
        except InputError as error:  # a model that has diverged is the script's business, and watching changes nothing
            evaluations.unusable = f"Evaluation {evaluations.count} could not be used: {error}."
            return
        evaluations.unusable = ""
        context = EvaluationContext(
            adapter=self.adapter,
            seen=scores.seen.clone(),
            number=evaluations.count,
            trained=self.version.trained,
            predictions=samples.predictions,
            shipped=samples.shipped,
            changed_by=samples.changed_by,
            _score_train=partial(self._train_scores, caller) if caller and self.adapter.score_train else None,
            _read=lambda field: caller.read(field, getattr(self.adapter, field)) if caller else None,
        )
        for plugin in self._plugins[EVALUATION]:
            plugin.notify(scores, context)

    def _train_scores(self, caller: Caller, at_most: int) -> Scores:
        assert self.codec.columns and self.adapter.score_train
        declared = torch.as_tensor(caller.read("train_labels", self.adapter.train_labels)).cpu().flatten()
        labels = self.codec.columns.classes_of_labels(declared)
        positions = evenly_by_class(labels, self.codec.columns.known_seen().cpu(), at_most)
        batches = self._training_batches = []
        try:
            with torch.no_grad(), torch.random.fork_rng([]):
                self.adapter.score_train(Calls(caller), positions)
        finally:
            self._training_batches = None
        if sum(len(batch.logits) for batch in batches) != len(positions):
            raise PatchError(f"the adapter's score_train must have the head score exactly {len(positions)} samples")
        return self.codec.as_scores(replace(Samples.join(batches), labels=labels[positions]))


def _top_columns(scores: Tensor, later_bias: Tensor | None, kind: Kind) -> Tensor:
    judged = scores if later_bias is None else scores + later_bias
    return (judged.argmin(-1) if kind == "distances" else judged.argmax(-1)).flatten()


def _will_have_gradients() -> bool:
    """Reentrant checkpointing first runs a module without gradients, inside an autograd function."""
    is_inside_function = not torch._C._is_fwd_grad_enabled()  # noqa: SLF001 - torch has no public test for that
    return torch.is_grad_enabled() or (is_inside_function and not torch.is_inference_mode_enabled())
