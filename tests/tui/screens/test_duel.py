import re
from pathlib import Path

import pytest

from backends.duel.plan import Plan
from backends.engines.detect import discover
from backends.model.events import BackendLoading, DownloadProgress, SensorsRead, now
from backends.model.readings import CpuReading, MemoryReading
from backends.prompts.workloads import find_workload
from tests.support.clock import paced
from tests.support.screens import finish, live, shown, until
from tui.app import PickerApp


@pytest.mark.parametrize("size", [(80, 24), (160, 45)])
async def test_all_that_is_essential_is_on_the_screen(serve, size):
    a, b = serve(context_length=4096, gap_s=0.01), serve("llama.cpp", context_length=32768, chunks=("Other", " words"))
    async with live(a, b, size, overflow="x " * 2702) as (app, pilot):
        await until(app, "Ollama 0.20.7", "ctx 4,096", "llama.cpp b9222", "ctx 32,768")
        await finish(app, pilot, "f3")
        for text in ("TRUNCATED sent 5,422 · read 4,096", "prompt intact 5,422 of 5,422", "One two three four"):
            assert text in shown(app)
        for text in ("Other words", "TTFT", "tok/s", "4 tok", "▲ A (", ") read 4,096", "Quit", "Help"):
            assert text in shown(app)
        await until(app, condition=lambda: len(re.findall("(RSS|memory) – process hidden", shown(app))) == 2)
        await pilot.press("f2")
        await until(app, "decode speed", "Below the figures: truncated")
        await pilot.press("end")
        await until(app, "OLLAMA_CONTEXT_LENGTH=6144")


async def test_a_typed_prompt_is_one_round_sent_as_typed(serve):
    a, b = serve(), serve()
    async with live(a, b) as (app, pilot):
        await finish(app, pilot, "enter", "H", "i", "enter")
        await finish(app, pilot, "f4", "a", "enter", "b", "ctrl+j")
        await finish(app, pilot, "ctrl+r")
    for server in (a, b):
        assert [exchange.messages[0]["content"] for exchange in server.runs] == ["Hi", "a\nb", "a\nb"]


async def test_ttft_counts_up_while_waiting_and_escape_cancels(serve):
    async with live(serve(hold_at=0), serve(hold_at=2)) as (app, pilot):
        await pilot.press("ctrl+t", "x", "enter")
        await until(app, "parallel", "One two▌", "~2 tok", " s…")
        first = app.live.panes[0].head.text
        await until(app, condition=lambda: app.live.panes[0].head.text != first)
        await finish(app, pilot, "escape")
        assert shown(app).count("round 1 · cancelled") == 3
        assert "One two" in shown(app)
        await pilot.press("ctrl+l")
        await until(app, "ready", condition=lambda: "One two" not in shown(app))


async def test_a_failure_shows_in_its_own_pane_with_the_next_step(serve, dead_url):
    async with live(serve(die_at=2), dead_url, size=(160, 45)) as (app, pilot):
        await until(app, "nothing is listening", "Start the server")
        await finish(app, pilot, "x", "enter")
        left, right = (pane.reply.text for pane in app.live.panes)
        assert left.startswith("One two\n\n✗ The stream ended before")
        assert right.count("Cannot connect") == 1


async def test_reasoning_is_set_apart(serve):
    async with live(serve(reasoning=("Let me", " see.\n")), serve()) as (app, pilot):
        await finish(app, pilot, "x", "enter")
        assert app.live.panes[0].reply.text == "│ Let me see.\n\nOne two three four"


async def test_markup_and_escapes_stay_text(serve):
    nasty = "[/ [b]\x1b[31m"
    async with live(serve(models=(nasty,), chunks=(nasty,)), serve(failure=(500, nasty.encode())), (160, 45)) as (
        app,
        pilot,
    ):
        await finish(app, pilot, "[", "/", "enter")
        assert shown(app).count("[/ [b]␛[31m") == 3
        assert "› [/" in shown(app)
        await pilot.press("f2")
        await until(app, "decode speed", "HTTP 500: [/ [b]␛[31m")


async def test_a_file_is_opened_and_a_question_added(serve):
    Path("[b]notes.txt").write_bytes("A diary.\r\n".encode("utf-16"))
    a = serve()
    async with live(a, serve()) as (app, pilot):
        await pilot.press("ctrl+o", *"nope", "enter")
        await until(app, "Cannot read", "[b]notes.txt")
        await pilot.press("ctrl+u", *"[b]notes.txt", "enter")
        await until(app, "[b]notes.txt · 8 characters")
        await finish(app, pilot, "?", "enter")
    assert a.runs[0].messages[0]["content"] == "A diary.\n\n?"


async def test_a_pane_follows_until_scrolled_and_can_be_maximised_and_copied(serve):
    lines = tuple(f"line {number}\n" for number in range(60))
    a = serve(chunks=lines, gap_s=0, hold_at=40)
    async with live(a, serve()) as (app, pilot):
        await pilot.press("x", "enter")
        await until(app, "line 39")
        await pilot.press("tab", "home")
        a.release.set()
        await until(app, "line 0 ", "60 tok", "more lines", "Repeat")
        await pilot.press("end", "m", "c")
        await until(app, "line 59", condition=lambda: "B  Ollama" not in shown(app))
        assert app.clipboard == "".join(lines)


async def test_help_and_the_palette_list_the_actions(serve):
    async with live(serve(), serve()) as (app, pilot):
        titles = {command.title for command in app.get_system_commands(app.screen)}
        assert titles >= {"Send", "Open", "Mode", "Clear", "Results", "Help", "Quit", "Theme", "Pane B: Copy"}
        assert not titles & {"Cancel", "Overflow"}
        await pilot.press("ctrl+p", *"Mode")
        await until(app, "Switch between alternating")
        await pilot.press("enter")
        await until(app, "llmduel  parallel")
        await pilot.press("f1")
        await until(app, "ctrl+r", "Send the last prompt again")
        await pilot.press("end")
        await until(app, "Time to first token")


async def test_ctrl_c_quits_only_when_pressed_twice_and_the_theme_is_remembered(serve):
    async with live(serve(), serve()) as (app, pilot):
        app.theme = "nord"
        await pilot.press("ctrl+c")
        await until(app, "again to quit")
        assert app.return_code is None
        await pilot.press("ctrl+c", "ctrl+c")
        assert app.return_code == 0
    async with live(serve(), serve()) as (app, _):
        assert app.theme == "nord"


async def test_two_models_are_picked_from_those_found(serve):
    a, b = serve(models=("x", "y")), serve("llama.cpp")
    app = PickerApp(await discover([a.port, b.port]))
    async with app.run_test() as pilot:
        await until(app, "Pick side A", "llama.cpp", "Run the demo")
        await pilot.press("down", "enter", "down", "enter")
    assert app.return_value == [f"{a.url}#y", f"{b.url}#m"]


async def test_with_nothing_found_enter_picks_the_demo():
    app = PickerApp([])
    async with app.run_test() as pilot:
        await until(app, "No server")
        await pilot.press("enter")
    assert app.return_value == []


async def test_a_draft_is_counted_against_the_context_length_without_loading_a_model(serve):
    Path("long.txt").write_text("word " * 200)
    a, b = serve(context_length=512), serve(loaded=False)
    async with live(a, b) as (app, pilot):
        await pilot.press(*"Hello")
        await until(app, "~13 of 512", "draft ~13 · context length unknown")
        await pilot.press("ctrl+o", *"long.txt", "enter")
        await until(app, "▲ draft won't fit", "~1,014 of 512")
        await pilot.press("ctrl+l")
        await until(app, condition=lambda: "draft" not in shown(app))
    assert (b.loaded, "/api/chat" in a.routes + b.routes) == (False, False)


async def test_a_long_prefill_is_warned_of(serve):
    Path("long.txt").write_text("word " * 20_000)
    slow = serve("llama.cpp", context_length=10**6, first_after_s=0.1)
    async with live(slow, serve(), overflow="word " * 40) as (app, pilot):
        await finish(app, pilot, "f3")
        await pilot.press("ctrl+o", *"long.txt", "enter")
        await until(app, " s to read", "100,017 of 1,000,000")


async def test_the_truncation_is_shown_and_one_key_reruns_with_a_context_that_fits(serve):
    a, prompt = serve(context_length=300), "Secret first. " + "filler " * 40 + "Last."
    async with live(a, serve(), (160, 45), overflow=prompt) as (app, pilot):
        await finish(app, pilot, "f3")
        await pilot.press("f8")
        await until(app, "✗ Secret first. f ", "position is inferred")
        assert shown(app).count("✗ Secret") == 1
        await pilot.press("escape")
        await finish(app, pilot, "f9")
        assert shown(app).count("prompt intact 317 of 317") == 2
        assert "Fix" not in shown(app)
        await finish(app, pilot, "x", "enter")
    assert [exchange.body["options"].get("num_ctx") for exchange in a.runs] == [None, 1024, 1024]


async def test_each_side_continues_from_its_own_replies_until_history_falls_out(serve):
    a, b = serve(context_length=300, chunks=("A" * 100,)), serve(chunks=("Bee.",))
    async with live(a, b, (160, 45)) as (app, pilot):
        await finish(app, pilot, "1", "enter")
        await pilot.press("ctrl+n")
        await until(app, "conversation, turn 2")
        await finish(app, pilot, "2", "enter")
        await until(app, "140 of 300", "› 1", "› 2")
        assert "dropped" not in shown(app)
        await finish(app, pilot, "3", "enter")
        await finish(app, pilot, "4", "enter")
        await until(app, "TRUNCATED", "dropped from this turn: messages 1–2 (user, assistant)")
        await finish(app, pilot, "5", "enter")
        await until(app, "dropped since turn 4")
        await pilot.press("f8")
        await until(app, "1. user · dropped", "✗ 1")
    assert [message["content"] for message in b.runs[2].messages] == ["1", "Bee.", "2", "Bee.", "3"]
    assert a.runs[1].messages[1] == {"role": "assistant", "content": "A" * 100}


async def test_the_four_views_of_a_duel(serve):
    a = serve(chunks=("One", " two", " three"), gap_s=0.3, quantisation="F16")
    b = serve(chunks=("One", " [b]2", " three"), quantisation="Q8_0")
    async with live(a, b) as (app, pilot):
        await finish(app, pilot, "x", "enter")
        await pilot.press("f2")
        await until(app, "No verdict on decode speed", "different weights")
        await pilot.press("end")
        await until(app, "longest gap")
        await pilot.press("right")
        await until(app, "tok/s", "runs  ", "AAAA", "T thermal")
        await pilot.press("3")
        await until(app, "≠ quantisation", "Q8_0", "temperature")
        assert shown(app).index("quantisation") < shown(app).index("model")
        await pilot.press("tab")
        await until(app, "differ at word 2", "One [-two-] {+[b]2+} three")


async def test_one_key_runs_a_against_itself(scripted_clock, serve):
    a, b = serve(**paced(gap_s=0.02)), serve()
    async with live(a, b) as (app, pilot):
        await pilot.press("ctrl+b")
        await until(app, "Against itself, its", condition=lambda: len(app.live.duel.measured()) >= 8)
        await pilot.press("escape")
    assert b.exchanges == []


async def test_a_workload_that_is_too_long_offers_a_length_that_fits(serve):
    a = serve(context_length=2000)
    first = Plan(workload=find_workload("document", None))
    async with live(a, serve(context_length=20_000), (160, 45), first=first) as (app, pilot):
        await until(app, "do not fit A's context length of 2,000", "ctrl+x f runs it at 1,400", "Repeat")
        await finish(app, pilot, "f9")
        assert shown(app).count("prompt intact") == 2


async def test_the_screen_shows_its_own_cpu_and_draws_less_when_the_cores_are_short(serve):
    async with live(serve(hold_at=1), serve(), (160, 45)) as (app, pilot):
        await pilot.press("x", "enter")
        await until(app, "One▌", "own CPU", condition=lambda: app.live.duel.readings[-1].cpu.own_percent is not None)
        app.live.duel.apply(SensorsRead(now(), CpuReading(100), {"a": MemoryReading()}))
        await until(app, "slow redraw", condition=lambda: app.live._tick_s == 1)
        await finish(app, pilot, "escape")
        assert "slow redraw" not in shown(app)


async def test_a_key_in_the_bottom_row_can_be_clicked(serve):
    async with live(serve(), serve(), (100, 24)) as (app, pilot):
        await until(app, "Mode")
        await pilot.click(offset=(shown(app).splitlines()[-1].index("Mode"), 23))
        await until(app, "llmduel  parallel")


async def test_the_report_is_copied_from_the_results(serve):
    async with live(serve(), serve()) as (app, pilot):
        await finish(app, pilot, "x", "enter")
        await pilot.press("f2", "c", "f1")
        await until(app, "This view", "Copy the report")
        assert app.clipboard.startswith("## No verdict")


async def test_a_prompt_sent_during_a_download_waits_for_it(serve):
    a = serve()
    async with live(a, serve()) as (app, pilot):
        await until(app, condition=lambda: len(app.live.duel.backends) == 2)
        emit = app.live._comparison._emit
        emit(BackendLoading(now(), "b", download=DownloadProgress("m", 10**7, 10**8)))
        await until(app, "10 of 100 MB")
        await pilot.press("x", "enter")
        await until(app, "The duel starts once")
        assert app.live.duel.started is None
        emit(BackendLoading(now(), "b", starting=True))
        await until(app, condition=lambda: app.live.duel.ended)
    assert [exchange.messages[0]["content"] for exchange in a.runs] == ["x"]


async def test_a_finding_links_to_the_prompt_view_only_where_that_opens(serve):
    async with live(serve(context_length=32), serve(), size=(160, 50), overflow="x " * 30) as (app, pilot):
        await finish(app, pilot, "f3")
        await app.live.run_action("results")
        await until(app, "truncated", "Prompt\xa0(")
        await pilot.press("escape")
        await app.live.run_action("quality")
        await until(app, "Forks", "truncated")
        assert not app.screen.check_action("prompt", ())
        assert "Prompt\xa0(" not in shown(app)
