"""Which of a script's passes are over its test samples, and not over its training samples or a part of a set."""

from collections import Counter
from dataclasses import dataclass

from torch import Tensor

from pc_plugins.errors import PatchError
from pc_plugins.hooks.samples import Samples
from pc_plugins.scores.blocks import checksums

TRAINING_BATCHES = 8
"""How many are remembered of each round, to know the training samples again."""
ENOUGH = 8
"""Fewer samples in common than this may be duplicates."""
GROUPS = {(True, False): "seen", (False, True): "unseen", (True, True): "both"}


@dataclass(frozen=True)
class _Set:
    group: str
    counts: Counter[int]
    """Samples by class."""
    identities: frozenset[int]
    round: int

    def is_within(self, other: "_Set") -> bool:
        return len(self.identities & other.identities) >= 0.9 * len(self.identities)


class SampleSets:
    """A round is the passes between two stretches of training. A sample is known by its input to the head."""

    def __init__(self) -> None:
        self._round = 0
        self._in_round: list[_Set] = []
        self._latest: dict[str, _Set] = {}
        self._training: list[Tensor] = []
        self._is_training = False
        self._inputs_are_stable = False
        """Whether a set was known again after training. An encoder that is trained before the head prevents that."""
        self._left_out: Counter[str] = Counter()
        self._has_changed = False

    def start_training_step(self) -> bool:
        """Returns whether this batch is to be given to `remember`."""
        if not self._is_training:
            self.end_round()
            self._is_training = True
            self._training.clear()
        return len(self._training) < TRAINING_BATCHES

    def remember(self, sketch: Tensor | None) -> None:
        """Keep a training batch's inputs, if they are known."""
        if sketch is not None:
            self._training.append(sketch)

    def admits(self, samples: Samples, seen: Tensor) -> bool:
        """Whether a pass counts towards an evaluation."""
        assert samples.labels is not None and samples.identities is not None
        self._is_training = False
        of_seen = seen[samples.labels]
        group = GROUPS[bool(of_seen.any()), not of_seen.all()]
        found = _Set(group, Counter(samples.labels.tolist()), frozenset(samples.identities.tolist()), self._round)
        if group == "seen" and self._was_trained_on(found):
            self._left_out["the training samples"] += 1
            return False
        earlier = self._latest.get(group)
        if earlier and self._is_part(found, earlier):
            self._left_out["only a part of the test samples"] += 1
            return False

        if earlier and earlier.round < found.round and earlier.is_within(found):
            self._inputs_are_stable = True
        if earlier and earlier.counts != found.counts and not earlier.is_within(found):
            self._has_changed = True
        self._in_round = [known for known in self._in_round if not known.is_within(found)]
        self._in_round.append(found)
        self._latest[group] = found
        return True

    def end_round(self) -> None:
        """Refuse a round in which the passes over the two groups cannot be paired."""
        sizes: dict[str, list[int]] = {group: [] for group in GROUPS.values()}
        for known in self._in_round:
            sizes[known.group].append(known.counts.total())
        self._in_round = []
        self._round += 1
        if sizes["seen"] and sizes["unseen"] and len(sizes["seen"]) != len(sizes["unseen"]):
            raise PatchError(
                f"the script evaluates different sets of samples, of sizes {sizes['seen']} for the seen classes and "
                f"{sizes['unseen']} for the unseen ones, and which are the test set is not known: leave the others out "
                "with the adapter's `when` or `skip`"
            )

    def notes(self) -> list[str]:
        """For the report."""
        notes = [f"Left out: {count} of the evaluator's passes, over {what}." for what, count in self._left_out.items()]
        if self._has_changed:
            notes.append("The script evaluated several different sets of samples. The last is compared.")
        return notes

    def _was_trained_on(self, found: _Set) -> bool:
        trained = set(checksums(self._training).tolist())
        shared = len(trained & found.identities)
        return shared >= max(ENOUGH, 0.2 * min(len(trained), len(found.identities)))

    def _is_part(self, found: _Set, whole: _Set) -> bool:
        """By the samples themselves where they can be known again, and otherwise by their numbers."""
        if found.counts - whole.counts or found.counts == whole.counts:
            return False
        can_tell = self._inputs_are_stable or whole.round == found.round
        return found.is_within(whole) or not can_tell
