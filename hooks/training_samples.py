"""Knowing a script's training samples again when it evaluates them."""

from torch import Tensor

from pc_plugins.scores.blocks import checksums

REMEMBERED = 2**17
"""How many samples of training are remembered, from its start. Later training costs nothing."""
ENOUGH = 8
"""Fewer samples in common than this may be duplicates."""


class TrainingSamples:
    """They are known by their input to the head. Where that varies, as with augmentation, only by their number."""

    def __init__(self) -> None:
        self.is_running = False
        self.has_run = False
        self._sketches: list[Tensor] = []
        self._count = 0
        self._identities: set[int] = set()
        self._stretches: set[int] = set()
        """How many samples were trained on between two passes of the evaluator."""
        self._batch_size = 0

    @property
    def has_room(self) -> bool:
        """Whether to call `remember`."""
        return self._count < REMEMBERED

    @property
    def are_stable(self) -> bool:
        """Whether the same inputs came again in a later epoch."""
        return len(self._identities) < 0.75 * self._count

    def start(self) -> None:
        """Call this at the first training step after a pass."""
        self.is_running = True
        self.has_run = True

    def remember(self, sketch: Tensor | None) -> None:
        """Keep a training batch's inputs, if they are known."""
        if sketch is not None:
            self._sketches.append(sketch)
            self._count += len(sketch)

    def stop(self) -> None:
        """Call this at a pass of the evaluator, before asking about it."""
        self.is_running = False
        if not self._sketches:
            return
        sizes = [len(sketch) for sketch in self._sketches]
        self._identities.update(checksums(self._sketches).tolist())
        self._batch_size = max(sizes)
        if self.has_room:
            self._stretches.add(sum(sizes))
        self._sketches.clear()

    def includes(self, identities: frozenset[int]) -> bool:
        """Whether a good part of these samples was trained on."""
        shared = len(identities & self._identities)
        return shared >= max(ENOUGH, 0.2 * min(len(self._identities), len(identities)))

    def was_one_epoch_of(self, size: int) -> bool:
        """Whether a stretch of training on varying inputs had this size, perhaps without its last batch."""
        return not self.are_stable and not self._stretches.isdisjoint([size, size - size % (self._batch_size or 1)])

    def could_be_epochs_of(self, size: int) -> bool:
        """Whether every stretch of training on varying inputs had a multiple of this size."""
        return not self.are_stable and bool(self._stretches) and all(count % size == 0 for count in self._stretches)
