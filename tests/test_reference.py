"""The targets on real, published scores."""

import runpy
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT

from pc_plugins import Scores, compare, fit, load_scores

mixes = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks/mixes.py"))
MODELS = "cub_prototypes", "cub_overfit", "banking77", "cifar100_siglip", "cifar100_siglip_tuned"
REFERENCE = {  # none's U, S, H, U→U, S→S and AUSUC, and the H of cs tuned on test
    "cub_fclswgan": (45.08, 55.51, 49.75, 56.11, 71.18, 34.88, 50.19),
    "cub_lago": (24.56, 64.79, 35.61, 55.90, 68.86, 33.47, 48.90),
    "awa1_lago": (21.85, 73.62, 33.70, 63.50, 76.50, 42.94, 56.26),
    "flo_fclswgan": (58.09, 73.24, 64.79, 63.97, 88.30, 53.36, 64.90),
}


@pytest.fixture(scope="module")
def files(data):
    return {name: [load_scores(data / "scores" / f"{name}_{x}.npz") for x in ("test", "val")] for name in REFERENCE}


def h(scores, methods="cs,pc,match,refine", **options):
    return {name: result.H for name, result in compare(scores, methods, figures=False, **options).methods.items()}


@pytest.mark.parametrize("name", REFERENCE)
def test_deterministic_figures(files, name):
    none, cs = compare(files[name][0], "none,cs", protocol="oracle", figures=False).methods.values()
    assert pytest.approx(REFERENCE[name], abs=0.02) == (none.U, none.S, none.H, none.UU, none.SS, none.AUSUC, cs.H)


def test_gains_under_crossfit(files):
    found = [h(test) for test, _ in files.values()]
    for method, least in ("pc", 2.8), ("match", 4.3), ("refine", 10):
        assert fmean(one[method] - one["cs"] for one in found) >= least
    assert all(one["refine"] > one["pc"] for one in found)


def test_gains_under_transfer_survive_a_lopsided_mix(files):
    found = [h(test, val=val, protocol="transfer") for test, val in files.values()]
    assert fmean(one["refine"] - one["cs"] for one in found) >= 8
    assert all(one["refine"] > one["pc"] for one in found)
    for test, val in files.values():
        fewer = h(
            test.select(test.seen[test.labels] | (torch.arange(test.rows) % 5 == 0)), val=val, protocol="transfer"
        )
        assert fewer["refine"] > fewer["cs"]


@pytest.mark.parametrize("name", REFERENCE)
def test_with_five_rows_a_class_refine_keeps_up_with_pc(files, name):
    test, gains = files[name][0], []
    for seed in range(10):
        order = torch.randperm(test.rows, generator=torch.Generator().manual_seed(seed))
        rows = torch.cat([order[test.labels[order] == c][:5] for c in range(test.classes)])
        found = h(Scores(test.logits[rows], test.labels[rows], test.seen), "pc,refine", seed=seed)
        gains.append(found["refine"] - found["pc"])
    assert fmean(gains) >= -0.5


@pytest.mark.parametrize(("rule", "status"), [("pc>cs", 0), ("cs>pc", 1)])
def test_the_gate(cli, data, rule, status):
    assert cli("compare", data / "scores/awa1_lago_test.npz", "--methods", "cs,pc", "--require", rule).status == status


@pytest.fixture(scope="module")
def models(data):
    return {name: [load_scores(data / "models" / f"{name}_{x}.npz") for x in ("test", "train")] for name in MODELS}


def tuned_cs(scores):
    return h(scores, "cs", protocol="oracle")["cs"]


def over_the_mixes(test, train, methods):
    """For each mix, each method's mean H without labels, and that of cs tuned on the test labels."""
    found = []
    for mix in mixes.MIXES:
        runs = [
            h(x, methods, train=train, protocol="unlabelled") | {"tuned": tuned_cs(x)} for x in mixes.draws(test, mix)
        ]
        found.append({name: fmean(run[name] for run in runs) for name in runs[0]})
    return found


def test_anchor_under_crossfit_gains_five_times_what_pc_does(models):
    found = [h(test, "cs,refine,anchor", train=train) for test, train in models.values()]
    assert fmean(one["anchor"] - one["cs"] for one in found) >= 10
    assert all(one["anchor"] > one["refine"] - 0.5 for one in found)


def test_anchor_under_inductive_is_as_good_as_cs_tuned_on_test(models):
    found = [
        (h(test, "none,anchor", train=train, protocol="inductive"), tuned_cs(test)) for test, train in models.values()
    ]
    assert fmean(one["anchor"] - tuned for one, tuned in found) >= 0.5
    assert all(one["anchor"] > one["none"] - 1 for one, _ in found)


@pytest.mark.parametrize("shots", [1, 2, 4])
def test_anchor_does_little_harm_with_few_training_samples(models, shots):
    for test, train in models.values():
        few = train.select(
            torch.isin(
                torch.arange(train.rows),
                torch.cat([(train.labels == c).nonzero()[:shots, 0] for c in range(train.classes)]),
            )
        )
        found = h(test, "none,anchor", train=few, protocol="inductive")
        assert found["anchor"] > found["none"] - 2


def test_with_training_scores_no_method_does_harm_without_labels(models):
    found = [mix for pair in models.values() for mix in over_the_mixes(*pair, "none,cs,pc,refine,anchor")]
    assert fmean(one["anchor"] - one["tuned"] for one in found) >= 3
    for method, floor in ("cs", 2), ("pc", 2), ("refine", 2), ("anchor", 1):
        assert min(one[method] - one["none"] for one in found) > -floor


def test_refine_gains_without_labels_under_every_mix(files):
    gains = [
        mix["refine"] - mix["none"] for test, _ in files.values() for mix in over_the_mixes(test, None, "none,refine")
    ]
    assert min(gains) > -2
    assert fmean(gains) >= 8


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("name", REFERENCE)
def test_refine_claims_no_more_wrongly_than_the_model(files, name, labelled):
    test = files[name][0]

    def miscalibration(probabilities):
        return abs(probabilities.amax(1).mean() - (probabilities.argmax(1) == test.labels).float().mean())

    correction = fit("refine", test if labelled else test.unlabelled())
    assert miscalibration(correction.probabilities(test.logits)) < miscalibration(test.logits.softmax(1))
