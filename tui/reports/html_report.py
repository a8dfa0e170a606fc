"""A duel as one page that needs nothing else, runs nothing and fetches nothing."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files

from backends.analysis.outputs import Divergence
from backends.analysis.state import Duel
from backends.model.requests import SIDES
from tui import wording
from tui.reports.content import report_of
from tui.reports.findings import Entry
from tui.reports.html_charts import bars_chart, rounds_chart
from tui.reports.html_tags import Html, tag
from tui.reports.html_timeline import timeline_chart
from tui.reports.replies import LEFT_OUT, clipped, diff_extent, diff_pieces, quoted_round
from tui.reports.tables import Table

_QUOTED_CHARS = 20_000
_CHANGES = {"a": "del", "b": "ins"}


def html_report(duel: Duel) -> bytes:
    style = files("tui.reports").joinpath("report.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"llmduel: {wording.headline(duel)}"),
        tag("style", Html(style)),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', tag('main', *_body(duel))), lang='en').source}\n".encode()


def _body(duel: Duel) -> Iterator[Html]:
    report = report_of(duel)
    yield tag("p", tag("b", "llmduel"), " · ", report.method, class_="quiet")
    yield tag("h1", wording.headline(duel))
    yield tag("p", " ".join(report.summary))
    sides = (
        tag("p", tag("b", side.upper(), class_=side), " ", report.sides[side], class_="card") for side in report.sides
    )
    yield tag("div", *sides, class_="pair")
    if found := report.findings:
        yield _section("Findings", tag("ul", *map(_remark, found)))
    yield _section("Figures", _table(report.figures, "figures"))
    charts = [*(map(bars_chart, report.bar_charts) if duel.point else [rounds_chart(duel)]), timeline_chart(duel)]
    if any(charts):
        yield _section("Charts", *filter(None, charts))
    for title, grid in report.appendix.items():
        if grid.rows:
            yield _section(title, _table(grid, "facts"))
    if texts := list(_texts(duel)):
        yield _section("Prompt and replies", *texts)


def _section(title: str, *parts: Html) -> Html:
    return tag("section", tag("h2", title), *parts)


def _remark(remark: Entry) -> Html:
    text = tag("p", remark.message, " ", tag("span", remark.advice, class_="quiet"))
    log = [tag("pre", remark.log, class_="quiet")] if remark.log else []
    return tag("li", tag("b", remark.label), tag("div", text, *log), class_=remark.kind)


def _table(grid: Table, look: str) -> Html:
    def cells(name: str, row: tuple[str, ...]) -> Iterator[Html]:
        for place, text in enumerate(row):
            yield tag(name, text.strip(), class_="number" if place in grid.numeric else "")

    rows = (tag("tr", *cells("td", row.cells), class_=row.kind) for row in grid.rows)
    caption = [tag("caption", grid.caption)] if grid.caption else []
    table = tag("table", *caption, tag("thead", tag("tr", *cells("th", grid.header))), tag("tbody", *rows), class_=look)
    return tag("div", table, class_="scrolls")


def _texts(duel: Duel) -> Iterator[Html]:
    if duel.private:
        yield tag("p", LEFT_OUT, class_="quiet")
    if not (quoted := quoted_round(duel, _QUOTED_CHARS)):
        return
    yield tag("p", f"From {quoted.place}.", class_="quiet")
    for title, text in quoted.prompts:
        yield tag("details", tag("summary", title), tag("div", text, class_="text"))
    replies = (tag("div", tag("h3", title), tag("div", text, class_="text")) for title, text in quoted.replies)
    yield tag("div", *replies, class_="pair")
    if quoted.divergence:
        key = (tag(_CHANGES[side], f"only {side.upper()}") for side in SIDES)
        yield tag("h3", "Word diff ", *key, f" {diff_extent(quoted.divergence)}")
        yield tag("div", *_diff(quoted.divergence), class_="text")


def _diff(divergence: Divergence) -> Iterator[Html | str]:
    for whose, words in diff_pieces(divergence):
        text = clipped(words, _QUOTED_CHARS)
        yield tag(_CHANGES[whose], text) if whose in _CHANGES else text
