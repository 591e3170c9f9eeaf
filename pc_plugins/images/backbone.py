"""A timm backbone over a list of pictures, in chunks that survive an interruption."""

import os
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch.utils.data import DataLoader, Dataset

from pc_plugins.errors import InputError
from pc_plugins.files.disk import writing
from pc_plugins.images.collection import open_picture
from pc_plugins.machine import progress

MAP_INPUT, MAP_SHAPE = 448, (2048, 14, 14)
"""What TransZero is built for."""
CHUNK = 256


class _Pictures(Dataset[torch.Tensor]):
    def __init__(self, files: Sequence[Path], transform: Callable[[Any], torch.Tensor]) -> None:
        self.files, self.transform = files, transform

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(open_picture(self.files[index]))


class Backbone:
    def __init__(self, name: str, device: str, float32: bool) -> None:
        try:
            self.model: Any = timm.create_model(name, pretrained=True, num_classes=0).eval()
        except (RuntimeError, OSError, ValueError) as error:
            raise InputError(f"timm cannot load the backbone {name}: {str(error).splitlines()[0]}") from error
        self.config, self.device = timm.data.resolve_model_data_config(self.model), torch.device(device)
        if isinstance(self.model, timm.models.ResNet):
            _fold_batch_norms(self.model)
        self.model.to(self.device).to(memory_format=torch.channels_last)
        self.half = torch.float16 if self.device.type == "cuda" else torch.bfloat16
        self.use_half = not float32 and (self.device.type == "cuda" or torch.cpu._is_avx512_bf16_supported())
        self.mean, self.std = (
            255 * torch.tensor(self.config[key], device=device)[:, None, None] for key in ("mean", "std")
        )

    def __call__(self, pixels: torch.Tensor, maps: bool) -> torch.Tensor:
        """Pictures travel as bytes, and are normalised on the device."""
        inputs = ((pixels.to(self.device, non_blocking=True) - self.mean) / self.std).contiguous(
            memory_format=torch.channels_last
        )
        with torch.inference_mode(), torch.autocast(self.device.type, self.half, enabled=self.use_half):
            outputs = (self.model.forward_features if maps else self.model)(inputs).float()
        if self.use_half and not outputs.isfinite().all():
            self.use_half = False
            return self(pixels, maps)
        return outputs

    def check_maps(self) -> None:
        if (
            self.model.num_features != MAP_SHAPE[0]
            or self(torch.zeros(1, 3, MAP_INPUT, MAP_INPUT), True).shape[1:] != MAP_SHAPE
        ):
            raise InputError(
                "--maps needs a backbone that gives 2048 x 14 x 14 maps, such as a ResNet-50 or ResNet-101"
            )

    def extract(self, files: Sequence[Path], folder: Path, batch_size: int, maps: bool = False) -> list[Path]:
        """The .npy chunks that hold the outputs. Those in `folder` already are not computed again."""
        what = "maps" if maps else "features"
        chunks = {
            folder / f"{what}-{start}.npy": range(start, min(start + CHUNK, len(files)))
            for start in range(0, len(files), CHUNK)
        }
        todo = {
            path: [list(rows[i : i + batch_size]) for i in range(0, len(rows), batch_size)]
            for path, rows in chunks.items()
            if not path.exists()
        }
        config = self.config | ({"input_size": (3, MAP_INPUT, MAP_INPUT), "crop_pct": 1.0} if maps else {})
        pictures = _Pictures(files, timm.data.create_transform(**config, normalize=False))
        batches = [batch for chunk in todo.values() for batch in chunk]
        on_gpu = self.device.type == "cuda"
        workers = min((os.cpu_count() or 1) // (1 if on_gpu else 4), 12, len(batches) // 4)
        loader = progress(
            DataLoader(pictures, batch_sampler=batches, num_workers=workers, pin_memory=on_gpu),
            len(batches),
            f"{what}, in batches",
        )
        for path, chunk in todo.items():
            values = torch.cat([self(next(loader), maps) for _ in chunk])
            with writing(path) as temporary:
                np.save(temporary, values.cpu().numpy())
        next(loader, None)
        return list(chunks)


def _fold_batch_norms(model: torch.nn.Module) -> None:
    """In a ResNet, each batch norm directly follows the convolution that is registered before it."""
    for block in list(model.modules()):
        for (name, first), (following, second) in pairwise(list(block.named_children())):
            if type(first) is torch.nn.Conv2d and type(second) is torch.nn.BatchNorm2d:
                setattr(block, name, fuse_conv_bn_eval(first, second))
                setattr(block, following, torch.nn.Identity())
