"""The strip under the panes: each card's heat, clock and what limits it; or the CPU, where there is no card."""

from collections.abc import Callable

from backends.analysis.state import Duel
from backends.events import GpuReading, SensorsRead
from tui import wording
from tui.widgets.spans import Row, Span, shortened, sparkline, width_of
from tui.wording import DASH

_MOST_CARDS = 4
_THROTTLE_READINGS = 6
"""The CPU's counters are read only now and then, and the sign must stay long enough to be seen."""
_LONGEST_CHART = 24
_CHART_DEGREES = (30, 100)
_LIMITS: dict[str, Span] = {
    "thermal": ("THERMAL SLOWDOWN", "alarm"),
    "hardware": ("hardware slowdown", "warning"),
    "power": ("power cap", "warning"),
    "idle": ("idle", "muted"),
}


def device_rows(duel: Duel, width: int) -> list[Row]:
    if not duel.readings:
        return [()]
    latest = duel.readings[-1]
    if latest.memory and all(memory.elsewhere for memory in latest.memory.values()):
        return [(("The servers run elsewhere, so this machine's gauges are not shown.", "muted"),)]
    if not latest.gpus:
        return [_with_charts(lambda chart: _cpu_row(duel, latest, chart), width, charts=1)]
    used = {index for memory in latest.memory.values() for index in memory.gpus}
    cards = [gpu for gpu in latest.gpus if gpu.index in used] or latest.gpus
    cards = sorted(cards, key=lambda gpu: "thermal" not in (gpu.limits or ()))[:_MOST_CARDS]
    return [_card_row(duel, gpu, width) for gpu in sorted(cards, key=lambda gpu: gpu.index)]


def _with_charts(row: Callable[[int], Row], width: int, charts: int) -> Row:
    """Charts get only the room that the figures leave."""
    return row(max(0, min(_LONGEST_CHART, (width - width_of(row(0))) // charts)))


def _chart(values: list[float | None], width: int, low: float, high: float | None) -> Span:
    return (
        sparkline([value for value in values if value is not None], width, low, high).ljust(width),
        "chart",
    )


def _figure(value: float | None, unit: str, digits: int) -> Span:
    return (f"{DASH:>{digits}}{unit}", "muted") if value is None else (f"{value:>{digits},.0f}{unit}", "strong")


def _cpu_row(duel: Duel, latest: SensorsRead, chart: int) -> Row:
    cpu = latest.cpu
    return (
        ("CPU ", "muted"),
        _figure(cpu.load_percent, "% ", 3),
        _chart([reading.cpu.load_percent for reading in duel.readings], chart, 0, 100),
        *([_figure(cpu.clock_mhz, " MHz", 7)] if cpu.clock_mhz else []),
        *([_figure(cpu.temp_c, " °C", 5)] if cpu.temp_c else []),
        (f"   {wording.one_line(latest.gpus_missing)} ", "muted"),
        *(
            [_LIMITS["thermal"]]
            if any(past.cpu.throttled for past in list(duel.readings)[-_THROTTLE_READINGS:])
            else []
        ),
    )


def _card_row(duel: Duel, gpu: GpuReading, width: int) -> Row:
    history = [past for reading in duel.readings for past in reading.gpus if past.index == gpu.index]
    name = shortened(wording.one_line(gpu.name).removeprefix("NVIDIA ").removeprefix("GeForce "), width // 5)
    limit: Span = (f"throttling {DASH}", "muted") if gpu.limits is None else ("not throttled", "good")
    limit = next((span for reason, span in _LIMITS.items() if reason in (gpu.limits or ())), limit)
    longest_limit = max(len(text) for text, _ in _LIMITS.values())

    def row(chart: int) -> Row:
        return (
            (f"GPU {gpu.index} ", "muted"),
            (name, "plain"),
            _figure(gpu.temp_c, " °C ", 4),
            _chart([past.temp_c for past in history], chart, *_CHART_DEGREES),
            _figure(gpu.clock_mhz, "", 7),
            (f" of {gpu.max_clock_mhz:,} MHz " if gpu.max_clock_mhz else " MHz ", "muted"),
            _chart([past.clock_mhz for past in history], chart, 0, gpu.max_clock_mhz),
            (" ", "plain"),
            limit,
            (" " * (longest_limit - len(limit[0])), "plain"),
        )

    return _with_charts(row, width, charts=2)
