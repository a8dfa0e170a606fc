"""Each device's figures and what limits it, on one line: every GPU in use, or the CPU where there is none."""

from collections.abc import Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from backends.analysis.devices.readings import cpus_of, gpus_of
from backends.analysis.duel import Duel
from backends.model.events import SensorsRead
from backends.model.readings import CpuReading, GpuReading
from backends.model.reasons import missing_text
from backends.model.requests import SIDES
from tui import wording
from tui.widgets.spans import Row, Span, shortened, width_of

SEPARATOR = " · "
_MOST_ROWS = 4
_THROTTLE_READINGS = 6
"""The CPU's counters are read only now and then, and the sign must stay long enough to be seen."""
_SHORTEST_NAME = 8
_NOTABLE_CLOCK_LIMIT = 95
_LIMITS: dict[str, Span] = {
    "thermal": ("THERMAL SLOWDOWN", "alarm"),
    "hardware": ("hardware slowdown", "warning"),
    "power": ("power cap", "warning"),
    "idle": ("idle", "muted"),
}


class Device(Struct, frozen=True):
    name: str
    figures: Sequence[tuple[str, str, str]]
    """Those that were read, the most telling first: the number, its limit where there is one, and its unit."""
    state: Span
    whole: str
    """What the figures are of. None of them is one server's own."""
    place: str = ""
    exporter: str = ""
    sides: str = ""
    urgent: bool = False
    extras: Sequence[tuple[str, int]] = ()
    """Other temperatures, by what they are of. They are shown only where all else has room."""
    alerts: Sequence[str] = ()
    """What slows the whole machine, the most telling first."""

    def title(self, width: int) -> Row:
        """The limits go first, then the end of the name, then the last figures."""
        for limits, gap in ((True, "  "), (False, "  "), (False, " ")):
            figures = [
                ((gap + number, "strong"), (limit + unit if limits else unit, "muted"))
                for number, limit, unit in self.figures
            ]
            if (room := width - sum(map(width_of, figures))) >= len(self.name):
                break
        while figures and room < min(_SHORTEST_NAME, len(self.name)):
            room += width_of(figures.pop())
        return ((shortened(self.name, room), "strong"), *(span for figure in figures for span in figure))

    def other_temperatures(self, width: int) -> Row:
        """As many as fit."""
        row: Row = ()
        for part, temp_c in self.extras:
            label = f"  {part} " if row else f"{part} "
            extra: Row = ((label, "muted"), (str(temp_c), "strong"), (" °C", "muted"))
            if width_of(row + extra) > width:
                break
            row += extra
        return row

    def states(self, width: int) -> Row:
        """What limits the device, and then as many alerts as fit. An alert takes the place of a harmless state."""
        spans: list[Span] = [(alert, "warning") for alert in self.alerts]
        text, style = self.state
        gives_way = style in ("good", "muted") and spans and len(text + SEPARATOR + self.alerts[0]) > width
        if text and not gives_way:
            spans.insert(0, self.state)
        row: Row = tuple((shortened(text, width), style) for text, style in spans[:1])
        for span in spans[1:]:
            if width_of(row) + len(SEPARATOR + span[0]) > width:
                break
            row += ((SEPARATOR, "muted"), span)
        return row

    def line(self, width: int, numbered: bool = False) -> Row:
        """What limits the device stands last, and is never what is cut off."""
        place: Row = ((f"{self.place} ", "muted"),) if numbered and self.place else ()
        state = self.states(width // 2 if self.figures else width - len(self.name) - 2)
        end: Row = (("  ", "plain"), *state) if state else ()
        whole: Row = ((f"  {self.whole}", "muted"),) if self.figures else ()
        room = width - width_of(place + end)
        if len(self.name) + sum(len(number + unit) + 1 for number, _, unit in self.figures) > room - width_of(whole):
            whole = ()
        title = self.title(room - width_of(whole))
        if others := self.other_temperatures(room - width_of(title + whole) - 2):
            title += (("  ", "plain"), *others)
        return (*place, *title, *whole, *end)


def devices_in_use(duel: Duel) -> list[Device]:
    recent = list(islice(reversed(duel.readings), _THROTTLE_READINGS))
    return [*_local(recent), *_exported(recent)] if recent else []


def device_rows(duel: Duel, width: int) -> list[Row]:
    if not (devices := devices_in_use(duel)):
        # What lies behind a proxy may well be on this machine.
        if any(memory.relayed for memory in duel.readings[-1].memory.values()):
            advice = "A proxy hides the server. Give the server's own address to see its sensors."
        else:
            advice = "The servers run on other machines. Use --exporter to see their sensors."
        return [((shortened(advice, width), "muted"),)]
    shown = devices
    if len(devices) > _MOST_ROWS:
        # A device with a problem comes first, and then each side in turn, so that a cluster cannot crowd out the other.
        turns = [sum(other.sides == device.sides for other in devices[:at]) for at, device in enumerate(devices)]
        ranked = sorted(range(len(devices)), key=lambda at: (not devices[at].urgent, turns[at]))
        shown = [devices[at] for at in sorted(ranked[: _MOST_ROWS - 1])]
    # With everything on this machine, there is no need to say where a device is.
    latest = duel.readings[-1]
    spread_out = bool(latest.exporters) or any(memory.elsewhere for memory in latest.memory.values())
    labels = [_label(device, width // 5) if spread_out else f"{device.sides} ".lstrip() for device in shown]
    room = max(map(len, labels))
    rows = [
        ((label.ljust(room), "plain"), *each.line(width - room, numbered=True))
        for label, each in zip(labels, shown, strict=True)
    ]
    more: list[Row] = [((f"and {len(devices) - len(shown)} more", "muted"),)] if shown is not devices else []
    return [*rows, *more]


def _label(device: Device, width: int) -> str:
    name = wording.one_line(device.exporter).encode("ascii", "replace").decode() or "here"
    # The nodes of a cluster differ at the start of their names, and tunnels at the end.
    name = name if len(name) <= width else f"{name[: width - 8]}…{name[-7:]}"
    return f"{device.sides} {name}  "


def _local(recent: list[SensorsRead]) -> list[Device]:
    latest = recent[0]
    here = {side.upper(): memory for side, memory in sorted(latest.memory.items()) if not memory.elsewhere}
    if latest.memory and not here:
        return []
    devices = []
    # Before any server has been found, all GPUs are shown.
    for gpu in latest.gpus:
        if (sides := "".join(side for side, memory in here.items() if gpu.index in memory.gpus)) or not here:
            devices.append(_gpu(gpu, sides))
    on_cpu = "".join(side for side, memory in here.items() if not memory.gpus)
    if on_cpu or not devices:
        devices.append(_cpu([reading.cpu for reading in recent], missing_text(latest.gpus_missing), "", on_cpu))
    devices[0] = replace(devices[0], alerts=_alerts(latest.cpu))
    return devices


def _alerts(cpu: CpuReading) -> list[str]:
    alerts = []
    short_of_memory = cpu.memory_pressure in ("warning", "critical")
    if short_of_memory:
        alerts.append("memory pressure")
    if cpu.low_power_mode:
        alerts.append("low-power mode")
    if cpu.on_battery:
        alerts.append("on battery")
    if cpu.clock_limit_percent is not None and cpu.clock_limit_percent < _NOTABLE_CLOCK_LIMIT:
        alerts.append(f"CPU limited to {cpu.clock_limit_percent}%")
    # Swap that nobody touches slows nothing.
    if short_of_memory and cpu.swap_used_bytes:
        alerts.append(f"swap {wording.size(cpu.swap_used_bytes)}")
    return alerts


def _exported(recent: list[SensorsRead]) -> list[Device]:
    if not (latest := recent[0]).exporters:
        return []
    devices, gpus, cpus = [], gpus_of(latest, *SIDES), cpus_of(latest, *SIDES)
    for exporter in latest.exporters_of(*SIDES):
        name = exporter.name
        sides = "".join(side.upper() for side in SIDES if exporter in latest.exporters_of(side))
        if exporter.missing:
            reason = (wording.one_line(missing_text(exporter.missing)), "warning")
            devices.append(Device("exporter:", (), reason, "", exporter=name, sides=sides, urgent=True))
        devices += (_gpu(gpu, sides) for gpu in gpus if gpu.exporter == name)
        if name in cpus or (exporter.cpu and not any(gpu.exporter for gpu in gpus)):
            history = [past.cpu for each in recent for past in each.exporters if past.name == name and past.cpu]
            devices.append(_cpu(history, "", name, sides))
    return devices


def _figures(*figures: tuple[float | None, float | None, str]) -> list[tuple[str, str, str]]:
    return [
        (f"{value:,.0f}", f"/{limit:,.0f}" if limit else "", unit)
        for value, limit, unit in figures
        if value is not None
    ]


def _cpu(latest_first: list[CpuReading], note: str, exporter: str, sides: str) -> Device:
    cpu, hot = latest_first[0], any(past.throttled for past in latest_first)
    figures = _figures(
        (cpu.load_percent, None, "% busy"), (cpu.temp_c or None, None, " °C"), (cpu.clock_mhz or None, None, " MHz")
    )
    state = _LIMITS["thermal"] if hot else (wording.one_line(note), "muted")
    return Device("CPU", figures, state, "whole machine", "", exporter, sides, hot)


def _gpu(gpu: GpuReading, sides: str) -> Device:
    name = wording.one_line(gpu.name).removeprefix("NVIDIA ").removeprefix("GeForce ")
    name = name.replace("AMD Radeon ", "Radeon ").replace("Intel Arc ", "Arc ")
    unknown = wording.one_line(missing_text(gpu.missing)) or "throttling unknown"
    state: Span = (unknown, "muted") if gpu.limits is None else ("not throttled", "good")
    state = next((span for reason, span in _LIMITS.items() if reason in (gpu.limits or ())), state)
    figures = _figures(
        (gpu.temp_c, None, " °C"),
        (gpu.clock_mhz, gpu.max_clock_mhz, " MHz"),
        (gpu.busy_percent, None, "%"),
        (gpu.power_w, gpu.power_limit_w, " W"),
    )
    whole = "whole chip" if gpu.power_includes_cpu else "whole GPU"
    hot = "thermal" in (gpu.limits or ())
    extras = [(part, temp_c) for part, temp_c in (("hotspot", gpu.hotspot_c), ("memory", gpu.memory_temp_c)) if temp_c]
    return Device(name, figures, state, whole, f"GPU {gpu.index}", gpu.exporter, sides, hot, extras)
