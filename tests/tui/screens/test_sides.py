"""The screens with one side, and with more than fit."""

import re

import pytest

from backends.analysis.duel import Duel
from backends.duel.comparison import Comparison
from backends.duel.plan import Plan
from backends.engines.target import Address, Target
from backends.history import library
from backends.launch.launcher import Launcher
from backends.model.events import DuelEnded, DuelStarted, WorkloadTooLong
from backends.model.requests import SIDES, Timeouts, user_prompt
from tests.support.commands import scripted_spec
from tests.support.driving import target
from tests.support.screens import finish, shown, until, watching
from tui.app import DuelApp
from tui.screens.replay import ReplayScreen
from tui.widgets.side_grid import grid_shape


def among(*servers, save=False, **keys):
    targets = {side: target(each, label=f"[b]{side * 3}") for side, each in zip(SIDES, servers, strict=False)}
    return watching(Comparison(targets, Timeouts(), save), **keys)


def in_view(app):
    return "".join(re.findall(r"[╭┏][─━] ([A-H])  ", shown(app)))


@pytest.mark.parametrize(
    ("count", "size", "shape"),
    [
        (1, (80, 16), (1, 1)),
        (2, (60, 40), (2, 1)),
        (8, (80, 11), (2, 1)),
        (5, (120, 30), (3, 2)),
        (8, (200, 38), (4, 2)),
    ],
)
def test_a_grid_keeps_panes_readable_and_its_rows_even(count, size, shape):
    assert grid_shape(count, *size) == shape


async def test_one_side_has_the_whole_screen_and_no_talk_of_another(serve):
    async with among(serve(context_length=32), overflow="x " * 30) as (app, pilot):
        await finish(app, pilot, "f3")
        await until(app, "prompt was TRUNCATED", "A  [b]aaa")
        assert app.live.panes[0].outer_size.width == 80
        for keys, text in (((), "Repeat"), (("f2",), "total time"), (("4",), "twice"), (("escape", "f7"), "rounds")):
            await pilot.press(*keys)
            await until(app, text)
            assert not re.search(r"verdict|[Bb]oth|\bB\b|alternating", shown(app))


async def test_the_view_follows_the_running_side_and_hides_no_warning(serve):
    servers = [serve(), serve(), serve(context_length=32), serve(), last := serve(hold_at=2)]
    async with among(*servers, save=True, overflow="x " * 30) as (app, pilot):
        await until(app, "More sides", condition=lambda: in_view(app) == "AB")
        await pilot.press("f3")
        await until(app, "One two▌", condition=lambda: in_view(app) == "DE")
        assert all(pane.outer_size.width == 40 for pane in app.live.grid.in_view)
        await pilot.press("pagedown")
        await until(app, "One two three four", condition=lambda: in_view(app) == "AB")
        last.release.set()
        await until(app, "Fix", "▲ C read 32", "•A [b]aaa", " E [b]eee")
        assert in_view(app) == "AB"
        assert re.search(r"C \[b\]ccc .* TRUNCATED", shown(app))
        await pilot.press("f8")
        await until(app, "┏━ C  TRUNCATED", "[b]ccc")
        await pilot.press("tab", "tab")
        await until(app, "┏━ E  prompt intact")
        await pilot.press("escape", "f2", "4")
        await until(app, "No prompt was sent twice to A, B, C, D or E")
        await pilot.press("escape", "tab")
        await pilot.pause()
        await pilot.press("m")
        await until(app, "•A [b]aaa", "TRUNCATED", condition=lambda: in_view(app) == "A")
        await pilot.press("m")
        await until(app, condition=lambda: in_view(app) == "AB")
        await pilot.resize_terminal(120, 45)
        await until(app, condition=lambda: in_view(app) == "ABCDE" and "More sides" not in shown(app))
    app = DuelApp(ReplayScreen("five", library.load(library.recordings()[0])[0]))
    async with app.run_test(size=(200, 30)) as pilot:
        await pilot.press("e")
        await until(app, "ended", "▲ C read 32", condition=lambda: in_view(app) == "ABCDE")


@pytest.mark.parametrize(("saturated", "expected"), [(False, "BC"), (True, "AB")])
async def test_no_page_turns_during_rounds_on_a_busy_cpu(serve, monkeypatch, saturated, expected):
    monkeypatch.setattr(Duel, "cpu_saturated", saturated)
    first = Plan(user_prompt("x"), rounds=2, warmup=0)
    async with among(serve(), serve(), serve(hold_at=2), first=first) as (app, _):
        await until(app, condition=lambda: (run := app.live.duel.latest("c")) and run.stream.chunks)
        await until(app, "vs A", condition=lambda: in_view(app) == expected)


@pytest.mark.parametrize("count", [1, 3])
async def test_a_against_itself_has_two_panes_however_many_sides_there_are(serve, count):
    async with among(*(serve(hold_at=0) for _ in range(count)), size=(120, 24)) as (app, pilot):
        await pilot.press("ctrl+b")
        await until(app, "A against itself", condition=lambda: in_view(app) == "AB" and "│ C " not in shown(app))
        await finish(app, pilot, "escape")
        await pilot.press("f7")
        await until(app, "server")
        await pilot.press("escape", "ctrl+l")
        await until(app, condition=lambda: in_view(app) == "ABC"[:count])


async def test_any_side_is_restarted_from_its_pane(serve):
    launcher = Launcher(scripted_spec(chunks=["Old", " build"]))
    third = Target(Address("127.0.0.1", launcher.port), managed=launcher, label="mine")
    async with among(serve(), serve(), third, size=(120, 24)) as (app, pilot):
        await finish(app, pilot, "x", "enter")
        launcher.spec = scripted_spec(chunks=["New", " build"])
        app.live.panes[2].reply.focus()
        await finish(app, pilot, "r")
        await pilot.press("f12")
        await until(app, "Log of C mine", "ready to serve")
    assert launcher.starts == 2


async def test_a_replay_offers_no_key_that_it_lacks():
    started = DuelStarted(0, "2026-01-01", "alternating", 1, 0, "allow", 0.03, {"a": {}})
    app = DuelApp(ReplayScreen("one", [started, WorkloadTooLong(0, "a", "document", 900, 600, 450), DuelEnded(0)]))
    async with app.run_test():
        await until(app, "do not fit")
        assert "ctrl+x f" not in shown(app)
