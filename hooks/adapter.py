"""The declaration that tells pc-plugins where a repo keeps its scores. docs/hooks.md describes every field."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor

from pc_plugins.errors import PluginError
from pc_plugins.hooks.calls import Calls, Read
from pc_plugins.scores.kinds import Kind, check_kind

if TYPE_CHECKING:
    from pc_plugins.hooks.launch import Launch

Targets = str | Sequence[str]
"""One or more callables, each named `module:function` or `module:Class.method`."""
Shim = Callable[["Launch"], bool | None]
"""Makes old code run, and returns False where it was not needed. Reports list its name and its docstring."""


@dataclass(frozen=True)
class Rewrite:
    """For scores that no one value holds: `read` computes them, and `write` makes the result that yields new ones."""

    read: Callable[[Calls], Tensor]
    write: Callable[[Calls, Tensor], Any]


@dataclass(frozen=True)
class Batches:
    """Labels that are `item` of each batch of a loader, such as `Batches("evaluator.loader", 1)`."""

    loader: str
    item: int | str


@dataclass(frozen=True, eq=False)
class Adapter:
    """Labels, `seen`, biases and counts are all in the numbering of the model's own columns.

    >>> Adapter("mine", head="net:Net.forward", evaluator="test:validate", labels="evaluator.y", seen="head.self.seen")
    """

    name: str
    _: KW_ONLY
    head: Targets
    """The callable that returns the scores, or receives them."""
    scores: str | Rewrite = "head.result"
    kind: Kind = "logits"
    seen: Read | None = None
    order: Read | None = None
    """The class of each column, or `seen-first`."""
    bias: Read | None = None
    """The repo's own calibration, where it is in the scores already."""
    later_bias: Read | None = None
    """The repo's own calibration, where the evaluator adds it afterwards."""

    evaluator: Targets = ()
    labels: Read | Batches | None = None
    accuracy: Read | None = None
    """What the evaluator found, to be checked against our own figure."""
    training: Read | None = None
    """By default: outside the evaluator, with gradients on and the module in training mode."""
    when: Read | None = None
    """Calls of the head for which this is false are left alone."""
    skip: Targets = ()
    """Inside these, everything is left alone."""
    watch: Mapping[str, Targets] = field(default_factory=dict)
    """More roles for the other fields to read from."""

    loss: str | None = None
    """The callable that ZLA acts on. By default the head, in training."""
    loss_scores: str | Rewrite | None = None
    counts: Read | None = None
    """How often the loss sees each class."""

    weights: Read | None = "head.self"
    features: Read | None = None
    retrains: bool = False
    """Whether the scripts train a new head again and again, so that no saved correction fits."""
    shims: Sequence[Shim] = ()
    configure: Callable[["Launch"], None] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", check_kind(self.kind))
        for _, target in self.targets():
            if target.count(":") != 1:
                raise PluginError(f"adapter {self.name}: write {target!r} as module:function or module:Class.method")
        for first, second in ("evaluator", "labels"), ("loss", "loss_scores"):
            if bool(getattr(self, first)) != bool(getattr(self, second)):
                raise PluginError(f"adapter {self.name}: {first} and {second} go together")
        for role, path in ("head", self.scores), ("loss", self.loss_scores):
            if isinstance(path, str) and not path.startswith(f"{role}."):
                raise PluginError(
                    f"adapter {self.name}: {path!r} must start with '{role}.result' or '{role}.<argument>'"
                )

    def targets(self) -> Iterator[tuple[str, str]]:
        """Each role and its callables, innermost first where one callable has several roles."""
        roles = {
            "head": self.head,
            "loss": self.loss or (),
            "evaluator": self.evaluator,
            "skip": self.skip,
            **self.watch,
        }
        for role, targets in roles.items():
            yield from ((role, target) for target in ([targets] if isinstance(targets, str) else targets) if target)
