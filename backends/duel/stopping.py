"""When `--rounds auto` has done enough."""

from backends.analysis.metrics import DECODE
from backends.analysis.stalls import stalling
from backends.analysis.state import Duel
from backends.analysis.verdicts import verdict
from backends.duel.plan import Plan
from backends.events import SIDES

MOST_ROUNDS = 30
_HOPELESS_ROUNDS = 5
"""Enough for a median and a trend, where no number of rounds would bring a verdict."""


def enough(plan: Plan, duel: Duel, rounds: int, elapsed_s: float) -> bool:
    # One failure may be chance. The same side failing twice running, warm-up included, is not.
    latest = ([run for run in duel.runs if run.side == side][-2:] for side in SIDES)
    if elapsed_s >= plan.time_limit_s or any(len(runs) == 2 and all(run.failed for run in runs) for runs in latest):
        return True
    if plan.workload and (plan.workload.soaks or rounds < len(plan.workload.prompts)):
        return False
    decode = verdict(duel, DECODE)
    hopeless = decode.unfair or decode.ratio is None
    decided = decode.outcome != "undecided" and not ((stalls := stalling(duel)) and stalls.suspected)
    return rounds >= MOST_ROUNDS or decided or (hopeless and rounds >= _HOPELESS_ROUNDS)
