"""What the finder saw, as a list and as a first declaration."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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
        return self.latest.shape[1]


class Pass(NamedTuple):
    """One call of a function that took predictions."""

    target: str
    width: int
    rows: int
    around: dict[str, Tensor]
    loaders: list[str]
    result: Any


def listing(candidates: Sequence[Candidate]) -> str:
    lines = ["Tensors that look like class scores (* where predictions were taken from them):"]
    for c in candidates[:12]:
        lines.append(f"{'*' if c.predicted else ' '} {c.target}  {c.place}  {c.width} columns, {guess_kind(c.latest)}")
    return "\n".join(lines)


def _labels(done: Pass) -> str | None:
    """The shortest path to whole numbers with one entry per row; failing that, a loader's batches."""
    paths = [p for p, x in done.around.items() if not x.is_floating_point() and x.numel() == done.rows]
    if done.loaders and not any(path.count(".") == 1 for path in paths):
        return f'pc_plugins.Batches("evaluator.{done.loaders[0]}", 1)'
    return f'"{min(paths, key=lambda path: path.count("."))}"' if paths else None


def _is_accuracy(result: Any) -> bool:
    number = result.item() if isinstance(result, Tensor) and result.numel() == 1 else result
    return isinstance(number, float) and 0 <= number <= 100


def declaration(folder: str, head: Candidate, passes: Sequence[Pass]) -> str:
    partial = any(done.width < head.width for done in passes)
    passes = [done for done in passes if done.width == head.width]
    around = head.around | (passes[0].around if passes else {})
    per_class = {
        path: x for path, x in around.items() if x.numel() <= head.width and x.numel() == max(x.shape, default=0)
    }
    seen = [p for p, x in per_class.items() if re.search(r"(?<!un)seen", p.lower()) and not x.is_floating_point()]
    biases = [p for p, x in per_class.items() if x.numel() == head.width and re.search("bias|gamma|calib", p.lower())]
    evaluators = list(dict.fromkeys(done.target for done in passes))
    labels = _labels(passes[0]) if passes else None

    lines = [f'head="{head.target}",', f'scores="{head.place}",', f'kind="{guess_kind(head.latest)}",']
    if not head.predicted:
        lines.append(
            "# No prediction was seen to come straight from these scores. If the repo mixes them, use Rewrite."
        )
    lines.append(
        f'seen="{min(seen, key=len)}",' if seen else '# seen="head.self.<the seen classes, as ids or a mask>",'
    )
    lines += [f'# bias="{path}",  # if this is a calibration that is in the scores already' for path in biases]
    if partial:
        lines.append("# Some passes score fewer classes. If they call this head, leave them out with `when` or `skip`.")
    if labels:
        lines += [
            f"evaluator={evaluators[0] if len(evaluators) == 1 else evaluators!r},".replace("'", '"'),
            f"labels={labels},",
        ]
    else:
        lines += [
            f'# evaluator="{next(iter(evaluators), "<module>:<function>")}",',
            '# labels="evaluator.<the labels>",',
        ]
    if labels and all(_is_accuracy(done.result) for done in passes):
        lines.append('accuracy="evaluator.result",  # remove unless it is the mean accuracy per class')
    name = re.sub(r"[^a-z0-9]+", "-", folder.lower()).strip("-0123456789") or "mine"
    body = "".join(f"            {line}\n" for line in [f'"{name}",', *lines, "shims=[pc_plugins.cpu_fallback],"])
    return _FILE.format(body)
