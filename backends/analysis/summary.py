"""Each side's figures over a whole duel."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from backends.analysis import metrics
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.analysis.verdicts import counts
from backends.model.requests import Side

FEWEST_FOR_P95 = 20


@dataclass(frozen=True)
class Spread:
    median: float | None
    p95: float | None
    """The figure that 95% of runs equal or beat. For a rate, that is the low end."""


@dataclass(frozen=True)
class Summary:
    runs: int
    finished: int
    counted: int
    spreads: dict[str, Spread]
    output_tokens: float | None
    output_tokens_exact: bool
    stalls: int | None
    longest_gap_ms: float | None
    server_prefill_ms: float | None
    server_decode_ms: float | None
    overhead_ms: float | None
    cold_start_ms: float | None
    peak_vram_bytes: int | None
    peak_rss_bytes: int | None
    peak_rss_anonymous_bytes: int | None
    peak_rss_file_bytes: int | None


def summarise(duel: Duel, side: Side) -> Summary:
    every = duel.measured(side)
    # Runs that loaded the model, or were mistimed, stand in only when there are no others; a finding then says so.
    runs = [run for run in every if counts(run)] or [run for run in every if run.ok]

    def known(figure: Callable[[Run], float | None]) -> list[float]:
        return [value for run in runs if (value := figure(run)) is not None]

    fullest = max((run.peaks for run in every), key=lambda peaks: peaks.rss_bytes or 0, default=None)
    return Summary(
        runs=len(every),
        finished=sum(run.ok for run in every),
        counted=sum(map(counts, every)),
        spreads={metric.key: _spread(known(metric.of), metric.higher_is_better) for metric in metrics.METRICS},
        output_tokens=_median(known(metrics.output_tokens)),
        output_tokens_exact=all(map(metrics.output_tokens_exact, runs)),
        stalls=sum(map(metrics.stalls, runs)) if runs else None,
        longest_gap_ms=max(known(metrics.longest_gap_ms), default=None),
        server_prefill_ms=_median(known(lambda run: run.usage.prefill_ms)),
        server_decode_ms=_median(known(lambda run: run.usage.decode_ms)),
        overhead_ms=_median(known(metrics.overhead_ms)),
        cold_start_ms=_median([start.ms for start in duel.cold_starts if start.side == side]),
        peak_vram_bytes=max(filter(None, (run.peaks.vram_bytes for run in every)), default=None),
        peak_rss_bytes=fullest.rss_bytes if fullest else None,
        peak_rss_anonymous_bytes=fullest.rss_anonymous_bytes if fullest else None,
        peak_rss_file_bytes=fullest.rss_file_bytes if fullest else None,
    )


def _median(values: list[float]) -> float | None:
    return statistics.median(values) if values else None


def _spread(values: Iterable[float], higher_is_better: bool) -> Spread:
    best_first = sorted(values, reverse=higher_is_better)
    p95 = best_first[math.ceil(0.95 * len(best_first)) - 1] if len(best_first) >= FEWEST_FOR_P95 else None
    return Spread(_median(best_first), p95)
