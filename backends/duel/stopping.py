"""When `--rounds auto` has done enough."""

from backends.analysis.metrics import DECODE
from backends.analysis.state import Duel
from backends.analysis.verdicts import verdict

MOST_ROUNDS = 30
MOST_SECONDS = 300
_HOPELESS_ROUNDS = 3
"""Enough for a median, where no number of rounds would bring a verdict."""


def enough(duel: Duel, rounds: int, elapsed_s: float) -> bool:
    if rounds >= MOST_ROUNDS or elapsed_s >= MOST_SECONDS:
        return True
    # One failure may be chance. The same side failing twice running, warm-up included, is not.
    for side in duel.backends.keys() | duel.failures.keys():
        latest = [run for run in duel.runs if run.side == side][-2:]
        if len(latest) == 2 and all(run.failed for run in latest):
            return True
    decode = verdict(duel, DECODE)
    hopeless = decode.unfair or decode.ratio is None
    return decode.outcome != "undecided" or (hopeless and rounds >= _HOPELESS_ROUNDS)
