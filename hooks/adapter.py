"""The declaration that tells pc-plugins where a repo keeps its scores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from torch import Tensor

from pc_plugins.errors import PluginError
from pc_plugins.hooks.calls import Calls, Read
from pc_plugins.hooks.launch import Launch, Shim
from pc_plugins.scores.kinds import Kind, check_kind
from pc_plugins.scores.scores import Metric

Targets = str | Sequence[str]
"""One or more callables, each named `module:function` or `module:Class.method`."""


@dataclass(frozen=True, repr=False)
class Rewrite:
    """Where scores are that no one value holds.

    Attributes:
        read: Computes the scores from the calls.
        write: Takes the calls and new scores, and returns the result from which the repo gets those scores.

    Example:
        >>> mean_of_two_heads = Rewrite(lambda at: sum(at.head.result) / 2, lambda at, z: (z, z))
    """

    read: Callable[[Calls], Tensor]
    write: Callable[[Calls, Tensor], object]

    def __repr__(self) -> str:
        return "<Rewrite>"

    @classmethod
    def mix(cls, weights: Mapping[str, float]) -> "Rewrite":
        """Declare scores that the repo makes outside the model, as a weighted sum of parts of the head's result.

        Args:
            weights: The weight of each part, by its path.

        Returns:
            The rewrite, which puts new scores in the place of every part.

        Example:
            >>> Rewrite.mix({"head.result.0.scores": 0.9, "head.result.1.scores": 0.1})
        """

        def read(at: Calls) -> Tensor:
            first, *others = (weight * at.read(path) for path, weight in weights.items())
            return sum(others, first)

        def write(at: Calls, scores: Tensor) -> object:
            return at.written({path: scores / sum(weights.values()) for path in weights})

        return cls(read, write)


@dataclass(frozen=True)
class Batches:
    """Labels that come with each batch of a loader.

    Attributes:
        loader: The path of the loader among the evaluator's arguments, or the paths of several.
        item: The labels' position or key in a batch.

    Example:
        >>> labels = Batches("evaluator.loader", 1)
    """

    loader: str | Sequence[str]
    item: int | str


@dataclass(frozen=True, eq=False, repr=False)
class Adapter:
    """Where a repo keeps its scores. docs/hooks.md explains targets and reads, and has recipes.

    Labels, `seen`, biases and counts are all in the numbering of the model's own columns.

    Attributes:
        name: In lower case.
        head: The callable that returns the scores, or receives them.
        scores: Where in its call they are.
        kind: As for `Scores`. Left out, the scores are logits, and probabilities are refused.
        seen: The seen classes, as ids or a mask.
        order: The class of each column, or `seen-first`.
        bias: The repo's own calibration, where it is in the scores already.
        later_bias: The repo's own calibration, where the evaluator adds it afterwards.
        embedding: The vectors that the scores were made from, one per sample.
        inputs: The samples that the head is given, where they are not its first argument.
        prompts: The token ids behind each column, without any padding that the model ignores.
        bypass: Callables from whose result scores can be made without the head, such as an image encoder. Outside the
            head, a call that `patch()`'s plugins would miss is refused. They may be absent from the repo.
        advice: What an error says to do about calls that do not reach the head.
        evaluator: One call of it is one pass over test samples.
        labels: That pass's labels.
        accuracy: What the evaluator found, to be checked against our own figure.
        metrics: Figures that the repo's papers report, by name, as `pc_metrics` gives them. They join the report.
        training: Whether a call is training. By default: outside the evaluator, with gradients on, in training mode.
        when: Evaluation calls of the head for which this is false are left alone.
        skip: Inside these, everything is left alone.
        watch: More roles for the other fields to read from.
        loss: The callable whose scores `pc_train_logits` gets. By default the head, in training.
        loss_scores: Where in its call they are.
        loss_labels: The labels of a training batch.
        counts: How often the loss sees each class.
        train_labels: The labels of the training samples. Those of unseen classes are taken for generated ones.
        score_train: Takes the calls and some positions in `train_labels`, and has the head score those samples, in
            that order and without augmentation.
        weights: A module, or a dict of them, for `run` to keep.
        features: The real and generated samples that `--zlap` trains on.
        retrains: Whether the scripts train a new head again and again, so that no saved correction fits.
        outputs: Patterns for the files that `configure` has the script write into the results folder.
        shims: Functions of the `Launch` that make the old code run.
        configure: Takes the `Launch` under `run`, and pops the settings that it knows.

    Example:
        >>> Adapter("mine", head="net:Net.forward", evaluator="test:validate", labels="evaluator.y")
    """

    name: str
    _: KW_ONLY
    head: Targets
    scores: str | Rewrite = "head.result"
    kind: Kind | None = None
    seen: Read | None = None
    order: Read | None = None
    bias: Read | None = None
    later_bias: Read | None = None
    embedding: Read | None = None
    inputs: Read | None = None
    prompts: Read | None = None
    bypass: Targets = ()
    advice: str = ""

    evaluator: Targets = ()
    labels: Read | Batches | None = None
    accuracy: Read | None = None
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    training: Read | None = None
    when: Read | None = None
    skip: Targets = ()
    watch: Mapping[str, Targets] = field(default_factory=dict)

    loss: str | None = None
    loss_scores: str | Rewrite | None = None
    loss_labels: Read | None = None
    counts: Read | None = None

    train_labels: Read | None = None
    score_train: Callable[[Calls, Tensor], object] | None = None

    weights: Read | None = "head.self"
    features: Read | None = None
    retrains: bool = False
    outputs: Sequence[str] = ()
    shims: Sequence[Shim] = ()
    configure: Callable[[Launch], None] | None = None

    def __post_init__(self) -> None:
        if self.kind is not None:
            object.__setattr__(self, "kind", check_kind(self.kind))
        for _, target in self.targets():
            if target.count(":") != 1:
                raise PluginError(f"adapter {self.name}: write {target!r} as module:function or module:Class.method")
        for first, second in ("evaluator", "labels"), ("loss", "loss_scores"), ("train_labels", "score_train"):
            if bool(getattr(self, first)) != bool(getattr(self, second)):
                raise PluginError(f"adapter {self.name}: {first} and {second} go together")
        for role, path in ("head", self.scores), ("loss", self.loss_scores):
            if isinstance(path, str) and not path.startswith(f"{role}."):
                raise PluginError(
                    f"adapter {self.name}: {path!r} must start with '{role}.result' or '{role}.<argument>'"
                )

    def __repr__(self) -> str:
        return f"<Adapter {self.name}>"

    def targets(self, *roles: str) -> Iterator[tuple[str, str]]:
        """List the callables to wrap.

        Args:
            *roles: By default all.

        Yields:
            A role and one of its targets, innermost first where one callable has several roles.
        """
        declared = {role: getattr(self, role) for role in ("head", "loss", "evaluator", "skip", "bypass")}
        for role, targets in {**declared, **self.watch}.items():
            if targets and (not roles or role in roles):
                for target in [targets] if isinstance(targets, str) else targets:
                    yield role, target
