import json

import pytest
from rich.cells import cell_len
from textual.app import App

from backends.model.requests import Message
from tests.support.cached_server import CachedServer, clocked, prose, turn_events
from tests.support.folded import Folded
from tests.support.screens import until
from tui.reports.export import export
from tui.screens.prompt import PromptView
from tui.widgets.cache_rows import cache_rows


@pytest.mark.parametrize("format", ["md", "html", "json"])
@pytest.mark.parametrize("private", [False, True])
def test_a_report_has_both_versions_unless_it_leaves_out_text(format, private):
    clocked(server := CachedServer(), 2)
    server.end()
    server.private = private
    report = export(server, format).decode().replace("\\", "")
    assert "changed the time in the system prompt, so" in report
    if private:
        assert "The time is" not in report
    else:
        assert "“The time is 12:00." in report and "became “The time is 12:01." in report


def test_the_json_of_a_run_has_its_cache():
    runs = clocked(server := CachedServer(), 2)
    server.end()
    first, second = (run["cache"] for run in json.loads(export(server, "json"))["runs"])
    assert (first["reusable"], first["first_change"], first["lost_ms"]) == (0, None, None)
    assert second["reusable"] == runs[0].usage.prompt_tokens + runs[0].usage.output_tokens
    assert second["first_change"] == {"message": 0, "char": 16}
    assert second["lost_ms"] == second["lost_ms_high"] == second["lost_tokens"] * server.token_ms


def second_turn(before, after, cached):
    duel, first = Folded("a"), Message("user", prose(0, 300))
    later = [Message("system", after), first, Message("assistant", "Yes."), Message("user", "Why?")]
    for event in (*turn_events(1, [Message("system", before), first], 500, 0), *turn_events(2, later, 512, cached)):
        duel.apply(event)
    return duel.runs[0]


@pytest.mark.parametrize(
    ("system", "cached", "texts"),
    [
        ("It is 9:16. Be brief.", 4, ["the turn before", "before: It is 9:15. Be", "now:    It is 9:16. Be"]),
        ("It is 9:15. Be brief.", 0, ["Cache missed: nothing that llmduel saw explains it."]),
        ("It is 9:15. Be brief.", 501, ["The server reused the start of the prompt"]),
    ],
)
async def test_the_prompt_view_of_a_conversation_tells_of_the_cache(system, cached, texts):
    async with (app := App()).run_test(size=(160, 24)):
        await app.mount(view := PromptView(second_turn("It is 9:15. Be brief.", system, cached)))
        view.styles.height = 20
        await until(app, *texts)


def test_both_versions_fit_and_are_marked_whatever_they_hold():
    lead = "You are a careful assistant.\n日本語\x1b[31m\t[b]"
    run = second_turn(f"{lead}old {prose(1, 40)}", f"{lead}new {prose(1, 40)}", 4)
    before, now, mark = list(cache_rows(run.cache, 60))[1][0].split("\n")
    assert max(cell_len(before), cell_len(now)) <= 60 and (before + now).isprintable()
    assert cell_len(before[: before.index("old")]) == cell_len(now[: now.index("new")]) == mark.index("^")
