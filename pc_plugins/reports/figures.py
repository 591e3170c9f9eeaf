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

BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#777777",
)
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
    name: str
    caption: str
    figure: Figure


def _curves(axes: Axes, report: Report) -> str:
    for (name, curve), (colour, dashes, marker) in zip(report.figures["curves"].items(), cycle(STYLES)):
        axes.plot(curve["U"], curve["S"], color=colour, linestyle=dashes)
        result = report.methods[name]
        axes.plot(result.U, result.S, color=colour, linestyle=dashes, marker=marker, label=name, zorder=3)
    axes.set(xlabel="U, unseen accuracy (%)", ylabel="S, seen accuracy (%)", xlim=0, ylim=0)
    axes.legend(loc="lower left", frameon=False, handlelength=3)
    return "S against U as an offset on the seen classes varies. The marker is where each method stands."


def _priors(axes: Axes, report: Report) -> str:
    priors, after, seen = report.figures["priors"], layout.featured(report)[1], np.array(report.seen)
    order = np.lexsort((-np.array(priors["model"]), ~seen))
    size = float(np.clip(40 / len(seen) ** 0.5, 1.5, 5))
    for key, label, colour, marker in (
        ("model", "before", ORANGE, "o"),
        (after, f"after {after}", BLUE, "x"),
        ("true", "true share", "black", "_"),
    ):
        values = np.array(priors[key])[order]
        axes.plot(
            np.where(values > 0, values, np.nan),
            marker,
            color=colour,
            markersize=size,
            label=label,
            rasterized=len(seen) > 2000,
        )
    axes.axvline(seen.sum() - 0.5, color="black", linewidth=0.7)
    axes.set_xticks([seen.sum() / 2, (seen.sum() + len(seen)) / 2], ["seen", "unseen"])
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
    rows = [(group, name) for group in ("seen", "unseen") for name in confusion]
    shares = np.array([confusion[name][group] for group, name in rows])
    places = np.arange(len(rows)) + 0.5 * (np.arange(len(rows)) >= len(confusion))
    for k, (label, colour, ink) in enumerate(
        [("right", BLUE, "white"), ("own group", "#DDDDDD", "black"), ("other group", ORANGE, "black")]
    ):
        bars = axes.barh(places, shares[:, k], left=shares[:, :k].sum(1), color=colour, edgecolor="white", label=label)
        axes.bar_label(
            bars, [f"{x:.0f}" if x >= 6 else "" for x in shares[:, k]], label_type="center", color=ink, size=8
        )
    axes.set_yticks(places, [f"{group}, {name}" for group, name in rows])
    axes.set(xlim=(0, 100), xlabel="share of the group's rows (%)")
    axes.invert_yaxis()
    axes.legend(ncols=3, frameon=False, loc="lower right", bbox_to_anchor=(1.05, 1), columnspacing=0.8, handlelength=1)
    return "Where seen and unseen rows go: to the right class, a wrong class of their own group, or the other group."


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
        "It is fitted and graded on the same rows, so the peak (+) is optimistic."
    )


def _movers(axes: Axes, report: Report) -> str:
    changes = layout.movers(report, 6)
    values = [change for _, change in changes]
    axes.barh(range(len(values)), values, color=[BLUE if value > 0 else ORANGE for value in values])
    names = [name if len(name) <= 24 else f"{name[:23]}…" for name, _ in changes]
    axes.set_yticks(range(len(names)), names, parse_math=False, size=8)
    axes.axvline(0, color="black", linewidth=0.7)
    axes.set(xlabel="change in accuracy (points)")
    axes.invert_yaxis()
    return "The classes that gained and lost most from {} to {}.".format(*layout.featured(report))


_FIGURES: dict[str, Callable[[Axes, Report], str]] = {
    "curves": _curves,
    "priors": _priors,
    "confusion": _confusion,
    "surface": _surface,
    "classes": _movers,
}


def draw(report: Report) -> Iterator[Drawn]:
    for name, plot in _FIGURES.items() if report.figures else ():
        figure = Figure(figsize=(4.4, 3.5), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        yield Drawn(name, plot(axes, report), figure)


def save_figures(reports: Sequence[Report], folder: PathLike, *, overwrite: bool = False) -> None:
    """Write each figure as PDF and as PNG."""
    for report in reports:
        for drawn in draw(report):
            for suffix in "pdf", "png":
                with writing(
                    Path(folder, f"{report.name.replace('/', '-')}-{drawn.name}.{suffix}"), overwrite
                ) as temporary:
                    drawn.figure.savefig(temporary, dpi=200)
