"""What the finder saw, as a list and as a first declaration."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from pc_plugins.scores.kinds import guess_kind

_FILE = """import pc_plugins


@pc_plugins.hookimpl
def pc_adapters():
    return [
        pc_plugins.Adapter(
{}        )
    ]
"""


@dataclass
class Candidate:
    """A matrix that a function received or returned, which may be the class scores."""

    target: str
    place: str
    order: int
    latest: Tensor
    predicted: bool = False
    """Whether predictions were taken from it."""
    around: dict[str, Tensor] = field(default_factory=dict)
    """The other tensors that its call can reach."""

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.latest.shape[1]


class Pass(NamedTuple):
    """One call of a function that took predictions."""

    target: str
    width: int
    samples: int
    around: dict[str, Tensor]
    loaders: list[str]
    result: object


def listing(candidates: Sequence[Candidate]) -> str:
    """Describe the first dozen candidates, one to a line."""
    lines = ["Tensors that look like class scores (* where predictions were taken from them):"]
    for candidate in candidates[:12]:
        mark = "*" if candidate.predicted else " "
        kind = guess_kind(candidate.latest)
        lines.append(f"{mark} {candidate.target}  {candidate.place}  {candidate.width} columns, {kind}")
    return "\n".join(lines)


def declaration(folder: str, head: Candidate, passes: Sequence[Pass]) -> str:
    """Write a plugin file that declares an adapter for the scores at `head`."""
    full_passes = [done for done in passes if done.width == head.width]
    reachable = dict(head.around)
    if full_passes:
        reachable |= full_passes[0].around
    vectors = {path: tensor for path, tensor in reachable.items() if _is_class_vector(tensor, head.width)}

    lines = [f'"{_adapter_name(folder)}",']
    lines += _head_lines(head)
    lines.append(_seen_line(vectors))
    lines += _bias_lines(vectors, head.width)
    if any(done.width < head.width for done in passes):
        lines.append("# Some passes score fewer classes. If they call this head, leave them out with `when` or `skip`.")
    lines += _evaluator_lines(full_passes)
    lines.append("shims=[pc_plugins.cpu_fallback],")
    return _FILE.format("".join(f"            {line}\n" for line in lines))


def _adapter_name(folder: str) -> str:
    hyphenated = re.sub(r"[^a-z0-9]+", "-", folder.lower())
    return hyphenated.strip("-0123456789") or "mine"


def _is_class_vector(tensor: Tensor, classes: int) -> bool:
    """Whether it is a vector, but for dimensions of size 1, with at most one entry for each class."""
    is_vector = tensor.numel() == max(tensor.shape, default=0)
    return is_vector and tensor.numel() <= classes


def _head_lines(head: Candidate) -> list[str]:
    lines = [f'head="{head.target}",', f'scores="{head.place}",', f'kind="{guess_kind(head.latest)}",']
    if not head.predicted:
        lines.append(
            "# No prediction was seen to come straight from these scores. If the repo mixes them, use Rewrite."
        )
    return lines


def _seen_line(vectors: dict[str, Tensor]) -> str:
    """Take the shortest path that says "seen" and leads to ids or a mask."""
    named_seen = [path for path in vectors if re.search(r"(?<!un)seen", path.lower())]
    paths = [path for path in named_seen if not vectors[path].is_floating_point()]
    if not paths:
        return '# seen="head.self.<the seen classes, as ids or a mask>",'
    return f'seen="{min(paths, key=len)}",'


def _bias_lines(vectors: dict[str, Tensor], classes: int) -> list[str]:
    """Suggest each vector over all the classes that is named like a calibration."""
    lines = []
    for path, vector in vectors.items():
        if vector.numel() == classes and re.search("bias|gamma|calib", path.lower()):
            lines.append(f'# bias="{path}",  # if this is a calibration that is in the scores already')
    return lines


def _evaluator_lines(passes: Sequence[Pass]) -> list[str]:
    """Name the evaluator, its labels and its accuracy; without labels, leave comments to fill in."""
    evaluators = list(dict.fromkeys(done.target for done in passes))
    labels = _labels(passes[0]) if passes else None
    if not labels:
        evaluator = evaluators[0] if evaluators else "<module>:<function>"
        return [f'# evaluator="{evaluator}",', '# labels="evaluator.<the labels>",']

    quoted = ", ".join(f'"{evaluator}"' for evaluator in evaluators)
    value = quoted if len(evaluators) == 1 else f"[{quoted}]"
    lines = [f"evaluator={value},", f"labels={labels},"]
    if all(_is_accuracy(done.result) for done in passes):
        lines.append('accuracy="evaluator.result",  # remove unless it is the mean accuracy per class')
    return lines


def _labels(done: Pass) -> str | None:
    """The shortest path to whole numbers with one entry per sample; failing that, a loader's batches."""
    depths = {}
    for path, tensor in done.around.items():
        if not tensor.is_floating_point() and tensor.numel() == done.samples:
            depths[path] = path.count(".")
    labels_are_an_argument = 1 in depths.values()
    if done.loaders and not labels_are_an_argument:
        return f'pc_plugins.Batches("evaluator.{done.loaders[0]}", 1)'
    if not depths:
        return None
    shortest = min(depths, key=lambda path: depths[path])
    return f'"{shortest}"'


def _is_accuracy(result: object) -> bool:
    if isinstance(result, Tensor) and result.numel() == 1:
        result = result.item()
    return isinstance(result, float) and 0 <= result <= 100
