"""A figure that is added to the list appears in every output, with nothing else changed."""

import csv
import json
import re
from pathlib import Path

import pytest
from msgspec.structs import replace
from rich.console import Console

from backends.analysis.speed.figure import JudgedFigure, Unit
from backends.analysis.speed.figures import FIGURES
from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import verdicts
from backends.commands.compare import matches
from tests.support.made_up import MadeUp
from tests.support.views import strips_of
from tests.tui.reports.test_reports import terminal
from tui.commands.compare.report import change_json, change_table
from tui.reports.export import export

FIRST_GAP = JudgedFigure(
    on="gap",
    key="first_gap_ms",
    title="first gap",
    meaning="The time between the first two chunks.",
    unit=Unit.MS,
    of=lambda run: run.stream.gaps_s[0] * 1000 if run.stream.gaps_s else None,
    voided_by=(Unfair.CACHE_HIT,),
)
ROW = "first gap 100 ms 50 ms −50% (−50 to −50) B is faster"


@pytest.fixture(autouse=True)
def _listed():
    FIGURES.append(FIRST_GAP)
    yield
    FIGURES.pop()


def played(*speeds, **keys):
    duel = MadeUp(urls=[f"http://{speed}" for speed in speeds])
    for number in range(1, 9):
        duel.round_at(number, *speeds, **keys)
    return duel


def words(text):
    return " ".join(text.split())


def test_it_gets_a_verdict_and_is_voided_only_by_what_its_row_names():
    cached = played(10, 20, prompt_tokens=500, cached_tokens=499)
    assert verdicts(played(10, 20))["first_gap_ms"].outcome == "b"
    assert verdicts(cached)["first_gap_ms"].cause is Unfair.CACHE_HIT
    FIGURES[-1] = replace(FIRST_GAP, voided_by=())
    assert verdicts(cached)["first_gap_ms"].outcome == "b"


def test_it_has_a_row_in_the_terminal_markdown_and_html():
    duel = played(10, 20)
    assert ROW in words(terminal(duel))
    assert ROW in words(export(duel, "md").decode().replace("|", " "))
    page = words(re.sub("<[^>]*>", " ", export(duel, "html").decode()))
    assert "first gap 100 ms 50 ms against A −50% (−50 to −50), faster" in page


def test_with_three_sides_it_has_a_table_of_its_own():
    _, _, table = export(played(10, 20, 40), "md").decode().partition("### First gap")
    assert "25 ms | −75% (−75 to −75) | faster" in table.partition("###")[0]


def test_it_is_the_last_column_of_the_csv():
    header, a, b, *_ = csv.reader(export(played(10, 20), "csv").decode("utf-8-sig").splitlines())
    assert (header[-1], a[-1], b[-1]) == ("first_gap_ms", "100.0", "50.0")


def test_the_json_has_it_for_each_run_side_and_comparison():
    result = json.loads(export(played(10, 20), "json"))
    assert [run["first_gap_ms"] for run in result["runs"][:2]] == [100, 50]
    assert result["summary"]["b"]["first_gap_ms"] == {"median": 50, "p95": None}
    assert result["comparisons"]["b"]["first_gap_ms"]["ratio"] == pytest.approx(0.5)
    assert result["outlier_rounds"]["first_gap_ms"] == []


def test_two_recordings_are_compared_on_it():
    old, new = played(10), played(20)
    (match,) = json.loads(change_json({"old": ("o", old), "new": ("n", new)}, matches(old, new, 0.03)))["matches"]
    assert (match["old"]["first_gap_ms"], match["verdicts"]["first_gap_ms"]["outcome"]) == (100, "new")


async def test_it_has_a_row_on_the_screen(monkeypatch):
    Path("folder").mkdir()
    monkeypatch.chdir("folder")
    lines = [words(strip.text) for strip in await strips_of("results", "large")]
    assert any(re.match(r"first gap \d+ ms \d+ ms −\d+%", line) for line in lines)


def test_a_speed_from_counted_chunks_is_marked_alike_in_a_duel_and_between_recordings(capsys):
    duel = played(10, output_tokens=None)
    Console(width=120).print(change_table({"old": ("o", duel), "new": ("n", duel)}, matches(duel, duel, 0.03)))
    assert "decode speed ~10.0 tok/s ~10.0 tok/s" in words(capsys.readouterr().out)
    assert "decode speed ~10.0 tok/s" in words(terminal(duel))
