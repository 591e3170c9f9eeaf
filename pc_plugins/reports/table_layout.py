"""The rows, columns and caption of a table of several runs, as plain text."""

from typing import NamedTuple

from pc_plugins.evaluation.inputs import PROTOCOLS
from pc_plugins.reports.experiments import SHIPPED, Estimate
from pc_plugins.reports.findings import Check
from pc_plugins.reports.layout import MINOR_COLUMNS
from pc_plugins.reports.table_formats import Cell, Grid

BASELINE = "cs"


class Entry(NamedTuple):
    """One method of one model on one data set."""

    model: str
    variant: str | None
    protocol: str
    settings: str
    method: str
    dataset: str
    runs: int
    figures: dict[str, Estimate | None]
    """By metric. Each has a `mean`, and with several runs a standard `deviation`."""
    gain: Estimate | None
    """In H over calibrated stacking, paired by run, with its `interval`."""


def label(model: str, variant: str | None, settings: str) -> str:
    """What a block of rows is called."""
    return model + (f" + {variant}" if variant else "") + (f" ({settings})" if settings else "")


def grid(entries: list[Entry], checks: list[Check], notes: list[str]) -> Grid:
    """Arrange the entries. Protocols and numbers of runs get a column only where they differ."""
    datasets = list(dict.fromkeys(entry.dataset for entry in entries))
    protocols = list(dict.fromkeys(entry.protocol for entry in entries))
    has_gain = any(entry.gain for entry in entries)
    has_equal_runs = len({entry.runs for entry in entries}) == 1
    columns = [*entries[0].figures, *([f"H - {BASELINE}"] if has_gain else []), *([] if has_equal_runs else ["runs"])]

    def cells(entry: Entry | None) -> list[Cell]:
        if entry is None:
            return [Cell("")] * len(columns)
        row = [Cell(_mean(figure), _is_best(entry, metric, entries)) for metric, figure in entry.figures.items()]
        return (
            row + ([Cell(_gain(entry.gain))] if has_gain else []) + ([] if has_equal_runs else [Cell(str(entry.runs))])
        )

    blocks: dict[tuple[str, ...], dict[str, dict[str, Entry]]] = {}
    models = list(dict.fromkeys(entry.model for entry in entries))
    for entry in sorted(entries, key=lambda entry: (models.index(entry.model), entry.variant or "", entry.settings)):
        names = (label(entry.model, entry.variant, entry.settings), *([entry.protocol] if len(protocols) > 1 else []))
        blocks.setdefault(names, {}).setdefault(entry.method, {})[entry.dataset] = entry
    rows = [
        [
            ([*names, method], [cell for name in datasets for cell in cells(found.get(name))])
            for method, found in block.items()
        ]
        for names, block in blocks.items()
    ]
    stub = ["model", *(["protocol"] if len(protocols) > 1 else []), "method"]
    verdicts = [f"{'PASS' if check.passed else 'FAIL'} {check.rule}: {check.message}" for check in checks]
    return Grid(stub, datasets, columns, rows, _caption(entries, protocols), notes, verdicts, _records(entries))


def _mean(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    digits = 1 if abs(estimate.mean) >= 1 or not estimate.mean else 3  # a plugin's metric may be a small fraction
    return f"{estimate.mean:.{digits}f}" + ("" if estimate.deviation is None else f" ± {estimate.deviation:.{digits}f}")


def _gain(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    return f"{estimate.mean:+.1f}" + (" [{:+.1f}, {:+.1f}]".format(*estimate.interval) if estimate.interval else "")


def _is_best(entry: Entry, metric: str, entries: list[Entry]) -> bool:
    """Protocols use different data, so each has its own best. Whether a plugin's metric should be high is not known."""
    own = entry.figures[metric]
    if own is None or metric not in ("U", "S", "H", *MINOR_COLUMNS.values()):
        return False
    rivals = [
        other.figures[metric] for other in entries if (other.dataset, other.protocol) == (entry.dataset, entry.protocol)
    ]
    return round(own.mean, 1) == max(round(rival.mean, 1) for rival in rivals if rival)


def _caption(entries: list[Entry], protocols: list[str]) -> str:
    counts = {entry.runs for entry in entries}
    runs = f"{max(counts)} runs" if len(counts) == 1 else "the runs"
    sentences = [
        "In percent, from one run each." if counts == {1} else f"In percent: mean ± standard deviation over {runs}."
    ]
    sentences.append(f"The best of each column{' and protocol' if len(protocols) > 1 else ''} is marked.")
    if any(entry.gain for entry in entries):
        over = (
            "test samples"
            if counts == {1}
            else "runs" + (", or of a single run over its test samples" if 1 in counts else "")
        )
        sentences.append(
            f"H - {BASELINE} is the paired gain over calibrated stacking, with its 95% interval over the {over}."
        )
    for name in protocols:
        remark = "" if name in ("inductive", "holdout") else " (transductive)"
        sentences.append(f"Protocol {name}{remark}: {PROTOCOLS[name]}.")
    if any(entry.method == SHIPPED for entry in entries):
        sentences.append("As shipped is with the repo's own calibration.")
    return " ".join(sentences)


def _records(entries: list[Entry]) -> list[dict[str, object]]:
    records = []
    for entry in entries:
        record: dict[str, object] = {
            name: value for name, value in entry._asdict().items() if name not in ("figures", "gain")
        }
        for metric, figure in entry.figures.items():
            record |= {metric: figure and figure.mean, f"{metric}_sd": figure and figure.deviation}
        low, high = entry.gain.interval if entry.gain and entry.gain.interval else (None, None)
        records.append(record | {"gain": entry.gain and entry.gain.mean, "gain_low": low, "gain_high": high})
    return records
