"""`DTYPE=bfloat16`, which PSVMA lacks. Its own mixed precision needs apex and a GPU."""

from collections.abc import Callable
from typing import Any

import torch

from pc_plugins import InputError, Launch

from ._psvma_weights import NET, VIT

DTYPES = ("float32", "float16", "bfloat16")


def set_precision(launch: Launch, dtype: str) -> None:
    """Under bfloat16 the transformer blocks run in autocast. The weights, the scores and the losses stay float32."""
    if dtype not in DTYPES:
        raise InputError(f"DTYPE is {dtype}, which PSVMA would take for float32: choose from {', '.join(DTYPES)}")
    if dtype != "bfloat16":
        return
    device = torch.device(launch.device).type

    def forward(original: Callable[..., Any], *args: object, **kwargs: object) -> object:
        with torch.autocast(device, torch.bfloat16):
            result = original(*args, **kwargs)
        if isinstance(result, tuple):
            return tuple(tensor.float() for tensor in result)
        return result.float()

    for module in VIT, NET:
        launch.sites.wrap(f"{module}:Block.forward", forward)
    launch.notes.append("The transformer blocks ran in bfloat16.")
