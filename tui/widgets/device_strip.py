"""The strip under the panes: each GPU's heat, clock and what limits it; or the CPU, where there is no GPU."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from backends.analysis.devices import cpus_of, gpus_of
from backends.analysis.state import Duel
from backends.model.events import SensorsRead
from backends.model.readings import CpuReading, GpuReading
from backends.model.reasons import missing_text
from backends.model.requests import SIDES
from tui import wording
from tui.widgets.spans import Row, Span, shortened, sparkline, width_of
from tui.wording import DASH

_MOST_ROWS = 4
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


class _Device(Struct, frozen=True):
    exporter: str
    sides: str
    draw: Callable[[int], Row]
    """From the width that it may take."""
    urgent: bool = False


def device_rows(duel: Duel, width: int) -> list[Row]:
    if not duel.readings:
        return [()]
    latest = duel.readings[-1]
    if not (devices := [*_local(duel, latest), *_exported(duel, latest)]):
        return [(("The servers run elsewhere. --exporter reads their machines' sensors.", "muted"),)]
    shown = devices
    if len(devices) > _MOST_ROWS:
        # A device with a problem comes first, and then each side in turn, so that a cluster cannot crowd out the other.
        turns = [sum(other.sides == device.sides for other in devices[:at]) for at, device in enumerate(devices)]
        ranked = sorted(range(len(devices)), key=lambda at: (not devices[at].urgent, turns[at]))
        shown = [devices[at] for at in sorted(ranked[: _MOST_ROWS - 1])]
    # With everything on this machine, there is no need to say whose a device is, or where.
    spread_out = bool(latest.exporters) or any(memory.elsewhere for memory in latest.memory.values())
    labels = [_label(device, width // 5) if spread_out else "" for device in shown]
    room = max(map(len, labels))
    rows = [((label.ljust(room), "plain"), *each.draw(width - room)) for label, each in zip(labels, shown, strict=True)]
    more: list[Row] = [((f"and {len(devices) - len(shown)} more", "muted"),)] if shown is not devices else []
    return [*rows, *more]


def _label(device: _Device, width: int) -> str:
    name = wording.one_line(device.exporter).encode("ascii", "replace").decode() or "here"
    # The nodes of a cluster differ at the start of their names, and tunnels at the end.
    name = name if len(name) <= width else f"{name[: width - 8]}…{name[-7:]}"
    return f"{device.sides} {name}  "


def _local(duel: Duel, latest: SensorsRead) -> list[_Device]:
    here = {side.upper(): memory for side, memory in sorted(latest.memory.items()) if not memory.elsewhere}
    if latest.memory and not here:
        return []
    devices = []
    # Before any server has been found, all GPUs are shown.
    for gpu in latest.gpus:
        if (sides := "".join(side for side, memory in here.items() if gpu.index in memory.gpus)) or not here:
            devices.append(_Device("", sides, partial(_gpu_row, duel, gpu), "thermal" in (gpu.limits or ())))
    on_cpu = "".join(side for side, memory in here.items() if not memory.gpus)
    if on_cpu or not devices:
        history = [reading.cpu for reading in duel.readings]
        devices.append(
            _Device("", on_cpu, partial(_cpu_row, history, missing_text(latest.gpus_missing)), _throttled(history))
        )
    return devices


def _exported(duel: Duel, latest: SensorsRead) -> list[_Device]:
    devices, gpus, cpus = [], gpus_of(latest, *SIDES), cpus_of(latest, *SIDES)
    for exporter in latest.exporters_of(*SIDES):
        name = exporter.name
        sides = "".join(side.upper() for side in SIDES if exporter in latest.exporters_of(side))
        if exporter.missing:
            devices.append(_Device(name, sides, partial(_silent_row, missing_text(exporter.missing)), urgent=True))
        for gpu in (gpu for gpu in gpus if gpu.exporter == name):
            devices.append(_Device(name, sides, partial(_gpu_row, duel, gpu), "thermal" in (gpu.limits or ())))
        if name in cpus or (exporter.cpu and not any(gpu.exporter for gpu in gpus)):
            history = [past.cpu for each in duel.readings for past in each.exporters if past.name == name and past.cpu]
            devices.append(_Device(name, sides, partial(_cpu_row, history, "whole machine"), _throttled(history)))
    return devices


def _silent_row(reason: str, width: int) -> Row:
    return ((shortened(f"{DASH} exporter: {wording.one_line(reason)}", width), "warning"),)


def _with_charts(row: Callable[[int], Row], width: int, charts: int) -> Row:
    """Charts get only the room that the figures leave."""
    return row(max(0, min(_LONGEST_CHART, (width - width_of(row(0))) // charts)))


def _chart(values: list[float | None], width: int, low: float, high: float | None) -> Span:
    return (sparkline([value for value in values if value is not None], width, low, high).ljust(width), "chart")


def _figure(value: float | None, unit: str, digits: int) -> Span:
    return (f"{DASH:>{digits}}{unit}", "muted") if value is None else (f"{value:>{digits},.0f}{unit}", "strong")


def _throttled(history: list[CpuReading]) -> bool:
    return any(past.throttled for past in history[-_THROTTLE_READINGS:])


def _cpu_row(history: list[CpuReading], note: str, width: int) -> Row:
    cpu = history[-1]
    figures = (
        *([_figure(cpu.clock_mhz, " MHz", 7)] if cpu.clock_mhz else []),
        *([_figure(cpu.temp_c, " °C", 5)] if cpu.temp_c else []),
    )
    load: Row = (("CPU ", "muted"), _figure(cpu.load_percent, "% ", 3))
    limit: Row = (_LIMITS["thermal"],) if _throttled(history) else ()
    note = shortened(f"   {wording.one_line(note)} ", width - width_of((*load, *figures, *limit)))

    def row(chart: int) -> Row:
        return (
            *load,
            _chart([past.load_percent for past in history], chart, 0, 100),
            *figures,
            (note, "muted"),
            *limit,
        )

    return _with_charts(row, width, charts=1)


def _gpu_row(duel: Duel, gpu: GpuReading, width: int) -> Row:
    history = [
        past
        for reading in duel.readings
        for gpus in (reading.gpus, *(exporter.gpus for exporter in reading.exporters))
        for past in gpus
        if past.index == gpu.index and past.exporter == gpu.exporter
    ]
    name = wording.one_line(gpu.name).removeprefix("NVIDIA ").removeprefix("GeForce ")
    longest_limit = max(len(text) for text, _ in _LIMITS.values())
    unknown = shortened(wording.one_line(missing_text(gpu.missing)), longest_limit) or f"throttling {DASH}"
    limit: Span = (unknown, "muted") if gpu.limits is None else ("not throttled", "good")
    limit = next((span for reason, span in _LIMITS.items() if reason in (gpu.limits or ())), limit)
    name = shortened(name, width // 5)
    top = f" of {gpu.max_clock_mhz:,}" if gpu.max_clock_mhz else ""

    def row(chart: int) -> Row:
        return (
            (f"GPU {gpu.index} ", "muted"),
            (name, "plain"),
            _figure(gpu.temp_c, " °C ", 4),
            _chart([past.temp_c for past in history], chart, *_CHART_DEGREES),
            _figure(gpu.clock_mhz, "", 7),
            (f"{top} MHz ", "muted"),
            _chart([past.clock_mhz for past in history], chart, 0, gpu.max_clock_mhz),
            (" ", "plain"),
            limit,
            (" " * (longest_limit - len(limit[0])), "plain"),
        )

    # What limits the GPU stands last, and must never be what is cut off.
    if width_of(row(0)) > width:
        top = ""
    if width_of(row(0)) > width:
        name = ""
    return _with_charts(row, width, charts=2)
