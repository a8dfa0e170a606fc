"""Seeded duels of made-up speeds, judged and stopped as `--rounds auto` does it."""

import random
from dataclasses import dataclass

from backends.analysis.metrics import METRICS
from backends.analysis.verdicts import judge
from backends.duel.rounds import MOST_ROUNDS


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


def duel(rng, machine, gap, most_rounds):
    """Each metric's outcome when the duel stops. B is faster by `gap`."""
    level, ratios = 1, {metric.key: {} for metric in METRICS}
    for number in range(1, most_rounds + 1):
        figures = {}
        for side in "ab" if number % 2 else "ba":
            level *= (1 + machine.drift) * rng.gauss(1, machine.wander)
            speed = (
                level * (1 + gap * (side == "b")) * (rng.uniform(0.5, 0.8) if rng.random() < machine.outliers else 1)
            )
            decode, prefill = (speed * rng.gauss(1, machine.noise) for _ in range(2))
            figures[side] = (decode, 1 / prefill, prefill, 1 / prefill + 4 / decode)
        for metric, a, b in zip(METRICS, figures["a"], figures["b"], strict=True):
            ratios[metric.key][number] = b / a
        if judge([ratios["decode_tps"]], 0.03, higher_is_better=True).outcome != "undecided":
            break
    return {metric.key: judge([ratios[metric.key]], 0.03, metric.higher_is_better).outcome for metric in METRICS}


def false_winners(machine, trials):
    """For each metric, the share of duels between identical servers that get a winner."""
    rng = random.Random(1)
    outcomes = [duel(rng, machine, 0, MOST_ROUNDS) for _ in range(trials)]
    return {metric.key: sum(each[metric.key] in "ab" for each in outcomes) / trials for metric in METRICS}


def called(machine, trials, gap=0.05, within=15):
    """The share of duels in which the faster side wins on decode speed."""
    rng = random.Random(2)
    return sum(duel(rng, machine, gap, within)["decode_tps"] == "b" for _ in range(trials)) / trials
