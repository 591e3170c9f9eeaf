"""A user's pictures, attributes and unseen classes, checked against each other and split."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from pc_plugins.errors import InputError, some
from pc_plugins.files.disk import PathLike, sha256
from pc_plugins.files.tables import positions, read_class_list, read_class_table, rows_for
from pc_plugins.files.task import held_out, playing_unseen
from pc_plugins.machine import progress

SUFFIXES = {
    f".{x}"
    for x in ("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "ppm", "pgm", "avif", "heic")
}


def open_picture(path: Path) -> Image.Image:
    """Upright and in RGB, with white behind what is transparent."""
    with Image.open(path) as file:
        picture = ImageOps.exif_transpose(file)
    if picture.mode.startswith("I"):  # 16 bits of grey, which convert() would clip to white
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def _content(path: Path) -> str | None:
    """A hash, or None for a picture that does not decode."""
    try:
        with Image.open(path) as picture:
            picture.draft(None, (32, 32))
            picture.load()
        return sha256(path)
    except Exception:  # each of Pillow's decoders fails in its own way
        return None


def _visible(path: Path) -> bool:
    return not path.name.startswith((".", "__MACOSX"))


@dataclass(frozen=True)
class Collection:
    files: list[Path]
    contents: list[str]
    labels: np.ndarray
    class_names: list[str]
    attribute_names: list[str]
    attributes: np.ndarray
    unseen: list[int]

    @classmethod
    def read(cls, images: PathLike, attributes: PathLike, unseen: PathLike) -> "Collection":
        if not (root := Path(images)).is_dir():
            raise InputError(f"{root}: no such folder")
        listed, attribute_names, values = read_class_table(attributes)
        folders = sorted(filter(_visible, filter(Path.is_dir, root.iterdir())))
        if (
            not any(at is not None for at in positions((f.name for f in folders), listed))
            and (root / "images").is_dir()
        ):
            return cls.read(root / "images", attributes, unseen)
        found = {
            folder.name: sorted(
                p.absolute()
                for p in folder.rglob("*")
                if p.suffix.lower() in SUFFIXES and all(map(_visible, (p, p.parent)))
            )
            for folder in folders
        }
        if not (names := [name for name, pictures in found.items() if pictures]):
            raise InputError(f"{root} has no folders with pictures in them: it needs one for each class")
        values = values[rows_for(names, listed, attributes, "pictures")]
        if blank := [name for name, row in zip(names, values, strict=True) if not row.any()]:
            raise InputError(f"{attributes}: every attribute of {some(blank)} is 0")
        left_out = read_class_list(unseen, names)
        if len(left_out) == len(names):
            raise InputError(f"{unseen} lists every class, so none is left for training")
        if few := [name for i, name in enumerate(names) if len(found[name]) < 2 and i not in left_out]:
            raise InputError(
                f"a seen class needs a picture for training and one for testing, but {some(few)} has only one"
            )
        files = [path for name in names for path in found[name]]
        with ThreadPoolExecutor() as threads:
            contents = list(progress(threads.map(_content, files), len(files), "checking pictures"))
        if broken := [path for path, content in zip(files, contents, strict=True) if content is None]:
            raise InputError(f"{len(broken)} pictures cannot be read: {some(broken, 20)}")
        labels = np.repeat(np.arange(len(names)), [len(found[name]) for name in names])
        return cls(files, list(map(str, contents)), labels, names, attribute_names, values, left_out)

    def digest(self) -> str:
        return hashlib.sha256("".join(self.contents).encode()).hexdigest()

    def split(self, seed: int) -> dict[str, np.ndarray]:
        """xlsa17's row lists, 0-based. Copies of one file stay on the same side."""
        generator = torch.Generator().manual_seed(seed)
        keys = [f"{label:06} {content}" for label, content in zip(self.labels, self.contents, strict=True)]
        _, first, original = np.unique(keys, return_index=True, return_inverse=True)
        unseen = np.isin(self.labels, self.unseen)
        test = held_out(torch.from_numpy(self.labels[first]), generator).numpy()[original]
        seen = ~np.isin(np.arange(len(self.class_names)), self.unseen)
        val, train = np.isin(self.labels, playing_unseen(torch.from_numpy(seen), generator).numpy()), ~unseen & ~test
        masks = {
            "trainval": train,
            "train": train & ~val,
            "val": train & val,
            "test_seen": ~unseen & test,
            "test_unseen": unseen,
        }
        return {f"{name}_loc": np.flatnonzero(mask) for name, mask in masks.items()}
