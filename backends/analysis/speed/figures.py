"""The figures that sides are compared on. Verdicts, tables, the screen, CSV and JSON all go through `FIGURES`."""

from collections.abc import Callable
from enum import Enum, auto

from msgspec import Struct

from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.analysis.speed.unfair import Unfair


class Unit(Enum):
    """It decides how a value is written."""

    MS = auto()
    TOKENS_PER_S = auto()
    BYTES = auto()


class Footing(Enum):
    """How a figure is recounted where the sides' tokens differ in size. `same_work.py` does that."""

    AS_MEASURED = auto()
    PROMPT_TEXT = auto()
    """A rate of the prompt's tokens becomes one of its characters."""
    REPLY_TEXT = auto()
    """The rate of the stream is taken anew: in characters, and up to the length that both replies reached."""


class Figure(Struct, frozen=True, kw_only=True):
    key: str
    """Its name in JSON and CSV, which ends with its unit."""
    title: str
    """Its name in a table or a sentence."""
    meaning: str
    """Its definition, for the reference page of the JSON."""
    unit: Unit
    higher_is_better: bool
    of: Callable[[Run], float | None]
    """Reads it from a run. None is not known."""
    voided_by: tuple[Unfair, ...] = ()
    """What leaves this figure without a verdict, besides what voids every figure, such as throttling."""
    footing: Footing = Footing.AS_MEASURED

    @property
    def needs_token_count(self) -> bool:
        return Unfair.NO_TOKEN_COUNT in self.voided_by


DECODE = Figure(
    key="decode_tps",
    title="decode speed",
    meaning="The tokens after the first chunk, over the time from the first chunk to the last.",
    unit=Unit.TOKENS_PER_S,
    higher_is_better=True,
    of=metrics.decode_tps,
    voided_by=(Unfair.NO_TOKEN_COUNT, Unfair.CONTEXT_SHIFT, Unfair.DRAFTS_REPEATED),
    footing=Footing.REPLY_TEXT,
)
TTFT = Figure(
    key="ttft_ms",
    title="TTFT",
    meaning="The time from writing the request to the first text, reasoning or tool call.",
    unit=Unit.MS,
    higher_is_better=False,
    of=metrics.ttft_ms,
    voided_by=(Unfair.CACHE_HIT, Unfair.HELD_CALL),
)
PREFILL = Figure(
    key="prefill_tps",
    title="prefill speed",
    meaning=f"The prompt's uncached tokens over the TTFT, where there are at least {metrics.MIN_PREFILL_TOKENS}.",
    unit=Unit.TOKENS_PER_S,
    higher_is_better=True,
    of=metrics.prefill_tps,
    voided_by=(Unfair.CACHE_HIT,),
    footing=Footing.PROMPT_TEXT,
)
TOTAL = Figure(
    key="total_ms",
    title="total time",
    meaning="The time from writing the request to the end of the reply.",
    unit=Unit.MS,
    higher_is_better=False,
    of=metrics.total_ms,
    voided_by=(Unfair.CONTEXT_SHIFT, Unfair.CACHE_HIT, Unfair.REPLY_LENGTHS, Unfair.DRAFTS_REPEATED),
)

FIGURES = [
    DECODE,
    TTFT,
    PREFILL,
    TOTAL,
]
"""In the order of a table's rows."""

MEMORY = Figure(
    key="memory_bytes",
    title="memory use",
    meaning="The peaks of RSS and VRAM together.",
    unit=Unit.BYTES,
    higher_is_better=False,
    of=metrics.memory_bytes,
    voided_by=(Unfair.CACHE_HIT,),
)
"""A search can go by it. It is not among `FIGURES`, as a duel's table has RSS and VRAM apart."""
