"""Headlines at the edges: no winner, a soak that went wrong, and a search that did not end."""

import re

import pytest
from msgspec.structs import replace

from backends.analysis.speed.judging import Verdict
from backends.commands import conditions_held, findings, main_findings
from backends.commands.context import ContextProbing
from backends.model import events
from backends.model.errors import Failure
from backends.model.observations import ContextReport, Needle
from backends.model.readings import GpuReading
from backends.model.reasons import NoLimitCause
from tests.tui.reports.test_sides import labelled, play
from tui.reports.gaps import sureness
from tui.reports.view import BEFORE_QUALITY, headline, view_of


@pytest.mark.parametrize(
    ("judged", "interval"),
    [
        (Verdict("undecided", 0.96, 0.94, 0.98), "−6% to −2%"),
        (Verdict("undecided", 2.2, 1.9, 2.5), "+90% to +150%"),
        (Verdict("same", 0.98, 0.97, 0.99), "−3% to −1%"),
        (Verdict("same", 1, 0.997, 1.004), "−0.3% to +0.4%"),
        (Verdict("a", 0.8, 0.78, 0.82), "18% to 22%"),
    ],
)
def test_an_interval_has_signs_unless_a_word_gives_the_direction(judged, interval):
    assert sureness(judged) == f", with a 95% interval of {interval}"


def test_fail_on_slower_does_not_round_a_gap_to_nothing():
    duel = labelled("old", "new")
    duel.apply(replace(duel.started, tolerance=0))
    assert conditions_held(play(duel, 100, 99.6), ["slower"]) == {"slower": "B's decode speed is 0.4% lower than A's."}


def soak(speeds, throttled=(), workload="soak", **keys):
    duel = labelled("mine")
    duel.apply(replace(duel.started, workload=workload))
    for number, speed in enumerate(speeds, 1):
        duel.round_at(number, speed, gpu=GpuReading(0, "GPU", limits=("thermal",) * (number in throttled)), **keys)
    return duel


@pytest.mark.parametrize("throttled", [range(2, 13), range(10, 13)])
def test_a_soak_that_slides_gives_its_whole_loss_wherever_the_sensor_saw_throttling_begin(throttled):
    duel = soak((100, 100, 95, 90, 85, 80, 75, 70, 65, 60, 60, 60), throttled)
    assert re.fullmatch(r"mine lost 40% in .*: 100.0 tok/s cold, 60.0 hot; THROTTLED by heat\.", headline(duel))
    said = {finding.code: finding.message for finding in findings(duel)}
    assert "cost 40%: 100.0 tok/s cold, 60.0 hot" in said["thermal_throttle"]
    assert "from 100.0 to 60.0" in said["slowing_down"]


def test_a_soak_that_recovers_from_one_throttled_run_has_not_lost_its_speed():
    duel = soak((100, 100, 100, 70, 100, 100, 100, 100), throttled=[4])
    assert re.fullmatch(r"mine kept its speed for .*: 100.0 tok/s cold, 100.0 hot; THROTTLED by heat\.", headline(duel))


def test_a_soak_marks_speeds_that_are_counted_in_chunks():
    duel = soak((66, 66, 62, 58, 54, 50, 50, 50), throttled=range(3, 9), output_tokens=None)
    assert "~66.0 tok/s cold, ~50.0 hot" in headline(duel)
    assert any("~66.0 tok/s cold, ~50.0 hot" in finding.message for finding in findings(duel))


def test_a_soak_that_ends_in_failures_says_so():
    duel = soak((66, 66, 66))
    for number in (4, 5):
        duel.run("a", number, times=(), status="error")
    assert headline(duel).endswith("; 2 of its 5 requests FAILED.")


@pytest.mark.parametrize(
    ("found", "said"),
    [
        (ContextReport(failure=Failure("It is down.", "")), "FAILED before its limit was found"),
        (ContextReport(longest_read=900), "read 900 tokens whole, and was not tested to its limit"),
        (
            ContextReport(longest_read=900, remark=NoLimitCause.NOT_REACHED),
            "read 900 tokens whole, and showed no limit up to there",
        ),
        (
            ContextReport(
                longest_read=900,
                remark=NoLimitCause.NOT_REACHED,
                needles=(Needle("start", True, False, 800, 800, None),),
            ),
            "counted all 900 tokens of the longest prompt, but may not read them all",
        ),
        (ContextReport(remark=NoLimitCause.NO_COUNTS), "gives no prompt counts that a limit can be found by"),
    ],
)
def test_context_shows_no_limit_only_after_a_whole_search(found, said):
    duel = labelled("mine")
    duel.apply(replace(duel.started, step=ContextProbing()))
    duel.apply(events.ContextProbed(1, "a", found))
    assert headline(duel) == f"The server {said}."


@pytest.mark.parametrize(
    ("throttled", "said"),
    [
        (range(1, 13), "cost 40%: 100.0 tok/s cold, 60.0 hot"),
        ([2], "It did not last, yet decode speed fell from 100.0 to 60.0 tok/s on A"),
    ],
)
def test_a_steady_fall_is_told_even_where_throttling_stands_for_it(throttled, said):
    duel = soak((100, 100, 95, 90, 85, 80, 75, 70, 65, 60, 60, 60), throttled, workload=None)
    shown = {finding.code: finding.message for finding in main_findings(duel)}
    assert said in shown["thermal_throttle"]
    assert "slowing_down" not in shown


@pytest.mark.parametrize(("workload", "is_known"), [("chat", True), (BEFORE_QUALITY, False)])
def test_the_end_of_the_duel_before_a_quality_check_is_not_the_commands(workload, is_known):
    duel = labelled("old", "new")
    duel.apply(replace(duel.started, workload=workload, rounds=4))
    duel.round_at(1, 40, 50)
    assert (view_of(duel).seconds_left(duel) is not None) == is_known
