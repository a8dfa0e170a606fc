"""The order of visits and the ranking, on made-up speeds."""

import itertools
import math
import random

import pytest

from backends.analysis.speed.judging import Rule, judge
from backends.analysis.speed.outlook import MOST_ROUNDS
from backends.analysis.speed.pairing import RoundRatio
from backends.commands.tune.ranking import by_speed, levelled, next_pass
from tests.support.simulation import MACHINES, Machine

TOLERANCE = 0.03


def visit_all(count, speed_of):
    speeds, passes = [[] for _ in range(count)], []
    while places := next_pass(speeds, len(passes), TOLERANCE):
        passes.append(places)
        for place in places:
            speeds[place].append(speed_of(place))
    return speeds, passes


def sweep(rng, machine, truths):
    """The combination that is confirmed, if any."""
    level = 1

    def run(place):
        nonlocal level
        level *= (1 + machine.drift) * rng.gauss(1, machine.wander)
        slowed = rng.uniform(0.5, 0.8) if rng.random() < machine.outliers else 1
        return level * truths[place] * slowed * rng.gauss(1, machine.noise)

    speeds, _ = visit_all(len(truths), lambda place: sorted(run(place) for _ in range(3))[1])
    b, a = by_speed(speeds)[:2]
    ratios = {}
    for number in range(1, MOST_ROUNDS + 1):
        rates = {place: run(place) for place in ((a, b) if number % 2 else (b, a))}
        ratios[number] = rates[b] / rates[a]
        if (
            outcome := judge(
                [RoundRatio(number, math.log(ratio)) for number, ratio in ratios.items()], Rule(TOLERANCE)
            ).outcome
        ) != "undecided":
            break
    return {"a": a, "b": b}.get(outcome)


@pytest.mark.parametrize("machine", [Machine(), MACHINES["drift and outliers"], Machine(noise=0.05)])
def test_equal_combinations_seldom_get_a_confirmed_best(machine):
    rng = random.Random(1)
    assert sum(sweep(rng, machine, [1] * 6) is not None for _ in range(200)) <= 10


@pytest.mark.parametrize("drift", [-0.01, 0.01])
def test_a_clear_best_is_found_under_drift_wherever_it_stands(drift):
    rng = random.Random(2)
    found = [
        sweep(rng, Machine(drift=drift), [1.1 if place == best else 1 for place in range(6)]) == best
        for best in range(6)
        for _ in range(20)
    ]
    assert sum(found) >= 0.95 * len(found)


def test_a_steady_drift_favours_no_combination():
    clock = itertools.count()
    speeds, passes = visit_all(4, lambda _: 100 * 0.98 ** next(clock))
    assert passes == [[0, 1, 2, 3], [3, 2, 1, 0], [3, 2, 1, 0], [0, 1, 2, 3]]
    assert list(levelled(speeds).values()) == pytest.approx([100 * 0.98**3.5] * 4)


def test_losers_are_dropped_as_soon_as_it_is_clear():
    speeds, passes = visit_all(6, [100, 20, 80, None, 99, 98].__getitem__)
    assert passes == [[0, 1, 2, 3, 4, 5], [5, 4, 2, 0], [5, 4, 0], [0, 4, 5]]
    assert by_speed(speeds) == [0, 4, 5, 2, 1]


def test_a_dropped_combination_gains_nothing_from_a_later_slowdown():
    assert by_speed([[100, 100, 50, 50], [99, 99, 51, 51], [90, 90], [98, 98, 49, 49]]) == [1, 0, 3, 2]


@pytest.mark.parametrize(("truths", "passes"), [([9], 1), ([9, None], 1), ([None, None], 1), ([9, 1], 2)])
def test_no_visit_is_made_that_could_change_nothing(truths, passes):
    assert len(visit_all(len(truths), truths.__getitem__)[1]) == passes
