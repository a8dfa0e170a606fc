"""Seeded duels of made-up speeds, judged, restarted and stopped by the product's own rules."""

import dataclasses
import random
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from backends.analysis.speed.figures import DECODE, PREFILL, TOTAL, TTFT
from backends.analysis.speed.outlook import MOST_ROUNDS
from backends.analysis.speed.verdicts import verdict
from backends.commands.bisect.search import Bisection, Outcome, has_enough, measured, next_step, step_verdict, threshold
from backends.commands.bisect.steps import Candidate, Search
from backends.duel.plan import Plan
from backends.duel.rounds import round_order
from backends.duel.stopping import Move, next_move
from backends.model import events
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
    between_starts: float | None = None
    """How much a server's speed differs from one start to the next. None for servers that were already running."""


MACHINES = {
    "plain noise": Machine(),
    "1% slower each run": Machine(drift=-0.01),
    "wandering 2% a run": Machine(wander=0.02),
    "outliers in 5% of runs": Machine(outliers=0.05),
    "drift and outliers": Machine(drift=-0.01, outliers=0.05),
}
NOISY_MACHINES = {"5% noise": Machine(noise=0.05), "10% noise": Machine(noise=0.1)}
STARTED = {f"{share:.0%} between starts": Machine(between_starts=share) for share in (0, 0.03, 0.06)}


def duel(rng, machine, gap, most_rounds=MOST_ROUNDS, count=2, plan=None):
    """A made-up duel, played until the product's rule stops it or `most_rounds` are over. B is faster by `gap`."""
    plan, sides = plan or Plan(rounds=None), SIDES[:count]
    own = {} if machine.between_starts is None else {side: place for place, side in enumerate(sides)}
    made_up = MadeUp(
        urls=[f"http://{side}" for side in sides],
        own_servers=own,
        restarts=plan.restarts,
        shared_by=plan.shared_by,
        time_limit_s=1e9,
    )
    level, move = 1, Move.RESTART
    for number in range(1, most_rounds + 1):
        if move is Move.RESTART:
            luck = [rng.gauss(1, machine.between_starts) if own else 1 for _ in sides]
        for place in round_order(count, number):
            level *= (1 + machine.drift) * rng.gauss(1, machine.wander)
            speed = level * luck[place] * (1 + gap if sides[place] == "b" else 1)
            if rng.random() < machine.outliers:
                speed *= rng.uniform(0.5, 0.8)
            decode_s = _DECODE_S / (speed * rng.gauss(1, machine.noise))
            ttft_s = _TTFT_S / (speed * rng.gauss(1, machine.noise))
            made_up.run(sides[place], number, (ttft_s, ttft_s + decode_s), **_COUNTS)
        move = next_move(plan, made_up.duel, number, elapsed_s=0)
        if move in (Move.STOP, Move.GIVE_UP):
            break
        if move is Move.RESTART and number < most_rounds:
            made_up.apply(events.Restarted(0))
    return made_up.duel


def should_stop(plan, played, rounds, elapsed_s):
    """Whether `--rounds auto` ends here."""
    return next_move(dataclasses.replace(plan, rounds=None), played, rounds, elapsed_s) is Move.STOP


def false_winners(machine, trials, sides=2):
    """For each figure, the share of duels between identical servers in which any comparison gets a winner."""
    rng = random.Random(1)
    simulated = (DECODE, TTFT, PREFILL, TOTAL)
    winners = {figure.key: 0 for figure in simulated}
    for _ in range(trials):
        played = duel(rng, machine, 0, count=sides)
        for figure in simulated:
            judged = [verdict(played, figure, side) for side in played.candidates]
            assert all(each.ratio and not each.unfair for each in judged), "this figure could never have a winner"
            winners[figure.key] += any(each.has_winner for each in judged)
    return {key: count / trials for key, count in winners.items()}


def called(machine, trials, gap=0.05, within=MOST_ROUNDS, sides=2):
    """The share of duels in which the faster side wins on decode speed."""
    rng = random.Random(2)
    return sum(verdict(duel(rng, machine, gap, within, sides), DECODE).outcome == "b" for _ in range(trials)) / trials


def starts_taken(machine, trials, gap):
    """How many starts of each side every duel took."""
    rng = random.Random(4)
    return [duel(rng, machine, gap).starts for _ in range(trials)]


def false_effects(machine, trials, steps=3):
    """The share of explanations in which a step that does nothing, or what remains, is called an effect."""
    rng, plan = random.Random(5), Plan(rounds=None, shared_by=steps + 1)

    def has_one():
        return any(verdict(duel(rng, machine, 0, plan=plan), DECODE).has_winner for _ in range(steps + 1))

    return sum(has_one() for _ in range(trials)) / trials


def bisect(rng, machine, speeds):
    """A whole search over builds of these speeds. One whose speed is None cannot be built."""
    steps = []
    while step := next_step(steps, len(speeds)):
        if speeds[step.b] is None:
            steps.append(replace(step, result="skipped"))
            continue
        dividing = threshold(step, steps)
        plan = Plan(rounds=None, enough=partial(has_enough, dividing))
        part = duel(rng, machine, speeds[step.b] / speeds[step.a] - 1, plan=plan)
        step = replace(step, rounds=len(part.measured("a")))
        steps.append(measured(step, step_verdict(part, DECODE, dividing), dividing))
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
