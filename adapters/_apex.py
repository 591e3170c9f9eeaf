"""What PSVMA uses of `apex.amp`. At float32 that has nothing to do."""

from contextlib import AbstractContextManager, nullcontext

from pc_plugins import InputError


def initialize(model: object, optimizer: object, opt_level: str) -> tuple[object, object]:
    """The model and the optimiser, unchanged."""
    if opt_level != "O0":
        raise InputError("DTYPE float16 needs NVIDIA's apex: install it, or use float32")
    return model, optimizer


def scale_loss(loss: object, optimizer: object) -> AbstractContextManager[object]:
    """The loss, unchanged."""
    return nullcontext(loss)
