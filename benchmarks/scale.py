"""Time and memory of `compare` on ImageNet-21K's number of classes, and the error of keeping only top scores."""

import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import torch
from common import World, row

import pc_plugins
from pc_plugins.scores import shortlist

PEAK = (
    "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
)


def write(path, rows, classes):
    """An .npz in half precision, piece by piece."""
    world, labels = (
        World(classes, classes * 20 // 21, 0.6),
        torch.randperm(rows, generator=torch.Generator().manual_seed(0)) % classes,
    )
    np.savez(path, labels=labels.numpy(), seen=world.seen.numpy())
    with zipfile.ZipFile(path, "a") as archive, archive.open("scores.npy", "w", force_zip64=True) as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f2", "fortran_order": False, "shape": (rows, classes)})
        for seed, part in enumerate(labels.split(1000)):
            file.write(world.logits(part, seed).half().numpy().tobytes())


def measured(code):
    """Seconds, peak resident GB, and output."""
    started = time.perf_counter()
    *lines, peak = subprocess.run(
        [sys.executable, "-c", f"{PEAK}\n{code}"], check=True, stdout=subprocess.PIPE, text=True
    ).stdout.splitlines()
    return time.perf_counter() - started, int(peak) / 2**20, "\n".join(lines)


def shortlist_error(rows=10_000, classes=3_000):
    found = []
    for shortlist.WHOLE in rows * classes, 0:
        found.append(pc_plugins.compare(World(classes, classes * 4 // 5, 0.6).scores(rows), figures=False).methods)
    for name in found[0]:
        row(f"`{name}`", *(f"{methods[name].H:.2f}" for methods in found))


if __name__ == "__main__":
    imports = measured("import pc_plugins.comparison")[1]
    for rows in map(int, sys.argv[1:] or (10_000, 100_000)):
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, "large.npz"), rows, 21_000)
            taken, peak, table = measured(f"from pc_plugins.cli import main; main(['compare', {str(path)!r}])")
        print(table, file=sys.stderr)
        row(f"{rows:,} x 21,000", f"{taken:.0f} s", f"{peak - imports:.2f} GB")
    if len(sys.argv) == 1:
        shortlist_error()
