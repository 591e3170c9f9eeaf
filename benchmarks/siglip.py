"""SigLIP, as published, on a folder of images: `python benchmarks/siglip.py IMAGES UNSEEN.txt OUT`."""

import sys
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

import pc_plugins

MODEL = "google/siglip-base-patch16-224"
TEST, TRAIN = slice(0, 40), slice(40, 50)
"""Of each class's files, in the order of their names."""

images, unseen, out = map(Path, sys.argv[1:])
names = sorted(folder.name for folder in images.iterdir())
seen = [label for label, name in enumerate(names) if name not in unseen.read_text().split()]
prompts = [f"This is a photo of a {name}." for name in names]
model = AutoModel.from_pretrained(MODEL)
processor = AutoProcessor.from_pretrained(MODEL)


def score(labels, part):
    with torch.no_grad(), pc_plugins.patch(model, seen=seen, class_names=names, features=True) as tap:
        for label in labels:
            batch = [Image.open(file).convert("RGB") for file in sorted((images / names[label]).iterdir())[part]]
            model(**processor(text=prompts, images=batch, padding="max_length", return_tensors="pt"))
            tap.label([label] * len(batch))
    return tap.scores()


test = score(range(len(names)), TEST)
train = score(seen, TRAIN)
pc_plugins.save_scores(test, out / "scores.npz")
pc_plugins.save_scores(train, out / "train_scores.npz")
for protocol in "crossfit", "inductive":
    print(pc_plugins.compare(test, train=train, protocol=protocol))
