"""The targets on real, published scores."""

from statistics import fmean

import pytest
import torch

from pc_plugins import Scores, compare, load_scores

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
