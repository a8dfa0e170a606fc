"""What the recording of a duel on the screen can report."""

import json
import shlex

from backends.history import library
from tests.support.in_process import llmduel_here
from tests.support.screens import finish, live, until
from tui.reports.export import export


def latest(format):
    return export(library.load(library.recordings()[0])[1], format).decode()


async def test_a_typed_prompt_has_its_command_and_a_later_turn_says_that_it_has_none(serve):
    a, b = serve(), serve()
    async with live(a, b, save=True) as (app, pilot):
        await finish(app, pilot, "ctrl+n", "H", "i", "enter")
        command = json.loads(latest("json"))["command"]
        await finish(app, pilot, "x", "enter")
    assert json.loads(latest("json"))["command"] is None and "continued a conversation" in latest("html")
    assert llmduel_here(*shlex.split(command)[1:], "--rounds", 1).returncode == 0
    assert b.runs[-1].messages == b.runs[0].messages


async def test_a_quality_check_reports_the_speeds_of_the_duel_before_it_while_that_is_kept(serve):
    async with live(serve(), serve(), save=True) as (app, pilot):
        await finish(app, pilot, "H", "i", "enter")
        app.live.action_quality()
        await until(app, condition=lambda: app.live.duel.untimed and app.live.duel.over)
    assert json.loads(latest("json"))["command"].startswith("llmduel quality ")
    assert "from a separate timed duel of 1 round" in latest("html")
    library.recordings()[1].unlink()
    assert "the check has no speed" in latest("html")
