"""The command line parses, calls the public API, and prints. Nothing here imports torch until a command runs."""

import io
import sys
import traceback

import typer

from pc_plugins.cli import models, reports, scores
from pc_plugins.errors import Error

app = typer.Typer(
    help="Correct the seen-class bias of generalized zero-shot learning models without editing them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_SCRIPT_ARGUMENTS = {"allow_interspersed_args": False}
app.command()(models.demo)
app.command(context_settings=_SCRIPT_ARGUMENTS)(models.run)
for _command in (
    scores.compare,
    scores.fit,
    scores.predict,
    reports.report,
    reports.table,
    models.train,
    models.features,
    models.adapters,
):
    app.command()(_command)
app.command(context_settings=_SCRIPT_ARGUMENTS)(models.find)


def main(args: list[str] | None = None) -> None:
    """Run a command. Bad input ends with one message and status 2, and a fault of ours with status 3."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")  # a pipe may not be UTF-8
    try:
        app(args, prog_name="pc-plugins")
    except Error as error:
        print(f"pc-plugins: error: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        traceback.print_exc()
        print("pc-plugins: this is a fault in pc-plugins, and says nothing about your model", file=sys.stderr)
        sys.exit(3)
