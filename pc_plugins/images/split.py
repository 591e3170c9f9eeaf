"""The images of an existing xlsa17 split, so that another backbone gives figures on the same samples."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pc_plugins.errors import InputError, some
from pc_plugins.files.arrays import read_arrays, whole
from pc_plugins.files.disk import PathLike, reading
from pc_plugins.files.xlsa import load_xlsa
from pc_plugins.images.collection import Collection, checked_hashes


@dataclass(frozen=True)
class SplitCollection(Collection):
    """A collection whose order, labels, attributes and lists of samples are those of an xlsa17 folder."""

    given_att: np.ndarray
    lists: dict[str, np.ndarray]

    @classmethod
    def read_split(cls, images: PathLike, split: PathLike) -> "SplitCollection":
        """Read the xlsa17 folder `split`, and find the image of each of its samples under `images`."""
        if not Path(images).is_dir():
            raise InputError(f"{Path(images)}: no such folder")
        folder = load_xlsa(split)
        if not folder.image_files:
            raise InputError(f"{folder.features_file} does not name the image of each sample in image_files")
        files = find_images(folder.image_files, Path(images))

        att = folder.attributes.numpy()
        with reading(folder.splits_file) as path:
            arrays = read_arrays(path)
            lists = {name: whole(arrays[name]).ravel().astype(int) - 1 for name in arrays if name.endswith("_loc")}
            original = whole(arrays.get("original_att", arrays["att"]))
            has_a_row_per_class = np.array_equal(whole(arrays["att"]).astype(np.float32), att)
        classes, attributes = att.shape
        return cls(
            files=files,
            hashes=checked_hashes(files),
            labels=folder.labels.numpy(),
            class_names=folder.class_names or [str(i + 1) for i in range(classes)],
            attribute_names=[f"column {i + 1}" for i in range(attributes)],
            attributes=original if has_a_row_per_class else original.T,
            unseen=np.flatnonzero(~folder.seen.numpy()).tolist(),
            given_att=att,
            lists=lists,
        )

    @property
    def att(self) -> np.ndarray:
        """The attributes as the split scales them."""
        return self.given_att

    def split(self, seed: int) -> dict[str, np.ndarray]:
        """The split's own lists of samples, 0-based, whatever the seed."""
        return self.lists


def find_images(listed: list[str], root: Path) -> list[Path]:
    """For each path from another machine, the file under `root` whose path has the longest ending in common with it."""
    paths = [tuple(re.findall(r"[^/\\]+", text)) for text in listed]
    repeated = [text for text, count in Counter(listed).items() if count > 1]
    if repeated:
        raise InputError(f"the split names {some(repeated, 3)} for several samples, so they are crops or placeholders")
    uses = Counter(ending for parts in paths for ending in _endings(parts))
    files_ending_in = _files_by_ending(root)

    found = []
    missing = []
    for text, parts in zip(listed, paths, strict=True):
        # An ending that several samples share, such as 1.jpg, may belong to another class's image.
        endings = [ending for ending in _endings(parts) if ending in files_ending_in and uses[ending] == 1]
        if not endings:
            missing.append(text)
            continue
        files = files_ending_in[endings[0]]
        if len({file.resolve() for file in files}) > 1:
            raise InputError(f"the split's {text} may be any of {some(sorted(files), 3)}: give a folder with only one")
        found.append(files[0])
    if missing:
        raise InputError(
            f"{len(missing):,} of the split's {len(listed):,} images are not under {root}: {some(missing, 3)}"
        )
    return found


def _endings(parts: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The longest comes first."""
    return [parts[start:] for start in range(len(parts))]


def _files_by_ending(root: Path) -> dict[tuple[str, ...], list[Path]]:
    files = defaultdict(list)
    for folder, subfolders, names in os.walk(root.absolute(), followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in names:
            path = Path(folder, name)
            for ending in _endings(path.parts):
                files[ending].append(path)
    return files
