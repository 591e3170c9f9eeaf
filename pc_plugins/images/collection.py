"""A user's images, attributes and unseen classes, checked against each other and split."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from pc_plugins.errors import InputError, some
from pc_plugins.files.class_lists import read_class_columns
from pc_plugins.files.disk import PathLike, sha256
from pc_plugins.files.names import positions
from pc_plugins.files.tables import read_class_table, rows_for
from pc_plugins.files.task import held_out, playing_unseen
from pc_plugins.machine import progress

HEIF = (".heic", ".heif")
"""Pillow cannot decode these. They count as images, so that they are refused and not skipped."""
SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
    ".avif",
    *HEIF,
}


def open_image(path: Path) -> Image.Image:
    """Upright and in RGB, with white behind what is transparent."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # 16 bits of grey, which convert() would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@dataclass(frozen=True)
class Collection:
    """Images with their labels and the hashes of their files, and what is known about their classes."""

    files: list[Path]
    hashes: list[str]
    labels: np.ndarray
    class_names: list[str]
    attribute_names: list[str]
    attributes: np.ndarray
    unseen: list[int]

    @classmethod
    def read(
        cls, images: PathLike, attributes: PathLike, unseen: PathLike, classes: PathLike | None = None
    ) -> "Collection":
        """Read a folder of class folders, a table of attributes and a list of unseen classes.

        `classes` lists the class names in row order, for attributes that have none.
        """
        if not Path(images).is_dir():
            raise InputError(f"{Path(images)}: no such folder")
        listed, attribute_names, values = read_class_table(attributes, classes)
        files_of = _images_by_class(_find_root(Path(images), listed))
        names = list(files_of)

        values = values[rows_for(names, listed, attributes, "images")]
        blank = [name for name, row in zip(names, values, strict=True) if not row.any()]
        if blank:
            raise InputError(f"{attributes}: every attribute of {some(blank)} is 0")

        unseen_ids = read_class_columns(unseen, names)
        seen_names = [name for i, name in enumerate(names) if i not in unseen_ids]
        if not seen_names:
            raise InputError(f"{unseen} lists every class, so none is left for training")
        few = [name for name in seen_names if len(files_of[name]) < 2]
        if few:
            raise InputError(
                f"a seen class needs an image for training and one for testing, but {some(few)} has only one"
            )

        files = list(chain.from_iterable(files_of.values()))
        counts = [len(files_of[name]) for name in names]
        labels = np.repeat(np.arange(len(names)), counts)
        return cls(files, checked_hashes(files), labels, names, attribute_names, values, unseen_ids)

    @property
    def att(self) -> np.ndarray:
        """Each class's attributes, scaled to a length of 1 as xlsa17's are."""
        return self.attributes / np.linalg.norm(self.attributes, axis=1, keepdims=True)

    def digest(self) -> str:
        """One hash of all the images, in their order."""
        return hashlib.sha256("".join(self.hashes).encode()).hexdigest()

    def split(self, seed: int) -> dict[str, np.ndarray]:
        """The lists of samples that xlsa17 has, 0-based."""
        generator = torch.Generator().manual_seed(seed)
        is_held_out = self._held_out(generator)
        seen_classes = ~np.isin(np.arange(len(self.class_names)), self.unseen)
        val_classes = playing_unseen(torch.from_numpy(seen_classes), generator).numpy()
        is_seen = seen_classes[self.labels]
        is_val = np.isin(self.labels, val_classes)
        is_trainval = is_seen & ~is_held_out
        return {
            "trainval_loc": np.flatnonzero(is_trainval),
            "train_loc": np.flatnonzero(is_trainval & ~is_val),
            "val_loc": np.flatnonzero(is_trainval & is_val),
            "test_seen_loc": np.flatnonzero(is_seen & is_held_out),
            "test_unseen_loc": np.flatnonzero(~is_seen),
        }

    def _held_out(self, generator: torch.Generator) -> np.ndarray:
        """Mark a share of each class's images. Copies of one file stay on the same side."""
        keys = [f"{label:06} {file_hash}" for label, file_hash in zip(self.labels, self.hashes, strict=True)]
        _, originals, original_of = np.unique(keys, return_index=True, return_inverse=True)
        held_out_originals = held_out(torch.from_numpy(self.labels[originals]), generator).numpy()
        return held_out_originals[original_of]


def _is_visible(path: Path) -> bool:
    return not path.name.startswith((".", "__MACOSX"))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and _is_visible(path) and _is_visible(path.parent)


def _subfolders(root: Path) -> list[Path]:
    return sorted(path for path in root.iterdir() if path.is_dir() and _is_visible(path))


def _find_root(folder: Path, class_names: list[str]) -> Path:
    """The folder that holds the class folders: this one or, if it has none of them, its subfolder `images`."""
    found = positions([path.name for path in _subfolders(folder)], class_names)
    if all(position is None for position in found) and (folder / "images").is_dir():
        return _find_root(folder / "images", class_names)
    return folder


def _images_by_class(root: Path) -> dict[str, list[Path]]:
    """The image files under each subfolder that has any."""
    files_of = {}
    for folder in _subfolders(root):
        files = sorted(path.absolute() for path in folder.rglob("*") if _is_image(path))
        if files:
            files_of[folder.name] = files
    if not files_of:
        raise InputError(f"{root} has no folders with images in them: it needs one for each class")
    return files_of


def checked_hashes(files: list[Path]) -> list[str]:
    """The hash of each file, provided that all of them decode."""
    with ThreadPoolExecutor() as threads:
        hashes = list(progress(threads.map(_hash_if_readable, files), len(files), "checking images"))
    broken = [path for path, file_hash in zip(files, hashes, strict=True) if file_hash is None]
    photos = [path for path in broken if path.suffix.lower() in HEIF]
    if photos:
        raise InputError(
            f"Pillow cannot decode HEIC images, so convert these {len(photos)} to JPEG, with `heif-convert` or "
            f"`magick mogrify -format jpg`, and move the originals away: {some(photos)}"
        )
    if broken:
        raise InputError(f"{len(broken)} images cannot be read: {some(broken, 20)}")
    return [file_hash for file_hash in hashes if file_hash is not None]


def _hash_if_readable(path: Path) -> str | None:
    try:
        with Image.open(path) as image:
            image.draft(None, (32, 32))
            image.load()
        return sha256(path)
    except Exception:  # each of Pillow's decoders fails in its own way
        return None
