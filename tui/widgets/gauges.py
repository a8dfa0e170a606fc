"""The rows at the head of a pane: speed and memory."""

from backends.analysis import metrics
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.events import MemoryReading, Side
from tui import wording
from tui.widgets.spans import Row, bar, padded, shortened, sparkline, spread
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


def _gauge(label: str, value: str, look: str = "strong") -> Row:
    return ((f"{label:<{_LABEL}}", "muted"), (f"{value:<{_VALUE}}", look))


def _missing(label: str, reason: str, width: int) -> Row:
    return _gauge(label, shortened(f"{DASH} {reason}", width - _LABEL), "muted")


def _ttft(run: Run | None, width: int, t: float) -> Row:
    if run is None or run.sent_t is None:
        return _missing("TTFT", "", width)
    if (ttft := metrics.ttft_ms(run)) is None:
        if run.ended:
            return _missing("TTFT", "no text", width)
        return (*_gauge("TTFT", f"{t - run.sent_t:.1f} s…", "warning"), ("waiting", "muted"))
    tokens = f"{wording.about(metrics.output_tokens_exact(run))}{metrics.output_tokens(run):,}"
    cause = "load" if run.loaded_model else "cached" if run.counted and metrics.cache_hit(run) else ""
    left = (*_gauge("TTFT", wording.duration(ttft)), (cause, "warning"))
    return spread(left, ((tokens, "strong"), (" tok", "muted")), width)


def _speed(run: Run | None, width: int) -> Row:
    if run is None or (rate := metrics.decode_tps(run)) is None:
        reason = "" if run is None else "run failed" if run.failed else "came at once" if run.ok else ""
        return _missing("tok/s", reason, width)
    history = sparkline([pace for _, pace in run.stream.pace[-width:]], width - _LABEL - _VALUE)
    return (*_gauge("tok/s", wording.rate(rate, metrics.output_tokens_exact(run))), (history, "chart"))


def _memory(duel: Duel, side: Side, width: int) -> list[Row]:
    reading = duel.readings[-1] if duel.readings else None
    memory = (reading and reading.memory.get(side)) or MemoryReading()
    vram_total = sum(gpu.total_bytes or 0 for gpu in reading.gpus if gpu.index in memory.gpus) if reading else 0
    ram_total = reading.cpu.memory_total_bytes if reading else None
    return [
        _memory_gauge("VRAM", memory.vram_bytes, vram_total, memory.vram_missing, width),
        _memory_gauge("RSS", memory.rss_bytes, ram_total, memory.rss_missing, width),
    ]


def _memory_gauge(label: str, used: int | None, total: int | None, missing: str, width: int) -> Row:
    if used is None:
        return _missing(label, wording.one_line(missing), width)
    room = width - _LABEL - _VALUE
    return (*_gauge(label, wording.size(used)), *(bar(used / total, room) if total and room > 0 else ()))
