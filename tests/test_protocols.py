import pytest
import torch
from helpers import METHODS, folds_of, simulated, training, ush

from pc_plugins import InputError, Scores, compare, fit
from pc_plugins.evaluation.bootstrap import replicates
from pc_plugins.evaluation.inputs import Inputs
from pc_plugins.evaluation.protocols import evaluate
from pc_plugins.plugins import registry
from pc_plugins.scores.accuracy import Accuracy

TRAIN = training()


def test_a_held_out_rows_label_cannot_change_its_correction():
    scores = simulated()
    folds = folds_of(scores, 0)
    changed = Scores(scores.logits, torch.where(folds == 3, (scores.labels + 5) % 12, scores.labels), scores.seen)
    before, after = (
        evaluate(registry.methods(), Inputs("crossfit", rows, train=TRAIN), folds)[0] for rows in (scores, changed)
    )
    for name in [*METHODS, "anchor"]:
        assert before[name].winners.margin[folds == 3].equal(after[name].winners.margin[folds == 3])
        assert before[name].corrections[3].bias.equal(after[name].corrections[3].bias)
    assert not before["match"].corrections[0].bias.equal(after["match"].corrections[0].bias)


def test_crossfit_equals_the_obvious_loop():
    scores = simulated()
    folds, pooled = folds_of(scores, 4), torch.empty_like(scores.logits)
    assert (scores.labels + 12 * folds).bincount().unique().tolist() == [6]
    for fold in range(5):
        others = Scores(scores.logits[folds != fold], scores.labels[folds != fold], scores.seen)
        pooled[folds == fold] = fit("refine", others)(scores.logits[folds == fold])
    assert pytest.approx(ush(pooled, scores)[2]) == compare(scores, "refine", seed=4).methods["refine"].H


@pytest.mark.parametrize("protocol", ["holdout", "oracle"])
def test_holdout_and_oracle_fit_on_the_rows_that_they_name(protocol):
    test, val = simulated(), simulated(seed=1) if protocol == "holdout" else None
    report = compare(test, "pc", val=val, protocol=protocol)
    assert pytest.approx(ush(fit("pc", val or test)(test.logits), test)[2]) == report.methods["pc"].H
    assert ("OPTIMISTIC" in str(report)) == (protocol == "oracle")


def test_under_transfer_no_test_label_changes_a_prediction():
    test, val = simulated(), simulated(9)
    other = Scores(test.logits, torch.randint(5, (test.rows,), generator=torch.Generator().manual_seed(0)), test.seen)
    first, second = (
        evaluate(registry.methods(), Inputs("transfer", rows, val, TRAIN), 0 * test.labels)[0] for rows in (test, other)
    )
    for name in [*METHODS, "anchor"]:
        assert first[name].winners.predictions().equal(second[name].winners.predictions())


def test_with_rotated_columns_every_method_stays_at_chance():
    generator, seen, labels = torch.Generator().manual_seed(0), torch.arange(30) < 20, torch.arange(30).repeat(40)
    logits = torch.randn(1200, 30, generator=generator) + 4 * torch.eye(30)[labels]
    rotated = torch.cat([logits[:, :20].roll(1, 1), logits[:, 20:].roll(1, 1)], 1)
    report = compare(Scores(rotated, labels, seen, captured=True))
    assert all(result.H < 100 / 30 for result in report.methods.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"val": simulated(seed=1)}, "name the protocol"),
        ({"protocol": "holdout"}, "needs validation"),
        ({"protocol": "oracle", "val": simulated(seed=1)}, "takes no validation"),
        ({"protocol": "holdout", "val": simulated(9)}, "same classes"),
        ({"protocol": "holdout", "val": simulated()}, "360 samples of scores are also in"),
        ({"protocol": "transfer", "val": simulated(9), "target": "frequency"}, "class mix is unknown"),
        ({"protocol": "best"}, "no protocol 'best'"),
    ],
)
def test_a_protocol_that_would_leak_or_mislead_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        compare(simulated(), **options)


def test_the_bootstrap_has_the_unbiased_variance_with_two_rows_a_class():
    scores = simulated(300, 2)
    accuracy = Accuracy(scores.labels, scores.seen)
    trial = evaluate({"cs": registry.methods()["cs"]}, Inputs("oracle", scores), 0 * scores.labels)[0]["cs"]
    p, (u, s, _) = accuracy.per_class(trial.winners.predictions()), accuracy.accuracies(trial.winners.predictions())
    var_u, var_s = ((p * (100 - p))[group].sum() / group.sum() ** 2 for group in (~scores.seen, scores.seen))
    expected = (4 * (s**4 * var_u + u**4 * var_s) / (u + s) ** 4) ** 0.5
    draws = replicates(accuracy, [trial, trial], torch.arange(600), 0)
    assert float(draws[0].plain.std()) == pytest.approx(float(expected), rel=0.08)
    assert draws[0].plain.equal(draws[1].plain), "the methods must see the same resampled rows"


def test_without_a_real_gain_the_gate_passes_at_most_one_trial_in_twenty():
    seen, labels, passes = torch.arange(10) < 7, torch.arange(10).repeat(30), 0
    for seed in range(200):
        noise = torch.randn(300, 10, generator=torch.Generator().manual_seed(seed))
        scores = Scores(noise + 2 * torch.eye(10)[labels] + 1.5 * seen, labels, seen)
        passes += compare(scores, "cs,pc", seed=seed, require="pc>cs", figures=False).passed
    assert passes <= 10


@pytest.mark.parametrize("protocol", ["crossfit", "unlabelled", "inductive", "transfer", "crosstransfer"])
def test_the_order_of_the_samples_changes_nothing(protocol):
    def results(seed):
        draw = torch.Generator().manual_seed(seed)
        test, val, train = (
            one.reordered(torch.randperm(one.rows, generator=draw)) for one in (simulated(), simulated(9), TRAIN)
        )
        report = compare(test, protocol=protocol, train=train, val=val if protocol == "transfer" else None)
        return {name: vars(result) for name, result in report.methods.items()}, report.sha256

    assert results(0) == results(1)


def test_on_noise_with_long_tailed_classes_the_gate_holds_its_level():
    labels = torch.arange(30).repeat_interleave(torch.tensor([round(100 * 0.02 ** (i / 29)) for i in range(30)]))
    passes = 0
    for seed in range(80):
        noise = torch.randn(len(labels), 30, generator=torch.Generator().manual_seed(seed))
        passes += compare(
            Scores(noise, labels, torch.arange(30) % 4 != 1), "cs,pc", require="pc>cs", figures=False
        ).passed
    assert passes <= 2


def test_a_perfect_model_on_few_samples_has_a_wide_interval():
    labels = torch.arange(4).repeat(5)
    low, high = compare(Scores(9 * torch.eye(4)[labels], labels, [0, 1]), "none").methods["none"].interval
    exact_for_each_group = 100 * 0.025 ** (1 / 10)
    assert exact_for_each_group < low < 80 and high == 100


def test_tiny_classes_get_a_protocol_in_which_no_fold_stands_out():
    scores = simulated(60, 1)
    report = compare(scores, "cs,match", sharpness=4, **{"match.gamma": 0.0})
    assert report.protocol == "crosstransfer"
    on_all = fit("match", scores.unlabelled(), target="halves", sharpness=4, gamma=0.0)
    assert pytest.approx(ush(on_all(scores.logits), scores)[2]) == report.methods["match"].H
    assert compare(simulated(60, 3), "cs").protocol == "crossfit"
