"""Reports as one page that needs nothing else, runs nothing and fetches nothing; and a chart as an SVG file."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from backends.analysis.experiment import Experiment
from tui.colours import ON_DARK, ON_LIGHT
from tui.reports import forks, replies
from tui.reports.article import QUOTED_CHARS, Article, article_of
from tui.reports.charts import Chart
from tui.reports.svg import drawn, heading
from tui.reports.svg.cells import SHADES
from tui.wording import escape_controls

if TYPE_CHECKING:
    import jinja2

_WIDTHS = {"wide": 760, "narrow": 340}
"""A chart is laid out for a desktop and for a phone, as no script can do that later. The style sheet shows one."""
_MARGIN = 20


def html_report(*experiments: Experiment) -> bytes:
    style = _style("chart.css", "report.css")
    page = _template("report.html").render(
        articles=[article_of(experiment) for experiment in experiments],
        widths=_WIDTHS,
        drawn=drawn,
        heading=heading,
        quoted_chars=QUOTED_CHARS,
        replies=replies,
        token_key=forks.KEY,
        style=style,
        style_digest=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    return page.encode()


def charts_of(experiments: Sequence[Experiment]) -> list[tuple[Article, Chart]]:
    """Every chart of the page, in its order."""
    articles = map(article_of, experiments)
    return [(article, chart) for article in articles for chart in (*article.charts, *article.further_charts)]


def svg_chart(article: Article, chart: Chart) -> bytes:
    """It has a background of its own, as a site's theme need not be that of the reader's system."""
    canvas = drawn(chart, _WIDTHS["wide"])
    canvas.y += 8
    canvas.paragraph(article.credit)
    return (
        _template("chart.svg")
        .render(canvas=canvas, title=heading(chart), margin=_MARGIN, style=_style("chart.css"))
        .encode()
    )


@cache
def _template(name: str) -> "jinja2.Template":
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
    return templates.get_template(name)


def _style(*names: str) -> str:
    sheets = "".join(files("tui.reports").joinpath(f"templates/{name}").read_text("utf-8") for name in names)
    light, dark = ("".join(f".{side} {{ color: {of[side]}; }}\n" for side in of) for of in (ON_LIGHT, ON_DARK))
    shades = "".join(
        f"svg .shade-{shade} {{ fill: var(--accent); fill-opacity: {0.06 * (shade + 1):.2f}; }}\n"
        for shade in range(SHADES)
    )
    return f"{sheets}{shades}{light}@media screen and (prefers-color-scheme: dark) {{\n{dark}}}\n"


def _printable(value: object) -> object:
    """Every value passes through here before it is escaped. Markup is a subclass of str, and passes unchanged."""
    if type(value) is str:
        return escape_controls(value, keep_tabs=True)
    return round(value, 1) if isinstance(value, float) else value
