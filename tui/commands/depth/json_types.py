"""What a sweep over depth adds to the JSON result."""

from backends.commands.depth.part import Stop
from backends.model.requests import Settings, Side
from tui.reports.json_object import JsonObject, JudgedKey
from tui.reports.json_verdict import VerdictJson


class SideAtDepthJson(JsonObject):
    """A side at a depth

    Every figure is `null` where the side's context did not hold that depth, and at each depth after it stopped.
    """

    prompt_tokens: int | None
    """What the context held, by this side's count."""
    decode_tps: float | None
    """The median of the rounds whose replies were long enough to time."""
    ceiling_tps: float | None
    """[The ceiling](../method.md#the-ceiling) at this depth."""
    prefill_tps: float | None
    new_tokens: int | None
    """The prefill speed of the newest part alone, and that part's length."""
    memory_bytes: int | None
    """RSS and VRAM together."""
    cache_reused: bool | None
    """`null` where neither the server's counts nor its prefill times tell."""
    recall: bool | None
    """Whether the model repeated the planted code. A miss is `null` if it missed at the shallowest depth too."""
    stopped: Stop | None
    """Why the side's curve ends here."""


class DepthJson(JsonObject):
    """A depth"""

    inlined = ("sides",)

    settings: Settings
    """The value of each key of `--over`, as in `{"depth": 4096}`."""
    value: int
    """The depth."""
    sides: dict[Side, SideAtDepthJson]
    """That side's figures."""
    verdicts: dict[JudgedKey, VerdictJson]
    comparisons: dict[Side, dict[JudgedKey, VerdictJson]]
    """As at the top level, for this depth. Only `decode_tps` is judged."""
    setups: dict[Side, dict[str, str | None]]
    """As at the top level, for this depth."""


class DepthSweepJson(JsonObject):
    """A sweep over depth

    Most of its `runs` come from the prompt cache, so their TTFT is not that of a new prompt. Read each figure from
    `sweep.points`.
    """

    key: str
    """`depth`."""
    points: list[DepthJson]
    """One for each depth that a side reached, in each combination of the other keys."""
