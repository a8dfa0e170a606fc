import pytest
from msgspec.structs import replace

from backends.commands import findings
from backends.model.observations import PartCount
from backends.model.reasons import CountMethod, PassCause
from tests.support.made_up import estimate, exact
from tests.support.made_up_watch import MadeUpWatch
from tui.commands.watch import report as words
from tui.reports.content import report_of
from tui.reports.token_use import token_table


@pytest.mark.parametrize(
    ("method", "tokens", "read", "shown"),
    [
        (CountMethod.VOCABULARY, 4, 43, "–"),
        (CountMethod.VOCABULARY, 45, 43, "~45"),
        (CountMethod.LENGTH, 60, 43, "–"),
        (CountMethod.LENGTH, 60, None, "~60"),
    ],
)
def test_an_estimate_is_shown_only_where_it_cannot_mislead(method, tokens, read, shown):
    run = MadeUpWatch().request(count=replace(estimate(tokens, 0), method=method), prompt_tokens=read)
    assert (words.figures(run).sent, words.notes(run)) == (shown, ["prompt not checked"])


def test_the_token_table_has_no_total_that_the_server_disproves():
    run = MadeUpWatch().request(count=estimate(4, 0, parts=(PartCount(3),)), prompt_tokens=43)
    table = token_table(run, private=False, most_rows=24)
    assert [row.cells[:2] for row in table.rows] == [("1. user", "3")]
    assert "the server read 43" in table.caption


def test_a_reply_that_is_not_streamed_shows_how_long_the_app_waited():
    duel = MadeUpWatch()
    duel.request(streamed=False, times=(61.2,), count=exact(9), prompt_tokens=9)
    assert report_of(duel).figures.rows[0].cells[-1] == "61.2 s, not streamed"


@pytest.mark.parametrize(("other", "named"), [("m:latest", False), ("m:8b", True)])
def test_the_model_is_named_only_where_there_are_several(other, named):
    duel = MadeUpWatch()
    duel.request(count=exact(5000), prompt_tokens=2050)
    duel.request(model=other)
    assert ("model" in report_of(duel).figures.header) == named
    assert ("Request 1, to m:" in findings(duel)[0].message) == named


@pytest.mark.parametrize(
    ("counts", "cells", "ending", "share"),
    [
        ((0, 87), ["0%", "87%"], "; 44% of prompt tokens came from the cache.", 0.435),
        ((None, 80), ["–", "80%"], "; at least 40% of prompt tokens came from the cache.", 0.4),
        ((None, None), None, ".", None),
    ],
)
def test_the_cached_share_is_only_what_the_server_said(counts, cells, ending, share):
    duel = MadeUpWatch()
    for number, cached in enumerate(counts):
        duel.request(f"Chat {number}", count=exact(100), prompt_tokens=100, cached_tokens=cached)
    report = report_of(duel)
    assert report.headline == f"All 2 prompts were read whole{ending}"
    columns = dict(
        zip(report.figures.header, zip(*(row.cells for row in report.figures.rows), strict=True), strict=True)
    )
    assert columns.get("cached") == (cells and tuple(cells))
    assert words.WatchReport().json(duel).cached_share == share


def test_the_headline_counts_requests_that_held_no_prompt():
    duel = MadeUpWatch()
    assert report_of(duel).headline == "The app sent no request."
    duel.passed(PassCause.OTHER_ROUTE, "GET /api/tags", 3)
    assert report_of(duel).headline == "The app sent 3 requests, but no prompt that llmduel could read."


def test_embedding_requests_stand_among_the_chats_as_they_arrived():
    duel = MadeUpWatch()
    duel.embed(4, "truncated", cut=2, sent=904, read=519, limit=256)
    duel.request(count=exact(9), prompt_tokens=9)
    duel.request(count=exact(9), prompt_tokens=9)
    duel.embed(2, "intact", sent=8, read=12, after_run=1)
    duel.embed(1, "intact", sent=8, read=12)
    table = report_of(duel).figures
    rows = [dict(zip(table.header, row.cells, strict=True)) for row in table.rows]
    assert [(row["#"], row["model"], row["sent"], row["flags"]) for row in rows] == [
        ("e1", "mini", "~904", "2 of 4 TRUNCATED"),
        ("1", "m", "9", ""),
        ("e2", "mini", "~12", "2 embeddings"),
        ("2", "m", "9", ""),
        ("e3", "mini", "–", "1 embedding"),
    ]


def test_a_long_run_of_embeddings_keeps_the_first_that_was_cut():
    duel = MadeUpWatch()
    duel.embed(1, "truncated", cut=1, limit=256)
    for _ in range(300):
        duel.embed(1, "intact")
    table = report_of(duel).figures
    assert table.header == ("#", "time", "sent", "read", "flags")
    assert [row.cells[0] for row in table.rows] == ["e1", *(f"e{number}" for number in range(292, 302))]
    assert len(duel.duel.listed()) == 201
