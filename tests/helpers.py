"""Synthetic data, and slow, obvious versions of the mathematics."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import scipy.io
import torch
from PIL import Image

import pc_plugins
from pc_plugins.evaluation.protocols import stratified_folds
from pc_plugins.scores.order import canonical_order

ROOT = Path(__file__).parents[1]
LOOKALIKES = ROOT / "tests" / "lookalikes"
REPOS = {"ce-gzsl": "CE-GZSL", "tf-vaegan": "tfvaegan", "transzero": "TransZero", "psvma": "PSVMA"}
REPOS |= {"transzero-test": "TransZero-test", "dassl": "Dassl.pytorch"}
METHODS = ["none", "cs", "pc", "match", "refine"]


def checkout(folder):
    root = Path(os.environ.get("PC_PLUGINS_UPSTREAMS", "unset"), folder)
    if not root.is_dir():
        pytest.skip(f"PC_PLUGINS_UPSTREAMS does not name a folder that holds a clone of {folder}")
    return root.resolve()


def simulated(classes=12, each=30, seed=0, names=None, with_features=False):
    """A model that confuses similar classes, favours some, and favours the seen ones. Every third class is unseen."""
    world, rows = torch.Generator().manual_seed(classes), torch.Generator().manual_seed(seed)
    seen, centres = torch.arange(classes) % 3 != 1, torch.randn(classes, 16, generator=world)
    prototypes = centres + 0.7 * torch.randn(classes, 16, generator=world)
    labels = torch.arange(classes).repeat(each)
    features = centres[labels] + 1.2 * torch.randn(len(labels), 16, generator=rows)
    logits = features @ prototypes.T / 2 + 1.5 * torch.randn(classes, generator=world) + 2 * seen
    return pc_plugins.Scores(logits, labels, seen, class_names=names, features=features if with_features else None)


def training(classes=12, each=30, **options):
    """The same model's scores on other samples, of the seen classes."""
    scores = simulated(classes, each, seed=100, **options)
    return scores.select(scores.seen[scores.labels])


def folds_of(scores, seed):
    return stratified_folds(scores.labels, scores.seen, canonical_order(scores), seed)


def arrays_of(scores):
    return {"scores": scores.logits.numpy(), "labels": scores.labels.numpy(), "seen": scores.seen.numpy()}


def slow_ush(predictions, labels, seen):
    accuracy = {c: np.mean([p == c for p, y in zip(predictions, labels, strict=True) if y == c]) for c in set(labels)}
    u, s = (100 * np.mean([a for c, a in accuracy.items() if seen[c] == group]) for group in (False, True))
    return u, s, 2 * u * s / (u + s) if u + s else 0


def ush(logits, scores):
    return slow_ush(logits.argmax(1).tolist(), scores.labels.tolist(), scores.seen.tolist())


def example_plugins(*names):
    return [f"--plugin={ROOT / 'examples' / name}.py" for name in names]


def gated(scores):
    """U and S under examples/entropy_gate.py."""
    entropy = torch.distributions.Categorical(logits=scores.logits).entropy() / np.log(scores.classes)
    return ush(scores.logits - 8 * entropy[:, None] * scores.seen, scores)[:2]


def top5(scores):
    better = scores.logits > scores.logits.gather(1, scores.labels[:, None])
    return 100 * float((better.sum(1) < 5).double().mean())


def printed(text):
    """The U and S on each line that has both, in percent."""
    found = (
        [re.search(rf"(?<![a-z]){key}=([\d.]+)", line) for key in ("unseen", "seen")] for line in text.splitlines()
    )
    return [tuple(100 * float(x[1]) for x in pair) for pair in found if all(pair)]


def report_in(folder):
    return json.loads(Path(folder, "report.json").read_text())


def us(figures):
    return pytest.approx((figures["U"], figures["S"]), abs=0.0051)


def xlsa_arrays(classes=12, each=20):
    rng = np.random.default_rng(0)
    att, labels = rng.normal(size=(classes, 5)), np.repeat(np.arange(classes), each)
    features = (att @ rng.normal(size=(5, 16)) + 0.5 * rng.normal(size=(classes, 16)))[labels]
    features += 1.5 * rng.normal(size=features.shape)
    unseen, held = labels % 4 == 1, np.arange(len(labels)) % 4 == 0
    masks = {"trainval": ~unseen & ~held, "test_seen": ~unseen & held, "test_unseen": unseen}
    splits = {f"{name}_loc": (np.flatnonzero(mask) + 1).astype(np.uint16)[:, None] for name, mask in masks.items()}
    names = np.array([f"class {i}" for i in range(classes)], dtype=object)[:, None]
    return {"features": features.T, "labels": labels[:, None] + 1}, {"att": att.T, "allclasses_names": names, **splits}


def write_xlsa(folder, arrays=None, save=scipy.io.savemat, embedding="att"):
    folder.mkdir(parents=True)
    main, splits = arrays or xlsa_arrays()
    save(folder / "res101.mat", main)
    save(folder / f"{embedding}_splits.mat", splits)
    return folder


def save_v73(path, arrays):
    """As MATLAB writes `-v7.3`."""
    import h5py

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in arrays.items():
            if np.asarray(value).dtype.kind in "OU":
                cells = []
                for i, text in enumerate(np.ravel(value)):
                    cell = file.create_dataset(f"#refs#/{name}{i}", data=np.array([[ord(c)] for c in text], "u2"))
                    cell.attrs["MATLAB_class"] = np.bytes_("char")
                    cells.append(cell.ref)
                file.create_dataset(name, data=np.array([cells], dtype=h5py.ref_dtype))
            else:
                value = np.atleast_2d(value).T
                file[name] = value.astype("u1") if value.dtype == bool else value
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_xlsx(path, **sheets):
    import openpyxl

    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


class Images(NamedTuple):
    images: Path
    attributes: Path
    unseen: Path
    vectors: Path


COLOURS = {
    "red": (9, 1, 1),
    "sea_green": (1, 9, 4),
    "blue": (1, 1, 9),
    "gold": (9, 8, 1),
    "teal": (1, 8, 8),
    "pink": (9, 4, 7),
}


def write_images(root, each=8):
    rng, made = (
        np.random.default_rng(0),
        Images(*(root / x for x in ("images", "table.csv", "unseen.txt", "w2v.npy"))),
    )
    for name, colour in COLOURS.items():
        (made.images / name).mkdir(parents=True)
        for i in range(each):
            pixels = 22 * np.array(colour) + rng.normal(0, 30, 3) + rng.normal(0, 30, (24, 32, 3))
            Image.fromarray(pixels.clip(0, 255).astype("u1")).save(made.images / name / f"{i}.png")
    made.attributes.write_text(
        "class,r,g,b\n" + "".join(f"{k},{r}.5,{g}.5,{b}.5\n" for k, (r, g, b) in COLOURS.items())
    )
    made.unseen.write_text("gold\nsea_green\n")
    np.save(made.vectors, rng.normal(size=(3, 300)))
    return made
