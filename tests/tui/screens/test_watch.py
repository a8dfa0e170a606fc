"""A watch on the screen, live and replayed."""

import stat
from contextlib import asynccontextmanager
from pathlib import Path

import httpx

from backends.commands.watch.job import watch_job
from backends.config.loading import Config
from backends.duel.comparison import Comparison
from backends.engines.target import Address, Target
from backends.history import library
from backends.model.events import Embedded
from backends.model.observations import Embedding
from backends.model.requests import Message, Timeouts
from backends.prompts.files import read_prompt_file
from backends.proxy.messages import Access
from tests.support.screens import shown, until
from tests.support.staged import Staged
from tests.support.staged_watch import WatchScript, chat
from tui.app import DuelApp
from tui.commands.watch import report as words
from tui.commands.watch.screen import WatchScreen
from tui.screens.replay import replay_screen


@asynccontextmanager
async def watching(comparison, keys=None, **given):
    with comparison:
        app = DuelApp(WatchScreen(comparison, Config(given), ""), keys)
        async with app.run_test(size=(80, 24), notifications=True) as pilot:
            await until(app, "watch")
            yield app, pilot


def add_requests(comparison, script, count):
    known = len(script.events)
    for _ in range(count):
        script.request([Message("user", "Hello")], 20, quick=True)
    for event in script.events[known:]:
        comparison._emit(event)


async def test_the_list_follows_the_newest_until_the_user_moves():
    comparison = Staged(script := chat())
    async with watching(comparison) as (app, pilot):
        await until(app, "›11", "following the newest")
        await pilot.press("up", "up")
        add_requests(comparison, script, 30)
        await until(app, "41 requests", "› 9", "newer")
        await pilot.press("G")
        await until(app, "›41", "following the newest")


async def test_a_long_watch_keeps_the_first_of_each_flag_and_works_out_only_the_rows_in_view(monkeypatch):
    comparison = Staged(script := chat())
    add_requests(comparison, script, 400)
    async with watching(comparison) as (app, pilot):
        await until(app, "›411", "of 411 kept")
        asked, figures = [], words.figures
        monkeypatch.setattr(words, "figures", lambda run: asked.append(run) or figures(run))
        await pilot.press("g")
        await until(app, "TRUNCATED +1")
        assert len({id(run) for run in asked}) <= app.live.requests.page + 1


async def test_a_click_opens_a_request_with_its_fix_and_where_its_tokens_go():
    async with watching(Staged(chat())) as (app, pilot):
        await until(app, "›11", "warnings")
        await pilot.pause()
        await pilot.click("#requests", offset=(20, 8))
        await until(app, "request 9 ", "dropped", "Fix: Have the app send num_ctx 5120", "cached 1%")
        await pilot.press("tab")
        await until(app, "TRUNCATED sent 4,511", "tokens")
        await pilot.press("escape")
        await until(app, "› 9")


async def test_a_fix_for_two_findings_is_given_once():
    script = WatchScript().request([Message("user", "Hello " * 4000)], 4500, 4090, dropped=(0,), kept_tokens=4090)
    async with watching(Staged(script)) as (app, pilot):
        await until(app, "TRUNCATED")
        await pilot.press("enter")
        await until(app, "not say so", "context shifted", "reply ─")
        assert shown(app).count("Fix:") == 1


async def test_the_results_lead_to_the_prompt_that_was_truncated_first():
    async with watching(Staged(chat())) as (app, pilot):
        await until(app, "›11")
        await pilot.press("f2", "4")
        await until(app, "1 of 11 requests was truncated", "prefix changed")
        assert "Replies" not in shown(app)
        await pilot.press("f8")
        await until(app, "TRUNCATED sent 4,511", "request 9")


async def test_a_request_is_saved_for_its_owner_and_never_over_another_file():
    Path("request-11.json").write_text("mine")
    async with watching(Staged(chat()), {"save_request": ("w",)}) as (app, pilot):
        await until(app, "w Save request")
        await pilot.press("w")
        await until(app, "request-11-2.json")
    assert Path("request-11.json").read_text() == "mine"
    assert stat.S_IMODE(Path("request-11-2.json").stat().st_mode) == 0o600
    assert read_prompt_file("request-11-2.json").messages == (Message("user", "And the fans?"),)


async def test_a_duels_requests_are_not_taken_for_the_apps_whose_own_go_on(serve):
    server = serve("ollama")
    comparison = Comparison({"a": Target(Address("127.0.0.1", server.port))}, Timeouts(), save=False)
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    async with watching(comparison, no_text=True) as (app, pilot), httpx.AsyncClient(trust_env=False) as client:
        comparison.start(watch_job(Access("127.0.0.1")))
        await until(app, "Point your app at")
        url = f"{comparison.duel.watch.address}/api/chat"
        await client.post(url, json=body)
        await until(app, "The one prompt was read whole")
        await pilot.press("v")
        await until(app, "request 1")
        await pilot.press("enter")
        await until(app, "One two three four", "Repeat")
        assert (await client.post(url, json=body)).status_code == 200
        await pilot.press("escape")
        await until(app, "All 2 prompts were read whole")
    assert not library.recordings()


async def test_a_replay_has_the_list_and_no_duel():
    app = DuelApp(replay_screen("name", chat().end().events))
    async with app.run_test(size=(80, 24)) as pilot:
        await pilot.press("e")
        await until(app, "11 requests", "ended", "›11")
        await pilot.press("f1")
        await until(app, "The watch", "Save this request")
        assert "to a duel" not in shown(app)
        await pilot.press("escape", "r", "space")
        await until(app, "paused", condition=lambda: "›11" not in shown(app))


async def test_the_results_and_the_palette_open_before_and_after_a_request():
    comparison = Staged(script := WatchScript())
    async with watching(comparison) as (app, pilot):
        await pilot.press("enter", "s", "v", "up", "f2")
        assert app.screen is app.live
        add_requests(comparison, script, 1)
        await until(app, "The one prompt")
        assert {"Open", "Duel", "Copy address"} <= {each.title for each in app.get_system_commands(app.screen)}
        await pilot.press("f2")
        await until(app, "The server read 20 prompt tokens")


def embedded(script, after_run=0):
    cut = Embedding("", "mini", 4, "truncated", cut=3, longest=900, limit=256, number=1, after_run=after_run)
    whole = Embedding("", "mini", 2, "intact", number=2, after_run=after_run)
    return [Embedded(script.events[-1].t, each) for each in (cut, whole)]


async def test_an_app_that_only_embeds_has_a_list_a_fix_and_results():
    comparison = Staged(script := WatchScript())
    async with watching(comparison) as (app, pilot):
        for event in embedded(script):
            comparison._emit(event)
        await until(app, "3 of 4 TRUNCATED", "›e2", "3 of 6 embedding inputs were truncated", "▲ The server cut 3")
        await pilot.press("up", "enter")
        await until(app, "request e1", "cut 3 of 4", "254")
        await pilot.press("escape", "f2")
        await until(app, "Below the figures", "3 of 4 TRUNCATED")


async def test_a_replay_lists_embeddings_among_the_chats_and_saves_none():
    script = WatchScript().request([Message("user", "Hello")], 20, quick=True)
    script.events += embedded(script, after_run=1)
    app = DuelApp(replay_screen("name", script.end().events))
    async with app.run_test(size=(80, 24), notifications=True) as pilot:
        await pilot.press("e")
        await until(app, "3 of 4 TRUNCATED", "›e2")
        await pilot.press("s")
        await until(app, "does not keep the texts")
        assert not list(Path().glob("request-*"))
        await pilot.press("r", "space")
        await until(app, "paused", condition=lambda: "›e2" not in shown(app))
