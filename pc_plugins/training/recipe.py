"""The settings of `train`."""

from dataclasses import dataclass, fields
from typing import Any

from pc_plugins.errors import InputError, lookup
from pc_plugins.methods.zla import ZLA

_CHOICES = {"generator": ("centers", "wgan", "vae"), "classifier": ("zlap", "softmax")}
_COUNTS = ("generated", "hidden", "most_noise", "generator_epochs", "generator_batch", "epochs", "batch")

PRESETS: dict[str, dict[str, str | float | None]] = {
    "default": {},
    # For another program's generated samples. benchmarks/zlap_constants.py chooses these on validation.
    "upstream": {"common": 0.5, "rate": 5e-4},
    "paper": {
        "generator": "wgan",
        "generated": 10,
        "centred": False,
        "hidden": 4096,
        "most_noise": None,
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
    """How `train` generates samples of the unseen classes, and trains a classifier on them.

    Attributes:
        generator: `centers`, a ridge regression from attributes to class centres, or the networks `wgan` or `vae`.
        classifier: `zlap`, which makes a prototype from each class's attributes, or a plain `softmax`.
        zla: Whether the classifier's loss has the zero-shot logit adjustment.
        sigma: ZLA's ratio p0(seen) / p0(unseen). None has it chosen on a class-disjoint split of the training classes.
        generated: Samples per unseen class: by default 10 copies of a centre, or 100 draws from `wgan` or `vae`.
        seed: Decides every random draw.
        centred: Centre features and attributes, and let `wgan` and `vae` start from regressed centres. Otherwise
            the features are min-max scaled, and the attributes stay as they are.
        common: The size of a direction that all centred features share, which a prototype can use as a bias. Without
            it, σ can raise a prototype's scores only by bending it towards the quirks of its few generated samples.
        hidden: The width of the hidden layers of `wgan` and `vae`.
        generator_epochs: The epochs of `wgan` or `vae`.
        generator_rate: Their learning rate.
        generator_batch: Their batch size.
        epochs: The classifier's epochs.
        rate: Its learning rate, which is halved after half the epochs.
        beta1: The decay of the first moment in its Adam optimiser.
        weight_decay: Its weight decay.
        batch: Its largest batch size. A small data set gets smaller batches.
        most_noise: The noise of `wgan` and `vae` is as wide as the attributes, but at most this. None sets no limit.

    Raises:
        InputError: A name is unknown, a count is below 1, or σ is not positive or is given without ZLA.

    Example:
        >>> pc_plugins.Recipe(generator="vae", sigma=30)
        Recipe(generator='vae', sigma=30)
    """

    generator: str = "centers"
    classifier: str = "zlap"
    zla: bool = True
    sigma: float | None = None
    generated: int | None = None
    seed: int = 0
    centred: bool = True
    common: float = 0.6

    hidden: int = 1024
    generator_epochs: int = 20
    generator_rate: float = 1e-3
    generator_batch: int = 256

    epochs: int = 12
    rate: float = 2e-3
    beta1: float = 0.9
    weight_decay: float = 0.0
    batch: int = 512

    most_noise: int | None = 312

    def __post_init__(self) -> None:
        for name, known in _CHOICES.items():
            lookup(name, dict.fromkeys(known), getattr(self, name))
        for name in _COUNTS:
            count = getattr(self, name)
            if count is not None and count < 1:
                raise InputError(f"{name} must be at least 1, not {count}")
        if self.sigma is not None:
            ZLA(sigma=self.sigma)  # refuses a σ that is out of range
            if not self.zla:
                raise InputError("σ has no effect without ZLA: leave one of the two options out")

    def __repr__(self) -> str:
        changed = []
        for field in fields(self):
            value = getattr(self, field.name)
            if value != field.default:
                changed.append(f"{field.name}={value!r}")
        return f"Recipe({', '.join(changed)})"

    @property
    def chooses_sigma(self) -> bool:
        """Whether σ is left to be chosen by validation."""
        return self.zla and self.sigma is None

    @classmethod
    def preset(cls, name: str, **changes: str | float | None) -> "Recipe":
        """Start from a named set of settings.

        Args:
            name: `default`; `upstream`, which `run --zlap` uses on another program's generated samples; or `paper`
                for the settings of the ZLA authors' code. Unlike that code, `train` still chooses σ on validation
                and keeps the last epoch. docs/training.md lists every difference.
            **changes: Attributes to set otherwise. Those that are None are ignored.

        Returns:
            The preset with the changes.

        Raises:
            InputError: There is no such preset, or a change is invalid.

        Example:
            >>> recipe = pc_plugins.Recipe.preset("paper", generator_epochs=100)
        """
        given = {key: value for key, value in changes.items() if value is not None}
        settings: dict[str, Any] = lookup("preset", PRESETS, name) | given
        return cls(**settings)
