"""TransZero's feature maps, read from disk batch by batch. Those of CUB take 19 GB."""

import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from pc_plugins import InputError, reading

_SPLITS = {"train_seen": "trainval_loc", "test_seen": "test_seen_loc", "test_unseen": "test_unseen_loc"}


class MapsOnDisk:
    """Stands in for the tensor of some samples' maps. Indexing it along the samples gives a real tensor."""

    def __init__(self, stored: Any, samples: torch.Tensor, dtype: np.dtype) -> None:
        self._stored = stored
        self._samples = samples
        self._dtype = dtype
        self.shape = torch.Size([len(samples), *stored.shape[1:]])

    def size(self, dim: int | None = None) -> torch.Size | int:
        """As a tensor's."""
        return self.shape if dim is None else self.shape[dim]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> torch.Tensor:
        samples = self._samples[index]
        maps = np.empty((samples.numel(), *self.shape[1:]), self._dtype)
        for position, sample in enumerate(samples.flatten().tolist()):
            maps[position] = self._stored[sample]
        return torch.from_numpy(maps).reshape(*samples.shape, *self.shape[1:])


def read_lazily(read: Callable[[Any], None], loader: Any, path: Path, cleanup: ExitStack) -> None:
    """Let the repo's loader `read` each sample's number in place of its map, then put `MapsOnDisk` there."""
    import h5py

    with reading(path):
        file = cleanup.enter_context(h5py.File(path))
        stored = file["feature_map"]
    numbers = np.arange(len(stored), dtype=np.float64)

    def with_numbers(get: Callable[..., object]) -> Callable[..., object]:
        def look_up(group: object, name: str, *args: object, **kwargs: object) -> object:
            return numbers if name == "feature_map" else get(group, name, *args, **kwargs)

        return look_up

    look_ups: dict[str, Any] = {name: with_numbers(getattr(h5py.Group, name)) for name in ("get", "__getitem__")}
    with mock.patch.multiple(h5py.Group, **look_ups):
        read(loader)

    if stored.chunks and (stored.compression or stored.chunks[0] > 1):
        stored = _unpacked(stored, path, cleanup)
    for split, field in _SPLITS.items():
        samples = loader.data[split]["resnet_features"]
        if not np.array_equal(samples, file[field]):
            raise InputError("this loader changes the feature maps as it reads them: give --set maps=memory")
        dtype = stored.dtype if samples.dtype == torch.float64 else samples.numpy().dtype  # the loader's cast, if any
        loader.data[split]["resnet_features"] = MapsOnDisk(stored, samples.long(), dtype)


def _unpacked(stored: Any, path: Path, cleanup: ExitStack) -> np.ndarray:
    """A plain copy on disk. The repo's preprocessing.py compresses hundreds of samples together."""
    folder = tempfile.gettempdir()
    size = f"{stored.nbytes / 1e9:.1f} GB"
    print(f"pc-plugins: unpacking {size} of feature maps into {folder}, until the run ends", file=sys.stderr)
    copy = cleanup.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115 - `cleanup` closes it
    step = stored.chunks[0]
    for start in range(0, len(stored), step):
        with reading(path):
            maps = stored[start : start + step]
        try:
            maps.tofile(copy)
        except OSError as error:
            raise InputError(
                f"{folder} cannot take {size} of feature maps ({error}): name another folder in TMPDIR, or give "
                "--set maps=memory"
            ) from error
    return np.memmap(copy, stored.dtype, "r", shape=stored.shape)
