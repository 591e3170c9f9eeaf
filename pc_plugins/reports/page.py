"""A report as one HTML page that needs nothing else."""

import base64
import io
from collections.abc import Sequence

from pc_plugins.machine import progress_if_slow
from pc_plugins.reports import layout
from pc_plugins.reports.findings import Check
from pc_plugins.reports.report import Report


def _headline(reports: Sequence[Report]) -> str:
    """The verdict on the requirements if there are any, and otherwise on the featured method."""
    checks = []
    for report in reports:
        checks += report.checks
    return _checks_verdict(checks) if checks else _method_verdict(reports)


def _checks_verdict(checks: Sequence[Check]) -> str:
    failed = sum(not check.passed for check in checks)
    if failed:
        return f"✗ Failed: {failed} of {len(checks)} requirements not met"
    return "✓ Passed: every requirement is met"


def _method_verdict(reports: Sequence[Report]) -> str:
    """Whether the featured method beats calibrated stacking; empty unless every report has both."""
    first = reports[0]
    before, after = layout.featured(first)
    all_have_both = all(after in report.methods and "cs" in report.methods for report in reports)
    if before != "cs" or not all_have_both:
        return ""
    if first.protocol == "oracle":
        return "No verdict: figures under oracle are optimistic"
    intervals = [report.methods[after].versus["cs"] for report in reports]
    wins = sum(low > 0 for low, _ in intervals)
    if len(reports) > 1:
        return f"{after} beats calibrated stacking on {wins} of {len(reports)} files"
    verb = "beats" if wins else "is not shown to beat"
    return f"{after} {verb} calibrated stacking: H {layout.gain(first, after)}"


def _images(report: Report) -> list[tuple[str, str]]:
    """Each figure's caption, and its SVG in base64."""
    from pc_plugins.reports.figures import draw

    images = []
    for drawn in draw(report):
        svg = io.BytesIO()
        drawn.figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
        encoded = base64.b64encode(svg.getvalue()).decode()
        images.append((drawn.caption, encoded))
    return images


def as_html(reports: Sequence[Report]) -> str:
    """Render the reports as one page, with the figures inside it."""
    import jinja2

    templates = jinja2.Environment(loader=jinja2.PackageLoader("pc_plugins.reports", "."), autoescape=True)
    page = templates.get_template("page.html.jinja")
    images = {id(report): _images(report) for report in progress_if_slow(reports, len(reports), "drawing")}
    return page.render(reports=reports, layout=layout, headline=_headline(reports), images=lambda one: images[id(one)])
