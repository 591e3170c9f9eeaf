"""Whether two reports are on the same test set, going by its classes and their counts."""

from pc_plugins.errors import some
from pc_plugins.files.names import positions
from pc_plugins.reports.findings import Findings


def split_difference(first: Findings, second: Findings) -> str | None:
    """How the two test sets differ, or None. Classes that have names may be in another order."""
    if len(first.seen) != len(second.seen):
        return f"they have {len(first.seen)} and {len(second.seen)} classes"
    if first.rows != second.rows:
        return f"they have {first.rows:,} and {second.rows:,} samples"
    pairs = list(enumerate(range(len(first.seen))))
    if _has_names(first) and _has_names(second) and first.class_names != second.class_names:
        found = positions(first.class_names, second.class_names)
        missing = [name for name, column in zip(first.class_names, found, strict=True) if column is None]
        if missing:
            return f"only one has the classes {some(missing, 4)}"
        pairs = [(ours, theirs) for ours, theirs in enumerate(found) if theirs is not None]
    for ours, theirs in pairs:
        if first.seen[ours] != second.seen[theirs]:
            return f"the class {first.class_names[ours]} is seen in only one"
        if not (_could_have(first, ours, second, theirs) and _could_have(second, theirs, first, ours)):
            return f"they have different numbers of samples of the class {first.class_names[ours]}"
    return None


def _has_names(report: Findings) -> bool:
    return report.class_names != [str(column) for column in range(len(report.seen))]


def _could_have(report: Findings, column: int, other: Findings, its_column: int) -> bool:
    """Whether a class has the count that it has in `other`. An older report has none, but its accuracies bear on it."""
    if other.counts is None:
        return True
    count = other.counts[its_column]
    if report.counts is not None:
        return report.counts[column] == count
    accuracies = [result.per_class[column] for result in report.methods.values()]
    if None in accuracies or not count:
        return None in accuracies and not count
    hits = [accuracy * count / 100 for accuracy in accuracies if accuracy is not None]
    return all(abs(one - round(one)) <= 1e-4 * count for one in hits)
