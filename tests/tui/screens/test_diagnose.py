"""The key that asks why the only side is slow."""

import asyncio
import threading

from backends.duel.comparison import Comparison
from backends.duel.controller import Controller
from backends.history import library
from backends.model.requests import Timeouts
from tests.support.driving import target
from tests.support.in_process import llmduel_here
from tests.support.offloading import divided_ollama
from tests.support.screens import finish, until, watching
from tui.app import DuelApp
from tui.screens.replay import ReplayScreen


def alone(server):
    return watching(Comparison({"a": target(server)}, Timeouts(), False), size=(140, 60))


def assert_sent_as_given(app, server, *texts):
    last = server.runs[-1]
    assert app.live.duel.sides == ("a",) and "num_ctx" not in last.body["options"]
    assert [message["content"] for message in last.messages if message["role"] == "user"] == list(texts)


async def test_it_shows_the_results_and_leaves_the_side_and_the_chat_as_they_were(serve, scripted_clock):
    server = divided_ollama(serve)
    async with alone(server) as (app, pilot):
        await app.live.run_action("converse")
        await finish(app, pilot, "x", "enter")
        await pilot.press("ctrl+x", "i")
        await until(app, "Trial 1 of 1", "reloads")
        await until(app, "Suspects, likeliest first", '"num_ctx": 8192')
        await pilot.press("escape")
        await finish(app, pilot, "y", "enter")
        assert_sent_as_given(app, server, "x", "y")


async def test_escape_in_a_trial_stops_it(serve):
    server = divided_ollama(serve)
    load = server.before_reply

    def hold_the_change(exchange):
        load(exchange)
        server.hold_at = 1 if "num_ctx" in exchange.body["options"] else None

    server.before_reply = hold_the_change
    async with alone(server) as (app, pilot):
        await pilot.press("ctrl+x", "i")
        await until(app, condition=server.holding.is_set)
        await pilot.press("escape")
        await until(app, "not proved", condition=lambda: app.live.duel.over)
        await finish(app, pilot, "y", "enter")
        assert_sent_as_given(app, server, "y")


async def test_escape_while_the_side_is_put_back_still_ends_it(serve, scripted_clock, monkeypatch):
    server, restoring, pressed = divided_ollama(serve), threading.Event(), threading.Event()
    change_to = Controller.change_to

    async def slowly(controller, targets):
        if len(targets) == 1:
            restoring.set()
            await asyncio.to_thread(pressed.wait, 60)
        await change_to(controller, targets)

    monkeypatch.setattr(Controller, "change_to", slowly)
    async with alone(server) as (app, pilot):
        await pilot.press("ctrl+x", "i")
        await until(app, condition=lambda: restoring.is_set() and not app.live.duel.running)
        assert app.live.check_action("cancel", ()) and not app.live.check_action("setup", ())
        await pilot.press("escape")
        pressed.set()
        await until(app, "Suspects, likeliest first")
        await pilot.press("escape")
        await finish(app, pilot, "y", "enter")
        assert_sent_as_given(app, server, "y")


async def test_an_explanation_replays_to_its_answer(serve, scripted_clock):
    llmduel_here("explain", divided_ollama(serve))
    app = DuelApp(ReplayScreen("r", library.load(library.recordings()[0])[0]))
    async with app.run_test(size=(140, 60)) as pilot:
        await pilot.press("e")
        await until(app, "ended", "It is slowed by 25% of the model on the CPU")
        await pilot.press("f2")
        await until(app, "Suspects, likeliest first", '"num_ctx": 8192')
