"""Seeded duels of made-up speeds, judged and stopped as `--rounds auto` does it."""

import random
from dataclasses import dataclass

from msgspec.structs import replace

from backends.analysis.speed.figures import DECODE, PREFILL, TOTAL, TTFT
from backends.analysis.speed.verdicts import judge, verdict
from backends.commands.bisect.search import Bisection, Outcome, is_settled, measured, next_step, threshold
from backends.commands.bisect.steps import Candidate, Search
from backends.duel.plan import Plan
from backends.duel.rounds import MOST_ROUNDS, round_order, should_stop
from backends.model.requests import SIDES
from tests.support.made_up import MadeUp

_TTFT_S, _DECODE_S = 0.25, 1
_COUNTS = {"prompt_tokens": 500, "cached_tokens": 0, "output_tokens": 2}


@dataclass(frozen=True)
class Machine:
    noise: float = 0.02
    drift: float = 0
    """The change of speed from one run to the next."""
    wander: float = 0
    """The step of a random walk in speed."""
    outliers: float = 0
    """The share of runs that are 20% to 50% slower."""


MACHINES = {
    "plain noise": Machine(),
    "1% slower each run": Machine(drift=-0.01),
    "wandering 2% a run": Machine(wander=0.02),
    "outliers in 5% of runs": Machine(outliers=0.05),
    "drift and outliers": Machine(drift=-0.01, outliers=0.05),
}
NOISY_MACHINES = {"5% noise": Machine(noise=0.05), "10% noise": Machine(noise=0.1)}


def duel(rng, machine, gap, most_rounds, count=2):
    """A made-up duel, played until the product's rule stops it or `most_rounds` are over. B is faster by `gap`."""
    made_up = MadeUp(urls=[f"http://{side}" for side in SIDES[:count]])
    plan, level = Plan(), 1
    for number in range(1, most_rounds + 1):
        for place in round_order(count, number):
            level *= (1 + machine.drift) * rng.gauss(1, machine.wander)
            speed = level * (1 + gap) if SIDES[place] == "b" else level
            if rng.random() < machine.outliers:
                speed *= rng.uniform(0.5, 0.8)
            decode_s = _DECODE_S / (speed * rng.gauss(1, machine.noise))
            ttft_s = _TTFT_S / (speed * rng.gauss(1, machine.noise))
            made_up.run(SIDES[place], number, (ttft_s, ttft_s + decode_s), **_COUNTS)
        if should_stop(plan, made_up, number, elapsed_s=0):
            break
    return made_up


def false_winners(machine, trials, sides=2):
    """For each figure, the share of duels between identical servers in which any comparison gets a winner."""
    rng = random.Random(1)
    simulated = (DECODE, TTFT, PREFILL, TOTAL)
    winners = {figure.key: 0 for figure in simulated}
    for _ in range(trials):
        played = duel(rng, machine, 0, MOST_ROUNDS, sides)
        for figure in simulated:
            judged = [verdict(played, figure, side) for side in played.candidates]
            assert all(each.ratio and not each.unfair for each in judged), "this figure could never have a winner"
            winners[figure.key] += any(each.outcome in SIDES for each in judged)
    return {key: count / trials for key, count in winners.items()}


def called(machine, trials, gap=0.05, within=15, sides=2):
    """The share of duels in which the faster side wins on decode speed."""
    rng = random.Random(2)
    return sum(verdict(duel(rng, machine, gap, within, sides), DECODE).outcome == "b" for _ in range(trials)) / trials


def bisect(rng, machine, speeds):
    """A whole search over builds of these speeds. One whose speed is None cannot be built."""
    steps = []
    while step := next_step(steps, len(speeds)):
        if speeds[step.b] is None:
            steps.append(replace(step, result="skipped"))
            continue
        level, ratios, dividing = 1, {}, threshold(step, steps)
        for number in range(1, MOST_ROUNDS + 1):
            figures = {}
            for place in round_order(2, number):
                level *= (1 + machine.drift) * rng.gauss(1, machine.wander)
                slowed = rng.uniform(0.5, 0.8) if rng.random() < machine.outliers else 1
                figures[place] = level * speeds[(step.a, step.b)[place]] * slowed * rng.gauss(1, machine.noise)
            ratios[number] = figures[1] / figures[0]
            if is_settled(judged := judge([ratios], 0.03, True), dividing, number):
                break
        steps.append(measured(replace(step, rounds=number), judged, dividing))
    return Bisection(Search("slower", tuple(Candidate(str(place)) for place in range(len(speeds))), 0.03, ""), steps)


def searches(machine, trials, gap=0.1, builds=64):
    """Each with the place of its regression, which is drawn by chance."""
    rng = random.Random(3)
    for _ in range(trials):
        first_bad = rng.randrange(1, builds)
        yield bisect(rng, machine, [1 - gap * (place >= first_bad) for place in range(builds)]), first_bad


def right_build(machine, trials, gap=0.1):
    """The share of searches that confirm the very build."""
    found = searches(machine, trials, gap)
    return sum(each.outcome is Outcome.FOUND and each.bounds[1] == place for each, place in found) / trials


def false_culprits(machine, trials):
    """The share of searches over identical builds that name one, confirmed or not."""
    return sum(each.outcome is not Outcome.NO_GAP for each, _ in searches(machine, trials, gap=0)) / trials
