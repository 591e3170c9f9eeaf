"""Small inputs for the real CoOp: `python coop_inputs.py CHECKOUT FOLDER`, then put FOLDER on PYTHONPATH.

There, `sitecustomize.py` hands CoOp the tiny CLIP in place of the one that it would download.
"""

import json
import sys
from pathlib import Path

import torch
from PIL import Image

COLOURS = ["red", "green", "blue", "yellow", "cyan", "pink", "grey"]
CONFIG = """
DATASET: {NAME: OxfordPets}
DATALOADER: {TRAIN_X: {BATCH_SIZE: 16}, TEST: {BATCH_SIZE: 50}, NUM_WORKERS: 0}
INPUT: {SIZE: [16, 16], TRANSFORMS: [random_flip]}
OPTIM: {NAME: sgd, LR: 0.002, MAX_EPOCH: 2, LR_SCHEDULER: cosine, WARMUP_EPOCH: 1, WARMUP_TYPE: constant}
MODEL: {BACKBONE: {NAME: ViT-B/16}}
TRAINER: {COOP: {CTX_INIT: a photo of a, PREC: fp32}, COCOOP: {CTX_INIT: a photo of a, PREC: fp32}}
"""
NO_DOWNLOAD = """
import os, wrapt
weights = os.path.join(os.path.dirname(__file__), "clip.pt")
wrapt.register_post_import_hook(lambda clip: setattr(clip, "_download", lambda *_: weights), "clip.clip")
"""


def images(labels):
    hues = torch.tensor([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1], [0.5, 0.5, 0.5]])
    tints = 0.3 + 0.4 * hues[labels] + 0.12 * torch.randn(len(labels), 3)
    return (tints[:, :, None, None] + 0.05 * torch.randn(len(labels), 3, 16, 16)).clamp(0, 1)


def write_pets(folder):
    """The classes differ in size, so that figures per sample and per class differ."""
    (folder / "images").mkdir(parents=True)
    split = {"train": [], "val": [], "test": []}
    for part, least in ("train", 8), ("val", 2), ("test", 20):
        labels = torch.arange(7).repeat_interleave(least + 2 * torch.arange(7))
        for i, (image, label) in enumerate(zip(images(labels), labels.tolist(), strict=True)):
            Image.fromarray((255 * image).byte().permute(1, 2, 0).numpy()).save(folder / f"images/{part}{i}.png")
            split[part].append([f"{part}{i}.png", label, COLOURS[label]])
    (folder / "split_zhou_OxfordPets.json").write_text(json.dumps(split))


def write_clip(path):
    """A tiny CLIP, trained for a moment so that it is above chance on all classes."""
    from clip import clip, model

    tiny = model.CLIP(32, 16, 1, 64, 8, 77, 49408, 64, 1, 1)
    tiny.token_embedding.requires_grad_(False)
    prompts = clip.tokenize([f"a photo of a {name}{end}" for end in (".", ", a type of pet.") for name in COLOURS])
    optimiser = torch.optim.Adam(tiny.parameters(), 2e-4)
    labels = torch.arange(7).repeat(6)
    for step in range(120):
        logits, _ = tiny(images(labels), prompts.chunk(2)[step % 2])
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimiser.step()
    torch.save(tiny.state_dict(), path)


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    sys.path.insert(0, sys.argv[1])
    out = Path(sys.argv[2])
    torch.manual_seed(0)
    write_pets(out / "oxford_pets")
    write_clip(out / "clip.pt")
    (out / "tiny.yaml").write_text(CONFIG)
    (out / "sitecustomize.py").write_text(NO_DOWNLOAD)
