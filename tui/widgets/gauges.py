"""The rows at the head of a pane: speed or the wait for it, and each resource against its limit."""

from math import ceil
from typing import NamedTuple

from backends.analysis.ceiling.limit import run_ceiling
from backends.analysis.ceiling.words import share_text
from backends.analysis.devices.slow_signs import spill_in
from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.model.events import BackendLoading, SensorsRead
from backends.model.readings import GpuReading, MemoryReading, MemoryUse
from backends.model.reasons import Missing, MissingCause, missing_text
from backends.model.requests import Side
from tui import wording
from tui.colours import side_style
from tui.widgets.spans import Row, padded, shortened, spread, width_of
from tui.wording import DASH

_GAP, _LEAST_BAR, _FAIR_BAR = 2, 3, 6
_ROOMY_FROM = 50
_NEARLY_FULL = 0.9
_FOOTPRINT = "footprint"
_NO_GPU = (Missing(MissingCause.NO_GPU), Missing(MissingCause.NO_GPU_IN_USE))
_ADVICE = {
    MissingCause.REMOTE: "see --exporter",
    MissingCause.FORWARDED: "see --process",
    MissingCause.IN_A_CONTAINER: "see --process",
    MissingCause.HIDDEN: "see llmduel doctor",
}


class _Gauge(NamedTuple):
    label: str
    value: str
    share: float | None = None
    detail: str = ""
    """Its limit, or advice. It is left out where there is no room, which a note never is."""
    note: str = ""
    style: str = "strong"
    warns: bool = True
    """When it is nearly full."""
    brief: str = ""
    """The value and its limit, for where the detail has no room: 5.9/24G."""
    aside: str = ""
    """It is shown only where all else has room, a bar of a fair length included."""

    @property
    def least_width(self) -> int:
        bar = 0 if self.share is None else _LEAST_BAR + 1
        return len(f"{self.label} {self.value} {self.note}".rstrip()) + bar

    @property
    def full_width(self) -> int:
        return self.least_width + len(f"{self.detail} {self.aside}") + _FAIR_BAR - _LEAST_BAR


def meter(share: float, width: int, side: Side, warns: bool = True) -> Row:
    filled = min(width, max(int(share > 0), round(share * width)))
    style = "warning" if warns and share >= _NEARLY_FULL else side_style(side)
    return (("━" * filled, style), ("─" * (width - filled), "faint"))


def speed_rows(duel: Duel, side: Side, width: int, t: float) -> list[Row]:
    """One row, and after it any notes that did not fit there."""
    run, loading = duel.latest(side), duel.loading.get(side)
    if loading and not (run and run.started.t >= loading.t):
        return [_loading(loading, width, t)]
    if duel.cooling and duel.cooling.side == side:
        return [((shortened(wording.cooling(duel), width), "plain"),)]
    if duel.untimed:
        count: Row = ((f"{metrics.output_tokens(run):,}", "plain"), (" tok", "muted")) if run else ()
        return [spread((("not timed", "muted"),), count, width)]
    if run is None or run.sent_t is None:
        return [((f"{DASH} tok/s   TTFT {DASH}", "muted"),)]
    if not (run.stream.chunks or run.ended):
        doing = "model load, prefill" if loading else "prefill"
        return [(("TTFT ", "muted"), (f"{t - run.sent_t:.1f} s…", "strong"), (f"  {doing}", "muted"))]
    return _speed(run, width)


def _loading(loading: BackendLoading, width: int, t: float) -> Row:
    clock: Row = ((f" {max(0, t - loading.t):.0f} s…", "strong"),)
    if not (download := loading.download):
        return ((wording.waiting_for(loading), "plain"), *clock)
    if download.arrived_bytes >= download.size_bytes:
        return (("unpacking the download" if download.size_bytes else "looking for the download", "plain"), *clock)
    share = download.arrived_bytes / download.size_bytes
    end: Row = ((f" {download.arrived_bytes / 1e6:,.0f} of {download.size_bytes / 1e6:,.0f} MB", "plain"), *clock)
    bar = meter(share, max(0, width - width_of(end) - len("download ")), loading.side, warns=False)
    return (("download ", "muted"), *bar, *end)


def _speed(run: Run, width: int) -> list[Row]:
    rate, ttft, exact = metrics.decode_tps(run), metrics.ttft_ms(run), metrics.output_tokens_exact(run)
    gap = "   " if width >= _ROOMY_FROM else "  "
    row: Row = (
        (wording.rate(rate, exact), "muted" if rate is None else "strong"),
        (f" tok/s{gap}TTFT ", "muted"),
        (wording.duration(ttft), "muted" if ttft is None else "strong"),
    )
    count: Row = ((f"{gap}{wording.about(exact)}{metrics.output_tokens(run):,}", "plain"), (" tok", "muted"))
    rows = [row]
    for text, style in _notes(run, rate, ttft):
        kept = width_of(count) if len(rows) == 1 else 0
        if width_of(rows[-1]) + len(gap + text) + kept <= width:
            rows[-1] += ((gap + text, style),)
        else:
            rows.append(((shortened(text, width), style),))
    if run.stream.chunks and width_of(rows[0] + count) <= width:
        rows[0] = spread(rows[0], count, width)
    return rows


def _notes(run: Run, rate: float | None, ttft: float | None) -> Row:
    """What qualifies the speed and the TTFT, and what is known only once the run has ended."""
    notes = []
    if ttft is not None and run.started.round:
        notes.append((_what_ttft_includes(run), "warning"))
    if run.ended and None in (rate, ttft):
        notes.append((_why_unknown(run), "muted"))
    if (accepted := metrics.draft_acceptance(run)) is not None:
        notes.append((f"{accepted:.0%} of drafts accepted", "muted"))
    if run.ended and (joules := (gpu := metrics.gpu_use(run)).energy_per_token_j):
        amount = wording.energy(joules, metrics.output_tokens_exact(run))
        notes.append((f"{amount}, whole {'chip' if gpu.includes_cpu else 'GPU'}", "muted"))
    return tuple(note for note in notes if note[0])


def _what_ttft_includes(run: Run) -> str:
    if run.loaded_model:
        return "with model load"
    if run.counted and metrics.cache_hit(run):
        return "prompt cached"
    return "to a tool call" if run.stream.opening_calls else ""


def _why_unknown(run: Run) -> str:
    if run.failed or not run.stream.chunks:
        return "run failed" if run.failed else "no text"
    if metrics.holds_back_calls(run):
        return "tool call held back"
    if run.unread or metrics.began_unseen(run) or metrics.hides_tokens(run):
        return "unseen output"
    return "one burst" if run.ok else ""


def ceiling_row(duel: Duel, side: Side, width: int) -> Row | None:
    """The latest run's speed against what the memory allows. None for a side that has no ceiling."""
    run = duel.latest(side)
    if run is None or duel.untimed or (limit := run_ceiling(duel, run)).tps is None:
        return None
    most = f"{wording.rate(limit.tps)} tok/s"
    if limit.share is not None:
        share, memory = share_text(limit.share), f"· {wording.one_line(limit.device or '')} memory"
        gauge = _Gauge("ceiling", share, limit.share, f" of {most}", warns=False, aside=memory)
    elif limit.exceeded and run.ended:
        gauge = _Gauge("ceiling", f"{DASH} estimate wrong", detail=f": it passed {most}", style="muted")
    elif limit.no_limit:
        gauge = _Gauge("ceiling", f"{DASH} {limit.no_limit}", style="muted")
    else:
        # A reply's first few tokens can come faster than any ceiling.
        gauge = _Gauge("ceiling", DASH, 0, f" of {most}", style="muted")
    return _drawn(gauge, side, width)


def resource_rows(duel: Duel, side: Side, width: int) -> list[Row]:
    """Two gauges share a row where both fit."""
    reading = duel.readings[-1] if duel.readings else None
    if not reading or not (memory := reading.memory.get(side)):
        return [()]
    first, second = _processor(reading, side), _ram(memory, reading.cpu.memory_total_bytes)
    if first and memory.rss_missing and first[1:] == second[1:]:
        first, second = None, second._replace(label="memory")
    if first is None:
        return [_drawn(second, side, width)]
    # The bar gives way to the long label, so that a Mac's two gauges share a row as others' do.
    if first.label == _FOOTPRINT and first.brief and first.least_width + _GAP + second.least_width > width:
        first = _Gauge(_FOOTPRINT, first.brief, style="warning" if (first.share or 0) >= _NEARLY_FULL else "strong")
    half = (width - _GAP) // 2
    left = min(max(half, first.least_width), width - _GAP - second.least_width)
    if first.aside and first.full_width + _GAP + second.full_width <= width:
        left = max(left, first.full_width)
    if left < first.least_width:
        return [_drawn(first, side, width), _drawn(second, side, width)]
    return [(*padded(_drawn(first, side, left), left + _GAP), *_drawn(second, side, width - left - _GAP))]


def _drawn(gauge: _Gauge, side: Side, width: int) -> Row:
    """The bar gets the room that the words leave."""
    label = (f"{gauge.label} ", "muted")
    # The unit is said once: 5.9 of 24 GiB.
    number, _, unit = gauge.value.partition(" ")
    spared = len(unit) + 1 if gauge.share is not None and gauge.detail.endswith(unit) else 0
    detail = gauge.detail if gauge.least_width + len(gauge.detail) - spared <= width else ""
    end = f"{detail} {gauge.note}".rstrip()
    if gauge.share is None and gauge.aside and len(f"{label[0]}{gauge.value}{end} {gauge.aside}") <= width:
        end += f" {gauge.aside}"
    if gauge.share is None or gauge.least_width > width:
        return (label, (shortened(gauge.value + end, width - len(label[0])), gauge.style))
    value = f" {number if detail and spared else gauge.value}"
    if not detail and gauge.brief and gauge.least_width - len(gauge.value) + len(gauge.brief) <= width:
        used, slash, limit = gauge.brief.partition("/")
        value, end = f" {used}", slash + limit + end
    if detail and gauge.aside and len(f"{label[0]}{value}{end} {gauge.aside}") + _FAIR_BAR <= width:
        end += f" {gauge.aside}"
    bar = meter(gauge.share, width - len(label[0] + value + end), side, gauge.warns)
    return (label, *bar, (value, gauge.style), (end, "muted"))


def _processor(reading: SensorsRead, side: Side) -> _Gauge | None:
    """VRAM, or on a Mac the footprint; or, for a server that has no GPU, its use of the CPU."""
    memory = reading.memory[side]
    if memory.whole_gpus:
        return _whole("VRAM", memory.whole_gpus, "GPU")
    gpus = [gpu for gpu in reading.gpus if gpu.index in memory.gpus]
    if memory.vram_bytes is not None:
        return _vram(reading, side, gpus, memory.vram_bytes)
    if gpus and memory.footprint_bytes:
        gauge = _filled(_FOOTPRINT, memory.footprint_bytes, gpus[0].wired_limit_bytes)
        return gauge._replace(aside="wired limit") if gpus[0].wired_limit_bytes else gauge
    may_use_integrated = memory.vram_missing == Missing(MissingCause.NOT_PERMITTED) and not gpus
    if memory.vram_missing in _NO_GPU or may_use_integrated:
        return _cores(memory)
    if gpus and all(gpu.used_bytes is not None for gpu in gpus):
        used, total = sum(gpu.used_bytes or 0 for gpu in gpus), sum(gpu.total_bytes or 0 for gpu in gpus)
        return _whole("VRAM", MemoryUse(used, total, len(gpus)), "GPU")
    return None if memory.whole_machines or not memory.vram_missing else _missing("VRAM", memory.vram_missing)


def _vram(reading: SensorsRead, side: Side, gpus: list[GpuReading], vram_bytes: int) -> _Gauge:
    total = sum(gpu.total_bytes or 0 for gpu in gpus)
    if any(gpu.unified for gpu in gpus):
        return _filled("VRAM", vram_bytes, total or reading.cpu.memory_total_bytes, "unified")
    gauge = _filled("VRAM", vram_bytes, total)
    shared_bytes = reading.memory[side].shared_gpu_bytes
    if not shared_bytes:
        return gauge
    shared = f"+{wording.size(shared_bytes)} shared"
    # Every server has a little, which is not worth a row.
    if spill_in(reading, side):
        return gauge._replace(note=shared, style="warning")
    return gauge._replace(aside=shared)


def _cores(memory: MemoryReading) -> _Gauge | None:
    most = memory.core_limit
    if memory.cores is None or not most:
        return None
    note = "GPU unused" if memory.vram_missing == Missing(MissingCause.NO_GPU_IN_USE) else ""
    busy, share = f"{memory.cores:.1f}", memory.cores / most
    return _Gauge("CPU", f"{busy} cores", share, f" of {most:g} cores", note, warns=False, brief=f"{busy}/{most:g}")


def _ram(memory: MemoryReading, total: int | None) -> _Gauge:
    if memory.whole_machines:
        return _whole("RAM", memory.whole_machines, "machine")
    if memory.rss_bytes is None:
        return _missing("RSS", memory.rss_missing)
    if memory.swapping:
        note = f"+{wording.size(memory.swap_bytes)} swapped"
        return _Gauge("RSS", wording.size(memory.rss_bytes), note=note, style="warning")
    return _filled("RSS", memory.rss_bytes, memory.limit_bytes or total)


def _missing(label: str, why: Missing | None) -> _Gauge:
    advice = f" · {_ADVICE[why.cause]}" if why and why.cause in _ADVICE else ""
    return _Gauge(label, f"{DASH} {wording.one_line(missing_text(why))}".rstrip(), detail=advice, style="muted")


def _whole(label: str, fill: MemoryUse, device: str) -> _Gauge:
    note = f"whole {device}" if fill.devices == 1 else f"{fill.devices} whole {device}s"
    return _filled(label, fill.used_bytes, fill.total_bytes, note)._replace(style="plain")


def _filled(label: str, used: int, total: int | None, note: str = "") -> _Gauge:
    value = wording.size(used)
    if not total:
        return _Gauge(label, value, note=note)
    limit = wording.size(total).replace(".0 ", " ")
    (number, unit), (most, its_unit) = value.split(), limit.split()
    if unit != its_unit:
        number += unit[0]
    brief = f"{number}/{most if float(most) < 10 else ceil(float(most))}{its_unit[0]}"
    return _Gauge(label, value, used / total, f" of {limit}", note, brief=brief)
