"""Where a command's reports go, and the exit status that they decide."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import pc_plugins
from pc_plugins.cli.options import pairs
from pc_plugins.errors import InputError, lookup
from pc_plugins.files.disk import check_free, writing

if TYPE_CHECKING:
    from pc_plugins import Report

Output = Annotated[str | None, Option(metavar="FILE", help="Write this format; - is standard output.")]
Formats = Annotated[list[str] | None, Option("--format", metavar="NAME=FILE", help="Write any format, a plugin's too.")]
Figures = Annotated[Path | None, Option(metavar="DIR", help="Save the figures as PDF and PNG.")]
Require = Annotated[
    list[str] | None, Option(metavar="RULE", help="Exit 1 without evidence for 'pc>cs', 'refine>cs+5' or 'pc>60'.")
]
Baseline = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="Exit 1 if H has dropped since these JSON reports or results folders."),
]
MaxDrop = Annotated[
    float | None, Option(min=0, help="The drop in H that is allowed.  [default: what retraining and sampling explain]")
]
Model = Annotated[str | None, Option(metavar="NAME", help="The model's name, for table and --baseline.")]
Dataset = Annotated[str | None, Option(metavar="NAME", help="The data set's name, likewise.")]


def planned(
    formats: list[str] | None, force: bool, inputs: Iterable[Path | str | None], **named: str | None
) -> dict[str, str]:
    """Each format's file, checked before any long work."""
    from pc_plugins.plugins import registry

    outputs = {name: file for name, file in named.items() if file} | pairs("--format", formats)
    for name in outputs:
        lookup("format", registry.formats(), name)
    check_outputs(outputs, force, inputs)
    return outputs


def check_outputs(outputs: dict[str, str], force: bool, inputs: Iterable[Path | str | None]) -> None:
    """Refuse to write where something would be lost."""
    if list(outputs.values()).count("-") > 1:
        raise InputError("two outputs cannot go to the same place, the standard output")
    check_free([file for file in outputs.values() if file != "-" and not _is_job_summary(file)], force, inputs)


def report_files(paths: Iterable[Path] | None) -> list[Path]:
    """The JSON files that these reports or results folders are read from."""
    return [file for path in paths or () for file in (path.glob("**/report.json") if path.is_dir() else [path])]


def publish(reports: list["Report"], outputs: dict[str, str], figures: Path | None, force: bool) -> None:
    """Print the table, write each format, and exit with 1 unless every requirement is met."""
    write_formats(partial(pc_plugins.render, reports), outputs, force)
    if figures:
        pc_plugins.save_figures(reports, figures, overwrite=force)
    if not all(report.passed for report in reports):
        raise Exit(1)


def write_formats(render: Callable[[str], str], outputs: dict[str, str], force: bool) -> None:
    """Print the text, and write each format to its file."""
    with suppress(BrokenPipeError):  # a reader such as `head` changes neither the files nor the status
        print(render("text"), end="", file=sys.stderr if "-" in outputs.values() else sys.stdout)
    for name, file in outputs.items():
        content = render(name).encode()
        if file == "-":
            with suppress(BrokenPipeError):
                sys.stdout.flush()
                sys.stdout.buffer.write(content)  # as in a file, whatever the locale
        elif _is_job_summary(file):
            _append(Path(file), content)
        else:
            with writing(file, force) as temporary:
                temporary.write_bytes(content)


def _is_job_summary(file: str) -> bool:
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return bool(summary) and Path(str(summary)).resolve() == Path(file).resolve()


def _append(path: Path, content: bytes) -> None:
    """A job summary belongs to all commands of a step."""
    try:
        with path.open("ab") as summary:
            summary.write((b"\n\n" if summary.tell() else b"") + content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
