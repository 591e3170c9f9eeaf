"""What `tap.scores()` holds: one whole evaluation, from any number of threads."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import simulated
from torch import nn

from pc_plugins import Adapter, InputError, PatchError, fit, patch

SCORES = simulated()
X, LABELS, SEEN = SCORES.logits, SCORES.labels, SCORES.seen
CORRECTION = fit("refine", SCORES, strength=1)
BATCHES = torch.arange(len(X)).split(60)


class Scaled(nn.Module):
    """With `meet`, calls wait for each other inside the forward pass, so that they surely overlap."""

    def __init__(self, meet=1):
        super().__init__()
        self.scale, self.barrier = nn.Parameter(torch.ones(1)), threading.Barrier(meet, timeout=30)
        self.eval()

    def forward(self, x):
        self.barrier.wait()
        return self.scale * x


def validate(model, x, y, threads=0):
    with ThreadPoolExecutor(threads or 1) as pool:
        return torch.cat(list((pool.map if threads else map)(model, x.split(60))))


ADAPTER = Adapter(
    "scaled",
    head=f"{__name__}:Scaled.forward",
    evaluator=f"{__name__}:validate",
    labels="evaluator.y",
    later_bias=lambda at: -2,
)


def epoch(model, tap, batches=BATCHES):
    for rows in batches:
        model(X[rows])
        tap.label(LABELS[rows])


def pairs(scores):
    return sorted(zip(scores.logits.tolist(), scores.labels.tolist(), strict=True))


def in_threads(work, items):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, items))


@pytest.mark.parametrize("target", ["instance", "class"])
def test_two_threads_are_both_corrected_and_both_captured(target):
    def work(rows):
        corrected = model(X[rows])
        tap.label(LABELS[rows])
        return corrected

    model = Scaled(meet=2)
    with patch(model if target == "instance" else Scaled, CORRECTION) as tap:
        outputs = in_threads(work, BATCHES)
    assert torch.cat(outputs).allclose(CORRECTION(X), atol=1e-4)
    assert pairs(tap.scores()) == pairs(SCORES)


def test_labels_for_what_several_other_threads_scored_are_refused():
    with patch(model := Scaled(meet=2), seen=SEEN) as tap:
        in_threads(model, X.split(60))
        with pytest.raises(PatchError, match="several threads"):
            tap.label(LABELS)
    assert tap.scores().rows == len(X)


def test_labels_reach_the_one_thread_that_the_batches_were_handed_to():
    with patch(model := Scaled(), seen=SEEN) as tap, ThreadPoolExecutor(1) as pool:
        epoch(lambda x: pool.submit(model, x).result(), tap)
    assert tap.scores().logits.equal(X)


def test_two_threads_each_in_a_pass_of_the_evaluator():
    first = torch.cat([SEEN[LABELS].nonzero()[:120, 0], (~SEEN[LABELS]).nonzero()[:, 0]])
    with patch(model := Scaled(meet=2), adapter=ADAPTER, seen=SEEN) as tap:
        in_threads(lambda rows: validate(model, X[rows], LABELS[rows]), first.chunk(2))
    assert pairs(tap.scores()) == pairs(SCORES.select(torch.isin(torch.arange(360), first)))


def test_an_evaluator_that_hands_its_batches_to_other_threads():
    with patch(model := Scaled(), CORRECTION, adapter=ADAPTER) as tap:
        assert validate(model, X, LABELS, threads=1).allclose(CORRECTION(X) + 2 * SEEN, atol=1e-4)
        assert pairs(tap.scores()) == pairs(SCORES)
        model.barrier = threading.Barrier(2, timeout=30)
        with pytest.raises(PatchError, match="several threads"):
            validate(model, X, LABELS, threads=2)


def data_parallel(model):
    """What DataParallel does on two devices, where the second one finishes first. Its replicas double the scores."""

    def forward(x):
        replicas = [model._replicate_for_data_parallel() for _ in range(2)]  # noqa: SLF001
        made.extend(map(weakref.ref, replicas))
        outputs = []
        for replica, part in reversed(list(zip(replicas, x.chunk(2), strict=True))):
            replica.scale = 2 * model.scale
            outputs[:0] = in_threads(replica, [part])
        return torch.cat(outputs)

    made = forward.made = []
    return forward


@pytest.mark.parametrize("target", ["instance", "class"])
@pytest.mark.parametrize("adapter", [None, ADAPTER], ids=["labelled", "evaluator"])
def test_replicas_use_their_own_weights_and_are_captured_in_order(target, adapter):
    model = Scaled()
    parallel = data_parallel(model)
    with patch(model if target == "instance" else Scaled, CORRECTION, adapter=adapter) as tap:
        assert parallel(X).allclose(CORRECTION(2 * X), atol=1e-4)
        tap.clear()
        validate(parallel, X, LABELS) if adapter else epoch(parallel, tap)
    assert tap.scores().logits.equal(2 * X)
    assert tap.scores().labels.equal(LABELS)


def test_replicas_are_freed_without_the_garbage_collector():
    parallel = data_parallel(model := Scaled())
    gc.disable()
    try:
        with patch(model, CORRECTION):
            for _ in range(5):
                parallel(X)
            assert sum(replica() is not None for replica in parallel.made) <= 1
    finally:
        gc.enable()


@pytest.mark.parametrize("how", ["through the patch", "in place", "averaged"])
@pytest.mark.parametrize("plugins", [(), (CORRECTION,)], ids=["watching", "correcting"])
def test_of_several_epochs_the_last_is_kept(how, plugins):
    with patch(model := Scaled(), *plugins, seen=SEEN) as tap:
        epoch(model, tap, BATCHES[:2])  # a sanity check before training
        for _ in range(3):
            if how == "through the patch":
                model.train()(X)
            elif how == "averaged":  # another model is trained, and this one follows it
                torch.optim.SGD([torch.ones(1)]).step()
            (model.scale.detach() if how == "in place" else model.scale.data).add_(1)
            epoch(model.eval(), tap)
    assert tap.scores().logits.equal(4 * X)


def test_of_several_unlabelled_epochs_the_last_is_kept():
    with patch(model := Scaled(), seen=SEEN) as tap:
        for _ in range(3):
            model.train()(X)
            model.eval()(X)
    assert tap.scores().rows == len(X)


@pytest.mark.parametrize("ids", [False, True])
def test_epochs_between_which_the_model_changed_unnoticed_are_refused(ids):
    with patch(model := Scaled(), seen=SEEN) as tap:
        for _ in range(3):
            model.scale.data += 1
            for rows in BATCHES:
                model(X[rows])
                tap.label(LABELS[rows], rows=rows if ids else None)
    with pytest.raises(PatchError, match="720 of the 1,080 captured samples repeat"):
        tap.scores()


def test_epochs_of_a_head_whose_inputs_change_as_its_backbone_is_trained():
    with patch(head := Scaled(), seen=SEEN) as tap:
        for factor in 1, 2, 3:
            torch.optim.SGD([torch.ones(1)]).step()
            epoch(lambda x, factor=factor: head(factor * x), tap)
    assert tap.scores().logits.equal(3 * X)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_model_that_adapts_after_each_batch_is_not_cut_to_its_last_batch(labelled):
    with patch(model := Scaled(), seen=SEEN) as tap:
        for rows in BATCHES:
            model(X[rows])
            tap.label(LABELS[rows]) if labelled else None
            model.scale.detach().add_(0.1)
    with pytest.raises(PatchError, match="does not cover"):
        tap.scores()


def test_an_evaluation_that_was_cut_short_is_refused():
    with patch(model := Scaled(), seen=SEEN) as tap:
        epoch(model, tap)
        model.train()(X)
        epoch(model.eval(), tap, BATCHES[:3])
    with pytest.raises(PatchError, match="does not cover"):
        tap.scores()


def test_several_passes_of_one_model_are_refused_until_cleared():
    with patch(model := Scaled(), seen=SEEN) as tap:
        epoch(model, tap)
        epoch(model, tap, torch.randperm(360, generator=torch.Generator().manual_seed(0)).split(50))
        with pytest.raises(PatchError, match="360 of the 720 captured samples repeat"):
            tap.scores()
        tap.clear()
        epoch(model, tap)
    assert tap.scores().rows == len(X)


def test_a_model_that_gives_many_samples_the_same_scores_repeats_nothing():
    with patch(model := nn.Identity().eval(), seen=SEEN) as tap:
        epoch(lambda x: model(3 * torch.eye(12)[x.argmax(1)]), tap)
    assert tap.scores().rows == len(X)


def test_a_module_that_writes_to_its_own_weights_is_still_one_model():
    with patch(model := nn.Embedding.from_pretrained(X.clone(), max_norm=5).eval(), seen=SEEN) as tap:
        for rows in BATCHES:
            model(rows)
            tap.label(LABELS[rows])
    assert tap.scores().rows == len(X)


@pytest.mark.parametrize("plugins", [(), (CORRECTION,)], ids=["watching", "correcting"])
def test_two_forward_passes_for_one_batch_are_refused_and_two_halves_are_joined(plugins):
    with patch(model := Scaled(), *plugins, seen=SEEN) as tap:
        model(X)
        model(X.flip(1))
        with pytest.raises(InputError, match="360 labels for the 720 samples"):
            tap.label(LABELS)
        tap.clear()
        for half in X.chunk(2):
            model(half)
        tap.label(LABELS)
    assert tap.scores().logits.equal(X)


def test_a_correcting_patch_does_not_grow():
    def tensors_after(calls):
        for _ in range(calls):
            model(X)
            in_threads(model, [X])
        gc.collect()
        return sum(type(item) is torch.Tensor for item in gc.get_objects())

    with torch.no_grad(), patch(model := Scaled(), CORRECTION) as tap:
        assert tensors_after(10) >= tensors_after(40)
        with pytest.raises(PatchError, match="keeps only 8 batches"):
            tap.label(LABELS)
