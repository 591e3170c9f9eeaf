"""Time and memory of `compare` on ImageNet-21K's number of classes, and the error of keeping only top scores."""

import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import torch
from common import World, row, seconds

import pc_plugins
from pc_plugins.scores import shortlist

PRINT_PEAK_AT_EXIT = """
import atexit

@atexit.register
def print_peak():
    status = open("/proc/self/status").read()
    print(status.split("VmHWM:")[1].split()[0])
"""


def write(path, samples, classes, training=False):
    """An .npz in half precision, piece by piece."""
    world = World(classes, unseen=classes * 20 // 21, noise=0.6)
    labels = torch.randperm(samples, generator=torch.Generator().manual_seed(0)) % classes
    if training:
        labels = world.seen.nonzero()[:, 0][labels % int(world.seen.sum())]
    np.savez(path, labels=labels.numpy(), seen=world.seen.numpy())
    header = {"descr": "<f2", "fortran_order": False, "shape": (samples, classes)}
    with zipfile.ZipFile(path, "a") as archive, archive.open("scores.npy", "w", force_zip64=True) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for seed, part in enumerate(labels.split(1000)):
            file.write(world.logits(part, seed + 1000 * training).half().numpy().tobytes())


def measured(code):
    """Seconds, peak resident GB, and output."""
    command = [sys.executable, "-c", PRINT_PEAK_AT_EXIT + code]
    started = time.perf_counter()
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    taken = time.perf_counter() - started
    *lines, peak_kb = done.stdout.splitlines()
    return taken, int(peak_kb) / 2**20, "\n".join(lines)


def shortlist_error(samples=10_000, classes=3_000):
    """H from the whole matrix, and from its top scores only."""
    world = World(classes, unseen=classes * 4 // 5, noise=0.6)
    shortlist.WHOLE = samples * classes
    whole = pc_plugins.compare(world.scores(samples), figures=False).methods
    shortlist.WHOLE = 0
    shortened = pc_plugins.compare(world.scores(samples), figures=False).methods
    for name in whole:
        row(f"`{name}`", f"{whole[name].H:.2f}", f"{shortened[name].H:.2f}")


def softmax_pass(samples, classes):
    """Seconds for `softmax` of such a matrix in memory, in single precision, from its first 10,000 rows."""
    logits = torch.randn(10_000, classes)
    return seconds(lambda: logits.softmax(1))[0] * samples / len(logits)


def time_and_memory(sample_counts):
    _, peak_of_imports, _ = measured("import pc_plugins.comparison")
    for samples in sample_counts:
        with tempfile.TemporaryDirectory() as folder:
            test, train = Path(folder, "large.npz"), Path(folder, "train.npz")
            write(test, samples, 21_000)
            write(train, 5_000, 21_000, training=True)
            one_pass = softmax_pass(samples, 21_000)
            for name, options in ("without `anchor`", []), ("`anchor` alone", ["--methods=anchor", f"--train={train}"]):
                arguments = ["compare", str(test), *options]
                taken, peak, table = measured(f"from pc_plugins.cli import main; main({arguments})")
                print(table, file=sys.stderr)
                passes = f"{taken / one_pass:.0f} passes of {one_pass:.2f} s"
                row(f"{samples:,} x 21,000, {name}", f"{taken:.0f} s", passes, f"{peak - peak_of_imports:.2f} GB")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        time_and_memory([int(argument) for argument in sys.argv[1:]])
    else:
        time_and_memory([10_000, 100_000])
        shortlist_error()
