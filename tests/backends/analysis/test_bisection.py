import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.unfair import Unfair
from backends.commands.bisect.search import Bisection, Outcome, bisection, measured, next_step, steps_needed
from backends.commands.bisect.steps import BisectPart, BisectStep, Candidate, Search
from backends.model.events import DuelEnded, DuelStarted
from tests.support.folded import Folded
from tests.support.simulation import MACHINES, Machine, bisect, false_culprits, right_build

HOSTILE = MACHINES["drift and outliers"]


def searched(count, first_bad, broken=()):
    """With builds that answer without noise."""
    steps = []
    while step := next_step(steps, count):
        steps.append(replace(step, result="skipped" if step.b in broken else "bad" if step.b >= first_bad else "good"))
    return Bisection(Search("fails", tuple(Candidate(str(place)) for place in range(count)), 0.03, ""), steps)


def test_the_right_build_of_64_is_found_and_none_is_invented():
    assert right_build(HOSTILE, 30) >= 0.95
    assert false_culprits(HOSTILE, 60) <= 0.05


@given(st.integers(2, 300), st.data())
def test_a_search_takes_no_more_steps_than_were_forecast(count, data):
    first_bad = data.draw(st.integers(1, count - 1))
    found = searched(count, first_bad)
    assert (found.outcome, found.bounds) == (Outcome.FOUND, (first_bad - 1, first_bad))
    assert len(found.steps) <= steps_needed(0, count - 1) + 2


@given(st.integers(3, 40), st.data())
def test_skipped_builds_give_the_narrowest_range_and_none_is_tried_twice(count, data):
    first_bad = data.draw(st.integers(1, count - 1))
    broken = data.draw(st.sets(st.integers(1, count - 2), max_size=7))
    found = searched(count, first_bad, broken)
    working = set(range(count)) - broken
    good, bad = max(each for each in working if each < first_bad), min(each for each in working if each >= first_bad)
    assert found.bounds == (good, bad)
    assert found.outcome == (Outcome.FOUND if bad - good == 1 else Outcome.RANGE)
    tried = [step.b for step in found.steps if step.kind == "search"]
    assert len(tried) == len(set(tried))


def test_a_long_stretch_that_does_not_build_is_not_walked_through():
    found = searched(1000, 500, broken=range(300, 700))
    assert found.bounds == (299, 700) and len(found.steps) < 25


def test_one_of_two_regressions_is_called_a_part_of_the_gap():
    rng = random.Random(1)
    found = [bisect(rng, HOSTILE, [1] * 20 + [0.95] * 20 + [0.9] * 24) for _ in range(20)]
    assert sum(each.bounds in ((19, 20), (39, 40)) and each.partial for each in found) >= 18
    assert sum(each.other_stretches in ([(20, 63)], [(0, 39)]) for each in found) >= 12


def test_a_slow_slide_has_no_culprit():
    found = bisect(random.Random(1), Machine(), [0.998**place for place in range(64)])
    assert found.outcome == Outcome.UNCONFIRMED and not found.to_go_on_from


@pytest.mark.parametrize(("cause", "result"), [(Unfair.THROTTLING, "spoiled"), (Unfair.TRUNCATED, "skipped")])
def test_an_unfair_duel_decides_nothing(cause, result):
    step = measured(BisectStep("search", 0, 4), Verdict("a", 0.5, 0.4, 0.6).undecided(cause, "b"), 0.9)
    assert (step.result, step.ratio) == (result, None)


def test_going_on_retries_only_the_skipped_builds_that_still_matter():
    found = searched(20, 3, broken={9, 4})
    stopped = replace(found, steps=[*found.steps[:4], BisectStep("search", 0, 1, "spoiled")])
    assert [(step.b, step.result) for step in stopped.steps[1:4]] == [(9, "skipped"), (10, "bad"), (8, "bad")]
    assert stopped.outcome == Outcome.FAILED and stopped.to_go_on_from == tuple(found.steps[:4])
    assert replace(found, steps=found.steps[:3]).to_go_on_from == (found.steps[0], found.steps[2])


def test_a_range_is_an_answer_unless_a_download_failed():
    found = searched(4, 2, broken={1})
    offline = replace(found, steps=[replace(step, installed=step.result != "skipped") for step in found.steps])
    assert found.outcome == Outcome.RANGE and not found.to_go_on_from
    assert [(step.kind, step.b) for step in offline.to_go_on_from] == [("ends", 3), ("search", 2)]


@pytest.mark.parametrize("finished", [True, False])
def test_a_stop_between_two_steps_keeps_the_one_that_had_finished(finished):
    search = searched(4, 2).search
    point = BisectPart("ends", "3", BisectStep("ends", 0, 3), search)
    duel = Folded()
    duel.apply(DuelStarted(0, "", "alternating", 1, 0, "allow", 0.03, {"a": {}, "b": {}}, step=point))
    if finished:
        duel.apply(DuelEnded(1, more=True))
    duel.apply(DuelEnded(2, cancelled=True))
    assert len(bisection(duel.parts).steps) == finished
