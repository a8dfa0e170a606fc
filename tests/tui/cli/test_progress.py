"""What a command says while it works: in a pipe, on a terminal, and with --verbose."""

import re
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from backends.model import events
from tests.support.clock import paced
from tests.support.in_process import llmduel_here
from tests.support.made_up import MadeUp, exact
from tui.cli import progress

pytestmark = [pytest.mark.usefixtures("scripted_clock"), pytest.mark.slow]


@pytest.fixture
def two(serve):
    return [serve(chunks=("word ",) * 8, **paced(gap_s)) for gap_s in (0.005, 0.004)]


def test_a_pipe_gets_a_line_for_each_step_and_the_answer_on_one_line_with_no_padding(two):
    done = llmduel_here("run", *two, "--rounds", 6, "--label", "a:the old build", "--label", "b:the new build")
    assert done.stderr.splitlines() == ["Running 6 rounds."]
    answer = r"B \(the new build\) decodes 25% faster than A \(the old build\), with a 95% interval of 2\d% to 2\d%\."
    assert re.fullmatch(answer, done.stdout.splitlines()[0])
    assert [line for line in done.stdout.splitlines() if line.endswith(" ")] == []


def test_verbose_gives_every_round(two):
    done = llmduel_here("run", *two, "--rounds", 3, "--verbose")
    assert len(re.findall(r"^round [123] +[AB] .* tok/s", done.stderr, re.MULTILINE)) == 6


def test_a_terminal_gets_one_display_with_the_time_left_and_keeps_none_of_it(serve, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    slow = [serve(chunks=("word ",) * 8, **paced(0.04)) for _ in "ab"]
    drawn = llmduel_here("run", *slow, "--rounds", 3).stderr
    frames = re.split(r"(?:\r\x1b\[2K(?:\x1b\[1A\x1b\[2K)*)", drawn)
    assert any("about 5 s left" in frame and "tok/s" in frame for frame in frames)
    assert max(frame.count("\n") for frame in frames) <= 4
    assert drawn.endswith("\x1b[2K")


def followed(duel, ticks, monkeypatch):
    """Shows a made-up duel. Each tick is a time on the clock, and the events that have come by then."""
    ticks, clock = iter([*ticks, (0, [events.DuelEnded(0)])]), SimpleNamespace(t=0)

    def take():
        clock.t, arrived = next(ticks)
        for event in arrived:
            duel.apply(event)
        return arrived

    monkeypatch.setattr(progress, "now", lambda: clock.t)
    monkeypatch.setattr(progress, "_TICK_S", 0)
    comparison = SimpleNamespace(experiment=duel, start=lambda job: None, take=take)
    with progress.ProgressDisplay(comparison, verbose=False) as display:
        display.follow(None)


def test_a_pipe_is_told_of_a_download_once(monkeypatch, capsys):
    loading = events.BackendLoading(1, "b", download=events.DownloadProgress("llama.cpp 9222"))
    followed(MadeUp(), [(1, [loading]), (2, [loading])], monkeypatch)
    assert capsys.readouterr().err == "  downloading llama.cpp 9222\n"


def test_a_terminal_drops_a_build_that_is_over_and_a_time_that_has_passed(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    duel = MadeUp()
    duel.apply(replace(duel.started, rounds=2))
    duel.round_at(1, 40, 50, count=exact(100))
    seen = events.BackendSeen(2, "b", duel.backends["b"])
    followed(duel, [(1, [events.BackendLoading(1, "b", building="abc123")]), (2, [seen]), (6000, [])], monkeypatch)
    frames = re.split(r"\r\x1b\[2K", capsys.readouterr().err)
    early, late = (next(frame for frame in frames if clock in frame) for clock in (" 0:01", "100:00"))
    assert "building abc123" in early and "left" in early
    assert "building" not in late and "left" not in late
