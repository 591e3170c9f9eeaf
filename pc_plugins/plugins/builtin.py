"""The built-in methods and report formats, offered through the same hooks as anyone's."""

from collections.abc import Callable

from pc_plugins.hooks.specs import hookimpl
from pc_plugins.methods import inductive
from pc_plugins.methods.anchor import anchor, inductive_anchor
from pc_plugins.methods.match import match
from pc_plugins.methods.method import Method
from pc_plugins.methods.offsets import cs, none, pc
from pc_plugins.methods.refine import refine
from pc_plugins.reports.page import as_html
from pc_plugins.reports.report import as_json
from pc_plugins.reports.text import as_junit, as_latex, as_markdown, as_text


@hookimpl
def pc_methods() -> dict[str, Method]:
    """No correction, calibrated stacking, prior correction, and ours."""
    return {
        "none": Method(none, transductive=False, inductive=none),
        "cs": Method(cs, transductive=False, inductive=inductive.cs),
        "pc": Method(pc, inductive=inductive.pc),
        "match": Method(match),
        "refine": Method(refine),
        "anchor": Method(anchor, inductive=inductive_anchor),
    }


@hookimpl
def pc_formats() -> dict[str, Callable[..., str]]:
    """Every format that has an option of its own."""
    return {
        "text": as_text,
        "json": as_json,
        "markdown": as_markdown,
        "junit": as_junit,
        "latex": as_latex,
        "html": as_html,
    }
