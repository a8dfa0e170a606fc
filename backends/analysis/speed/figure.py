"""What a figure is: how it is read from a run, summed up over a side's runs, judged and shown."""

import statistics
from collections.abc import Callable
from enum import Enum, auto
from typing import Literal

from msgspec import Struct

from backends.analysis.run import Run
from backends.analysis.speed.unfair import Unfair

Read = Callable[[Run], float | None]
OverRuns = Callable[[Read, list[Run]], float | None]


class Unit(Enum):
    """The unit decides how a value is written."""

    MS = auto()
    TOKENS_PER_S = auto()
    BYTES = auto()
    COUNT = auto()
    SHARE = auto()
    PERCENT = auto()
    WATTS = auto()
    JOULES_PER_TOKEN = auto()
    CELSIUS = auto()
    MHZ = auto()


class Group(Enum):
    """Each value is the title of a table."""

    SPEED = "Speed"
    REPLIES = "Replies"
    SERVER = "The servers' own times"
    LOAD = "Loading"
    MEMORY = "Memory"
    POWER = "Power while decoding"


class Shown(Enum):
    """When a figure has a row in the short table. A detailed table has every figure that is known, but for `NEVER`."""

    ALWAYS = auto()
    IN_DETAIL = auto()
    IF_ANY = auto()
    """Where it is not 0 on every side."""
    IF_UNEQUAL = auto()
    WITH_THE_ROW_ABOVE = auto()
    NEVER = auto()
    """Only JSON and CSV have it."""


class Footing(Enum):
    """How a figure is recounted where the sides' tokens differ in size. `same_work.py` does that."""

    AS_MEASURED = auto()
    PROMPT_TEXT = auto()
    """A rate of the prompt's tokens becomes one of its characters."""
    REPLY_TEXT = auto()
    """The rate of the stream is taken anew: in characters, and up to the length that both replies reached."""
    PER_REPLY_TEXT = auto()
    """A cost of each of the reply's tokens becomes one of each character."""


def known_values(read: Read, runs: list[Run]) -> list[float]:
    return [value for run in runs if (value := read(run)) is not None]


def median(read: Read, runs: list[Run]) -> float | None:
    """the median of the runs"""
    values = known_values(read, runs)
    return statistics.median(values) if values else None


def total(read: Read, runs: list[Run]) -> float | None:
    """the sum of the runs"""
    return sum(known_values(read, runs)) if runs else None


def highest(read: Read, runs: list[Run]) -> float | None:
    """the highest of any run"""
    return max(known_values(read, runs), default=None)


def lowest(read: Read, runs: list[Run]) -> float | None:
    """the lowest of any run"""
    return min(known_values(read, runs), default=None)


def at_peak_rss(read: Read, runs: list[Run]) -> float | None:
    """that of the run with the highest RSS"""
    return read(max(runs, key=lambda run: run.peaks.rss_bytes or 0)) if runs else None


class Figure(Struct, frozen=True, kw_only=True):
    key: str
    """Its name in JSON and CSV, which ends with its unit."""
    title: str
    """Its name in a table or a sentence."""
    meaning: str
    """Its definition, for the reference page of the JSON."""
    unit: Unit
    of: Read
    """Reads it from a run. None is not known."""
    over_runs: OverRuns = median
    """Gives a side's value. The function's docstring describes that on the reference page."""
    of_every_run: bool = False
    """A side's value also takes in the runs that failed, loaded the model or were mistimed."""
    counts_tokens: bool = False
    """It is marked as an estimate where chunks had to stand in for tokens."""
    group: Group = Group.SPEED
    shown: Shown = Shown.ALWAYS
    minor: bool = False
    """Its row is indented under the one above."""


class JudgedFigure(Figure, frozen=True, kw_only=True):
    """A figure that gets a verdict."""

    on: str
    """Its name for `--on`."""
    higher_is_better: bool = False
    verb: Literal["is", "uses"] = "is"
    better: str = "faster"
    worse: str = "slower"
    """With these three words, a sentence says how a side did: "B is faster"."""
    voided_by: tuple[Unfair, ...] = ()
    """What leaves this figure without a verdict, besides what voids every figure, such as throttling."""
    footing: Footing = Footing.AS_MEASURED
    between_starts: float = 0.03
    """The standard deviation, as a share, that is expected from one start of a server to the next."""
    noticeable: float = 0
    """A smaller difference, in its unit, is not brought up unless `--on` asks for this figure."""
    unasked_tolerance: float = 0
    """The least tolerance, unless `--on` asks for this figure."""

    @property
    def needs_token_count(self) -> bool:
        return Unfair.NO_TOKEN_COUNT in self.voided_by
