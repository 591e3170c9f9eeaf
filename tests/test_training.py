from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import checkout, report_in, save_v73, write_xlsa, xlsa_arrays

import pc_plugins
from pc_plugins import Recipe
from pc_plugins.files.xlsa import load_xlsa
from pc_plugins.training import generators, networks
from pc_plugins.training.centres import regressed_centres
from pc_plugins.training.fitting import fit_classifiers
from pc_plugins.training.scaling import scaled_attributes

QUICK = "--hidden", "32", "--generator-epochs", "4", "--epochs", "4", "--methods", "none,cs"


def same_task(a, b):
    return all(getattr(a, key).equal(getattr(b, key)) for key in ("features", "labels", "test_features", "attributes"))


def test_folders_as_they_circulate(xlsa, tmp_path):
    main, splits = xlsa_arrays()
    turned = main | {"features": main["features"].T}, splits | {"att": splits["att"].T}
    leaky = main, splits | {"train_loc": splits["test_seen_loc"], "val_loc": splits["test_unseen_loc"]}
    nameless = main, {key: value for key, value in splits.items() if key != "allclasses_names"}
    folders = [write_xlsa(tmp_path / str(i), arrays) for i, arrays in enumerate([turned, leaky, nameless])]
    folders += [write_xlsa(tmp_path / "v73", save=save_v73), write_xlsa(tmp_path / "sentences", embedding="sent")]
    assert all(same_task(load_xlsa(folder).task(), load_xlsa(xlsa).task()) for folder in folders)
    assert load_xlsa(tmp_path / "v73").class_names == load_xlsa(xlsa).class_names


def test_overlap_with_the_test_samples_is_an_error_with_the_count(refused, tmp_path):
    main, splits = xlsa_arrays()
    splits["trainval_loc"] = np.r_[splits["trainval_loc"], splits["test_seen_loc"][:7]]
    assert "7 samples of test_seen_loc are also in trainval_loc" in refused(
        "train", write_xlsa(tmp_path / "x", (main, splits)), "--out", "o"
    )


def test_the_validation_task_is_class_disjoint_and_made_of_training_samples(xlsa):
    task = load_xlsa(xlsa).task()
    val = task.validation(0)
    assert sorted(torch.cat([val.features, val.test_features]).tolist()) == sorted(task.features.tolist())
    assert (len(val.seen), int(val.seen.sum())) == (9, 7)
    assert val.test_labels.unique().tolist() == list(range(9))


def test_test_samples_influence_neither_sigma_nor_the_classifier(cli, xlsa, tmp_path):
    main, splits = xlsa_arrays()
    main["features"][:, np.r_[splits["test_seen_loc"], splits["test_unseen_loc"]].ravel() - 1] *= -3
    for data, out in (xlsa, "a"), (write_xlsa(tmp_path / "other", (main, splits)), "b"):
        cli("train", data, "--out", out, *QUICK)
    assert report_in("a")["run"]["sigma"] == report_in("b")["run"]["sigma"]
    assert (tmp_path / "a/classifier.safetensors").read_bytes() == (tmp_path / "b/classifier.safetensors").read_bytes()


@pytest.mark.parametrize("classifier", ["zlap", "softmax"])
def test_candidates_trained_together_equal_those_trained_alone(xlsa, classifier):
    real, recipe = load_xlsa(xlsa).task(), Recipe(classifier=classifier, epochs=2)
    task = generators.with_generated(real, recipe)
    together, (alone,) = (fit_classifiers(task, real.seen, sigmas, recipe) for sigmas in ([None, 3, 30], [30]))
    assert together[2](task.test_features).allclose(alone(task.test_features), atol=0.02)
    unseen_shares = [(~real.seen[c(task.test_features).argmax(1)]).float().mean() for c in together[1:]]
    assert unseen_shares[0] < unseen_shares[1]


def test_regressed_centres_recover_a_linear_map():
    generator = torch.Generator().manual_seed(0)
    attributes, labels = torch.randn(20, 4, generator=generator), torch.arange(15).repeat(3)
    centres = attributes @ torch.randn(4, 6, generator=generator) + 5
    assert regressed_centres(centres[labels], labels, attributes).allclose(centres, atol=0.05)


@pytest.mark.parametrize(
    "options",
    [
        ("--generator", "centers"),
        ("--generator", "wgan"),
        ("--generator", "vae", "--classifier", "softmax", "--no-zla", "--save-val"),
        ("--preset", "paper"),
    ],
)
def test_train_saves_a_model_that_gives_its_scores(cli, xlsa, options):
    assert cli("train", xlsa, "--out", "out", *QUICK, *options).status == 0
    scores, classifier = (
        pc_plugins.load_scores("out/scores.npz"),
        pc_plugins.load_classifier("out/classifier.safetensors"),
    )
    assert classifier(load_xlsa(xlsa).task().test_features).allclose(scores.logits, atol=1e-3)
    assert report_in("out")["methods"]["cs"]["H"] > (40 if "paper" not in options else 10)
    assert cli("compare", "out/scores.npz", "--val", "out/val_scores.npz", "--protocol", "transfer").status == 0


@pytest.mark.parametrize("generator", ["wgan", "vae"])
def test_an_interrupted_generator_resumes_to_the_same_result(xlsa, tmp_path, monkeypatch, generator):
    task, recipe = load_xlsa(xlsa).task(), Recipe(generator, hidden=16, generator_epochs=5)
    network, steps = getattr(networks, generator.upper()), []
    unbroken, step = generators.with_generated(task, recipe), network.step

    def failing(self):
        steps.append(step(self))
        if len(steps) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(network, "step", failing)
    with pytest.raises(KeyboardInterrupt):
        generators.with_generated(task, recipe, tmp_path / "g.safetensors")
    assert same_task(generators.with_generated(task, recipe, tmp_path / "g.safetensors"), unbroken)
    assert len(steps) < 3 + 5
    with pytest.raises(pc_plugins.InputError, match="trained with other seed"):
        generators.with_generated(task, replace(recipe, seed=1), tmp_path / "g.safetensors")
    replaced = generators.with_generated(task, replace(recipe, seed=1), tmp_path / "g.safetensors", overwrite=True)
    assert same_task(replaced, generators.with_generated(task, replace(recipe, seed=1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--generator", "gan"), "no generator 'gan'"),
        (("--sigma", "-1"), "positive"),
        (("--sigma", "3", "--no-zla"), "no effect"),
    ],
)
def test_bad_options(refused, xlsa, options, message):
    assert message in refused("train", xlsa, "--out", "out", *options)


def test_the_paper_preset_has_the_authors_networks_and_inputs():
    """On sentence embeddings, which are wider than our limit on the noise, and far from unit length."""
    recipe = Recipe.preset("paper")
    features, labels, attributes = torch.rand(6, 2048), torch.arange(3).repeat(2), torch.rand(3, 1024)
    ours = networks.WGAN(features, labels, scaled_attributes(attributes, recipe.centred), recipe)
    with pc_plugins.upstream(checkout("IJCAI-2022-ZLA"), adapter=pc_plugins.Adapter("zla", head=())):
        import model

        generator, critic = model.netG([4096, 2048], 1024, 1024), model.netD([4096], 2048, 1024)
    for theirs, own in (generator, ours.decoder), (critic, ours.partner):
        theirs.load_state_dict(dict(zip(theirs.state_dict(), own.state_dict().values(), strict=True)))
    noise = torch.randn(6, 1024)
    assert ours(labels, noise).allclose(generator(noise, attributes[labels]), atol=1e-5)


def test_the_paper_preset_neither_scales_attributes_nor_limits_the_noise():
    features, labels, attributes = torch.rand(6, 8), torch.arange(3).repeat(2), torch.rand(3, 400)
    paper, default = Recipe.preset("paper", hidden=4), Recipe(hidden=4)
    assert scaled_attributes(attributes, paper.centred).equal(attributes)
    assert [networks.WGAN(features, labels, attributes, one).noise_width for one in (paper, default)] == [400, 312]


def test_a_recipe_shows_only_what_differs_from_the_defaults():
    assert repr(Recipe()) == "Recipe()"
    assert repr(Recipe("vae", sigma=30, seed=0)) == "Recipe(generator='vae', sigma=30)"


def test_a_classifier_shows_its_size_and_no_tensors(xlsa):
    real = load_xlsa(xlsa).task()
    recipe = Recipe(epochs=1)
    (classifier,) = fit_classifiers(generators.with_generated(real, recipe), real.seen, [None], recipe)
    assert repr(classifier) == "<Classifier zlap: 16 features, 12 classes>"


def test_on_cub_the_default_reaches_an_uncorrected_h_of_50(data, tmp_path):
    h = {name: result.H for name, result in pc_plugins.train(data / "xlsa17/CUB", tmp_path).methods.items()}
    assert h["none"] >= 50
    assert h["refine"] - h["cs"] >= 2 * (h["pc"] - h["cs"]) > 0
