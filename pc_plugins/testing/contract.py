"""What every adapter must do, as pytest tests that its author inherits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pytest
import torch
from torch import Tensor, nn

from pc_plugins.errors import InputError, PatchError
from pc_plugins.hooks import registry
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.patch import patch
from pc_plugins.hooks.tap import Tap
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.zla import ZLA
from pc_plugins.scores.accuracy import Accuracy
from pc_plugins.scores.classes import seen_mask
from pc_plugins.scores.kinds import guess_kind
from pc_plugins.scores.scores import Scores


@dataclass
class Example:
    """A small model of the repo, and what is true of it, worked out without the adapter."""

    model: Any
    """What `patch()` is given."""
    evaluate: Callable[[], tuple[float, float]]
    """Runs the repo's own evaluation, and returns its U and S as fractions."""
    logits: Tensor
    """For the evaluated rows, in any order: plain logits in class order, without the repo's calibration."""
    labels: Tensor
    """Their classes."""
    seen: Any
    loss: Callable[[], Tensor] | None = None
    """The repo's classification loss on one training batch, without a step of the optimiser."""


def _require(condition: object, problem: str) -> None:
    __tracebackhide__ = True
    if not condition:
        raise AssertionError(problem)


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(1, keepdim=True)


def _close(a: Tensor, b: Tensor) -> bool:
    return bool((a - b).abs().max() <= 1e-3 * b.abs().max() + 1e-5)


def _seeded(action: Callable[[], Any]) -> tuple[list[float], Tensor]:
    """What an action returns, and where it leaves the random stream."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        result = action()
        return [
            float(torch.as_tensor(x).detach()) for x in (result if isinstance(result, tuple | list) else [result])
        ], torch.get_rng_state()


class AdapterContract:
    """Subclass it, name the adapter, and give an `example` fixture.

    >>> class TestMine(AdapterContract):
    ...     adapter = "mine"
    ...
    ...     @pytest.fixture
    ...     def example(self):
    ...         return Example(model, evaluate, logits, labels, seen, loss)
    """

    adapter: ClassVar[Adapter | str]

    def _patch(self, example: Example, *changes: Correction | ZLA, **fields: Any) -> Tap:
        """Without the accuracy check, which would report a symptom before these tests can name the cause."""
        fields.setdefault("accuracy", None)
        adapter = replace(registry.named_adapter(self.adapter), **fields)
        return patch(example.model, *changes, adapter=adapter, seen=example.seen)

    def _captured(self, example: Example, **fields: Any) -> Scores:
        try:
            with self._patch(example, **fields) as tap:
                example.evaluate()
            scores = tap.scores()
        except PatchError as error:
            raise AssertionError(f"check `head`, `evaluator`, `when` and `training`: {error}") from None
        except InputError as error:
            raise AssertionError(f"wrong order, or wrong `seen` or `labels`: {error}") from None
        problem = f"{scores.rows} of {len(example.labels)} rows were captured: an evaluator is missing, or "
        _require(scores.rows == len(example.labels), problem + "a wrong order puts rows in the other group")
        if scores.labels is None:
            problem = (
                "the `evaluator` was not entered: call it through its module, not a name imported before the patch"
            )
            _require(not tap.adapter.evaluator, problem)
            scores.labels = example.labels.to(scores.seen.device)
        return Scores(scores.logits[:].cpu(), scores.labels.cpu(), scores.seen.cpu())

    def _changes(self, example: Example) -> tuple[Correction, ZLA]:
        """A correction under which the classes run close, so that any stray bias changes predictions."""
        logits, seen = example.logits.detach().cpu().float(), seen_mask(example.seen, example.logits.shape[1]).cpu()
        scale = 0.01 / float((logits - logits.mean(0)).std())
        bias = 0.005 * torch.randn(len(seen), generator=torch.Generator().manual_seed(0)) - scale * logits.mean(0)
        return Correction(bias, scale, seen=seen), ZLA(seen * torch.arange(1.0, len(seen) + 1), sigma=100)

    def test_watching_changes_nothing(self, example: Example) -> None:
        for action in filter(None, [example.evaluate, example.loss]):
            before = _seeded(action)
            with self._patch(example):
                during = _seeded(action)
            _require(before[0] == during[0], f"watching changed a result from {before[0]} to {during[0]}")
            _require(before[1].equal(during[1]), "watching drew random numbers, which would change all later training")

    def test_kind_is_right(self, example: Example) -> None:
        declared = registry.named_adapter(self.adapter).kind
        found = guess_kind(self._captured(example, kind="logits").logits[:])
        _require(found == declared, f"wrong kind: the adapter says {declared}, but the scores look like {found}")

    def test_order_and_bias_round_trip(self, example: Example) -> None:
        scores = self._captured(example)
        ours, true = _centred(scores.logits[:]), _centred(example.logits.detach().cpu().float())
        if not _close(*(x.sort(0).values for x in (ours, true))):  # sorted, since the evaluator may shuffle its rows
            spreads = [(x - x.mean(0)).sort(0).values for x in (ours, true)]
            _require(not _close(*spreads), "a bias is left in the scores: declare it as `bias`")
            in_any_order = (x.sort(1).values for x in spreads)
            _require(not _close(*in_any_order), "wrong order: the columns are not in class order; check `order`")
            raise AssertionError("the captured scores are not the example's logits: check `scores`, `kind` and `bias`")
        by_class = (
            torch.zeros(scores.classes, scores.classes).index_add(0, y.cpu(), x)
            for x, y in [(ours, scores.checked_labels()), (true, example.labels)]
        )
        _require(_close(*by_class), "wrong labels: check `labels` and `order`")
        with self._patch(example, accuracy=registry.named_adapter(self.adapter).accuracy):
            example.evaluate()

    def test_correction_reaches_the_evaluator(self, example: Example) -> None:
        correction, _ = self._changes(example)
        accuracy = Accuracy(example.labels.cpu(), seen_mask(example.seen, example.logits.shape[1]).cpu())
        expected = [x / 100 for x in accuracy.accuracies(correction(example.logits.cpu()).argmax(1))[:2]]
        _require(
            _seeded(example.evaluate)[0] != pytest.approx(expected),
            "this example cannot show a correction: give it more rows",
        )
        with self._patch(example, correction):
            found = _seeded(example.evaluate)[0]
        problem = f"under a correction the evaluator gave U, S = {found}, not {expected}: "
        problem += "check `scores`, `order`, `bias` and `later_bias`"
        _require(found == pytest.approx(expected, abs=1e-4), problem)

    def test_zla_acts_in_training_only(self, example: Example) -> None:
        _, zla = self._changes(example)
        plain = _seeded(example.evaluate)[0]
        with self._patch(example, zla) as tap:
            adjusted = _seeded(example.evaluate)[0]
        _require(
            adjusted == plain and not tap.adjusted, "ZLA acts at evaluation: check `training`, `evaluator` and `loss`"
        )
        if example.loss is None:
            pytest.skip("the example has no loss")
        losses = []
        for sigma in 100, 0.01:
            with self._patch(example, replace(zla, sigma=sigma)):
                losses.append(_seeded(example.loss)[0])
        _require(
            losses[0] != pytest.approx(losses[1], rel=1e-6),
            "σ does not reach the loss: check `loss`, `loss_scores` and `training`",
        )

    def test_removal_restores_the_model(self, example: Example) -> None:
        def state() -> Any:
            modules = example.model.modules() if isinstance(example.model, nn.Module) else [example.model]
            weights = example.model.state_dict() if isinstance(example.model, nn.Module) else {}
            return (
                _seeded(example.evaluate)[0],
                [sorted(vars(m)) for m in modules],
                {k: v.tolist() for k, v in weights.items()},
            )

        before = state()
        with pytest.raises(KeyboardInterrupt), self._patch(example, *self._changes(example)):
            example.evaluate()
            raise KeyboardInterrupt
        _require(state() == before, "after the patch was removed, the model's results, attributes or weights differ")
