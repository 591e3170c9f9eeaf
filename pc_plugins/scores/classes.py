"""Class ids and the mask of seen classes, checked."""

from collections.abc import Iterable, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pc_plugins.errors import InputError, some

Array = Tensor | ArrayLike
"""Whatever `torch.as_tensor` takes."""
Classes = Array | Iterable[int]
"""Some of the classes, as a mask or as 0-based ids."""


def seen_mask(seen: Classes, classes: int) -> Tensor:
    """`seen` as a mask, from a mask or from the 0-based ids of the seen classes."""
    is_plain_iterable = isinstance(seen, Iterable) and not hasattr(seen, "shape")
    given = torch.as_tensor(list(seen) if is_plain_iterable else seen).flatten()  # type: ignore[arg-type]
    if not is_mask(given, classes):
        mask = torch.zeros(classes, dtype=torch.bool, device=given.device)
        mask[check_columns(given, classes, "seen class")] = True
    elif len(given) == classes:
        mask = given.bool()
    else:
        raise InputError(f"seen has {len(given)} entries, but the scores have {classes} classes")
    if mask.all() or not mask.any():
        missing = "unseen" if mask.all() else "seen"
        raise InputError(f"there is no {missing} class: seen must mark some classes, not all")
    return mask


def agreed(claims: dict[str, Tensor], names: Sequence[str]) -> Tensor:
    """The mask of seen classes that all sources give."""
    (first, seen), *others = claims.items()
    for other, mask in others:
        for disputed, trained, untrained in (seen & ~mask, first, other), (mask & ~seen, other, first):
            if disputed.any():
                listed = some(names[column] for column in disputed.nonzero()[:, 0].tolist())
                raise InputError(
                    f"the classes {listed} have training samples according to {trained}, but are unseen according "
                    f"to {untrained}"
                )
    return seen


def is_mask(given: Tensor, classes: int) -> bool:
    """Whether a vector marks classes, as opposed to listing their ids."""
    if given.dtype == torch.bool:
        return True
    return len(given) >= min(classes, 3) and bool(((given == 0) | (given == 1)).all())


def check_columns(ids: Tensor, classes: int, what: str, base: int = 0) -> Tensor:
    """The columns that the ids stand for, where `base` is the id of the first."""
    columns = ids.long() - base
    bad = (columns < 0) | (columns >= classes)
    if ids.is_floating_point():
        bad |= columns + base != ids
    if bad.any():
        first = ids[int(bad.nonzero()[0])].item()
        raise InputError(
            f"{what} {first:g} is out of range: expected whole numbers from {base} to {classes - 1 + base}"
        )
    return columns


def rank_in_class(labels: Tensor) -> Tensor:
    """For each sample, how many of its class come before it."""
    counts = labels.bincount()
    return labels.argsort(stable=True).argsort() - (counts.cumsum(0) - counts)[labels]


def evenly_by_class(labels: Tensor, seen: Tensor, at_most: int) -> Tensor:
    """The positions of about `at_most` samples, spread evenly over and within the seen classes. It draws nothing."""
    quota = max(2, at_most // int(seen.sum()))
    counts = labels.bincount(minlength=len(seen))
    is_chosen = rank_in_class(labels) * quota % counts[labels] < quota
    return (is_chosen & seen[labels]).nonzero()[:, 0]
