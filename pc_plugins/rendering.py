"""Reports as text, in any format that a plugin offers."""

from collections.abc import Sequence

from pc_plugins.errors import InputError, lookup
from pc_plugins.evaluation.inputs import FOLDED
from pc_plugins.files.disk import PathLike, writing
from pc_plugins.plugins import registry
from pc_plugins.reports.report import Report


def render(reports: Report | Sequence[Report], format: str = "text") -> str:
    """Turn one report, or one table of several, into text.

    Args:
        reports: Several must have been made under the same protocol, or under `crossfit` and `crosstransfer`.
        format: `text`, `json`, `markdown`, `junit`, `latex`, `html` or a plugin's.

    Returns:
        The text, which ends with a line break in the built-in formats.

    Raises:
        InputError: If the protocols cannot share a table, or there is no such format.

    Example:
        >>> print(render([compare("cub.npz"), compare("sun.npz")], "markdown"))
    """
    reports = [reports] if isinstance(reports, Report) else list(reports)
    protocols = list(dict.fromkeys(report.protocol for report in reports))
    if not protocols:
        raise InputError("there is no report to show")
    if len(protocols) > 1 and not set(protocols) <= set(FOLDED):
        raise InputError(
            f"these reports were made under different protocols ({', '.join(protocols)}), so they cannot share a table"
        )
    return lookup("format", registry.formats(), format)(reports)


def save_report(
    reports: Report | Sequence[Report], path: PathLike, format: str = "json", *, overwrite: bool = False
) -> None:
    """Write what `render` gives to a file.

    Args:
        reports: One report, or several that were made under the same protocol, or under `crossfit` and `crosstransfer`.
        path: The file to write.
        format: As for `render`. Only JSON can be read back, with `load_reports`.
        overwrite: Whether to replace a file that exists.

    Example:
        >>> save_report(compare("scores.npz"), "report.html", "html")
    """
    text = render(reports, format)
    with writing(path, overwrite) as temporary:
        temporary.write_text(text, encoding="utf-8")
