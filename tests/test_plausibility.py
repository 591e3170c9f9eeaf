"""Scores that were misread are refused with the right reading, and a model at chance gets its report."""

import numpy as np
import pytest
import torch
from helpers import simulated

import pc_plugins
from pc_plugins import InputError, Scores
from pc_plugins.evaluation.plausibility import check_plausible

CLEAN = simulated(24, 20)
Z, Y, SEEN = CLEAN.logits, CLEAN.labels, CLEAN.seen
OTHER_GROUP = SEEN[Y][:, None] != SEEN
SEEN_FIRST = (~SEEN).int().argsort(stable=True)
AS_TEXT = torch.tensor(sorted(range(24), key=str))
SHUFFLED = torch.randperm(24, generator=torch.Generator().manual_seed(0))
MISREAD = {
    "distances": (20 - Z, Y, "--kind distances"),
    "labels from 1": (Z[Y < 23], Y[Y < 23] + 1, "1 too high"),
    "a background column": (Z.roll(1, 1), Y, "1 too low"),
    "seen columns first": (Z[:, SEEN_FIRST], Y, "columns are arranged with the seen classes first"),
    "seen labels first": (Z, SEEN_FIRST.argsort()[Y], "labels are numbered with the seen classes first"),
    "ImageFolder's order": (Z[:, AS_TEXT], Y, "class numbers as text"),
    "any order": (Z[:, SHUFFLED], Y, "another order"),
    "unseen columns alone": (
        Z[:, torch.arange(24).index_put((~SEEN,), torch.arange(24)[~SEEN].roll(3))],
        Y,
        "the unseen columns",
    ),
    "-inf": (Z.masked_fill(OTHER_GROUP, -torch.inf), Y, "gives each sample's group away"),
    "-1e4 added": (Z - 1e4 * OTHER_GROUP, Y, "gives each sample's group away"),
    "-500 added": (Z - 500 * OTHER_GROUP, Y, "gives each sample's group away"),
    "zeros": (Z * ~OTHER_GROUP, Y, "gives each sample's group away"),
    "zero-shot scores": (Z.masked_fill(OTHER_GROUP & SEEN, -1e9), Y, "mask the seen classes"),
    "a column of ids": (torch.cat([Z[:, :-1], torch.arange(len(Y))[:, None]], 1), Y, "holds whole numbers"),
    "a confidence": (torch.cat([Z[:, :-1], Z[:, :-1].amax(1, keepdim=True)], 1), Y, "holds a confidence"),
    "probabilities": (Z.softmax(1), Y, 'kind="probabilities"'),
    "percentages": (100 * Z.softmax(1), Y, 'kind="percentages"'),
    "sigmoids": (Z.sigmoid(), Y, 'kind="sigmoids"'),
}


@pytest.mark.parametrize("name", MISREAD)
def test_a_misreading_is_named(name):
    logits, labels, message = MISREAD[name]
    with pytest.raises(InputError, match=message):
        pc_plugins.compare(Scores(logits, labels, SEEN))
    with pytest.raises(InputError, match=message):
        pc_plugins.fit("cs", Scores(logits, labels, SEEN))


@pytest.mark.parametrize(
    ("kind", "values"), [("distances", 20 - Z), ("percentages", 100 * Z.softmax(1)), ("sigmoids", Z.double().sigmoid())]
)
def test_each_kind_gives_the_result_of_its_logits(kind, values):
    found, clean = (pc_plugins.compare(one, "cs,pc").methods for one in (Scores(values, Y, SEEN, kind=kind), CLEAN))
    assert pytest.approx([clean["cs"].H, clean["pc"].H], abs=0.3) == [found["cs"].H, found["pc"].H]


def test_similarities_are_not_taken_for_sigmoids(tmp_path):
    np.savez(tmp_path / "x.npz", scores=(0.25 + Z / 100).numpy(), labels=Y.numpy(), seen=SEEN.numpy())
    assert pc_plugins.load_scores(tmp_path / "x.npz").kind == "logits"


def test_captured_scores_are_exempt_in_their_file_too(tmp_path):
    model = torch.nn.Identity().eval()
    with pc_plugins.patch(model, seen=SEEN) as tap:
        model(-Z)
        tap.label(Y)
    pc_plugins.save_scores(tap.scores(), tmp_path / "x.npz")
    assert pc_plugins.compare(tmp_path / "x.npz", "none").methods["none"].H < 1


@pytest.mark.parametrize(("classes", "allowed"), [(3, 4), (5, 2), (8, 2), (20, 0), (100, 0)])
@pytest.mark.parametrize("clustered", [False, True], ids=["noise", "an untrained head on clustered features"])
def test_a_model_at_chance_gets_its_report(classes, allowed, clustered):
    """With few classes, an untrained head sometimes is a relabelling of a good one."""
    refusals = 0
    labels = torch.arange(classes).repeat(15)
    for seed in range(40):
        draw = torch.Generator().manual_seed(seed)
        features = clustered * torch.randn(classes, 32, generator=draw)[labels]
        features += torch.randn(features.shape, generator=draw)
        logits = features @ torch.randn(32, classes, generator=draw)
        try:
            check_plausible(Scores(logits, labels, torch.arange(classes) % 3 != 1))
        except InputError:
            refusals += 1
    assert refusals <= (3 * allowed if clustered else 0)


def test_groups_that_a_model_tells_apart_are_no_leak():
    assert pc_plugins.compare(Scores(Z - 25 * OTHER_GROUP, Y, SEEN), "none").methods["none"].H > 50


def test_counts_that_contradict_seen_open_but_give_no_report(tmp_path):
    pc_plugins.save_scores(Scores(Z, Y, SEEN, train_counts=torch.ones(24)), tmp_path / "x.npz")
    scores = pc_plugins.load_scores(tmp_path / "x.npz")
    with pytest.raises(InputError, match="training samples according to train_counts"):
        pc_plugins.compare(scores)


def test_the_real_scores_pass_and_their_misreadings_do_not(data):
    for path in sorted([*data.glob("scores/*.npz"), *data.glob("models/*.npz")]):
        scores = pc_plugins.load_scores(path)
        check_plausible(scores)
        order = torch.randperm(scores.classes, generator=torch.Generator().manual_seed(0))
        for logits in [-scores.logits, scores.logits.roll(1, 1), scores.logits[:, order]][: 2 + ("test" in path.name)]:
            with pytest.raises(InputError, match="make no sense"):
                check_plausible(Scores(logits, scores.labels, scores.seen, name=path.name))
