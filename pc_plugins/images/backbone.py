"""A timm backbone over a list of images, in chunks that survive an interruption."""

import os
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch.utils.data import DataLoader, Dataset

from pc_plugins.errors import InputError
from pc_plugins.files.disk import writing
from pc_plugins.images.collection import open_image
from pc_plugins.machine import progress

MAP_INPUT = 448
MAP_SHAPE = (2048, 14, 14)
"""Feature maps have this shape, and come from images of `MAP_INPUT` pixels a side."""
CHUNK = 256
"""The outputs of this many images go into one file."""


class _Images(Dataset[torch.Tensor]):
    def __init__(self, files: Sequence[Path], transform: Callable[[Image.Image], torch.Tensor]) -> None:
        self.files = files
        self.transform = transform

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(open_image(self.files[index]))


class Backbone:
    """A pretrained timm model without its classifier, set up for fast inference."""

    def __init__(self, name: str, device: str, float32: bool) -> None:
        try:
            # timm has no type for the interface that its models share.
            self.model: Any = timm.create_model(name, pretrained=True, num_classes=0).eval()
        except (RuntimeError, OSError, ValueError) as error:
            raise InputError(f"timm cannot load the backbone {name}: {str(error).splitlines()[0]}") from error
        self.config = timm.data.resolve_model_data_config(self.model)
        self.device = torch.device(device)
        self.on_gpu = self.device.type == "cuda"
        if isinstance(self.model, timm.models.ResNet):
            _fold_batch_norms(self.model)
        self.model.to(self.device).to(memory_format=torch.channels_last)
        self.half_dtype = torch.float16 if self.on_gpu else torch.bfloat16
        self.use_half = not float32 and (self.on_gpu or _cpu_has_bfloat16())
        self.mean = 255 * torch.tensor(self.config["mean"], device=device)[:, None, None]
        self.std = 255 * torch.tensor(self.config["std"], device=device)[:, None, None]

    def __call__(self, pixels: torch.Tensor, maps: bool) -> torch.Tensor:
        """Pooled features, or feature maps. Images travel as bytes, and are normalised on the device."""
        on_device = pixels.to(self.device, non_blocking=True)
        normalised = (on_device - self.mean) / self.std
        inputs = normalised.contiguous(memory_format=torch.channels_last)
        forward = self.model.forward_features if maps else self.model
        with torch.inference_mode(), torch.autocast(self.device.type, self.half_dtype, enabled=self.use_half):
            outputs = forward(inputs).float()
        if self.use_half and not outputs.isfinite().all():
            self.use_half = False
            return self(pixels, maps)
        return outputs

    def check_maps(self) -> None:
        """Refuse a backbone whose feature maps do not have `MAP_SHAPE`."""
        blank = torch.zeros(1, 3, MAP_INPUT, MAP_INPUT)
        if self.model.num_features != MAP_SHAPE[0] or self(blank, maps=True).shape[1:] != MAP_SHAPE:
            raise InputError(
                "--maps needs a backbone that gives 2048 x 14 x 14 maps, such as a ResNet-50 or ResNet-101"
            )

    def extract(self, files: Sequence[Path], folder: Path, batch_size: int, maps: bool = False) -> list[Path]:
        """The .npy chunks that hold the outputs. Those in `folder` already are not computed again."""
        what = "maps" if maps else "features"
        chunks = {folder / f"{what}-{part[0]}.npy": part for part in _parts(range(len(files)), CHUNK)}
        batches: list[list[int]] = []
        chunk_ending_at: dict[int, Path] = {}
        for path, samples in chunks.items():
            if not path.exists():
                batches += _parts(samples, batch_size)
                chunk_ending_at[len(batches)] = path

        loader = self._loader(files, batches, maps)
        outputs = []
        for done, pixels in enumerate(progress(loader, len(batches), f"{what}, in batches"), 1):
            outputs.append(self(pixels, maps))
            if done in chunk_ending_at:
                with writing(chunk_ending_at[done]) as temporary:
                    np.save(temporary, torch.cat(outputs).cpu().numpy())
                outputs.clear()
        return list(chunks)

    def _loader(self, files: Sequence[Path], batches: list[list[int]], maps: bool) -> DataLoader[torch.Tensor]:
        config = self.config
        if maps:
            config = config | {"input_size": (3, MAP_INPUT, MAP_INPUT), "crop_pct": 1.0}
        images = _Images(files, timm.data.create_transform(**config, normalize=False))
        cores = os.cpu_count() or 1
        spare_cores = cores if self.on_gpu else cores // 4
        workers = min(spare_cores, 12, len(batches) // 4)
        return DataLoader(images, batch_sampler=batches, num_workers=workers, pin_memory=self.on_gpu)


def _parts(indices: Sequence[int], size: int) -> list[list[int]]:
    """Cut the indices into consecutive parts of `size`. The last may be shorter."""
    return [list(indices[start : start + size]) for start in range(0, len(indices), size)]


def _cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001 - torch 2.9 has no public equivalent


def _fold_batch_norms(model: torch.nn.Module) -> None:
    """In a ResNet, each batch norm directly follows the convolution that is registered before it."""
    for block in list(model.modules()):
        children = list(block.named_children())
        for (first_name, first), (second_name, second) in pairwise(children):
            if type(first) is torch.nn.Conv2d and type(second) is torch.nn.BatchNorm2d:
                setattr(block, first_name, fuse_conv_bn_eval(first, second))
                setattr(block, second_name, torch.nn.Identity())
