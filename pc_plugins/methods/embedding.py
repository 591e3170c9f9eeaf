"""The space in which classes are modelled: the leading principal components of the scores, or of the features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pc_plugins.scores.blocks import collect, evenly_spaced, spans
from pc_plugins.scores.scores import Scores

ENOUGH_SAMPLES = 20_000
"""To find the components."""
ENOUGH_SCORES = 2**26
"""Of very many classes fewer samples are read, down to a tenth."""
ROUNDING = 1e-5
"""A variance below this means that all the samples are alike, and then they all get one place."""


@dataclass(frozen=True, eq=False)
class Embedding:
    """A sample's place is `vector @ project - centre`. Its vector is its centred scores, or its unit features."""

    project: Tensor
    centre: Tensor
    reads_features: bool

    @classmethod
    def of(cls, sets: Sequence[Scores], rank: int, whitening: float) -> "Embedding":
        """From features where every set has them. `whitening` runs from 0 for none to 0.5 for unit variances.

        Subspace iteration reads the samples in a few passes and never forms their covariance. The small decompositions
        run on the CPU, since not every device has them.
        """
        first = sets[0]
        reads_features = all(scores.features is not None for scores in sets)
        width = first.features.shape[1] if reads_features and first.features is not None else first.classes
        unit = 1.0 if reads_features else first.shortlist.scale  # keeps the squares within single precision
        subsets = [_enough(scores) for scores in sets]

        tried = min(width, 2 * rank)
        image = torch.randn(width, tried, generator=torch.Generator().manual_seed(0))
        for _ in range(1 if tried == width else 2):
            basis = torch.linalg.qr(image).Q
            image, mean = _times_covariance(subsets, reads_features, unit, basis.to(first.seen.device))

        variances, directions = torch.linalg.eigh((basis.T @ image).double())
        rank = max(1, min(rank, width - 1))
        variances = variances[-rank:].float()
        if variances[-1] < ROUNDING:
            return cls(torch.zeros(width, 1), torch.zeros(1), reads_features).to(first.seen.device)
        variances = variances.clamp_min(1e-6 * float(variances[-1]))
        components = basis @ directions[:, -rank:].float() / variances**whitening
        components /= (variances ** (1 - 2 * whitening)).mean().sqrt()
        return cls(components / unit, mean @ components, reads_features).to(first.seen.device)

    def to(self, device: torch.device) -> "Embedding":
        """On another device."""
        return replace(self, project=self.project.to(device), centre=self.centre.to(device))

    def __call__(self, scores: Scores) -> Tensor:
        """The places of the samples held here."""
        places = (block @ self.project - self.centre for block in _vectors(scores, self.reads_features))
        return collect(places, scores.shard.count(scores.rows))


def _enough(scores: Scores) -> Scores:
    enough = min(ENOUGH_SAMPLES, max(ENOUGH_SAMPLES // 10, ENOUGH_SCORES // scores.classes))
    return scores if scores.rows <= enough else scores.select(evenly_spaced(scores.rows, enough))


def _vectors(scores: Scores, reads_features: bool) -> Iterator[Tensor]:
    if reads_features and scores.features is not None:
        for span in spans(*scores.features.shape):
            yield torch.nn.functional.normalize(scores.features[span])
    else:
        for block in scores.blocks():
            yield block - block.mean(1, keepdim=True)


def _times_covariance(
    sets: Sequence[Scores], reads_features: bool, unit: float, basis: Tensor
) -> tuple[Tensor, Tensor]:
    """The covariance times the basis, and the mean, on the CPU."""
    moments = torch.zeros(len(basis), basis.shape[1] + 1)
    for scores in sets:
        product = torch.zeros_like(basis)
        total = torch.zeros_like(basis[:, 0])
        for block in _vectors(scores, reads_features):
            block.div_(unit)
            product.addmm_(block.T, block @ basis)
            total += block.sum(0)
        moments += scores.shard.total(torch.cat([product, total[:, None]], 1)).cpu()
    moments /= sum(scores.rows for scores in sets)
    mean = moments[:, -1]
    return moments[:, :-1] - mean[:, None] * (mean @ basis.cpu()), mean
