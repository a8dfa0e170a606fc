"""The screens for servers that llmduel starts, and for recordings."""

import json

from backends.engines.target import Address, Target
from backends.history import library
from backends.history.player import Player
from backends.launch.launcher import Launcher
from backends.launch.spec import LaunchSpec
from tests.support.commands import scripted_spec
from tests.support.driving import PROJECT
from tests.support.flagged import write_program
from tests.support.folded import loaded
from tests.support.screens import finish, live, shown, until
from tui.app import DuelApp
from tui.screens.replay import ReplayScreen, open_recording
from tui.widgets.key_row import KeyRow

FORMAT_1 = PROJECT / "tests/backends/recordings/format-1.jsonl"
FORMAT_3 = FORMAT_1.with_name("format-3")


async def test_a_key_restarts_one_side_and_repeats_the_duel(serve):
    launcher = Launcher(scripted_spec(chunks=["Old", " build"]))
    async with live(serve(), Target(Address("127.0.0.1", launcher.port), managed=launcher)) as (app, pilot):
        await finish(app, pilot, "x", "enter")
        assert "Old build" in shown(app)
        launcher.spec = scripted_spec(chunks=["New", " build"])
        await finish(app, pilot, "f6")
        assert "New build" in shown(app)
        await pilot.press("f12")
        await until(app, "Log of B", "ready to serve")
    assert (launcher.starts, launcher.running) == (2, False)


async def test_the_log_view_shows_the_server_that_like_put_in_place(serve):
    launcher = Launcher(LaunchSpec(program=write_program("b"), model_text="m.gguf"))
    like_a = Target(Address("127.0.0.1", launcher.port), managed=launcher, like="a")
    async with live(serve("llama.cpp", context_length=2048), like_a) as (app, pilot):
        await finish(app, pilot, "x", "enter")
        assert not launcher.running
        launcher.log = lambda: "the first server"
        await pilot.press("f12")
        await until(app, "Log of B", "system_info")


async def test_the_history_replays_and_deletes(serve):
    async with live(serve(), serve(), save=True) as (app, pilot):
        await finish(app, pilot, "[", "/", "enter")
        await pilot.press("ctrl+f")
        await until(app, "History", "[/")
        await pilot.press("enter")
        await until(app, "ended", "One two three four")
        await pilot.press("escape", "d")
        assert len(library.recordings()) == 1
        await pilot.press("d", "d", "enter")
        assert library.recordings() == []


async def test_a_format_1_recording_replays_to_its_flag():
    app = DuelApp(ReplayScreen("old", library.load(FORMAT_1)[0]))
    async with app.run_test(size=(100, 30)) as pilot:
        await pilot.press("space", "plus")
        await until(app, "paused", "2×")
        await pilot.press("e")
        await until(app, "TRUNCATED sent 703 · read 512", "ended")
        await until(app, condition=lambda: "Pause" not in app.live.query_one(KeyRow).text)
        await pilot.press("r")
        await until(app, "Pause")
        await pilot.press("f1")
        await until(app, "Double the speed")
        assert app.live.duel.ended is None


def test_a_player_keeps_the_pace_that_it_is_given():
    events, t = library.load(FORMAT_1)[0], 0
    player = Player(events, 2, lambda: t)
    t = 1
    assert player.take() == events[: next(n for n, event in enumerate(events) if event.t > events[0].t + 2)]
    player.paused, t = True, 100
    assert (player.take(), player.position_s[0]) == ([], 2)


def test_a_recording_that_breaks_off_loses_only_the_run_in_flight(tmp_path):
    content = FORMAT_1.read_bytes()
    (tmp_path / "torn").write_bytes(content[: content.rindex(b'{"event":"run_ended"') + 30])
    duel = loaded(tmp_path / "torn")
    assert ([run.ended.status for run in duel.measured()], duel.ended.cancelled) == (["ok", "incomplete"], True)


async def test_a_time_far_beyond_the_end_of_a_recording_replays(tmp_path):
    lines = [json.loads(line) for line in (FORMAT_3 / "watch-no-text.jsonl").read_text().splitlines()]
    settled = [line for line in lines if line.get("event") == "run_settled"]
    settled[-1]["t"] = 1e308
    (edited := tmp_path / "edited.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    app = DuelApp(open_recording(edited))
    async with app.run_test(size=(120, 36)) as pilot:
        await pilot.press("e")
        await until(app, "ended", condition=lambda: app.live.duel.over)
