"""The rows at the head of a pane: speed and memory."""

from backends.analysis import metrics
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.model.readings import GpuReading, MemoryReading, MemoryUse
from backends.model.reasons import missing_text
from backends.model.requests import Side
from tui import wording
from tui.widgets.spans import Row, bar, padded, shortened, sparkline, spread, width_of
from tui.wording import DASH

_TWO_COLUMNS_FROM = 66
_GAP = 4
_LABEL = 6
_VALUE = 10


def gauge_rows(duel: Duel, side: Side, width: int, t: float) -> list[Row]:
    run = duel.latest(side)
    wide = width >= _TWO_COLUMNS_FROM
    column = (width - _GAP) // 2 if wide else width
    speed = [_ttft(run, column, t), _speed(run, column)]
    memory = _memory(duel, side, column)
    if wide:
        return [(*padded(left, column + _GAP), *right) for left, right in zip(speed, memory, strict=True)]
    return speed + memory


def _gauge(label: str, value: str, style: str = "strong") -> Row:
    return ((f"{label:<{_LABEL}}", "muted"), (f"{value:<{_VALUE}}", style))


def _missing(label: str, reason: str, width: int) -> Row:
    return _gauge(label, shortened(f"{DASH} {reason}", width - _LABEL), "muted")


def _ttft(run: Run | None, width: int, t: float) -> Row:
    if run is None or run.sent_t is None:
        return _missing("TTFT", "", width)
    if (ttft := metrics.ttft_ms(run)) is None:
        if run.ended:
            return _missing("TTFT", "unseen output" if metrics.began_unseen(run) else "no text", width)
        return (*_gauge("TTFT", f"{t - run.sent_t:.1f} s…", "warning"), ("waiting", "muted"))
    tokens = f"{wording.about(metrics.output_tokens_exact(run))}{metrics.output_tokens(run):,}"
    cause = "load" if run.loaded_model else "cached" if run.counted and metrics.cache_hit(run) else ""
    cause = cause or ("to call" if run.stream.opening_calls else "")
    left = (*_gauge("TTFT", wording.duration(ttft)), (cause, "warning"))
    return spread(left, ((tokens, "strong"), (" tok", "muted")), width)


def _speed(run: Run | None, width: int) -> Row:
    if run is None or (rate := metrics.decode_tps(run)) is None:
        return _missing("tok/s", _why_no_rate(run) if run else "", width)
    history = sparkline([pace for _, pace in run.stream.pace[-width:]], width - _LABEL - _VALUE)
    return (*_gauge("tok/s", wording.rate(rate, metrics.output_tokens_exact(run))), (history, "chart"))


def _why_no_rate(run: Run) -> str:
    if not run.ok:
        return "run failed" if run.failed else ""
    if metrics.holds_back_calls(run):
        return "tool call held back"
    return "unseen output" if run.unread or metrics.hides_tokens(run) else "one burst"


def _memory(duel: Duel, side: Side, width: int) -> list[Row]:
    reading = duel.readings[-1] if duel.readings else None
    memory = (reading and reading.memory.get(side)) or MemoryReading()
    gpus = [gpu for gpu in reading.gpus if gpu.index in memory.gpus] if reading else []
    ram_total = reading.cpu.memory_total_bytes if reading else None
    return [_vram(memory, gpus, ram_total, width), _rss(memory, ram_total, width)]


def _vram(memory: MemoryReading, gpus: list[GpuReading], ram_total: int | None, width: int) -> Row:
    if memory.whole_gpus:
        return _whole("VRAM", memory.whole_gpus, "GPU", width)
    if memory.vram_bytes is not None:
        unified = any(gpu.unified for gpu in gpus)
        total = sum(gpu.total_bytes or 0 for gpu in gpus) or (ram_total if unified else None)
        return _filled(
            _gauge("VRAM", wording.size(memory.vram_bytes)), "unified" * unified, memory.vram_bytes, total, width
        )
    row = _missing("VRAM", wording.one_line(missing_text(memory.vram_missing)), width)
    if gpus and all(gpu.used_bytes is not None for gpu in gpus):
        whole = f"GPU{'s' * (len(gpus) > 1)} {wording.size(sum(gpu.used_bytes or 0 for gpu in gpus))}"
        for text in (f"  whole {whole}", f"  {whole}"):
            if width_of(row) + len(text) <= width:
                return (*row, (text, "muted"))
    return row


def _rss(memory: MemoryReading, ram_total: int | None, width: int) -> Row:
    if memory.whole_machines:
        return _whole("RAM", memory.whole_machines, "machine", width)
    if memory.rss_bytes is None:
        return _missing("RSS", wording.one_line(missing_text(memory.rss_missing)), width)
    figure = _gauge("RSS", wording.size(memory.rss_bytes))
    if memory.swapping:
        return (*figure, (shortened(f"+{wording.size(memory.swap_bytes)} swapped", width - _LABEL - _VALUE), "warning"))
    return _filled(figure, "", memory.rss_bytes, ram_total, width)


def _whole(label: str, fill: MemoryUse, device: str, width: int) -> Row:
    note = f"whole {device}" if fill.devices == 1 else f"{fill.devices} whole {device}s"
    figure = _gauge(label, wording.size(fill.used_bytes), "plain")
    return _filled(figure, note, fill.used_bytes, fill.total_bytes, width)


def _filled(figure: Row, note: str, used: int, total: int | None, width: int) -> Row:
    """The bar gets only the room that the note leaves."""
    row = (*figure, (shortened(f"{note} ", width - width_of(figure)), "muted")) if note else figure
    room = width - width_of(row)
    return (*row, *(bar(used / total, room) if total and room > 0 else ()))
