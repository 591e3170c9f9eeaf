"""The tables and sentences that every format shows, as plain text."""

from collections.abc import Sequence
from statistics import fmean

from pc_plugins.evaluation.protocols import PROTOCOLS
from pc_plugins.reports.report import Report

Table = list[list[str]]
"""The first row is the header, and the first column holds names."""
MOST_CLASSES = 1000
"""Beyond this, only JSON lists every class."""
TRANSDUCTIVE = ("pc", "pc-prior", "match", "refine")


def title(reports: Sequence[Report]) -> str:
    if len(reports) > 1:
        return f"{len(reports)} score files"
    one = reports[0]
    return f"{one.name}: {one.rows:,} rows, {sum(one.seen):,} seen and {one.seen.count(False):,} unseen classes"


def protocol(reports: Sequence[Report]) -> str:
    return f"Protocol {reports[0].protocol} (seed {reports[0].seed}): {PROTOCOLS[reports[0].protocol]}."


def gain(report: Report, method: str) -> str:
    result = report.methods[method]
    if "cs" not in result.versus:
        return ""
    low, high = result.versus["cs"]
    return f"{result.H - report.methods['cs'].H:+.2f} [{low:+.2f}, {high:+.2f}]"


def main_table(reports: Sequence[Report]) -> Table:
    """For one report a row per method; for several a row per file and method, then each method's mean."""
    table = [["method", "U", "S", "H", "95% interval", "H - cs [95%]", "A", "U→U", "S→S", "AUSUC"]]
    for report in reports:
        prefix = f"{report.name} + " if len(reports) > 1 else ""
        for name, r in report.methods.items():
            first, rest = ([f"{x:.2f}" for x in part] for part in ((r.U, r.S, r.H), (r.A, r.UU, r.SS, r.AUSUC)))
            table.append([prefix + name, *first, "[{:.2f}, {:.2f}]".format(*r.interval), gain(report, name), *rest])
        table += [[f"{prefix}({name})", *(f"{x:.2f}" for x in (a.U, a.S, a.H))] for name, a in report.asides.items()]
    if len(reports) > 1:
        shared = [name for name in reports[0].methods if all(name in report.methods for report in reports)]
        means = {name: [fmean(getattr(r.methods[name], key) for r in reports) for key in "USH"] for name in shared}
        for name, mean in means.items():
            over_cs = f"{mean[2] - means['cs'][2]:+.2f}" if "cs" in means and name != "cs" else ""
            table.append([f"mean + {name}", *(f"{x:.2f}" for x in mean), "", over_cs])
    table = [row + [""] * (len(table[0]) - len(row)) for row in table]
    used = [i for i in range(len(table[0])) if any(row[i] for row in table[1:])]
    return [[row[i] for i in used] for row in table]


def verdicts(reports: Sequence[Report]) -> list[str]:
    return [
        f"{'PASS' if check.passed else 'FAIL'} {check.rule}{f' on {report.name}' * (len(reports) > 1)}: {check.message}"
        for report in reports
        for check in report.checks
    ]


def notes(reports: Sequence[Report]) -> list[str]:
    lines = [f"({name}): {aside.note}" for report in reports for name, aside in report.asides.items() if aside.note]
    if looked := [name for name in reports[0].methods if name in TRANSDUCTIVE]:
        lines.append(f"Fitted with unlabelled rows of unseen classes, unlike inductive results: {', '.join(looked)}.")
    return list(dict.fromkeys(lines + [note for report in reports for note in report.notes]))


def featured(report: Report) -> tuple[str, str]:
    """The two methods that before-and-after views show: the baseline, and the last one listed."""
    *others, last = report.methods
    return next((name for name in ("cs", "none") if name in others), others[0] if others else last), last


def movers(report: Report, count: int) -> list[tuple[str, float]]:
    """The classes that gained most and those that lost most, in falling order of the change."""
    before, after = (report.methods[name].per_class for name in featured(report))
    changes = [
        (name, b - a)
        for name, a, b in zip(report.class_names, before, after, strict=True)
        if a is not None and b is not None
    ]
    changes.sort(key=lambda change: -change[1])
    return [c for c in changes[:count] if c[1] > 0] + [c for c in changes[-count:] if c[1] < 0]


def movers_line(report: Report) -> list[str]:
    listed = ", ".join(f"{name} {change:+.0f}" for name, change in movers(report, 2))
    return ["Largest changes from {} to {}: ".format(*featured(report)) + f"{listed}."] if listed else []


def class_table(report: Report) -> Table:
    rows = [
        [name, "seen" if seen else "unseen", *("" if x is None else f"{x:.1f}" for x in figures)]
        for name, seen, *figures in zip(
            report.class_names, report.seen, *(result.per_class for result in report.methods.values()), strict=True
        )
    ]
    return [["class", "group", *report.methods], *rows[:MOST_CLASSES]]
