"""Which of a script's passes are over its test samples, and not over training samples, validation samples or a part."""

from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto

from torch import Tensor

from pc_plugins.errors import PatchError
from pc_plugins.hooks.samples import Samples
from pc_plugins.hooks.training_samples import TrainingSamples

TRAINING = "the training samples"


class Verdict(Enum):
    """What becomes of a pass."""

    LEFT_OUT = auto()
    COUNTS = auto()
    REPLACES = auto()
    """It counts, and the earlier passes over its group turn out not to have been the test set."""


@dataclass(frozen=True)
class _Set:
    """One pass's samples of one group."""

    group: str
    counts: Counter[int]
    """Samples by class."""
    identities: frozenset[int]
    first_round: int
    round: int

    @property
    def size(self) -> int:
        return self.counts.total()

    def is_within(self, other: "_Set") -> bool:
        return len(self.identities & other.identities) > len(self.identities) / 2


class SampleSets:
    """A round is the passes of one unchanged model. A sample is known by its input to the head.

    A set that first appears in a later round replaces the one before it, as a test set follows a validation set.
    Two that first appear together are refused.
    """

    def __init__(self) -> None:
        self.training = TrainingSamples()
        self._round = 0
        self._current: dict[str, _Set] = {}
        self._replaced: set[tuple[str, int]] = set()
        """The group and the size of each set that was current before."""
        self._rivals: tuple[_Set, _Set] | None = None
        self._inputs_are_stable = False
        """Whether a set was known again in a later round. An encoder that is trained before the head prevents that."""
        self._test_inputs_vary = False
        self._weights_are_known = False
        self._left_out: Counter[str] = Counter()
        self._has_changed = False

    def start_training_step(self) -> None:
        """Passes before any training are forgotten if they were ambiguous, since later ones can be told apart."""
        if self.training.is_running:
            return
        if self._rivals and not self.training.has_run:
            self._rivals = None
            self._current.clear()
            self._replaced.clear()
        self.end_round()
        self.training.start()

    def note_new_weights(self) -> None:
        """Never called where the adapter names no weights, so a round may then hold several checkpoints."""
        self._weights_are_known = True
        self.end_round()

    def judge(self, samples: Samples, seen: Tensor) -> Verdict:
        """A pass over both groups is left out if either group's samples are."""
        assert samples.labels is not None and samples.identities is not None
        self.training.stop()
        of_seen = seen[samples.labels]
        sets = []
        for group, members in ("seen", of_seen), ("unseen", ~of_seen):
            if members.any():
                counts = Counter(samples.labels[members].tolist())
                identities = frozenset(samples.identities[members].tolist())
                sets.append(_Set(group, counts, identities, self._round, self._round))

        for found in sets:
            reason = self._reason_to_leave_out(found)
            if reason:
                self._left_out[reason] += 1
                return Verdict.LEFT_OUT
        replaced = [self._make_current(found) for found in sets]
        return Verdict.REPLACES if any(replaced) else Verdict.COUNTS

    def end_round(self) -> None:
        """Call this when the model has changed, and at the end. Refuses a round whose test set is not known."""
        self._round += 1
        if self._rivals:
            first, second = self._rivals
            raise PatchError(
                f"the script evaluates two sets of {first.group} samples, of sizes {first.size} and {second.size}, and "
                "which is the test set is not known: leave the other out with the adapter's `when` or `skip`"
            )

    def notes(self) -> list[str]:
        """For the report."""
        notes = [f"Left out: {count} of the evaluator's passes, over {what}." for what, count in self._left_out.items()]
        if self._has_changed:
            notes.append("The script evaluated several sets of samples. The one that came last is compared.")
        if "seen" in self._current and self._has_training_size(self._current["seen"]):
            notes.append("The seen samples are about as many as one epoch trains on: check that they are the test set.")
        return notes

    def _reason_to_leave_out(self, found: _Set) -> str | None:
        current = self._current.get(found.group)
        if found.group == "seen" and self.training.includes(found.identities):
            return TRAINING
        if not current or found.size == current.size:
            return None
        if self._has_training_size(found):
            return TRAINING
        is_same_model = self._weights_are_known and current.round == found.round
        can_tell = (self._inputs_are_stable or self.training.are_stable or is_same_model) and not self._test_inputs_vary
        if found.counts <= current.counts and found.is_within(current):
            return "only a part of the test samples"
        if found.counts <= current.counts and not can_tell:
            return "what may be only a part of the test samples"
        return "samples that a later set replaced" if (found.group, found.size) in self._replaced else None

    def _make_current(self, found: _Set) -> bool:
        """Returns whether that replaced another set."""
        current = self._current.setdefault(found.group, found)
        if found.size == current.size:
            is_known = found.is_within(current)
            self._inputs_are_stable |= is_known and current.round < found.round
            self._test_inputs_vary |= not is_known and self.training.are_stable
            if not is_known and current.round == found.round and self._weights_are_known:
                self._rivals = current, found
            self._current[found.group] = replace(found, first_round=current.first_round)
            return False

        self._current[found.group] = found
        self._replaced.add((current.group, current.size))
        if not current.is_within(found) and not self._has_training_size(current):
            self._has_changed = True
            may_be_training = found.group == "seen" and self.training.could_be_epochs_of(found.size)
            if current.first_round == found.round or may_be_training:
                self._rivals = current, found
        return True

    def _has_training_size(self, found: _Set) -> bool:
        return found.group == "seen" and self.training.was_one_epoch_of(found.size)
