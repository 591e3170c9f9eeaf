"""A report's figures. Colours are Okabe and Ito's, and never the only thing that tells two lines apart."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pc_plugins.files.disk import PathLike, writing
from pc_plugins.reports import layout
from pc_plugins.reports.report import Report

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
GREY = "#777777"
STYLES = [
    (GREY, ":", "x"),
    (ORANGE, "--", "s"),
    (GREEN, "-.", "^"),
    (PURPLE, (0, (5, 1)), "D"),
    (BLUE, "-", "o"),
    (RED, ":", "v"),
    (SKY, "--", "P"),
]


class Drawn(NamedTuple):
    """A figure, with its name in files and its caption."""

    name: str
    caption: str
    figure: Figure


def _curves(axes: Axes, report: Report) -> str:
    styles = cycle(STYLES)
    for name, curve in report.figures["curves"].items():
        colour, dashes, marker = next(styles)
        axes.plot(curve["U"], curve["S"], color=colour, linestyle=dashes)
        result = report.methods[name]
        axes.plot(result.U, result.S, color=colour, linestyle=dashes, marker=marker, label=name, zorder=3)
    axes.set(xlabel="U, unseen accuracy (%)", ylabel="S, seen accuracy (%)", xlim=0, ylim=0)
    axes.legend(loc="lower left", frameon=False, handlelength=3)
    return "S against U as an offset on the seen classes varies. The marker is where each method stands."


def _priors(axes: Axes, report: Report) -> str:
    priors = report.figures["priors"]
    _, after = layout.featured(report)
    seen = np.array(report.seen)
    order = np.lexsort((-np.array(priors["model"]), ~seen))  # seen classes first, then by falling prior
    size = float(np.clip(40 / len(seen) ** 0.5, 1.5, 5))
    series = [
        ("model", "before", ORANGE, "o"),
        (after, f"after {after}", BLUE, "x"),
        ("true", "true share", "black", "_"),
    ]
    for key, label, colour, marker in series:
        values = np.array(priors[key])[order]
        axes.plot(
            np.where(values > 0, values, np.nan),
            marker,
            color=colour,
            markersize=size,
            label=label,
            rasterized=len(seen) > 2000,
        )
    boundary = seen.sum()
    axes.axvline(boundary - 0.5, color="black", linewidth=0.7)
    axes.set_xticks([boundary / 2, (boundary + len(seen)) / 2], ["seen", "unseen"])
    axes.set(yscale="log", ylabel="mean softmax (%)", xlabel="classes")
    axes.legend(
        ncols=3,
        frameon=False,
        loc="lower center",
        bbox_to_anchor=(0.45, 1),
        markerscale=5 / size,
        columnspacing=0.6,
        handletextpad=0,
    )
    return "The model's class prior before and after correction, with each group sorted by the prior before."


def _confusion(axes: Axes, report: Report) -> str:
    confusion = report.figures["confusion"]
    names = []
    outcomes = []
    for group in "seen", "unseen":
        for method in confusion:
            names.append(f"{group}, {method}")
            outcomes.append(confusion[method][group])
    shares = np.array(outcomes)
    places = np.arange(len(names), dtype=float)
    places[len(confusion) :] += 0.5  # a gap between the groups

    segments = [("right", BLUE, "white"), ("own group", "#DDDDDD", "black"), ("other group", ORANGE, "black")]
    for column, (label, colour, ink) in enumerate(segments):
        widths = shares[:, column]
        starts = shares[:, :column].sum(1)
        bars = axes.barh(places, widths, left=starts, color=colour, edgecolor="white", label=label)
        numbers = [f"{width:.0f}" if width >= 6 else "" for width in widths]
        axes.bar_label(bars, numbers, label_type="center", color=ink, size=8)
    axes.set_yticks(places, names)
    axes.set(xlim=(0, 100), xlabel="share of the group's samples (%)")
    axes.invert_yaxis()
    axes.legend(ncols=3, frameon=False, loc="lower right", bbox_to_anchor=(1.05, 1), columnspacing=0.8, handlelength=1)
    return "Where seen and unseen samples go: to the right class, a wrong class of their own group, or the other group."


def _surface(axes: Axes, report: Report) -> str:
    surface = report.figures["surface"]
    h = np.array(surface["H"]).T
    filled = axes.contourf(surface["alphas"], surface["offsets"], h, levels=14, cmap="cividis")
    axes.figure.colorbar(filled, ax=axes, label="H (%)")
    row, column = np.unravel_index(h.argmax(), h.shape)
    axes.plot(surface["alphas"][column], surface["offsets"][row], "k+", markersize=10, clip_on=False)
    axes.set(xlabel="α", ylabel=surface["name"])
    return (
        f"H of prior correction over α and {surface['name']}, with the {surface['target']} target. "
        "It is fitted and evaluated on the same samples, so the peak (+) is optimistic."
    )


def _shortened(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"


def _movers(axes: Axes, report: Report) -> str:
    changes = layout.movers(report, 6)
    values = [change for _, change in changes]
    colours = [BLUE if value > 0 else ORANGE for value in values]
    axes.barh(range(len(values)), values, color=colours)
    names = [_shortened(name) for name, _ in changes]
    axes.set_yticks(range(len(names)), names, parse_math=False, size=8)
    axes.axvline(0, color="black", linewidth=0.7)
    axes.set(xlabel="change in accuracy (points)")
    axes.invert_yaxis()
    before, after = layout.featured(report)
    return f"The classes that gained and lost most from {before} to {after}."


_FIGURES: dict[str, Callable[[Axes, Report], str]] = {
    "curves": _curves,
    "priors": _priors,
    "confusion": _confusion,
    "surface": _surface,
    "classes": _movers,
}
"""Each draws on the axes, and returns its caption."""


def draw(report: Report) -> Iterator[Drawn]:
    """Draw the report's figures, if it holds the data for them."""
    if not report.figures:
        return
    for name, plot in _FIGURES.items():
        figure = Figure(figsize=(4.4, 3.5), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        caption = plot(axes, report)
        yield Drawn(name, caption, figure)


def save_figures(reports: Sequence[Report], folder: PathLike, *, overwrite: bool = False) -> None:
    """Write each report's figures as PDF and as PNG.

    The files are named `<report>-<figure>`, and the figures are `curves`, `priors`, `confusion`, `surface` and
    `classes`.

    Args:
        reports: What `compare` or `load_reports` gave. A report that was made with `figures=False` has no figures.
        folder: Where the files go.
        overwrite: Replace files that exist.

    Raises:
        InputError: A file exists and `overwrite` is false, or it cannot be written.

    Example:
        >>> report = pc_plugins.compare(scores)
        >>> pc_plugins.save_figures([report], "figures")
    """
    for report in reports:
        stem = report.name.replace("/", "-")
        for drawn in draw(report):
            for suffix in "pdf", "png":
                path = Path(folder, f"{stem}-{drawn.name}.{suffix}")
                with writing(path, overwrite) as temporary:
                    drawn.figure.savefig(temporary, dpi=200)
