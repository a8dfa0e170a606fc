"""The JSON of `llmduel compare`, which is an object of its own."""

from backends.analysis.speed.same_work import Basis
from backends.model.requests import Side
from tui.reports.json_object import JsonObject, JudgedKey


class RecordingJson(JsonObject):
    """A recording"""

    name: str
    date: str
    """Its name, and when it began."""
    unmatched: list[str]
    """Its sides and points that the other lacks."""


class SampleJson(JsonObject):
    """A side in one recording"""

    inlined = ("medians",)

    side: Side
    label: str
    """Its letter and its label there."""
    runs: int
    """How many of its runs count."""
    medians: dict[JudgedKey, float | None]
    """Its median."""


class ChangeJson(JsonObject):
    """A verdict on two recordings"""

    outcome: str
    """`old` or `new` for the faster one, `same` or `undecided`."""
    ratio: float | None
    low: float | None
    high: float | None
    """New / old, and its 95% interval."""
    reason: str | None
    basis: Basis
    common_length: int | None
    """As in [a verdict](#a-verdict)."""


class MatchJson(JsonObject):
    """A matched side"""

    point: object
    """In two sweeps: the value that both had, or with several keys all the settings."""
    old: SampleJson
    new: SampleJson
    """The side in each recording."""
    verdicts: dict[JudgedKey, ChangeJson]
    """New against old."""


class DifferenceJson(JsonObject):
    """A difference between the recordings"""

    kind: str
    """`machine`, `method`, `prompt` or `settings`."""
    side: str | None
    """The new recording's side, where it is of one."""
    name: str
    old: str
    new: str
    """What differs, and its value in each."""


class CompareJson(JsonObject):
    """Two recordings

    [`llmduel compare --json`](../commands/recordings.md#llmduel-compare) writes this object in place of the result.
    """

    format: int
    """1."""
    old: RecordingJson
    new: RecordingJson
    """The two recordings."""
    matches: list[MatchJson]
    """One for each matched side, at each point of a sweep."""
    differences: list[DifferenceJson]
    """What else differs between them."""
