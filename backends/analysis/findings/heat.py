"""Findings on what held a card's clock down."""

from collections.abc import Iterator

from backends.analysis.findings.finding import Finding
from backends.analysis.state import Duel, Run
from backends.events import Side


def thermal_throttle(duel: Duel) -> Iterator[Finding]:
    if runs := _limited(duel, "thermal"):
        temps = [run.peaks.gpu_temp_c for run in runs if run.peaks.gpu_temp_c]
        clocks = [run.peaks.lowest_clock_mhz for run in runs if run.peaks.lowest_clock_mhz]
        heat = f" at up to {max(temps)} °C" if temps else ""
        clock = f", down to {min(clocks):,} MHz" if clocks else ""
        message = f"The GPU slowed itself for heat{heat}{clock}, so these speeds measure its cooling."
        advice = "Let it cool, improve the airflow or lower its power limit, and run again."
        yield Finding("thermal_throttle", _side(runs), "warning", message, advice)


def power_cap(duel: Duel) -> Iterator[Finding]:
    if runs := _limited(duel, "power"):
        message = "The GPU reached its power limit, which is usual under load and holds the clock down."
        yield Finding("power_cap", _side(runs), "note", message, "Compare only runs made at the same limit.")


def _limited(duel: Duel, limit: str) -> list[Run]:
    return [run for run in duel.measured() if limit in run.peaks.limits]


def _side(runs: list[Run]) -> Side | None:
    sides = {run.side for run in runs}
    return sides.pop() if len(sides) == 1 else None
