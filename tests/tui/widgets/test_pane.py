from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from tests.support.driving import target
from tests.support.screens import live, shown, until
from tui.widgets import paragraphs
from tui.widgets.markdown_rows import markdown_rows
from tui.widgets.paragraphs import Paragraphs


def texts(rows):
    return ["".join(text for text, _ in row).rstrip() for row in rows]


def filled(pieces, width):
    whole = Paragraphs()
    whole.width = width
    for piece in pieces:
        whole.append(piece, "plain")
    return whole


@given(st.lists(st.text("ab 你\n", max_size=30).map(lambda text: text * 40), max_size=6), st.integers(5, 90))
def test_a_reply_loses_no_character_and_reads_the_same_in_both_directions(pieces, width):
    whole = filled(pieces, width)
    rows = list(whole.forwards((0, 0)))
    lines = texts(row for _, row in rows)
    assert "".join("".join(lines).split()) == "".join("".join(pieces).split())
    assert all(cell_len(line) < width for line in lines)
    assert list(whole.backwards()) == rows[::-1]


def test_a_view_wraps_only_what_it_shows_even_of_one_endless_paragraph(monkeypatch):
    whole, wrapped, wrap = filled((f" word{number}" for number in range(20_000)), 60), [], paragraphs.wrap
    monkeypatch.setattr(paragraphs, "wrap", lambda text, width: wrapped.append(text) or wrap(text, width))
    whole.width = 70
    last, *_ = texts(row for _, row in islice(whole.backwards(), 40))
    assert (last.endswith("word19999"), 0 < sum(map(len, wrapped)) < 7000) == (True, True)


def test_markdown_is_laid_out_and_what_only_looks_like_it_stays():
    reply = "# Title\n**Bold** <b>x</b> [a](http://b) &#27;\nnext\n\n- item\n\n```python\nreturn 1\n\nreturn 2\n```"
    rows = markdown_rows(reply, 60)
    assert texts(rows) == [
        *("Title", "", "Bold <b>x</b> [a](http://b) &#27;", "next", "", " • item", ""),
        *(" return 1", "", " return 2"),
    ]
    looks = {text.strip(): look for row in rows for text, look in row}
    assert ("bold" in looks["Bold"], "blue" in looks["return"]) == (True, True)


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("2*3*4 = 24 in __init__", "2*3*4 = 24 in __init__"),
        ("1. a\n5. b\n1969. c", "1969 c"),
        (r"\(x\) in \\server", r"\(x\) in \\server"),
        ("| a | b |\n|---|---|\n| `x || y` | second |", "second"),
        ("".join(f"{'  ' * depth}- item\n" for depth in range(12)) + "\nThe end.", "The end."),
        ("```python print(1)", "print(1)"),
    ],
)
def test_markdown_changes_no_number_and_loses_no_text(reply, kept):
    whole = Paragraphs()
    whole.append(reply, paragraphs.MARKDOWN)
    assert kept in "\n".join(texts(row for _, row in whole.forwards((0, 0))))


async def test_a_reply_becomes_markdown_only_when_the_duel_is_over_and_t_shows_it_as_written(serve):
    b = serve(hold_at=1)
    async with live(serve(chunks=("**Bold**", " text")), b) as (app, pilot):
        await pilot.press("x", "enter")
        await until(app, "**Bold** text", "One▌")
        b.release.set()
        await until(app, "Repeat", "│ Bold text")
        await pilot.press("tab", "t")
        await until(app, "**Bold** text")


async def test_thinking_and_a_tool_call_are_marked_and_stay_text(serve):
    a = serve(chunks=("Hm.", "\n</th", "ink>", "Wait."), calls=(("find", '{"q": "[b]**x**', '\x9b2J"}'),), hold_at=1)
    async with live(a, serve(), (140, 30)) as (app, pilot):
        await pilot.press("x", "enter")
        await until(app, "│ Hm.▌")
        a.release.set()
        await until(app, "Repeat", "│ │ Hm.", "│ Wait.", '» tool call: find {"q":"[b]**x**')
        assert "think>" not in shown(app) and "\x9b" not in shown(app)


async def test_keys_are_answered_in_the_middle_of_two_long_streams(serve):
    script = {"chunks": (" word",) * 20_000, "gap_s": 0.0002, "hold_at": 10_000, "context_length": 10**5}
    a, b = serve(**script), serve(**script)
    sides = [target(server, chosen={"max_tokens": 10**5}) for server in (a, b)]
    async with live(*sides, (160, 45)) as (app, pilot):
        await pilot.press("ctrl+t", "x", "enter")
        await until(app, "word word")
        await pilot.press(*"typed")
        await until(app, "typed", condition=lambda: shown(app).count("~10,000 tok") == 2)
        a.release.set()
        b.release.set()
        await until(app, "Repeat")
        assert shown(app).count("20,000 tok") == 2
