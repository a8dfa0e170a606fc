"""A conversation outlasts a change of sides, and is one recording."""

import json
import shutil

from backends.history import library
from backends.history.player import Player
from backends.history.reader import is_being_written
from backends.history.workload import recorded_workload
from backends.model.events import DuelEnded
from tests.support.in_process import llmduel_here
from tests.support.screens import finish, live, shown, until
from tests.tui.reports.test_reports import terminal
from tests.tui.screens.test_setup import fill
from tui.app import DuelApp
from tui.reports.history import history_row
from tui.screens.replay import open_recording
from tui.screens.save import report


def said(run):
    return [message["content"] for message in run.messages]


async def test_a_changed_and_an_added_side_continue_from_the_replies_before(serve):
    a, b, new = serve(chunks=("Ay.",)), serve(chunks=("Bee.",)), serve(chunks=("New.",))
    async with live(a, b, (160, 45), save=True) as (app, pilot):
        await finish(app, pilot, "ctrl+n", "1", "enter")
        await finish(app, pilot, "2", "enter")
        await pilot.press("f7", "ctrl+n")
        await fill(app, pilot, b_server=new.url)
        await until(app, "conversation is kept", "› 2", "Bee.", "Side A wrote these", "Side B wrote these", "turn 3")
        assert app.live.to_report.duel.turn == 2
        await finish(app, pilot, "ctrl+r")
        await until(app, "Side B wrote this reply")
        await finish(app, pilot, "3", "enter")
    assert [said(run) for run in new.runs] == [["1", "Bee.", "2"], ["1", "Bee.", "2", "New.", "3"]]
    assert [said(run) for run in a.runs[-2:]] == [["1", "Ay.", "2", "Ay.", "3"]] * 2
    (path,) = library.recordings()
    _, recorded = library.load(path)
    assert [(turn.turn, len(turn.sides)) for turn in recorded.earlier_turns] == [(1, 2), (2, 2), (2, 3)]
    replay = DuelApp(open_recording(path))
    async with replay.run_test(size=(160, 45)) as pilot:
        await pilot.press("e")
        await until(replay, "› 3", "Side B wrote this reply", "Side A wrote this reply")


async def test_a_history_moves_with_its_side(serve):
    a, b = serve(chunks=("Ay.",)), serve(chunks=("Bee.",))
    async with live(a, b) as (app, pilot):
        await finish(app, pilot, "ctrl+n", "1", "enter")
        await pilot.press("f7", "ctrl+r", "enter")
        await until(app, "conversation is kept", "Bee.")
        assert "wrote" not in shown(app)
        await finish(app, pilot, "2", "enter")
    assert said(b.runs[-1]) == ["1", "Bee.", "2"]


async def test_a_side_that_was_unreachable_catches_up_once_it_is_replaced(serve, dead_url):
    a, new = serve(chunks=("Ay.",)), serve()
    async with live(a, serve(), (160, 45)) as (app, pilot):
        await fill(app, pilot, b_server=dead_url)
        await until(app, "Cannot connect")
        await finish(app, pilot, "ctrl+n", "1", "enter")
        await fill(app, pilot, b_server=new.url)
        await until(app, "Side A wrote this reply")
        await finish(app, pilot, "2", "enter")
    assert said(new.runs[-1]) == ["1", "Ay.", "2"]


async def test_a_workload_between_two_turns_is_no_part_of_the_conversation(serve):
    a = serve(chunks=("Ay.",))
    async with live(a, serve(), save=True) as (app, pilot):
        await fill(app, pilot, rounds="2")
        await until(app, condition=lambda: app.screen is app.live)
        await finish(app, pilot, "ctrl+n", "1", "enter")
        await finish(app, pilot, "ctrl+g", "enter")
        await finish(app, pilot, "2", "enter")
    assert said(a.runs[-1]) == ["1", "Ay.", "2"]
    assert sorted(len(library.load(path)[1].earlier_turns) for path in library.recordings()) == [0, 1]


async def test_the_recording_is_whole_after_each_turn_and_gives_back_every_prompt(serve):
    async with live(serve(), serve(), save=True) as (app, pilot):
        await finish(app, pilot, "ctrl+n", "1", "enter")
        (path,) = library.recordings()
        await finish(app, pilot, "2", "enter")
        await until(app, condition=lambda: not is_being_written(path))
        assert library.load(library.find_recording(None))[1].duel.turn == 2
        await finish(app, pilot, "3", "enter")
    assert list(library.earlier_prompts()) == ["3", "2", "1"]
    workload = recorded_workload(path, path.stem, False, False, lambda _: None)
    assert [len(prompt.messages) for prompt in workload.prompts] == [1, 3, 5]
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.rindex(b'"run_ended"')])
    _, torn = library.load(path)
    assert [[run.ok for run in turn.measured()] for turn in torn.earlier_turns] == [[True, True]] * 2


async def test_a_deleted_recording_and_a_cleared_conversation_each_begin_a_new_one(serve):
    async with live(serve(), serve(), save=True) as (app, pilot):
        await finish(app, pilot, "ctrl+n", "1", "enter")
        library.delete(library.recordings())
        await finish(app, pilot, "2", "enter")
        await finish(app, pilot, "ctrl+l", "3", "enter")
    assert sorted(library.load(path)[1].duel.turn for path in library.recordings()) == [1, 2]


def test_a_replay_skips_the_time_that_a_follow_up_took_to_type():
    moments = iter([0, 4, 5])
    player = Player([DuelEnded(10), DuelEnded(100)], clock=lambda: next(moments))
    assert player.position_s == (0, 3)
    assert [event.t for event in player.take()] == [10, 100]


async def test_a_report_leads_with_every_turn_unless_the_text_is_left_out(serve):
    new = serve("llama.cpp", chunks=("Newcomer <b>",))
    async with live(serve(chunks=("Apricot",)), serve(chunks=("Banana",)), save=True) as (app, pilot):
        await finish(app, pilot, "ctrl+n", *"Quince", "enter")
        await fill(app, pilot, b_server=new.url)
        await until(app, "conversation is kept")
        await finish(app, pilot, *"Rhubarb", "enter")
    _, recorded = library.load(library.find_recording(None))
    texts = ("Quince", "Apricot", "Banana", "Rhubarb", "Newcomer")
    for format in ("md", "html"):
        page = report(recorded, format, no_text=False).decode()
        places = [page.index(text) for text in (*texts, "The last turn")]
        assert places == sorted(places)
        assert page.count("continues from the replies that side B gave") == 1
    assert "Newcomer &lt;b&gt;" in page
    assert "Banana" in report(recorded, "csv", no_text=False).decode()
    (first,) = json.loads(report(recorded, "json", no_text=False))["earlier_turns"]
    assert [run["text"] for run in first["runs"]] == ["Apricot", "Banana"]
    for format in ("md", "html", "csv", "json"):
        private = report(recorded, format, no_text=True).decode()
        assert not [text for text in texts if text in private]
    assert "Turn 2" in report(recorded, "md", no_text=True).decode()
    assert not recorded.earlier_turns[0].private
    assert recorded.first_turn().duel.measured()[0].messages[-1].content == "Quince"


async def test_compare_says_that_it_takes_only_the_first_turn(serve):
    async with live(serve(), serve(), save=True) as (app, pilot):
        await finish(app, pilot, "ctrl+n", *"Quince", "enter")
        await finish(app, pilot, *"Rhubarb", "enter")
    recorded = library.find_recording(None)
    again = shutil.copy(recorded, recorded.with_name("again.jsonl"))
    assert "only the first turn is compared" in llmduel_here("compare", recorded, again).stdout


async def test_the_history_and_the_closing_table_tell_a_chat_from_a_single_prompt(serve):
    async with live(serve(), serve(), save=True) as (app, pilot):
        await finish(app, pilot, "ctrl+n", *"Quince", "enter")
        assert history_row(library.entry(library.recordings()[0]), 40)[-1] == "Quince"
        assert "last turn" not in terminal(app.live.to_report)
        await finish(app, pilot, *"Rhubarb", "enter")
        await finish(app, pilot, "ctrl+r")
    assert "chat of 2 turns: Quince" in llmduel_here("history").stdout
    _, recorded = library.load(library.find_recording(None))
    assert "These figures are of the chat's last turn alone, turn 2." in terminal(recorded)


async def test_the_history_does_not_count_a_damaged_chat_short(serve):
    async with live(serve(), serve(), save=True) as (app, pilot):
        await finish(app, pilot, "ctrl+n", *"Quince", "enter")
        for fruit in ("Fig", "Plum"):
            await finish(app, pilot, *fruit, "enter")
    (path,) = library.recordings()
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(b'"turn":3')])
    assert history_row(library.entry(path), 40)[-1] == "chat of 2 turns: Quince"
    path.write_bytes(whole.replace(b'"turn":3', b'"turn":'))
    assert "is damaged: line" in history_row(library.entry(path), 40)[-1]
