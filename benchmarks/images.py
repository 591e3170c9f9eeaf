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
def plain_loop(backbone, folder):
    model = timm.create_model(backbone, pretrained=True, num_classes=0).eval().to(DEVICE)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    loader = torch.utils.data.DataLoader(ImageFolder(folder, transform), batch_size=32)
    return torch.cat([model(images.to(DEVICE)).cpu() for images, _ in loader])


def replace_features(path, features):
    labels = scipy.io.loadmat(path, variable_names=["labels"])["labels"]
    scipy.io.savemat(path, {"labels": labels, "features": features.T.numpy()})


def main(backbone):
    animals = data() / "animals"
    images = animals / "images"
    plain_features = []
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "animals")

        def run_plain():
            plain_features.append(plain_loop(backbone, images))

        def run_ours():
            pc_plugins.features(
                images, animals / "attributes.csv", animals / "unseen.txt", out, backbone=backbone, overwrite=True
            )

        theirs, ours = seconds(run_plain, run_ours, repeats=2 if DEVICE == "cuda" else 1)
        our_results = pc_plugins.train(out, Path(folder, "ours")).methods
        replace_features(out / "res101.mat", plain_features[0])
        plain_results = pc_plugins.train(out, Path(folder, "plain")).methods
    row(f"`features`, {backbone}, {DEVICE}", f"{theirs:.1f} s", f"{ours:.1f} s", f"{theirs / ours:.1f}x")
    for name in our_results:
        row(f"H of `{name}`", f"{plain_results[name].H:.2f}", f"{our_results[name].H:.2f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "resnet18.a1_in1k")
