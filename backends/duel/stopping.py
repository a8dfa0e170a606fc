"""What follows a round: another round, a fresh start of llmduel's own servers, or the end."""

import math
import statistics
from enum import Enum, auto

from backends.analysis.duel import Duel
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import LOAD, judged_figures
from backends.analysis.speed.judging import Evidence, Undecided, Verdict
from backends.analysis.speed.outlook import MOST_ROUNDS, MOST_STARTS, out_of_reach
from backends.analysis.speed.pairing import PromptGroup, failing_sides
from backends.analysis.speed.stalls import stalling
from backends.analysis.speed.verdicts import (
    CLEAR_GAP,
    first_loads_differ,
    is_clear,
    is_noticeable,
    prompt_groups,
    ratios_of,
    rule_for,
    verdict,
)
from backends.duel.plan import Plan
from backends.model.requests import Side

FEWEST_FOR_A_VERDICT = 4
_ROUNDS_WITHOUT_VERDICT = 5
"""Enough for a median and a trend, where no number of rounds would bring a verdict."""
_LONGEST_START = 8
"""After so many rounds with a hint of a gap and no verdict, a fresh start tells more than another round."""
_MOST_GROUPS = 6
"""With up to so many prompts or kinds, each start gets all of them equally often."""
_SUSPICIOUS_GAP = 1.25
_STARTS_FOR_A_DOUBT, _ROUNDS_FOR_A_DOUBT = 3, 8
"""The most that is spent on a figure that was not asked for."""


class Move(Enum):
    ROUND = auto()
    RESTART = auto()
    STOP = auto()
    GIVE_UP = auto()
    """No verdict is likely to come within the limits."""


def next_move(plan: Plan, duel: Duel, rounds: int, elapsed_s: float) -> Move:
    if _at_limit(plan, duel, rounds, elapsed_s):
        return Move.STOP
    sides = [side for side in duel.candidates if side not in failing_sides(duel)]
    whole_start = _start_is_whole(plan, duel)
    if plan.rounds is None and (whole_start or duel.starts == 1) and _has_sent_all(plan, rounds):
        if _answered(plan, duel, sides, rounds):
            if plan.enough or not _doubts(plan, duel, sides, rounds):
                return Move.STOP
        elif not plan.enough and out_of_reach(duel) and not _doubts(plan, duel, sides, rounds):
            return Move.GIVE_UP
    if plan.reloads or (plan.restarts and whole_start and _needs_a_start(plan, duel, sides, rounds)):
        return Move.RESTART
    return Move.ROUND


def _at_limit(plan: Plan, duel: Duel, rounds: int, elapsed_s: float) -> bool:
    if plan.rounds is not None:
        return rounds >= plan.rounds
    failing = failing_sides(duel)
    if elapsed_s >= plan.time_limit_s or (failing and len(duel.sides) - len(failing) < 2):
        return True
    return _has_sent_all(plan, rounds) and rounds >= MOST_ROUNDS


def _has_sent_all(plan: Plan, rounds: int) -> bool:
    """A soak never has: only the time limit ends it."""
    return not plan.workload or not (plan.workload.soaks or rounds < len(plan.workload.prompts))


def _rounds_of_this_start(duel: Duel) -> int:
    return len({run.started.round for run in duel.measured() if run.start == duel.starts})


def _start_is_whole(plan: Plan, duel: Duel) -> bool:
    """Whether this start has had each side in the lead, and each of a few prompts, equally often."""
    if plan.reloads:
        return True
    groups = len({prompt.kind or prompt for prompt in plan.prompts})
    has_room_for_two = plan.rounds is None or plan.rounds >= 2 * groups
    cycle = groups if 2 <= groups <= _MOST_GROUPS and has_room_for_two else 2
    return _rounds_of_this_start(duel) % cycle == 0


def _answered(plan: Plan, duel: Duel, sides: list[Side], rounds: int) -> bool:
    if plan.enough:
        return plan.enough(duel, rounds)
    had_a_few = rounds >= _ROUNDS_WITHOUT_VERDICT
    if not duel.candidates or "a" in failing_sides(duel):
        return had_a_few
    for side in sides:
        judged = [verdict(duel, figure, side) for figure in plan.on]
        if any(each.outcome == "undecided" and not (had_a_few and _is_impossible(each)) for each in judged):
            return False
        stalls = stalling(duel, side)
        if stalls and stalls.suspected and not all(map(_is_impossible, judged)):
            return False
    return True


def _is_impossible(judged: Verdict) -> bool:
    return judged.unfair or judged.ratio is None


def _needs_a_start(plan: Plan, duel: Duel, sides: list[Side], rounds: int) -> bool:
    own = [side for side in sides if duel.has_own_server(side)]
    if not own or "a" in failing_sides(duel) or duel.starts >= MOST_STARTS:
        return False
    if plan.enough and rounds >= FEWEST_FOR_A_VERDICT:
        return True
    groups: list[PromptGroup | None] = [None]
    if 2 <= len(prompt_groups(duel)) <= _MOST_GROUPS:
        groups += prompt_groups(duel)
    if any(_awaits_a_start(duel, figure, side, group) for figure in plan.on for side in own for group in groups):
        return True
    return rounds >= FEWEST_FOR_A_VERDICT and _doubts(plan, duel, own, rounds)


def _awaits_a_start(duel: Duel, figure: JudgedFigure, side: Side, group: PromptGroup | None) -> bool:
    """Whether a verdict is open, and more rounds of this start would not settle it."""
    judged = verdict(duel, figure, side, group)
    if judged.outcome != "undecided" or judged.unfair or judged.ratio is None:
        return False
    if judged.cause is Undecided.ONE_START:
        return True
    evidence = Evidence([ratio for ratio in ratios_of(duel, figure, side) if group in (None, ratio.group)])
    tolerance = rule_for(duel, figure, side).tolerance
    if len(evidence.start_means) > 1 and not evidence.within(tolerance):
        # The rounds can no longer show that the sides are the same.
        return True
    gap = abs(math.log(judged.ratio))
    if _rounds_of_this_start(duel) >= _LONGEST_START:
        return gap > tolerance / 2
    return gap > tolerance + evidence.round_noise / math.sqrt(len(evidence.logs))


def _doubts(plan: Plan, duel: Duel, sides: list[Side], rounds: int) -> bool:
    """Whether a side seems to lose by far on a figure that was not asked for, and a little more work would show it."""
    for side in sides:
        can_restart = plan.restarts and duel.has_own_server(side)
        if duel.starts >= _STARTS_FOR_A_DOUBT or (not can_restart and rounds >= _ROUNDS_FOR_A_DOUBT):
            continue
        if can_restart and duel.starts == 1 and LOAD not in plan.on and first_loads_differ(duel, side):
            return True
        others = [figure for figure in judged_figures() if figure not in plan.on]
        if any(_is_suspect(duel, figure, side) for figure in others):
            return True
    return False


def _is_suspect(duel: Duel, figure: JudgedFigure, side: Side) -> bool:
    """Whether every round shows a large gap in one direction, which has yet to be confirmed."""
    logs = [ratio.log for ratio in ratios_of(duel, figure, side)]
    if not logs or abs(statistics.fmean(logs)) < math.log(_SUSPICIOUS_GAP):
        return False
    if min(logs) < math.log(CLEAR_GAP) and max(logs) > -math.log(CLEAR_GAP):
        return False
    judged = verdict(duel, figure, side)
    if judged.unfair or (judged.has_winner and is_clear(judged)):
        return False
    return is_noticeable(duel, figure, side)
