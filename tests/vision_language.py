"""Tiny random models of the real libraries, behind one way of calling them."""

import pytest
import torch
from helpers import slow_ush
from torch.nn.functional import cross_entropy, normalize

import pc_plugins
from pc_plugins.testing import Example

ADAPTERS = {"CLIP": "clip", "Siglip": "siglip", "Siglip2": "siglip"}
ADAPTERS |= {"open_clip.CLIP": "open-clip", "open_clip.CustomTextCLIP": "open-clip"}
SEEN = torch.tensor([True, False, True, True, False, True])
END = 49
TOKENS = torch.tensor([[48, 3, 10 + i, 20 + i, END, 0, 0, 0] for i in range(6)])
TOKENS[0] = torch.tensor([48, 10, END, 0, 0, 0, 0, 0])
LABELS = torch.arange(6).repeat(20)


def from_transformers(family, end):
    transformers = pytest.importorskip("transformers")
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = tower | {"vocab_size": 50, "max_position_embeddings": 8, "bos_token_id": 48, "eos_token_id": end}
    vision = tower | {"patch_size": 4} | ({"num_patches": 4} if family == "Siglip2" else {"image_size": 8})
    config = getattr(transformers, f"{family}Config")(text_config=text, vision_config=vision)
    return getattr(transformers, f"{family}Model")(config)


def from_open_clip(name):
    model = getattr(pytest.importorskip("open_clip"), name)
    vision = {"layers": 1, "width": 16, "head_width": 8, "patch_size": 4, "image_size": 8}
    text = {"layers": 1, "width": 16, "heads": 2, "vocab_size": 50, "context_length": 8}
    return model(16, vision, text, init_logit_bias=-10 if name == "CustomTextCLIP" else None)


class Tiny:
    def __init__(self, family, end=END):
        torch.manual_seed(0)
        self.family = family
        self.is_open_clip = family.startswith("open_clip.")
        self.model = from_open_clip(family.partition(".")[2]) if self.is_open_clip else from_transformers(family, end)
        self.model.eval().logit_scale.data.fill_(3)
        self.images = torch.randn(6, 3, 8, 8)[LABELS] + 0.7 * torch.randn(len(LABELS), 3, 8, 8)

    def pixels(self, rows=slice(None)):
        images = self.images[rows]
        if self.family != "Siglip2":
            return {"pixel_values": images}
        return {
            "pixel_values": images.reshape(-1, 4, 48),
            "pixel_attention_mask": torch.ones(len(images), 4, dtype=torch.long),
            "spatial_shapes": torch.full((len(images), 2), 2),
        }

    def __call__(self, tokens=TOKENS, rows=slice(None), **options):
        """The logits per image and per text."""
        if self.is_open_clip:
            return self.model.get_logits(self.images[rows], tokens)
        output = self.model(input_ids=tokens, **self.pixels(rows), **options)
        return output.logits_per_image, output.logits_per_text

    def image_features(self):
        if self.is_open_clip:
            return normalize(self.model.encode_image(self.images))
        features = self.model.get_image_features(**self.pixels())
        return normalize(getattr(features, "pooler_output", features))

    def text_features(self):
        features = self.model.encode_text(TOKENS) if self.is_open_clip else self.model.get_text_features(TOKENS)
        return normalize(getattr(features, "pooler_output", features))

    def scores(self, tokens=TOKENS, **options):
        with pc_plugins.patch(self.model, seen=SEEN, **options) as tap:
            for rows in slice(50), slice(50, None):
                self(tokens, rows)
                tap.label(LABELS[rows])
        return tap.scores()

    def example(self):
        def evaluate():
            self.model.eval()
            u, s, _ = slow_ush(self()[0].argmax(1).tolist(), LABELS.tolist(), SEEN.tolist())
            return u / 100, s / 100

        def loss():
            self.model.train()
            return cross_entropy(self()[0], LABELS)

        logits = self.model.logit_scale.exp() * self.image_features() @ self.text_features().T
        return Example(self.model, evaluate, logits, LABELS, SEEN, loss)
