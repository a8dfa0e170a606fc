"""Whether one side stalls in more rounds than another."""

import math
from collections import defaultdict

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.analysis.speed.pairing import pairs
from backends.model.requests import Side

_SLOW_DECODE = 0.85
_SLOW_TTFT, _NOTICEABLE_MS = 1.5, 50
FEWEST_CLEAR_STALLS = 4
_CLEAR = 1 / 2**FEWEST_CLEAR_STALLS
"""The sign test's one-sided p."""
_SUSPICIOUS_SHARE = 1 / 6


class Stalling(Struct, frozen=True):
    """Of the side that stalled in more rounds."""

    side: Side
    other: Side
    rounds: int
    stalled: frozenset[int]
    others: frozenset[int]
    """The rounds in which the other side did."""

    @property
    def clear(self) -> bool:
        """A round in which both stalled is the machine's doing, and says nothing."""
        mine, either = len(self.stalled - self.others), len(self.stalled ^ self.others)
        return bool(sum(math.comb(either, count) for count in range(mine, either + 1)) / 2**either <= _CLEAR)

    @property
    def suspected(self) -> bool:
        """More rounds could make it clear."""
        return not self.clear and len(self.stalled) - len(self.others) >= self.rounds * _SUSPICIOUS_SHARE


def stalling(duel: Duel, side: Side = "b") -> Stalling | None:
    if not (paired := pairs(duel, side)):
        return None
    own = duel.started.own_servers if duel.started else {}
    a, b = (_stalled_rounds(runs, runs[0].side in own) for runs in zip(*paired, strict=True))
    return Stalling("a", side, len(paired), a, b) if len(a) > len(b) else Stalling(side, "a", len(paired), b, a)


def _stalled_rounds(runs: tuple[Run, ...], restarts: bool) -> frozenset[int]:
    """The rounds with a pause in the reply, and the slow ones. A start that is slow throughout is no stall."""
    slow = _slow_rounds(runs)
    by_start: defaultdict[int, set[int]] = defaultdict(set)
    for run in runs:
        by_start[run.start].add(run.started.round)
    for rounds in by_start.values():
        if restarts and len(rounds) > 1 and rounds <= slow:
            slow -= rounds
    return frozenset(slow | {run.started.round for run in runs if metrics.stalls(run) and not run.timer_delays})


def _slow_rounds(runs: tuple[Run, ...]) -> set[int]:
    """The rounds that are far behind the side's own best quarter on that prompt."""
    by_prompt: defaultdict[int, list[Run]] = defaultdict(list)
    for run in runs:
        by_prompt[run.started.prompt].append(run)
    stalled: set[int] = set()
    for alike in by_prompt.values():
        # Beside replies that were drafted from earlier ones, a new reply would pass for a stall.
        new = (run for run in alike if not run.drafts_repeated)
        rates = sorted((rate, run.started.round) for run in new if (rate := metrics.decode_tps(run)))
        stalled |= {number for rate, number in rates if rate < _SLOW_DECODE * rates[len(rates) * 3 // 4][0]}
        # Beside runs that came from a cache, an ordinary prefill would pass for a stall.
        fresh = (run for run in alike if not metrics.cache_hit(run))
        waits = sorted((ms, run.started.round) for run in fresh if (ms := metrics.ttft_ms(run)))
        usual_ms = waits[len(waits) // 4][0] if waits else 0
        stalled |= {number for ms, number in waits if ms > max(_SLOW_TTFT * usual_ms, usual_ms + _NOTICEABLE_MS)}
    return stalled
