"""What patching costs on the real repos, at CUB's sizes: a forward pass, and a whole script."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from types import SimpleNamespace

import torch
import yaml
from common import World, data, row, upstreams

import pc_plugins
from pc_plugins.hooks.wrap import Wrapper

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SCORES = World(200, 50).scores(4000)
SEEN, UNSEEN = SCORES.seen.nonzero()[:, 0], (~SCORES.seen).nonzero()[:, 0]
CE_GZSL = (
    "--class_embedding att --attSize 312 --resSize 1000 --nz 16 --embedSize 512 --outzSize 64 --ngh 256 --ndh 256 "
    "--nhF 64 --batch_size 64 --critic_iter 2 --manualSeed 1"
)


def transzero():
    from model import TransZero

    stored = yaml.safe_load((upstreams() / "TransZero/wandb_config/cub_gzsl.yaml").read_text())
    config = SimpleNamespace(**{key: entry["value"] for key, entry in stored.items()})
    model = TransZero(config, torch.rand(200, 312), torch.randn(312, 300), SEEN, UNSEEN)
    return model, partial(model, torch.rand(50 if DEVICE == "cuda" else 4, 2048, 14, 14, device=DEVICE))


def psvma():
    from models.modeling.PSVMAModel.PSVMANet import PSVMANet, create_model

    model = PSVMANet(create_model(num_classes=-1), 768, 312, 200, 50, 28, torch.randn(312, 300).numpy(), device=DEVICE)
    att, images = (
        torch.rand(200, 312, device=DEVICE),
        torch.rand(100 if DEVICE == "cuda" else 1, 3, 224, 224, device=DEVICE),
    )
    return model, partial(model, images, seen_att=att, att_all=att)


def forward_pass(repo, build):
    """A patch costs far less than a forward pass varies, so its own time is taken around the same calls."""
    inside = []
    outside = []

    def timed(times, call):
        started = time.perf_counter()
        result = call()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
        return result

    with pc_plugins.upstream(upstreams() / repo), torch.no_grad():
        model, forward = build()
        model.to(DEVICE).eval()
        with (
            Wrapper(model, "forward", lambda call, *args, **kwargs: timed(inside, partial(call, *args, **kwargs))),
            pc_plugins.patch(model, pc_plugins.fit("refine", SCORES, strength=1)),
        ):
            for _ in range(40):
                timed(outside, forward)
    plain = median(inside)
    extra = median(whole - part for whole, part in zip(outside, inside, strict=True))
    work = f"{repo} forward pass with `refine`, {DEVICE}"
    row(work, f"{1e3 * plain:.1f} ms", f"{1e3 * extra:+.2f} ms", f"{extra / plain:+.1%}")


def whole_script(epochs=8):
    """Two processes of one thread each, side by side, so that both meet the same machine."""
    script = [upstreams() / "CE-GZSL/CE_GZSL.py", "--dataroot", data() / "xlsa17", *CE_GZSL.split(), "--nepoch", epochs]

    def seconds(option):
        command = map(str, [sys.executable, "-m", "pc_plugins", "run", option, *script])
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            subprocess.run(list(command), cwd=folder, env=environment, check=True, capture_output=True)
            return time.perf_counter() - started

    with ThreadPoolExecutor(2) as threads:
        plain, watched = threads.map(seconds, ["--shims-only", "--out=results"])
    work = f"CE-GZSL for {epochs} epochs under `run`, with its comparison, {DEVICE}"
    row(work, f"{plain:.1f} s", f"{watched:.1f} s", f"{watched / plain - 1:+.1%}")


if __name__ == "__main__":
    forward_pass("TransZero", transzero)
    forward_pass("PSVMA", psvma)
    if "--forward" not in sys.argv:
        whole_script()
