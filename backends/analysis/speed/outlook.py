"""How many more rounds a verdict will take, going by the gap and the noise so far, and whether it can come at all."""

import math
import statistics
from typing import NamedTuple

from backends.analysis.duel import Duel
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.judging import PAST_TOLERANCE, Evidence, Rule, Undecided, decide
from backends.analysis.speed.stats import mean_radius, starts_radius, variance
from backends.analysis.speed.verdicts import asked_figures, ratios_of, rule_for, verdict
from backends.model.requests import Side

MOST_ROUNDS, MOST_STARTS = 60, 15
_FEWEST_TO_FORECAST = 3
_FEWEST_TO_GIVE_UP, _FEWEST_SAVED = 8, 3
_LEAST_CHANCE = 0.1


class Outlook(NamedTuple):
    rounds: int | None
    """How many more rounds a verdict should take. None if the gap and the noise so far would bring none in time."""
    seconds: float
    """How long those take, or else the time until the limit."""


class _Prospect:
    """One comparison that has no verdict yet."""

    def __init__(self, evidence: Evidence, rule: Rule) -> None:
        self._evidence, self._rule = evidence, rule
        self._mean = evidence.mean_of_starts if rule.between_starts else statistics.fmean(evidence.logs)

    def _radius_by_rounds(self, more: int) -> float | None:
        logs = self._evidence.logs
        return mean_radius(len(logs) + more, statistics.variance(logs), self._rule.comparisons)

    def _starts_after(self, more: int) -> int:
        starts, rounds = len(self._evidence.start_means), len(self._evidence.logs)
        rounds_per_start = rounds / starts if starts > 1 else 2
        expected = starts + int(more / rounds_per_start)
        # Under `--on load` each round is a start, and only the rounds are limited.
        return expected if rounds_per_start == 1 else min(expected, max(starts, MOST_STARTS))

    def _radius(self, more: int) -> float | None:
        """The half-width that a winner's interval is expected to have after so many more rounds."""
        evidence, rule = self._evidence, self._rule
        if rule.between_starts is None or not rule.restarts:
            return self._radius_by_rounds(more)
        expected_sd = evidence.expected_spread(rule.between_starts)
        return starts_radius(self._starts_after(more), variance(evidence.start_means), expected_sd, rule.comparisons)

    def _may_be_same(self) -> bool:
        return self._rule.between_starts is None or self._evidence.within(self._rule.tolerance)

    def is_decided_after(self, more: int) -> bool:
        mean, by_rounds, radius = self._mean, self._radius_by_rounds(more), self._radius(more)
        if by_rounds is not None and self._may_be_same() and abs(mean) + by_rounds <= self._rule.tolerance:
            return True
        return radius is not None and decide(mean, (mean - radius, mean + radius), self._rule).outcome != "undecided"

    def chance_within(self, more: int) -> float:
        """The chance that so many more rounds move the estimate to where it is a verdict."""
        evidence, rule = self._evidence, self._rule
        count, final_count, sd = len(evidence.logs), len(evidence.logs) + more, statistics.stdev(evidence.logs)
        if rule.between_starts is not None and rule.restarts:
            count, final_count = len(evidence.start_means), self._starts_after(more)
            sd = evidence.expected_spread(rule.between_starts)
        final = statistics.NormalDist(self._mean, max(1e-9, sd * math.sqrt(1 / count - 1 / final_count)))
        chance = 0.0
        if (radius := self._radius(more)) is not None:
            winning = max(radius, rule.tolerance + PAST_TOLERANCE * radius)
            chance += final.cdf(-winning) + 1 - final.cdf(winning)
        narrowest = self._radius_by_rounds(more) if self._may_be_same() else radius
        if narrowest is not None and narrowest < rule.tolerance:
            chance += final.cdf(rule.tolerance - narrowest) - final.cdf(narrowest - rule.tolerance)
        return chance


def _prospect(duel: Duel, figure: JudgedFigure, side: Side) -> _Prospect | None:
    judged = verdict(duel, figure, side)
    if not (judged.inconclusive or judged.cause is Undecided.TOO_FEW_ROUNDS):
        return None
    evidence = Evidence(ratios_of(duel, figure, side))
    return _Prospect(evidence, rule_for(duel, figure, side)) if len(evidence.logs) >= 2 else None


def _prospects(duel: Duel) -> list[_Prospect]:
    found = (_prospect(duel, figure, side) for figure in asked_figures(duel) for side in duel.candidates)
    return [prospect for prospect in found if prospect]


class _Pace(NamedTuple):
    rounds: int
    round_s: float
    """With the waits and restarts between rounds."""
    rounds_left: int


def _pace(duel: Duel) -> _Pace | None:
    """None unless the duel goes on until it has a verdict, and a round has ended."""
    started, runs = duel.started, duel.measured()
    ends = [(run.started.round, run.ended.t) for run in runs if run.ended]
    if not (started and started.rounds is None and started.time_limit_s and ends) or started.workload == "soak":
        return None
    elapsed_s = ends[-1][1] - runs[0].started.t
    rounds = ends[-1][0]
    round_s = max(elapsed_s / rounds, 1e-3)
    in_time = math.ceil((started.time_limit_s - elapsed_s) / round_s)
    return _Pace(rounds, round_s, max(0, min(max(MOST_ROUNDS, started.prompts) - rounds, in_time)))


def outlook(duel: Duel) -> Outlook | None:
    """None where no verdict is being waited for, or it is too early to say."""
    pace = _pace(duel) if duel.step.awaits_verdict else None
    if not (pace and duel.running and pace.rounds >= _FEWEST_TO_FORECAST and (prospects := _prospects(duel))):
        return None
    for more in range(1, pace.rounds_left + 1):
        if all(prospect.is_decided_after(more) for prospect in prospects):
            return Outlook(more, more * pace.round_s)
    return Outlook(None, pace.rounds_left * pace.round_s)


def seconds_left(duel: Duel) -> float | None:
    """About how much longer a duel will run, at its pace so far. None where that cannot be told yet."""
    started, runs = duel.started, duel.answers()
    ends = [run.ended.t for run in runs if run.ended]
    if not (started and ends and duel.running):
        return None
    elapsed_s = ends[-1] - runs[0].started.t
    if started.workload == "soak" and started.rounds is None:
        return max(0, (started.time_limit_s or 0) - elapsed_s)
    if started.rounds is None or started.untimed:
        ahead = outlook(duel)
        return ahead.seconds if ahead else None
    expected = started.rounds * len(duel.sides) * duel.at_once
    return max(0, expected - len(ends)) * elapsed_s / len(ends)


def out_of_reach(duel: Duel) -> bool:
    """Whether every verdict that is still open is unlikely to come within the limits."""
    pace = _pace(duel)
    if not pace or pace.rounds < _FEWEST_TO_GIVE_UP or pace.rounds_left < _FEWEST_SAVED:
        return False
    prospects = _prospects(duel)
    return bool(prospects) and all(each.chance_within(pace.rounds_left) < _LEAST_CHANCE for each in prospects)
