"""A duel as a file, in the format asked for."""

from collections.abc import Callable

from backends.analysis.experiment import Experiment
from backends.model.errors import UsageError
from tui.reports.csv_report import csv_report
from tui.reports.html_report import html_report
from tui.reports.json_report import json_report
from tui.reports.markdown_report import markdown_report
from tui.reports.privacy import redacted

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
