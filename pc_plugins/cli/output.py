"""Where a command's reports go, and the exit status that they decide."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import pc_plugins
from pc_plugins.cli.options import pairs
from pc_plugins.errors import InputError, lookup
from pc_plugins.files.disk import check_free

if TYPE_CHECKING:
    from pc_plugins import Report

Output = Annotated[str | None, Option(metavar="FILE", help="Write this format; - is standard output.")]
Formats = Annotated[list[str] | None, Option("--format", metavar="NAME=FILE", help="Write any format, a plugin's too.")]
Figures = Annotated[Path | None, Option(metavar="DIR", help="Save the figures as PDF and PNG.")]
Require = Annotated[
    list[str] | None, Option(metavar="RULE", help="Exit 1 without evidence for 'pc>cs', 'refine>cs+5' or 'pc>60'.")
]
Baseline = Annotated[Path | None, Option(metavar="FILE", help="Exit 1 if H has dropped since this JSON report.")]
MaxDrop = Annotated[float, Option(min=0, help="The drop from the baseline that is allowed, in points of H.")]


def planned(
    formats: list[str] | None, force: bool, inputs: Iterable[Path | str | None], **named: str | None
) -> dict[str, str]:
    """Each format's file, checked before any long work."""
    from pc_plugins.plugins import registry

    outputs = {name: file for name, file in named.items() if file} | pairs("--format", formats)
    for name in outputs:
        lookup("format", registry.formats(), name)
    if list(outputs.values()).count("-") > 1:
        raise InputError("two outputs cannot go to the same place, the standard output")
    check_free([file for file in outputs.values() if file != "-"], force, inputs)
    return outputs


def publish(reports: list["Report"], outputs: dict[str, str], figures: Path | None, force: bool) -> None:
    """Print the table, write each format, and exit with 1 unless every requirement is met."""
    with suppress(BrokenPipeError):  # a reader such as `head` changes neither the files nor the status
        print(pc_plugins.render(reports), end="", file=sys.stderr if "-" in outputs.values() else sys.stdout)
    for name, file in outputs.items():
        if file != "-":
            pc_plugins.save_report(reports, file, name, overwrite=force)
            continue
        with suppress(BrokenPipeError):
            sys.stdout.flush()
            sys.stdout.buffer.write(pc_plugins.render(reports, name).encode())  # as in a file, whatever the locale
    if figures:
        pc_plugins.save_figures(reports, figures, overwrite=force)
    if not all(report.passed for report in reports):
        raise Exit(1)
