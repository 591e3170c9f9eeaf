"""`find` on real repos that have no adapter, with stand-in data. They need clones under PC_PLUGINS_UPSTREAMS."""

import re
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from helpers import checkout, report_in, write_xlsa, xlsa_arrays
from PIL import Image

SMALL_RESNET = """
import pc_plugins
from torch import nn

class Small(nn.Sequential):
    def __init__(self):
        super().__init__(nn.AvgPool2d(32), nn.Conv2d(3, 2048, 1), nn.Tanh(), *(nn.Identity() for _ in range(6)))
        self.fc = nn.Linear(1, 1)
    def load_state_dict(self, _): pass

@pc_plugins.hookimpl
def pc_shims():
    return [lambda launch: launch.sites.wrap("torchvision.models:resnet101", lambda _: Small())]
"""


@pytest.fixture
def drafted(cli):
    """Runs the draft unedited. Returns it, what the script printed, and the script's own figures by our count."""

    def find_and_run(repo, script, args, *shims, plugin=()):
        root = checkout(repo)
        found = cli("find", *(f"--shim={shim}" for shim in shims), *plugin, root / script, *args.split())
        assert found.status == 0, found.err
        Path("draft.py").write_text(found.out)
        done = cli("run", "--plugin=draft.py", *plugin, "--methods=none", "--out=out", root / script, *args.split())
        assert done.status == 0, done.err
        assert not subprocess.run(["git", "status", "--porcelain"], cwd=root, capture_output=True, check=True).stdout
        report = report_in("out")
        return found.out, done.out, report["asides"].get("as shipped", report["methods"]["none"]), report

    return find_and_run


def test_msdn_mixes_two_heads(drafted):
    main, splits = xlsa_arrays()
    rng = np.random.default_rng(0)
    maps = np.maximum(main["features"].T @ rng.normal(size=(16, 2048)), 0)[:, :, None, None] + 4 * rng.random(
        (240, 2048, 2, 2)
    )
    Path("data/CUB").mkdir(parents=True)
    with h5py.File("data/CUB/feature_map_ResNet_101_CUB.hdf5", "w") as file:
        file.update({name: rows[:, 0].astype(int) - 1 for name, rows in splits.items() if name.endswith("_loc")})
        file.update(feature_map=maps.astype("f4"), labels=main["labels"][:, 0] - 1, w2v_att=rng.normal(size=(5, 300)))
        file.update(att=splits["att"].T, original_att=splits["att"].T)
    draft, out, shipped, report = drafted("MSDN", "MSDN_cub.py", "", "unused_imports=tensorflow,skimage")
    assert '"head.result.0.S_pp": 0.9, "head.result.1.S_pp": 0.1' in draft
    assert 'bias="head.self.vec_bias"' in draft and "accuracy=" in draft
    assert report["rows"] == 105 and shipped["H"] <= 100 * float(re.findall(r"H=([\d.]+)", out)[-1]) + 0.05


@pytest.mark.parametrize("per_sample", ["", "--all"])
def test_apn_calibrates_its_probabilities_in_place(drafted, per_sample):
    main, splits = xlsa_arrays()
    files = [f"JPEGImages/{i}.png" for i in range(len(main["labels"]))]
    Path("AwA2/JPEGImages").mkdir(parents=True)
    for file, features in zip(files, main["features"].T, strict=True):
        Image.new("RGB", (8, 8), tuple((128 + 15 * features[:3]).astype(int).tolist())).save(f"AwA2/{file}")
    main["image_files"] = np.array(files, dtype=object)[:, None]
    write_xlsa(Path("data/AWA2"), (main, splits | {"att": np.tile(splits["att"], (17, 1)) / 9, "attri_name": "a"}))
    Path("data/AWA2/attri_groups_9.json").write_text("{}")
    Path("pretrained_models").mkdir()
    torch.save({}, "pretrained_models/resnet101-5d3b4d8f.pth")
    Path("out").mkdir()
    Path("small.py").write_text(SMALL_RESNET)
    args = "--dataset AWA2 --image_root . --gzsl --calibrated_stacking 0.3 --xe 1 --l_xe 1 --nepoch 3 --manualSeed 1"
    args += f" --pretrain_lr 0.0003 --batch_size 16 {per_sample}"
    shims = "unused_imports=skimage,cv2"
    draft, out, shipped, _ = drafted("APN-ZSL", "model/main.py", args, shims, plugin=["--plugin=small.py"])
    assert 'scores="head.result.0"' in draft and "evaluator.opt.calibrated_stacking" in draft
    assert f"Unseen: {shipped['U']:.1f} Seen: {shipped['S']:.1f}" in re.findall("accuracy is .*", out)[-1]


def test_lisgan_ends_on_a_hard_subset(drafted):
    main, splits = xlsa_arrays()
    write_xlsa(Path("data/TOY"), (main, splits | {"train_loc": splits["trainval_loc"], "val_loc": [[1], [2]]}))
    args = "--dataroot data --dataset TOY --gzsl --preprocessing --resSize 16 --attSize 5 --nz 5 --ngh 64 --ndh 64"
    args += " --nclass_all 12 --nepoch 2 --syn_num 15 --lr 0.01 --classifier_lr 0.03 --manualSeed 1 --batch_size 8"
    draft, _, _, report = drafted("LisGAN", "lisgan.py", args, "one_element_scalars", "unused_imports=termcolor")
    assert "classifier2:LINEAR_LOGSOFTMAX.forward" in draft and "accuracy=" in draft
    assert report["rows"] == 105
