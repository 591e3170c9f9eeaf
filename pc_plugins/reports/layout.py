"""The tables and sentences that every format shows, as plain text."""

from collections.abc import Sequence
from statistics import fmean

from pc_plugins.evaluation.inputs import PROTOCOLS
from pc_plugins.reports.findings import Findings

Table = list[list[str]]
"""The first row is the header, and the first column holds names."""
MOST_CLASSES = 1000
"""Beyond this, only JSON lists every class."""
INTERVAL = "95% interval"
GAIN = "H - cs [95%]"
MAIN_COLUMNS = ("U", "S", "H", INTERVAL, GAIN)
MINOR_COLUMNS = {"A": "A", "accuracy": "accuracy", "U→U": "UU", "S→S": "SS", "AUSUC": "AUSUC"}
"""Each with its field of a result."""


def title(reports: Sequence[Findings]) -> str:
    """What was compared."""
    if len(reports) > 1:
        return f"{len(reports)} score files"
    one = reports[0]
    return f"{one.name}: {one.rows:,} samples, {sum(one.seen):,} seen and {one.seen.count(False):,} unseen classes"


def protocol(reports: Sequence[Findings]) -> str:
    """Their protocol, and what it means. Among reports under `crossfit`, those with tiny classes have another."""
    sentences = []
    for name in dict.fromkeys(report.protocol for report in reports):
        under_it = [report for report in reports if report.protocol == name]
        which = "" if len(under_it) == len(reports) else f" for {', '.join(report.name for report in under_it)}"
        seeds = [str(seed) for seed in dict.fromkeys(report.seed for report in under_it)]
        called = "seed" if len(seeds) == 1 else "seeds"
        sentences.append(f"Protocol {name}{which} ({called} {', '.join(seeds)}): {PROTOCOLS[name]}.")
    return " ".join(sentences)


def gain(report: Findings, method: str) -> str:
    """Over calibrated stacking, with its interval."""
    result = report.methods[method]
    if "cs" not in result.versus:
        return ""
    low, high = result.versus["cs"]
    return f"{result.H - report.methods['cs'].H:+.2f} [{low:+.2f}, {high:+.2f}]"


def main_table(reports: Sequence[Findings], *, minor_columns: bool = True) -> Table:
    """For one report a row per method; for several a row per file and method, then one model's means."""
    rows: list[tuple[str, dict[str, str]]] = []
    for report in reports:
        prefix = f"{report.name} + " if len(reports) > 1 else ""
        rows += [(prefix + name, _method_cells(report, name)) for name in report.methods]
        rows += [(f"{prefix}({name})", _ush(a.U, a.S, a.H)) for name, a in report.asides.items()]
    if len(reports) > 1 and len({(report.model, report.variant, report.protocol) for report in reports}) == 1:
        rows += _mean_rows(reports)

    metrics = [name for report in reports for result in report.methods.values() for name in result.metrics]
    columns = [*MAIN_COLUMNS, *(MINOR_COLUMNS if minor_columns else ()), *dict.fromkeys(metrics)]
    used = [column for column in columns if any(cells.get(column) for _, cells in rows)]
    body = [[name, *(cells.get(column, "") for column in used)] for name, cells in rows]
    return [["method", *used], *body]


def _ush(u: float, s: float, h: float) -> dict[str, str]:
    return {"U": f"{u:.2f}", "S": f"{s:.2f}", "H": f"{h:.2f}"}


def _metric(value: float) -> str:
    """A plugin's metric may be a percentage or a small fraction."""
    return f"{value:.2f}" if abs(value) >= 1 else f"{value:.3g}"


def _method_cells(report: Findings, method: str) -> dict[str, str]:
    result = report.methods[method]
    low, high = result.interval
    minor = {column: getattr(result, field) for column, field in MINOR_COLUMNS.items()}
    return {
        **_ush(result.U, result.S, result.H),
        INTERVAL: f"[{low:.2f}, {high:.2f}]",
        GAIN: gain(report, method),
        **{column: f"{value:.2f}" for column, value in minor.items() if value is not None},
        **{name: _metric(value) for name, value in result.metrics.items()},
    }


def _mean_rows(reports: Sequence[Findings]) -> list[tuple[str, dict[str, str]]]:
    def mean(method: str, figure: str) -> float:
        return fmean(getattr(report.methods[method], figure) for report in reports)

    shared = [name for name in reports[0].methods if all(name in report.methods for report in reports)]
    rows = []
    for name in shared:
        cells = _ush(mean(name, "U"), mean(name, "S"), mean(name, "H"))
        if "cs" in shared and name != "cs":
            cells[GAIN] = f"{mean(name, 'H') - mean('cs', 'H'):+.2f}"
        rows.append((f"mean + {name}", cells))
    return rows


def verdicts(reports: Sequence[Findings]) -> list[str]:
    """A line for each requirement."""
    lines = []
    for report in reports:
        where = f" on {report.name}" if len(reports) > 1 else ""
        for check in report.checks:
            lines.append(f"{'PASS' if check.passed else 'FAIL'} {check.rule}{where}: {check.message}")
    return lines


def row_notes(reports: Sequence[Findings]) -> list[str]:
    """What a reader must know of some rows, each sentence once."""
    lines = [f"({name}): {aside.note}" for report in reports for name, aside in report.asides.items() if aside.note]
    transductive = [name for report in reports for name, result in report.methods.items() if result.transductive]
    if transductive:
        names = ", ".join(dict.fromkeys(transductive))
        lines.append(f"Transductive, so fitted with unlabelled samples of unseen classes: {names}.")
    return list(dict.fromkeys(lines))


def notes(reports: Sequence[Findings]) -> list[str]:
    """The sentences under the table, each once."""
    return list(dict.fromkeys([*row_notes(reports), *(note for report in reports for note in report.notes)]))


def featured(report: Findings) -> tuple[str, str]:
    """The two methods that before-and-after views show: the baseline, and the last one listed."""
    *others, last = report.methods
    baselines = [name for name in ("cs", "none") if name in others]
    return [*baselines, *others, last][0], last


def movers(report: Findings, count: int) -> list[tuple[str, float]]:
    """The classes that gained most and those that lost most, in falling order of the change."""
    before, after = (report.methods[name].per_class for name in featured(report))
    changes = []
    for name, old, new in zip(report.class_names, before, after, strict=True):
        if old is not None and new is not None:
            changes.append((name, new - old))
    changes.sort(key=lambda change: -change[1])
    gains = [(name, change) for name, change in changes[:count] if change > 0]
    losses = [(name, change) for name, change in changes[-count:] if change < 0]
    return gains + losses


def movers_line(report: Findings) -> list[str]:
    """A sentence on them, if any class changed."""
    listed = ", ".join(f"{name} {change:+.0f}" for name, change in movers(report, 2))
    before, after = featured(report)
    return [f"Largest changes from {before} to {after}: {listed}."] if listed else []


def class_table(report: Findings) -> Table:
    """Each class's accuracy under each method."""
    table = [["class", "group", *report.methods]]
    for column, name in enumerate(report.class_names[:MOST_CLASSES]):
        accuracies = [result.per_class[column] for result in report.methods.values()]
        cells = ["" if accuracy is None else f"{accuracy:.1f}" for accuracy in accuracies]
        table.append([name, "seen" if report.seen[column] else "unseen", *cells])
    return table
