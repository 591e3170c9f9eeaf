"""CLIP and SigLIP, in transformers and open_clip, called as their users call them."""

import subprocess
import sys

import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from vision_language import ADAPTERS, END, LABELS, SEEN, TOKENS, Tiny

import pc_plugins
from pc_plugins import InputError, PatchError, fit, patch

SWAPPED = TOKENS[[0, 1, 3, 2, 4, 5]]
REWORDED = TOKENS.where(TOKENS != 12, 30)


@pytest.fixture(params=ADAPTERS)
def tiny(request):
    return Tiny(request.param)


@pytest.fixture(params=["CLIP", "Siglip", "Siglip2"])
def hugging_face(request):
    return Tiny(request.param)


def test_no_adapter_is_named_and_both_matrices_are_corrected(tiny):
    own, _ = tiny()
    correction = fit("refine", tiny.scores())
    with patch(tiny.model, correction) as tap:
        per_image, per_text = tiny()
    assert tap.adapter.name == ADAPTERS[tiny.family]
    assert_close(per_image, correction(own))
    assert per_text.equal(per_image.T)
    assert not per_image.allclose(own)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_not_shifted_so_a_prompt_ranks_the_images_as_before(tiny, dtype):
    correction = fit("pc", tiny.scores())
    tiny.model.to(dtype)
    tiny.images = tiny.images.to(dtype)
    own, _ = tiny()
    with patch(tiny.model, correction):
        _, per_text = tiny()
    assert_close(per_text, correction(own.float()).T)


def test_the_features_are_the_image_embeddings(tiny):
    assert_close(tiny.scores(features=True).features, tiny.image_features())


@pytest.mark.parametrize(("tokens", "problem"), [(SWAPPED, "another order, in column 2"), (REWORDED, "another text")])
def test_a_saved_correction_refuses_other_prompts_on_any_batch(tiny, tmp_path, tokens, problem):
    pc_plugins.save_scores(tiny.scores(), tmp_path / "scores.npz")
    pc_plugins.save_correction(fit("pc", pc_plugins.load_scores(tmp_path / "scores.npz")), tmp_path / "pc.safetensors")
    with patch(tiny.model, pc_plugins.load_correction(tmp_path / "pc.safetensors")):
        tiny()
        with pytest.raises(InputError, match=f"made for other prompts.*{problem}"):
            tiny(tokens)
        with pytest.raises(InputError, match="made for other classes"):
            tiny(TOKENS[:5])


def test_prompts_that_change_between_batches_are_no_evaluation(tiny):
    with patch(tiny.model, seen=SEEN) as tap:
        for tokens, rows in (TOKENS, slice(50)), (SWAPPED, slice(50, None)):
            tiny(tokens, rows)
            tap.label(LABELS[rows])
    with pytest.raises(PatchError, match="prompts changed between batches"):
        tap.scores()


def test_score_files_of_other_prompts_do_not_mix(cli, refused):
    tiny = Tiny("CLIP")
    scores, other = tiny.scores(), tiny.scores(SWAPPED)
    files = {"own": scores, "other": other, "train": other.select(SEEN[LABELS]), "unseen": scores.select(~SEEN[LABELS])}
    for name, part in files.items():
        pc_plugins.save_scores(part, f"{name}.npz")
    assert cli("fit", "own.npz", "--method=pc", "--out=pc.safetensors").status == 0
    assert "another order" in refused("predict", "--correction=pc.safetensors", "other.npz", "--out=top.csv")
    assert "another order" in refused("compare", "own.npz", "--train=train.npz")
    assert "another order" in refused("compare", "own.npz", "--val=other.npz", "--protocol=holdout")
    assert "prompt_digests" in refused("compare", "train.npz", "unseen.npz", "--join")
    assert cli("predict", "--correction=pc.safetensors", "own.npz", "--out=corrected.npz").status == 0
    assert pc_plugins.load_scores("corrected.npz").prompt_digests == scores.prompt_digests


@pytest.mark.parametrize("end", [END, 2], ids=["end token", "old configuration"])
def test_clip_takes_any_padding_since_it_reads_none(end):
    tiny = Tiny("CLIP", end)
    own, _ = tiny()
    correction = fit("pc", tiny.scores())
    with patch(tiny.model, correction):
        for tokens, mask in (TOKENS[:, :5], None), (TOKENS, TOKENS > 0), (TOKENS.where(TOKENS > 0, END), TOKENS > 0):
            assert_close(tiny(tokens, attention_mask=mask)[0], correction(own))


@pytest.mark.parametrize("family", ["Siglip", "Siglip2"])
@pytest.mark.parametrize("call", [{"tokens": TOKENS[:, :5]}, {"attention_mask": TOKENS > 0}], ids=["shorter", "masked"])
def test_siglip_refuses_other_padding_since_that_changes_its_scores(family, call):
    tiny = Tiny(family)
    assert not tiny(**call)[0].allclose(tiny()[0], atol=0.01)
    with pytest.raises(InputError, match="other padding"), patch(tiny.model, fit("pc", tiny.scores())):
        tiny(**call)


def test_a_tuple_is_corrected_too(hugging_face):
    inputs = {"input_ids": TOKENS, **hugging_face.pixels(), "return_dict": False}
    own = hugging_face.model(**inputs)
    correction = fit("pc", hugging_face.scores())
    with patch(hugging_face.model, correction):
        found = hugging_face.model(**inputs)
    assert len(found) == len(own)
    assert_close(found[:4], (correction(own[0]), correction(own[0]).T, *own[2:4]))


@pytest.mark.parametrize("return_dict", [True, False])
def test_the_contrastive_loss_can_be_watched_but_not_changed(hugging_face, return_dict):
    model = hugging_face.model
    inputs = {"input_ids": TOKENS, **hugging_face.pixels(slice(6)), "return_loss": True, "return_dict": return_dict}
    with patch(model, seen=SEEN) as tap:
        output = model(**inputs)
    assert tap.scores().logits.equal(output[1])
    with pytest.raises(PatchError, match="return_loss"), patch(model.train(), pc_plugins.ZLA(SEEN * 9, 30)):
        model(**inputs)


def test_features_that_a_correction_would_miss_are_refused_at_once(tiny):
    tap = patch(tiny.model, fit("pc", tiny.scores()))
    tiny()
    tiny.text_features()
    with pytest.raises(PatchError, match=r"the pc correction cannot reach.*module of your own"):
        tiny.image_features()
    tap.remove()
    assert len(tiny.image_features()) == len(LABELS)


def test_open_clips_forward_is_refused_likewise():
    tiny = Tiny("open_clip.CLIP")
    with pytest.raises(PatchError, match="get_logits"), patch(tiny.model, fit("pc", tiny.scores())):
        tiny.model(tiny.images, TOKENS)


def test_watching_the_encoders_says_why_nothing_was_captured(tiny):
    with patch(tiny.model, seen=SEEN) as tap:
        tiny.image_features()
        with pytest.raises(PatchError, match=r"no scores were captured.*module of your own"):
            tap.label(LABELS)


def test_zla_refuses_the_encoder_in_training_only(tiny):
    with patch(tiny.model, pc_plugins.ZLA(SEEN * 9, 30)):
        tiny.image_features()
        tiny.model.train()
        tiny()
        with pytest.raises(PatchError, match=r"ZLA.*cannot reach"):
            tiny.image_features()


@pytest.mark.parametrize("families", [("Siglip", "Siglip2"), ("open_clip.CLIP", "open_clip.CustomTextCLIP")])
@pytest.mark.parametrize("target", [lambda model: model, type], ids=["instance", "class"])
def test_the_adapters_other_model_class_is_left_alone(families, target):
    tiny, other = map(Tiny, families)
    own, _ = other()
    with patch(target(tiny.model), fit("pc", tiny.scores())):
        tiny()
        assert other()[0].equal(own)
        other.image_features()


def test_a_model_inside_another_is_reached_by_the_adapters_name(tiny):
    correction = fit("pc", tiny.scores())
    own, _ = tiny()
    with patch(torch.nn.ModuleList([tiny.model]), correction, adapter=ADAPTERS[tiny.family]):
        assert_close(tiny()[0], correction(own))


def test_a_second_pass_over_the_images_is_noticed(tiny):
    with patch(tiny.model, seen=SEEN) as tap:
        for _ in range(2):
            tiny()
            tap.label(LABELS)
    with pytest.raises(PatchError, match="120 of the 240"):
        tap.scores()


def test_the_zero_shot_pipeline():
    tiny = Tiny("CLIP")
    import transformers

    class Tokenizer:
        def __call__(self, texts, **_):
            rows = [TOKENS[int(text[-2])] for text in texts]
            return transformers.BatchEncoding({"input_ids": torch.stack(rows)})

    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8)
    classify = transformers.ZeroShotImageClassificationPipeline(
        model=tiny.model, tokenizer=Tokenizer(), image_processor=processor, device="cpu"
    )
    image = Image.new("RGB", (8, 8), "teal")
    correction = fit("pc", tiny.scores())
    with patch(classify.model, correction) as tap:
        found = {item["label"]: item["score"] for item in classify(image, candidate_labels=list("012345"))}
        tap.label([0])
        with pytest.raises(InputError, match="another order"):
            classify(image, candidate_labels=list("102345"))
    expected = correction(tap.scores().logits)[0].softmax(0)
    assert [found[label] for label in "012345"] == pytest.approx(expected.tolist(), abs=1e-5)


def test_the_core_works_without_the_extras():
    program = """
import sys
sys.modules.update(dict.fromkeys(["transformers", "open_clip", "lightning", "pytorch_lightning", "dassl", "yacs"]))
import torch
from pc_plugins import *
with patch(model := torch.nn.Linear(2, 4).eval(), seen=[0, 1]) as tap:
    model(torch.randn(40, 2))
    tap.label(torch.arange(40) % 4)
print(compare(tap.scores(), "cs"))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "40 samples" in done.stdout, done.stderr


def test_of_a_teacher_and_a_student_neither_is_guessed():
    pair = torch.nn.ModuleList([Tiny("CLIP").model, Tiny("CLIP").model])
    with pytest.raises(PatchError, match="holds 2 of CLIPModel"):
        patch(pair, adapter="clip", seen=SEEN)


def test_a_subclass_with_another_signature():
    tiny = Tiny("CLIP")
    correction = fit("pc", tiny.scores())
    own, _ = tiny()
    base = type(tiny.model)
    tiny.model.__class__ = type("Mine", (base,), {"forward": lambda self, **inputs: base.forward(self, **inputs)})
    with patch(tiny.model, correction):
        assert_close(tiny()[0], correction(own))
