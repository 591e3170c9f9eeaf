"""The settings of `train`."""

from dataclasses import dataclass
from typing import Any

from pc_plugins.errors import InputError
from pc_plugins.methods.zla import ZLA

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "generator": "wgan",
        "generated": 10,
        "centred": False,
        "hidden": 4096,
        "generator_epochs": 2000,
        "generator_rate": 1e-4,
        "generator_batch": 512,
        "epochs": 60,
        "rate": 1e-4,
        "beta1": 0.5,
        "weight_decay": 1e-4,
    },
}


@dataclass(frozen=True)
class Recipe:
    generator: str = "centers"
    classifier: str = "zlap"
    zla: bool = True
    sigma: float | None = None
    """None has it chosen on a class-disjoint split of the training classes."""
    generated: int | None = None
    """Rows per unseen class: by default 10 copies of a centre, or 100 draws from wgan or vae."""
    seed: int = 0
    centred: bool = True
    """Centre features and attributes, and let wgan and vae start from regressed centres. Otherwise min-max scale."""

    common: float = 0.6
    """The size of a direction that all centred features share, which a prototype can use as a bias.

    Without it, σ can raise a prototype's scores only by bending it towards the quirks of its few generated rows.
    """

    hidden: int = 1024
    generator_epochs: int = 20
    generator_rate: float = 1e-3
    generator_batch: int = 256

    epochs: int = 12
    rate: float = 2e-3
    """Halved after half the epochs."""
    beta1: float = 0.9
    weight_decay: float = 0.0
    batch: int = 512

    def __post_init__(self) -> None:
        for name, known in ("generator", ("centers", "wgan", "vae")), ("classifier", ("zlap", "softmax")):
            if getattr(self, name) not in known:
                raise InputError(f"there is no {name} {getattr(self, name)!r}: choose from {', '.join(known)}")
        for name in "generated", "hidden", "generator_epochs", "generator_batch", "epochs", "batch":
            if getattr(self, name) is not None and getattr(self, name) < 1:
                raise InputError(f"{name} must be at least 1, not {getattr(self, name)}")
        if self.sigma is not None:
            ZLA(sigma=self.sigma)
            if not self.zla:
                raise InputError("σ has no effect without ZLA: leave one of the two options out")

    @property
    def chooses_sigma(self) -> bool:
        return self.zla and self.sigma is None

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "Recipe":
        """`default`, or `paper` for the settings of the ZLA authors' code. Changes that are None are ignored."""
        if name not in PRESETS:
            raise InputError(f"there is no preset {name!r}: choose from {', '.join(PRESETS)}")
        return cls(**PRESETS[name] | {key: value for key, value in changes.items() if value is not None})
