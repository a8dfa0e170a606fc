"""What a command says while it works: in a pipe, on a terminal, and with --verbose."""

import re

import pytest

from tests.support.clock import paced
from tests.support.in_process import llmduel_here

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
