"""A trained classifier, and reading one from disk."""

from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pc_plugins.files.disk import PathLike, reading
from pc_plugins.files.tensors import read_tensors
from pc_plugins.training.scaling import Scaler, unit_length


class Classifier(NamedTuple):
    """A linear classifier, together with the scaling of the features that it was trained on.

    Attributes:
        shift: What is subtracted from the raw features.
        scale: What the shifted features are divided by.
        weight: A matrix of classes x features.
        bias: One value for each class. None for ZLAP, which compares by cosine.

    Example:
        >>> classifier = pc_plugins.load_classifier("runs/cub/classifier.safetensors")
        >>> logits = classifier(features)
    """

    shift: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor | None = None

    def __call__(self, features: Tensor | ArrayLike) -> Tensor:
        """Score samples against every class.

        Args:
            features: Samples x features, unscaled, as the data folder holds them.

        Returns:
            Logits, samples x classes, on the classifier's device.
        """
        scaler = Scaler(self.shift, self.scale)
        inputs = scaler(torch.as_tensor(features).to(self.weight))
        if self.bias is None:
            inputs = unit_length(inputs)
        return nn.functional.linear(inputs, self.weight, self.bias)

    def __repr__(self) -> str:
        classes, width = self.weight.shape
        kind = "zlap" if self.bias is None else "softmax"
        return f"<Classifier {kind}: {width} features, {classes} classes>"


def load_classifier(path: PathLike) -> Classifier:
    """Read the classifier that `train` saved.

    Args:
        path: The `classifier.safetensors` in a folder of results.

    Returns:
        The classifier, on the CPU. Call it on raw features to get logits.

    Raises:
        InputError: The file cannot be read, or holds something other than a classifier.

    Example:
        >>> classifier = pc_plugins.load_classifier("runs/cub/classifier.safetensors")
        >>> predictions = classifier(features).argmax(1)
    """
    with reading(path) as path:
        tensors, _ = read_tensors(path, "classifier")
        return Classifier(**tensors)
