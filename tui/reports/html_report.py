"""A report as one page that needs nothing else, runs nothing and fetches nothing."""

import base64
import hashlib
from importlib.resources import files

from backends.analysis.experiment import Experiment
from backends.commands import subject_of
from tui.colours import ON_DARK, ON_LIGHT
from tui.reports import forks, html_charts, replies
from tui.reports.charts import BarChart
from tui.reports.content import report_of
from tui.reports.ranking import sides_by_name
from tui.wording import escape_controls

_QUOTED_CHARS = 20_000


def html_report(experiment: Experiment) -> bytes:
    # Imported here, so that commands which make no page start without it.
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tui.reports"),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = files("tui.reports").joinpath("templates/report.css").read_text("utf-8") + _side_rules()
    report, subject = report_of(experiment), subject_of(experiment)
    page = templates.get_template("report.html").render(
        report=report,
        side_of=sides_by_name(report.names),
        charts=html_charts.charts(subject, [each for each in report.charts if isinstance(each, BarChart)]),
        private=subject.private,
        quoted=replies.quoted_round(subject, _QUOTED_CHARS),
        quoted_chars=_QUOTED_CHARS,
        replies=replies,
        forks=report.forks,
        token_key=forks.KEY,
        legend=report.forks.legend if report.forks else [],
        style=style,
        style_digest=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    return page.encode()


def _side_rules() -> str:
    light, dark = ("".join(f".{side} {{ color: {of[side]}; }}\n" for side in of) for of in (ON_LIGHT, ON_DARK))
    return f"{light}@media screen and (prefers-color-scheme: dark) {{\n{dark}}}\n"


def _printable(value: object) -> object:
    """Every value passes through here before it is escaped. Markup is a subclass of str, and passes unchanged."""
    if type(value) is str:
        return escape_controls(value, keep_tabs=True)
    return round(value, 1) if isinstance(value, float) else value
