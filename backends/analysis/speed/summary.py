"""Each side's figures over a whole duel."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from backends.analysis.duel import Duel
from backends.analysis.replies.reply_faults import Expected, expected
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.analysis.speed.figures import FIGURES, Figure
from backends.analysis.speed.verdicts import counts, measures
from backends.model.reasons import NoEnergyCause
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
    gpu_power_w: float | None
    gpu_power_includes_cpu: bool
    gpu_utilisation_percent: float | None
    energy_per_token_j: float | None
    energy_missing: NoEnergyCause | None
    draft_acceptance: float | None
    expected: Expected | None

    def median(self, figure: Figure) -> float | None:
        return self.spreads[figure.key].median

    def p95(self, figure: Figure) -> float | None:
        return self.spreads[figure.key].p95

    def is_exact(self, figure: Figure) -> bool:
        """False where chunks had to stand in for the tokens that the figure counts."""
        return self.output_tokens_exact or not figure.needs_token_count


def summarised_runs(duel: Duel, side: Side) -> list[Run]:
    """Runs that loaded the model, or were mistimed, stand in only when there are no others; a finding then says so."""
    every = duel.measured(side)
    return [run for run in every if counts(run)] or [run for run in every if run.ok]


def telling_runs(runs: list[Run], figure: Figure) -> list[Run]:
    """The runs whose figure holds for a new prompt, or all of them if none does."""
    return [run for run in runs if measures(run, figure)] or runs


def summarise(duel: Duel, side: Side) -> Summary:
    every, runs = duel.measured(side), summarised_runs(duel, side)

    def known(read: Callable[[Run], float | None]) -> list[float]:
        return [value for run in runs if (value := read(run)) is not None]

    def spread(figure: Figure) -> Spread:
        values = (figure.of(run) for run in telling_runs(runs, figure))
        return _spread([value for value in values if value is not None], figure.higher_is_better)

    uses = [metrics.gpu_use(run) for run in runs]
    energy = _median(use.energy_per_token_j for use in uses)
    fullest = max((run.peaks for run in every), key=lambda peaks: peaks.rss_bytes or 0, default=None)
    return Summary(
        runs=len(every),
        finished=sum(run.ok for run in every),
        counted=sum(map(counts, every)),
        spreads={figure.key: spread(figure) for figure in FIGURES},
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
        gpu_power_w=_median(use.power_w for use in uses),
        gpu_power_includes_cpu=any(use.includes_cpu for use in uses),
        gpu_utilisation_percent=_median(use.utilisation_percent for use in uses),
        energy_per_token_j=energy,
        energy_missing=statistics.mode(use.no_energy for use in uses) if uses and energy is None else None,
        draft_acceptance=metrics.draft_acceptance(*([run for run in runs if not run.drafts_repeated] or runs)),
        expected=expected(every),
    )


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def _spread(values: Iterable[float], higher_is_better: bool) -> Spread:
    best_first = sorted(values, reverse=higher_is_better)
    p95 = best_first[math.ceil(0.95 * len(best_first)) - 1] if len(best_first) >= FEWEST_FOR_P95 else None
    return Spread(_median(best_first), p95)
