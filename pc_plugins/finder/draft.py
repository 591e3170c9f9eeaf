"""What the finder saw as a list, and what it proved as an adapter's file."""

import re
from collections.abc import Mapping, Sequence

from pc_plugins.finder.groups import amount, amount_source
from pc_plugins.finder.passes import Pass
from pc_plugins.finder.search import Fit, Proof, Unproved, ranks_alike
from pc_plugins.scores.kinds import Kind, guess_kind

_FILE = """import pc_plugins


@pc_plugins.hookimpl
def pc_adapters():
    return [
        pc_plugins.Adapter(
{}        )
    ]
"""
_CONSTANT = "  # as it was in this run: no argument or attribute holds it"


def listing(passes: Sequence[Pass], proof: Proof | None) -> str:
    """The matrices of the latest passes that are as wide as what was predicted from, and the figures returned."""
    streams = {place: stream for done in passes for place, stream in done.streams.items()}
    chosen = [place for place, _ in proof.head.parts] if proof else []
    widths = {place.width for place in streams if place.is_prediction or place in chosen}
    places = [place for place in streams if not place.is_prediction and (place.width in widths or not widths)]
    lines = ["Tensors that look like class scores (* where they reproduce the script's figures):"] if places else []
    for place in sorted(places, key=lambda place: (place not in chosen, place.target.startswith("torch.")))[:12]:
        kind = guess_kind(streams[place].matrix)
        lines.append(f"{'*' if place in chosen else ' '} {place.target}  {place.path}  {place.width} columns, {kind}")
    shown = [fit.done for fit in proof.fits] if proof else [done for done in passes if _predicts(done)] or passes
    lines += [f"{done.target} returned {', '.join(f'{x:.4g}' for x in done.figures.values())}" for done in shown[-6:]]
    return "\n".join(lines)


def _predicts(done: Pass) -> bool:
    return any(place.is_prediction for place in done.streams)


def declaration(folder: str, proof: Proof, widths: Mapping[tuple[str, str], set[int]], shims: Sequence[str]) -> str:
    """Write a plugin file. `widths` has those of all matrices by place, and `shims` the source text of each."""
    place = proof.head.place
    kind = _kind(proof)
    name = re.sub(r"[^a-z0-9]+", "-", folder.lower()).lstrip("-0123456789").rstrip("-") or "mine"
    lines = [f'"{name}",', f'head="{place.target}",', f"scores={_scores(proof)},", f'kind="{kind}",']
    lines.append(f"seen={_read(proof.seen.source)}," + (_CONSTANT if proof.seen.is_literal else ""))
    lines += _calibration_lines(proof)
    if len(widths[place.target, place.path]) > 1:
        lines.append(f'when=lambda at: at.read("{place.path}").shape[-1] == {place.width},')
    lines += _evaluator_lines(proof.fits)

    modules = {fit.done.modules.get(place.target) for fit in proof.fits}
    if None in modules:
        lines.append("weights=None,")
    lines.append(f"shims=[{', '.join(shims)}],")
    return _FILE.format("".join(f"            {line}\n" for line in lines))


def _read(source: str) -> str:
    return source if source.startswith("lambda") else f'"{source}"'


def _kind(proof: Proof) -> Kind:
    scores = proof.head.scores(proof.fits[-1].done)
    assert scores is not None
    return "distances" if proof.head.lower_is_better else guess_kind(scores)


def _scores(proof: Proof) -> str:
    if len(proof.head.parts) == 1:
        return f'"{proof.head.place.path}"'
    weights = ", ".join(f'"{place.path}": {weight}' for place, weight in proof.head.parts)
    return f"pc_plugins.Rewrite.mix({{{weights}}})"


def _calibration_lines(proof: Proof) -> list[str]:
    """`bias` is what had been added to one group's columns at the head, and `later_bias` what the evaluator adds."""
    place = proof.head.place
    seen = proof.seen.mask
    inside = {fit.done: proof.head.calibration(fit.done) for fit in proof.fits}
    later = {fit.done: fit.reading.later for fit in proof.fits}
    if any(amount(shift, seen) is None for shift in inside.values()):
        raise Unproved(f"the scores of {place.target} are shifted by what is not one offset on the seen classes")
    if not any(inside.values()) and _hides_a_calibration(proof):
        raise Unproved(f"{place.target} calibrates its scores in a way that cannot be taken out again")
    lines = []
    for field, shifts, roles in ("bias", inside, 1), ("later_bias", later, 2):
        if any(shifts.values()):
            source = amount_source(shifts, seen, place, roles)
            if source is None:
                raise Unproved(
                    "the calibration differs between passes, so it is not one offset on the seen classes, and no "
                    "argument or attribute holds it"
                )
            lines.append(
                f"{field}={_read(source)}," + (_CONSTANT if re.fullmatch(r"lambda at: [-\d.e]+", source) else "")
            )
    return lines


def _hides_a_calibration(proof: Proof) -> bool:
    """Whether the scores rank the classes as a calibration's result did, as they do after a softmax or a scale."""
    stream = proof.fits[-1].done.streams[proof.head.place]
    for step in stream.steps:
        shift = stream.calibration(step.rows)
        if shift and amount(shift, proof.seen.mask):
            calibrated = step.rows.float().cpu()
            ours = stream.matrix[: len(calibrated)].float()
            if ranks_alike(calibrated, ours) and not ranks_alike(calibrated - shift.offset, ours):
                return True
    return False


def _evaluator_lines(fits: Sequence[Fit]) -> list[str]:
    by_target = {fit.done.target: [one for one in fits if one.done.target == fit.done.target] for fit in fits}
    quoted = ", ".join(f'"{target}"' for target in by_target)
    lines = [f"evaluator={quoted if len(by_target) == 1 else f'[{quoted}]'},", f"labels={_labels(fits)},"]
    shared = [
        [path for path in own[0].match.checkable if all(path in fit.match.checkable for fit in own)]
        for own in by_target.values()
    ]
    if not all(shared):
        return lines
    paths = sorted({paths[0] for paths in shared}, key=len, reverse=True)
    is_unambiguous = all(
        next(path for path in paths if path in fit.done.figures) in fit.match.checkable for fit in fits
    )
    return [*lines, f'accuracy="{" or ".join(paths)}",'] if is_unambiguous else lines


def _labels(fits: Sequence[Fit]) -> str:
    """One way to the labels that holds in every pass, or one for each evaluator that fails in the others."""
    ways = list(dict.fromkeys(fit.where for fit in fits))
    paths, item = ways[0]
    if len(ways) == 1 and item is not None:
        loaders = paths[0] if len(paths) == 1 else list(paths)
        return f"pc_plugins.Batches({loaders!r}, {item!r})".replace("'", '"')
    if len(ways) == 1 and len(paths) > 1:
        return f"lambda at: [int(label) for path in {paths!r} for label in at.read(path)]".replace("'", '"')
    vectors = [way.paths[0] for way in ways if len(way.paths) == 1 and way.item is None]
    are_exclusive = all(sum(path in fit.done.around.vectors for path in vectors) == 1 for fit in fits)
    if len(vectors) < len(ways) or (len(vectors) > 1 and not are_exclusive):
        raise Unproved("the evaluator finds its labels in another place in each pass")
    return f'"{" or ".join(vectors)}"'
