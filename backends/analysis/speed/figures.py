"""The figures that sides are compared on."""

from collections.abc import Callable

from msgspec import Struct

from backends.analysis.run import Run
from backends.analysis.speed.metrics import decode_tps, prefill_tps, total_ms, ttft_ms


class Figure(Struct, frozen=True):
    key: str
    title: str
    of: Callable[[Run], float | None]
    higher_is_better: bool


DECODE = Figure("decode_tps", "decode speed", decode_tps, higher_is_better=True)
TTFT = Figure("ttft_ms", "TTFT", ttft_ms, higher_is_better=False)
PREFILL = Figure("prefill_tps", "prefill speed", prefill_tps, higher_is_better=True)
TOTAL = Figure("total_ms", "total time", total_ms, higher_is_better=False)
FIGURES = (DECODE, TTFT, PREFILL, TOTAL)
