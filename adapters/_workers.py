"""Loader workers that are not forked. They start a new Python, which has none of our patches."""

import multiprocessing

from torch.utils.data import DataLoader, Dataset


def loader_like(loader: DataLoader, images: Dataset) -> DataLoader:
    """A loader for use after the script. Workers that are not forked would then run our caller's program again."""
    forks = multiprocessing.get_start_method() == "fork"
    return DataLoader(images, loader.batch_size, num_workers=loader.num_workers if forks else 0)
