"""A report as one HTML page that needs nothing else."""

import base64
import io
from collections.abc import Sequence

from pc_plugins.reports import layout
from pc_plugins.reports.report import Report


def _headline(reports: Sequence[Report]) -> str:
    if checks := [check for report in reports for check in report.checks]:
        failed = sum(not check.passed for check in checks)
        return (
            f"✗ Failed: {failed} of {len(checks)} requirements not met"
            if failed
            else "✓ Passed: every requirement is met"
        )
    before, after = layout.featured(reports[0])
    if before != "cs" or any(after not in report.methods or "cs" not in report.methods for report in reports):
        return ""
    if reports[0].protocol == "oracle":
        return "No verdict: figures under oracle are optimistic"
    wins = sum(report.methods[after].versus["cs"][0] > 0 for report in reports)
    if len(reports) > 1:
        return f"{after} beats calibrated stacking on {wins} of {len(reports)} files"
    return (
        f"{after} {'beats' if wins else 'is not shown to beat'} calibrated stacking: H {layout.gain(reports[0], after)}"
    )


def as_html(reports: Sequence[Report]) -> str:
    import jinja2

    from pc_plugins.reports.figures import draw

    def pictures(report: Report) -> list[tuple[str, str]]:
        found = []
        for drawn in draw(report):
            drawn.figure.savefig(svg := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None, "Creator": None})
            found.append((drawn.caption, base64.b64encode(svg.getvalue()).decode()))
        return found

    templates = jinja2.Environment(loader=jinja2.PackageLoader("pc_plugins.reports", "."), autoescape=True)
    page = templates.get_template("page.html.jinja")
    return page.render(reports=reports, layout=layout, headline=_headline(reports), pictures=pictures)
