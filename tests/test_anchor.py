"""Fitting on training samples, and without labels."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import METHODS, arrays_of, report_in, simulated, training, ush
from torch import nn

import pc_plugins
from pc_plugins import InputError, Method, Scores, compare, fit
from pc_plugins.files import arrays
from pc_plugins.methods.training_set import RIDGE, TrainingSet

TEST, TRAIN, VAL = simulated(), training(), simulated(9)
WITH_FEATURES = simulated(with_features=True), training(with_features=True)
ALL = [*METHODS, "anchor"]


def h(correction, scores=TEST):
    return ush(correction.on(scores.logits, scores.features), scores)[2]


def same_map(first, second):
    return first(TEST.logits).equal(second(TEST.logits))


def test_anchor_leads_refine_where_test_samples_are_few_and_its_inductive_form_leads_no_correction():
    found = {name: result.H for name, result in compare(simulated(60, 6), train=training(60)).methods.items()}
    assert found["anchor"] > found["refine"] + 2
    assert h(fit("anchor", train=TRAIN)) > h(fit("none", TEST)) + 10


@pytest.mark.parametrize("val", [None, VAL], ids=["alone", "with a validation task"])
@pytest.mark.parametrize("method", ["none", "cs", "pc", "anchor"])
def test_under_inductive_no_test_sample_can_change_the_correction(method, val):
    other = Scores(5 * torch.randn(99, 12), torch.arange(99) % 12, TEST.seen)
    corrections = [fit(method, test, train=TRAIN, val=val, protocol="inductive") for test in (None, TEST, other)]
    assert all(same_map(correction, corrections[0]) for correction in corrections)
    result = compare(TEST, method, train=TRAIN, val=val, protocol="inductive").methods[method]
    assert (result.H, result.transductive) == (pytest.approx(h(corrections[0])), False)


@pytest.mark.parametrize("method", ["none", "cs", "pc", "refine", "anchor"])
def test_under_unlabelled_no_label_can_change_the_correction_and_it_is_what_fit_gives(method):
    without_labels = fit(method, TEST.unlabelled(), train=TRAIN)
    for labels in TEST.labels, TEST.labels.flip(0) % 5:
        test = Scores(TEST.logits, labels, TEST.seen)
        assert same_map(fit(method, test, train=TRAIN, protocol="unlabelled"), without_labels)
        result = compare(test, method, train=TRAIN, protocol="unlabelled").methods[method]
        assert pytest.approx(h(without_labels, test)) == result.H


@pytest.mark.parametrize(("protocol", "val"), [("transfer", VAL), ("holdout", simulated(seed=1))])
@pytest.mark.parametrize("method", ALL)
def test_fit_with_validation_scores_saves_what_compare_evaluates(cli, method, protocol, val):
    for name, scores in ("test", TEST), ("val", val), ("train", TRAIN):
        pc_plugins.save_scores(scores, f"{name}.npz")
    given = "test.npz", "--val=val.npz", "--train=train.npz", f"--protocol={protocol}"
    cli("fit", *given, f"--method={method}", "--out=c.safetensors")
    cli("compare", *given, f"--methods={method}", "--json=report.json")
    assert report_in(".")["methods"][method]["H"] == pytest.approx(h(pc_plugins.load_correction("c.safetensors")))


@pytest.mark.parametrize("method", ["cs", "pc", "match"])
def test_a_method_that_would_guess_the_class_mix_names_what_would_help(method):
    with pytest.raises(InputError, match=r"without labels.*--val.*--target") as error:
        fit(method, TEST.unlabelled())
    assert ("--train" in str(error.value)) == (method != "match")


def test_pc_with_both_scalars_fixed_needs_no_labels():
    assert fit("pc", TEST.unlabelled(), alpha=1.0, beta=0.0).settings["target"] == "halves"


@pytest.mark.parametrize(
    ("options", "kept", "note"),
    [
        ({}, METHODS, "anchor needs"),
        ({"protocol": "unlabelled"}, ["none", "refine"], "without labels, cs"),
        ({"protocol": "inductive", "train": TRAIN}, ["none", "cs", "pc", "anchor"], "refine has no inductive form"),
    ],
)
def test_by_default_what_cannot_be_fitted_is_left_out_with_the_reason_but_never_if_it_is_required(options, kept, note):
    report = compare(TEST, **options)
    assert list(report.methods) == kept
    assert f"Left out: {note}" in str(report)
    with pytest.raises(InputError, match=note):
        compare(TEST, require=f"{next(name for name in note.split() if name in ALL)}>1", **options)


@pytest.mark.parametrize("samples", [1, 2, 3])
def test_with_too_few_samples_refine_changes_almost_nothing_and_anchor_stays_inductive(samples):
    few = TEST.select(torch.arange(TEST.rows) < samples).unlabelled()

    def agreement(first, second):
        return (first.argmax(1) == second.argmax(1)).float().mean()

    assert agreement(fit("refine", few)(TEST.logits), TEST.logits) > 0.9
    assert agreement(fit("anchor", few, train=TRAIN)(TEST.logits), fit("anchor", train=TRAIN)(TEST.logits)) > 0.85


def test_the_predicted_means_and_their_errors_equal_the_obvious_regression():
    centred = TRAIN.logits - TRAIN.logits.mean(1, keepdim=True)
    places = centred[:, :11]
    found = TrainingSet.of(TRAIN, places)
    kernel, seen = (centred.T.corrcoef() - 1).exp(), TRAIN.seen.nonzero()[:, 0].tolist()
    means = {c: places[TRAIN.labels == c].mean(0) for c in seen}
    centre = torch.stack(list(means.values())).mean(0)

    def predicted(c, known):
        inverse = (kernel[known][:, known] + RIDGE * torch.eye(len(known))).inverse()
        return centre + kernel[c, known] @ inverse @ (torch.stack([means[k] for k in known]) - centre)

    expected = torch.stack([means[c] if c in seen else predicted(c, seen) for c in range(12)])
    errors = torch.stack([means[c] - predicted(c, [k for k in seen if k != c]) for c in seen])
    np.testing.assert_allclose(found.means, expected, atol=0.02)
    np.testing.assert_allclose(found.error, errors.T @ errors / len(seen), atol=0.1)


@pytest.mark.parametrize("protocol", ["inductive", "unlabelled", "oracle"])
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_scale_of_the_scores_is_irrelevant(protocol, factor):
    test, train = (Scores(factor * scores.logits, scores.labels, scores.seen) for scores in (TEST, TRAIN))
    scaled = fit("anchor", test, train=train, protocol=protocol)
    assert h(scaled, test) == pytest.approx(h(fit("anchor", TEST, train=TRAIN, protocol=protocol)), abs=1)


@pytest.mark.parametrize("protocol", ["inductive", "unlabelled", "crossfit"])
def test_few_or_missing_training_samples_and_constant_scores_give_finite_figures(protocol):
    one_each_but_one = TRAIN.select(torch.arange(TRAIN.rows) < 7)
    constant = Scores(torch.zeros(80, 12), TRAIN.labels[:80], TRAIN.seen)
    for train in one_each_but_one, constant:
        assert 0 <= compare(TEST, "anchor", train=train, protocol=protocol).methods["anchor"].H <= 100


def test_features_are_read_only_where_both_sets_have_them_and_are_then_needed():
    test, train = WITH_FEATURES
    for options in (
        {"scores": TEST, "train": train},
        {"scores": test, "train": TRAIN},
        {"train": train, "features": False},
    ):
        assert not fit("anchor", **options).reads_features
    assert not fit("anchor", TEST, train=train, protocol="inductive").reads_features
    assert not fit("refine", test).reads_features
    correction = fit("anchor", test, train=train)
    assert h(correction, test) > h(fit("cs", TEST)) + 10
    with pytest.raises(InputError, match="needs them"):
        correction(test.logits)
    with pytest.raises(InputError, match=r"features of shape \(360, 16\)"):
        correction(test.logits, features=test.features[:, 1:])


def test_a_correction_on_features_is_captured_saved_patched_and_exported(tmp_path):
    torch.manual_seed(0)
    head, captured = nn.Linear(16, 12).eval(), []
    for source in WITH_FEATURES:
        with pc_plugins.patch(head, seen=TEST.seen, features=True) as tap:
            head(source.features)
            tap.label(source.labels)
        captured.append(tap.scores())
    pc_plugins.save_correction(fitted := fit("anchor", captured[0], train=captured[1]), tmp_path / "c.safetensors")
    inputs = captured[0].logits, captured[0].features
    with pc_plugins.patch(head, correction := pc_plugins.load_correction(tmp_path / "c.safetensors")):
        assert head(inputs[1]).allclose(fitted(*inputs), atol=1e-4)
    assert torch.export.export(correction.to_module(), inputs).module()(*inputs).allclose(fitted(*inputs), atol=1e-4)
    with pytest.raises(InputError, match="needs them"), pc_plugins.patch(flat := nn.Flatten().eval(), correction):
        flat(TEST.logits.view(-1, 3, 4))


def test_files_on_disk_give_the_same_figures(tmp_path, monkeypatch):
    expected = compare(WITH_FEATURES[0], "anchor", train=WITH_FEATURES[1]).methods["anchor"].H
    for name, scores in zip(("test", "train"), WITH_FEATURES, strict=True):
        np.savez(tmp_path / f"{name}.npz", **arrays_of(scores), features=scores.features.T.numpy())
    monkeypatch.setattr(arrays, "SMALL", 1000)
    monkeypatch.setattr("pc_plugins.scores.blocks.BLOCK", 500)
    assert not isinstance(pc_plugins.load_scores(tmp_path / "test.npz").features, torch.Tensor)
    found = compare(tmp_path / "test.npz", "anchor", train=tmp_path / "train.npz").methods["anchor"].H
    assert found == pytest.approx(expected, abs=0.5)


def test_something_else_named_features_does_not_stop_a_file_from_being_read(tmp_path):
    np.savez(tmp_path / "x.npz", **arrays_of(TEST), features=np.array(["resnet"]))
    scores = pc_plugins.load_scores(tmp_path / "x.npz")
    assert scores.features is None
    assert "without its features" in scores.notes[0]


def changed(scores, /, **changes):
    return Scores(**{"scores": scores.logits, "labels": scores.labels, "seen": scores.seen} | changes)


OF_SEEN = TEST.select(TEST.seen[TEST.labels])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": training(9)}, "their classes differ"),
        ({"train": changed(TRAIN, class_names=list("abcdefghijlk"))}, "their classes differ"),
        ({"train": changed(TRAIN, features=TRAIN.logits)}, "features are 12 and 16 wide"),
        ({"train": changed(TRAIN, model="b")}, "record the models b and a"),
        ({"train": TRAIN.unlabelled()}, "has no labels"),
        ({"train": simulated(seed=1)}, "120 samples of scores are of unseen classes"),
        ({"train": TRAIN.select(TRAIN.labels < 5)}, "only 3 of the 8 seen classes"),
        ({"train": changed(TRAIN, scores=TRAIN.logits.masked_fill(~TRAIN.seen, -1e4))}, "masks the unseen classes"),
        ({"train": changed(TRAIN, scores=TRAIN.logits / 20)}, "times as spread out"),
        ({"train": changed(TRAIN, labels=TRAIN.labels.roll(1))}, "training labels do not belong"),
        (
            {"val": changed(TEST, scores=1.2 * TEST.logits, features=WITH_FEATURES[0].features), "protocol": "holdout"},
            "are also in",
        ),
        ({"train": OF_SEEN}, "are also in"),
        ({"train": changed(OF_SEEN, scores=OF_SEEN.logits.bfloat16())}, "are also in"),
        ({"val": changed(TEST, scores=TEST.logits.half()), "protocol": "holdout"}, "are also in"),
        (
            {"val": changed(TEST, scores=TEST.logits.softmax(1).half(), kind="probabilities"), "protocol": "transfer"},
            "also in",
        ),
        ({"protocol": "inductive"}, "needs the model's scores on its training samples"),
        ({"train": TRAIN, "val": simulated(seed=1), "protocol": "inductive"}, "use --protocol holdout"),
        ({"train": TRAIN, "protocol": "inductive", "methods": "pc", "beta": 1.0}, "takes no beta"),
    ],
)
def test_inputs_that_would_leak_or_mix_two_models_are_refused(options, message):
    test = changed(TEST, model="a", features=WITH_FEATURES[0].features, class_names=list("abcdefghijkl"))
    with pytest.raises(InputError, match=message):
        compare(test, **options)


@pytest.mark.parametrize("rank", [1, 2, 3, 12])
def test_other_samples_of_a_model_of_low_rank_are_no_repeats(rank):
    generator = torch.Generator().manual_seed(rank)
    logits = torch.randn(4000, rank, generator=generator) @ torch.randn(rank, 12, generator=generator)
    test, val = (Scores(part, torch.arange(2000) % 12, TEST.seen) for part in logits.chunk(2))
    assert compare(test, "cs", val=val, protocol="holdout").protocol == "holdout"


def test_a_plugins_method_gets_the_training_scores_and_may_have_an_inductive_form(offer):
    def count(scores, train):
        return pc_plugins.Correction(torch.zeros(12), settings={"samples": (scores.rows, train.rows)})

    offer(methods={"count": Method(count, inductive=lambda train: count(train, train))})
    assert fit("count", TEST, train=TRAIN).settings == {"samples": (360, 240)}
    assert fit("count", train=TRAIN).settings == {"samples": (240, 240)}


@pytest.mark.parametrize("method", ALL[1:])
def test_the_probabilities_that_predict_writes_are_about_as_sure_as_they_are_right(cli, method):
    new = simulated(each=200, seed=5)
    for name, scores in ("test", simulated(each=100)), ("train", TRAIN), ("new", new):
        pc_plugins.save_scores(changed(scores, scores=5 * scores.logits), f"{name}.npz")
    cli("fit", "test.npz", "--train=train.npz", f"--method={method}", "--out=c.safetensors")
    cli("predict", "new.npz", "--correction=c.safetensors", "--out=top.csv")
    _, classes, claims = np.array(list(csv.reader(Path("top.csv").read_text().splitlines()[1:])), float).T
    assert claims.mean() == pytest.approx((classes == new.labels.numpy()).mean(), abs=0.04)


@pytest.mark.parametrize("protocol", ["crossfit", "inductive", "transfer"])
def test_train_leaves_its_training_scores_and_takes_a_protocol(cli, xlsa, protocol):
    done = cli("train", xlsa, "--out=out", "--sigma=3", f"--protocol={protocol}")
    assert (report_in("out")["protocol"], "(inductive anchor)" in done.out) == (protocol, protocol == "crossfit")
    assert "anchor" in report_in("out")["methods"]
    assert cli("fit", "--train=out/train_scores.npz", "--method=anchor", "--out=c.safetensors").status == 0


def test_the_demo_shows_anchor(cli):
    assert cli("demo", "--require=anchor>cs", "--save-train=train.npz").status == 0
    assert pc_plugins.load_scores("train.npz").rows == 3000


@pytest.mark.parametrize("method", ["cs", "pc"])
def test_training_samples_alone_never_make_an_offset_favour_the_seen_classes(method):
    train = training()
    weak = pc_plugins.Scores(train.logits - 20 * train.seen, train.labels, train.seen)
    assert fit(method, train=weak).settings["gamma"] == 0 < fit(method, train=train).settings["gamma"]


@pytest.mark.parametrize("names", [("cub_prototypes", "cub_overfit"), ("cub_overfit", "cub_prototypes")])
def test_another_models_training_scores_are_refused(data, names):
    test, train = (
        pc_plugins.load_scores(data / f"models/{n}_{p}.npz") for n, p in zip(names, ("test", "train"), strict=True)
    )
    train = pc_plugins.Scores(train.logits * test.logits.std() / train.logits.std(), train.labels, train.seen)
    with pytest.raises(InputError, match="two models"):
        compare(test, "cs", train=train)
