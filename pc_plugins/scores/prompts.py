"""The prompts behind the columns of a vision-language model, each known by a digest of its tokens."""

import hashlib
import sys
from collections.abc import Iterable, Sequence

import torch

from pc_plugins.errors import some
from pc_plugins.scores.classes import Array

Prompts = tuple[str, ...]


def digests(tokens: Iterable[Array]) -> Prompts:
    """One for each prompt's token ids. They are interned, since every captured batch keeps its own."""
    texts = [str(torch.as_tensor(ids).tolist()) for ids in tokens]
    return tuple(sys.intern(hashlib.blake2b(text.encode(), digest_size=8).hexdigest()) for text in texts)


def difference(first: Prompts | None, second: Prompts | None, names: Sequence[str] | None = None) -> str | None:
    """How the second prompts differ from the first. None if they do not, or if either are not known."""
    if first is None or second is None or first == second:
        return None
    if len(first) != len(second):
        return f"there are {len(second)} prompts in place of {len(first)}"
    columns = [column for column in range(len(first)) if first[column] != second[column]]
    listed = some((f"{column} ({names[column]})" if names else column for column in columns), 3)
    if sorted(first) == sorted(second):
        return f"the prompts are in another order, in column {listed}"
    return f"the prompts have another text, or other padding that the model reads, in column {listed}"
