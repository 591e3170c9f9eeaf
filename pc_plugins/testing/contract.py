"""What every adapter must do, as pytest tests that its author inherits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import pytest
import torch
from torch import Tensor, nn

from pc_plugins.errors import InputError, PatchError
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.zla import ZLA
from pc_plugins.patching import patch
from pc_plugins.plugins import registry
from pc_plugins.scores.accuracy import Accuracy
from pc_plugins.scores.classes import Classes, seen_mask
from pc_plugins.scores.kinds import guess_kind
from pc_plugins.scores.scores import Scores
from pc_plugins.tap import Tap


@dataclass(repr=False)
class Example:
    """A small model of the repo, and what is true of it, worked out without the adapter.

    Attributes:
        model: What `patch()` is given.
        evaluate: Runs the repo's own evaluation, and returns its U and S as fractions.
        logits: For the evaluated samples, in any order: plain logits in class order, without the repo's calibration.
        labels: Their classes.
        seen: The seen classes, as a mask or as ids.
        loss: The repo's classification loss on one training batch, without a step of the optimiser.

    Example:
        >>> Example(model, lambda: evaluate(model), model.classify(features), labels, seen)
    """

    model: object
    evaluate: Callable[[], tuple[float, float]]
    logits: Tensor
    labels: Tensor
    seen: Classes
    loss: Callable[[], Tensor] | None = None

    def __repr__(self) -> str:
        return f"<Example {type(self.model).__name__}: {len(self.labels)} samples>"


class _Outcome(NamedTuple):
    values: list[float]
    random_state: Tensor


def _seeded(action: Callable[[], Any]) -> _Outcome:
    """What an action returns, and where it leaves the random stream."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        result = action()
        parts = result if isinstance(result, tuple | list) else [result]
        return _Outcome([float(torch.as_tensor(part).detach()) for part in parts], torch.get_rng_state())


def _require(condition: object, problem: str) -> None:
    __tracebackhide__ = True
    if not condition:
        raise AssertionError(problem)


def _close(found: Tensor, expected: Tensor) -> bool:
    return bool((found - expected).abs().max() <= 1e-3 * expected.abs().max() + 1e-5)


def _centred(logits: Tensor) -> Tensor:
    logits = logits.detach().cpu().float()
    return logits - logits.mean(1, keepdim=True)


def _sorted_columns(logits: Tensor) -> Tensor:
    """What is left of a matrix if the evaluator may shuffle its samples."""
    return logits.sort(0).values


def _what_differs(found: Tensor, expected: Tensor) -> str:
    found = _sorted_columns(found - found.mean(0))
    expected = _sorted_columns(expected - expected.mean(0))
    if _close(found, expected):
        return "a bias is left in the scores: declare it as `bias`"
    if _close(found.sort(1).values, expected.sort(1).values):
        return "wrong order: the columns are not in class order; check `order`"
    return "the captured scores are not the example's logits: check `scores`, `kind` and `bias`"


def _sums_by_class(logits: Tensor, labels: Tensor) -> Tensor:
    classes = logits.shape[1]
    return torch.zeros(classes, classes).index_add(0, labels.cpu(), logits)


def _seen(example: Example) -> Tensor:
    return seen_mask(example.seen, example.logits.shape[1]).cpu()


def _close_race(example: Example) -> Correction:
    """A correction under which the classes run close, so that any stray bias changes predictions."""
    logits = example.logits.detach().cpu().float()
    scale = 0.01 / float((logits - logits.mean(0)).std())
    noise = 0.005 * torch.randn(logits.shape[1], generator=torch.Generator().manual_seed(0))
    return Correction(noise - scale * logits.mean(0), scale, seen=_seen(example))


def _zla(example: Example, sigma: float = 100) -> ZLA:
    seen = _seen(example)
    return ZLA(seen * torch.arange(1.0, len(seen) + 1), sigma)


def _state(example: Example) -> object:
    """The model's results, attribute names and weights."""
    results = _seeded(example.evaluate).values
    if not isinstance(example.model, nn.Module):
        return results, sorted(vars(example.model))
    attributes = [sorted(vars(module)) for module in example.model.modules()]
    return results, attributes, {name: value.tolist() for name, value in example.model.state_dict().items()}


class AdapterContract:
    """The tests that every adapter must pass. Subclass it, name the adapter, and give an `example` fixture.

    Attributes:
        adapter: The adapter, or its name.

    Example:
        >>> class TestMine(AdapterContract):
        ...     adapter = "mine"
        ...
        ...     @pytest.fixture
        ...     def example(self):
        ...         return Example(model, evaluate, logits, labels, seen, loss)
    """

    adapter: ClassVar[Adapter | str]

    def test_watching_changes_nothing(self, example: Example) -> None:
        """No result and no random draw differs under a patch without plugins."""
        for action in filter(None, [example.evaluate, example.loss]):
            before = _seeded(action)
            with self._patch(example):
                during = _seeded(action)
            _require(
                before.values == during.values, f"watching changed a result from {before.values} to {during.values}"
            )
            _require(
                before.random_state.equal(during.random_state),
                "watching drew random numbers, which would change all later training",
            )

    def test_kind_is_right(self, example: Example) -> None:
        """The scores look like the declared `kind`."""
        declared = registry.named_adapter(self.adapter).kind or "logits"
        found = guess_kind(self._captured(example, kind="logits").logits[:])
        _require(found == declared, f"wrong kind: the adapter says {declared}, but the scores look like {found}")

    def test_order_and_bias_round_trip(self, example: Example) -> None:
        """The captured scores and labels are the example's, and give the evaluator's own accuracy."""
        scores = self._captured(example)
        found = _centred(scores.logits[:])
        expected = _centred(example.logits)
        _require(_close(_sorted_columns(found), _sorted_columns(expected)), _what_differs(found, expected))
        _require(
            _close(_sums_by_class(found, scores.checked_labels()), _sums_by_class(expected, example.labels)),
            "wrong labels: check `labels` and `order`",
        )
        with self._patch(example, accuracy=registry.named_adapter(self.adapter).accuracy):
            example.evaluate()

    def test_correction_reaches_the_evaluator(self, example: Example) -> None:
        """Under a correction, the evaluator finds what that correction predicts."""
        correction = _close_race(example)
        u, s, _ = Accuracy(example.labels, _seen(example)).accuracies(correction(example.logits.cpu()).argmax(1))
        expected = [u / 100, s / 100]
        _require(
            _seeded(example.evaluate).values != pytest.approx(expected),
            "this example cannot show a correction: give it more samples",
        )
        found = self._under(example, example.evaluate, correction)
        _require(
            found == pytest.approx(expected, abs=1e-4),
            f"under a correction the evaluator gave U, S = {found}, not {expected}: "
            "check `scores`, `order`, `bias` and `later_bias`",
        )

    def test_zla_acts_in_training_only(self, example: Example) -> None:
        """σ changes the loss, and no evaluation call is taken for training."""
        training_calls = []
        spy = SimpleNamespace(pc_train_logits=lambda logits: training_calls.append(logits))
        self._under(example, example.evaluate, spy)
        _require(not training_calls, "ZLA acts at evaluation: check `training`, `evaluator` and `loss`")
        if example.loss is None:
            pytest.skip("the example has no loss")
        large, small = (self._under(example, example.loss, _zla(example, sigma)) for sigma in (100, 0.01))
        _require(
            large != pytest.approx(small, rel=1e-6),
            "σ does not reach the loss: check `loss`, `loss_scores` and `training`",
        )

    def test_removal_restores_the_model(self, example: Example) -> None:
        """Even an interrupted patch leaves no trace."""
        before = _state(example)
        with pytest.raises(KeyboardInterrupt), self._patch(example, _close_race(example), _zla(example)):
            example.evaluate()
            raise KeyboardInterrupt
        _require(
            _state(example) == before, "after the patch was removed, the model's results, attributes or weights differ"
        )

    def _patch(self, example: Example, *plugins: object, **fields: Any) -> Tap:
        """Without the accuracy check, which would report a symptom before these tests can name the cause."""
        fields.setdefault("accuracy", None)
        adapter = replace(registry.named_adapter(self.adapter), **fields)
        return patch(example.model, *plugins, adapter=adapter, seen=example.seen)

    def _under(self, example: Example, action: Callable[[], object], plugin: object) -> list[float]:
        """What an action returns under a plugin. If the plugin never acts, the test says what to check."""
        tap = self._patch(example, plugin)
        try:
            return _seeded(action).values
        finally:
            tap.remove()

    def _captured(self, example: Example, **fields: Any) -> Scores:
        try:
            with self._patch(example, **fields) as tap:
                example.evaluate()
            scores = tap.scores()
        except PatchError as error:
            raise AssertionError(f"check `head`, `evaluator`, `when` and `training`: {error}") from None
        except InputError as error:
            raise AssertionError(f"wrong order, or wrong `seen` or `labels`: {error}") from None
        _require(
            scores.rows == len(example.labels),
            f"{scores.rows} of {len(example.labels)} samples were captured: an evaluator is missing, or "
            "a wrong order puts samples in the other group",
        )
        _require(
            scores.labels is not None or not tap.adapter.evaluator,
            "the `evaluator` was not entered: call it through its module, not a name imported before the patch",
        )
        labels = example.labels if scores.labels is None else scores.labels
        return Scores(scores.logits[:].cpu(), labels.cpu(), scores.seen.cpu(), captured=True)
