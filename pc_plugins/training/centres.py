"""Where in feature space a class lies, to judge by its attributes."""

import torch
from torch import Tensor, nn


def regressed_centres(features: Tensor, labels: Tensor, attributes: Tensor) -> Tensor:
    """Predict every class's centre, by ridge regression from the attributes of the classes that have samples."""
    counts = labels.bincount(minlength=len(attributes))
    seen = counts > 0
    members = nn.functional.one_hot(labels, len(attributes)).T[seen]
    sums = members.to(features) @ features
    centred_attributes = attributes - attributes[seen].mean(0)

    # The regression needs float64, which Apple's GPUs lack.
    centres = sums.cpu().double() / counts[seen, None].cpu()
    inputs = centred_attributes.cpu().double()
    predicted = _ridge(inputs[seen.cpu()], centres, queries=inputs)
    return predicted.float().to(features.device)


def _ridge(inputs: Tensor, targets: Tensor, queries: Tensor) -> Tensor:
    """Fit on centred inputs and predict at the queries. Leaving one input out chooses the penalty."""
    mean = targets.mean(0)
    centred = targets - mean
    u, s, vt = torch.linalg.svd(inputs, full_matrices=False)
    projected = u.T @ centred

    def left_out_error(penalty: Tensor) -> float:
        shrunk = u * (s**2 / (s**2 + penalty))
        residuals = centred - shrunk @ projected
        leverage = (shrunk * u).sum(1, keepdim=True) + 1 / len(targets)
        left_out_residuals = residuals / (1 - leverage).clamp_min(1e-9)
        return float(left_out_residuals.square().mean())

    penalties = s.square().mean().clamp_min(1e-12) * torch.logspace(-3, 2, 16).to(s)
    penalty = min(penalties, key=left_out_error)
    coordinates = (queries @ vt.T) * (s / (s**2 + penalty))
    return mean + coordinates @ projected
