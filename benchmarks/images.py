"""`features` on the animal photographs, against a plain timm loop in float32. The argument names the backbone."""

import sys
import tempfile
from pathlib import Path

import scipy.io
import timm
import torch
from common import data, row, seconds
from torchvision.datasets import ImageFolder

import pc_plugins

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@torch.no_grad()
def plain_loop(backbone, images):
    model = timm.create_model(backbone, pretrained=True, num_classes=0).eval().to(DEVICE)
    pictures = ImageFolder(images, timm.data.create_transform(**timm.data.resolve_model_data_config(model)))
    return torch.cat([model(batch.to(DEVICE)).cpu() for batch, _ in torch.utils.data.DataLoader(pictures, 32)])


def main(backbone):
    animals, plain = data() / "animals", []
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "animals")
        inputs = animals / "images", animals / "attributes.csv", animals / "unseen.txt", out
        theirs, ours = seconds(
            lambda: plain.append(plain_loop(backbone, inputs[0])),
            lambda: pc_plugins.features(*inputs, backbone=backbone, overwrite=True),
            repeats=2 if DEVICE == "cuda" else 1,
        )
        h = [pc_plugins.train(out, Path(folder, "ours")).methods]
        mat = scipy.io.loadmat(out / "res101.mat", variable_names=["labels"])
        scipy.io.savemat(out / "res101.mat", {"labels": mat["labels"], "features": plain[0].T.numpy()})
        h.append(pc_plugins.train(out, Path(folder, "plain")).methods)
    row(f"`features`, {backbone}, {DEVICE}", f"{theirs:.1f} s", f"{ours:.1f} s", f"{theirs / ours:.1f}x")
    for name in h[0]:
        row(f"H of `{name}`", f"{h[1][name].H:.2f}", f"{h[0][name].H:.2f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "resnet18.a1_in1k")
