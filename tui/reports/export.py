"""Experiments as a file, in the format asked for."""

from collections.abc import Callable, Mapping, Sequence

from backends.analysis.experiment import Experiment
from backends.model.errors import UsageError
from tui.reports.csv_report import csv_of_several, csv_report
from tui.reports.html_report import charts_of, html_report, svg_chart
from tui.reports.json_report import json_report
from tui.reports.markdown_report import markdown_report
from tui.reports.privacy import redacted
from tui.reports.svg import heading

FORMATS: dict[str, Callable[[Experiment], bytes]] = {
    "md": markdown_report,
    "html": html_report,
    "csv": csv_report,
    "json": json_report,
}


def export(experiment: Experiment, format: str) -> bytes:
    if format not in FORMATS:
        raise UsageError(f"There is no report format {format!r}.", f"Give one of {', '.join(FORMATS)}.")
    return FORMATS[format](redacted(experiment))


def export_several(named: Mapping[str, Experiment], format: str) -> bytes:
    """One file of several recordings, which are given by name."""
    experiments = _redacted(list(named.values()))
    if format == "html":
        return html_report(*experiments)
    if format == "csv":
        return csv_of_several(dict(zip(named, experiments, strict=True)))
    reports = [export(experiment, format) for experiment in experiments]
    if format == "json":
        return b"[\n" + b",\n".join(report.rstrip() for report in reports) + b"\n]\n"
    return b"\n---\n\n".join(reports)


def export_chart(experiments: Sequence[Experiment], wanted: str | None) -> bytes:
    """One chart of the HTML page as SVG: the first, or the one with this number, or the first with these words."""
    charts = charts_of(_redacted(experiments))
    if not charts:
        raise UsageError("There is no chart, as nothing was measured.", "The Markdown report says why.")
    titles = [heading(chart) for _, chart in charts]
    numbers = [str(number) for number in range(1, len(charts) + 1)]
    wanted = (wanted or "1").lower()
    for number, title, found in zip(numbers, titles, charts, strict=True):
        is_named = not wanted.isdigit() and wanted in title.lower()
        if is_named or wanted == number:
            return svg_chart(*found)
    listing = "".join(f"\n{number:>3}  {title}" for number, title in zip(numbers, titles, strict=True))
    raise UsageError(
        f"There is no chart {wanted!r}.", f"Give --chart one of these numbers, or words from a title:{listing}"
    )


def _redacted(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Texts that are left out have the same numbers throughout."""
    texts: list[object] = []
    return [redacted(experiment, texts) for experiment in experiments]
