"""A side's decode speed at the start of a soak, and at its end."""

import statistics
from typing import NamedTuple

from backends.analysis.duel import Duel
from backends.analysis.speed.metrics import decode_tps, output_tokens_exact
from backends.analysis.speed.pairing import counts
from backends.analysis.speed.stats import slowdown
from backends.model.requests import Side


class Soak(NamedTuple):
    cold_tps: float
    hot_tps: float
    seconds: float
    has_fallen: bool
    """The fall was steady, or a sensor saw throttling."""
    tolerance: float
    exact: bool
    """False where chunks had to stand in for tokens."""

    @property
    def loss(self) -> float:
        return 1 - self.hot_tps / self.cold_tps


def cold_and_hot(duel: Duel, side: Side) -> Soak | None:
    """None unless the duel is a soak in which the side has finished two runs.

    A steady fall gives the speeds at its two ends, as in `slowing_down`. Without one, where a sensor saw throttling
    begin and last into the final runs, they are the medians before and during it.
    """
    timed = [(run, rate) for run in duel.measured(side) if counts(run) and (rate := decode_tps(run))]
    if not (duel.started and duel.started.workload == "soak" and len(timed) >= 2):
        return None
    rates = [rate for _, rate in timed]
    seconds, tolerance = timed[-1][0].stream.last_t - timed[0][0].started.t, duel.started.tolerance
    exact = all(output_tokens_exact(run) for run, _ in timed)
    if fall := slowdown(rates):
        return Soak(*fall, seconds, True, tolerance, exact)
    half = len(rates) // 2
    cool = [rate for run, rate in timed if "thermal" not in run.peaks.limits]
    hot = [rate for run, rate in timed if "thermal" in run.peaks.limits]
    ends_hot = any("thermal" in run.peaks.limits for run, _ in timed[-min(3, half) :])
    if cool and ends_hot and statistics.median(hot) < (1 - tolerance) * statistics.median(cool):
        return Soak(statistics.median(cool), statistics.median(hot), seconds, True, tolerance, exact)
    first, last = statistics.fmean(rates[: min(2, half)]), statistics.median(rates[-min(3, half) :])
    return Soak(first, last, seconds, ends_hot and last < (1 - tolerance) * first, tolerance, exact)
