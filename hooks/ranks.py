"""Whether a patch acted on any rank.

The ranks talk through the process group's store and never through a collective, since a patch may be on some only.
"""

import time
from collections import Counter
from contextlib import suppress

import torch.distributed as dist

from pc_plugins.scores.shard import world

PATIENCE = 30.0
"""How many seconds a rank waits for others that have not made the same patch."""
_patches_made: Counter[str] = Counter()


class Ballot:
    """The n-th patch of one description is taken to be the same patch on every rank."""

    def __init__(self, description: str) -> None:
        _patches_made[description] += 1
        self._key = f"pc_plugins/{description}/{_patches_made[description]}"
        self._ranks = world()[1]
        self._store = dist.group.WORLD.get_group_store() if self._ranks > 1 and dist.group.WORLD else None
        self._add("entered", 1)

    def cast(self, acted: bool) -> None:
        """Say, once, how this rank's patch ended. It does not wait."""
        with suppress(dist.DistError):  # the rank that held the store has ended
            self._add("acted", int(acted))
            self._add("left", 1)

    def any_acted(self) -> bool:
        """Wait until one rank has acted, or all that made the patch have left it."""
        if self._store is None:
            return False
        deadline = time.monotonic() + PATIENCE
        with suppress(dist.DistError):
            while True:
                left = self._add("left", 0)
                if self._add("acted", 0):
                    break
                if left == self._ranks or (left == self._add("entered", 0) and time.monotonic() > deadline):
                    return False
                time.sleep(0.05)
        return True

    def _add(self, counter: str, amount: int) -> int:
        return 0 if self._store is None else self._store.add(f"{self._key}/{counter}", amount)
