"""A verdict as JSON, in every command's result."""

from collections.abc import Mapping
from typing import Literal

from msgspec.structs import asdict

from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.same_work import Basis
from backends.model.requests import Side
from tui.reports.json_object import JsonObject, JudgedKey


class RatioJson(JsonObject):
    """A ratio"""

    outcome: Side | Literal["same", "undecided"]
    """The better side, if one was shown."""
    ratio: float | None
    """The other side's figure over A's."""
    low: float | None
    high: float | None
    """The ratio's 95% interval."""
    reason: str | None
    """Why the outcome is `undecided`, in words."""
    starts: int | None
    """How many [starts of the servers](../method.md#starts) the ratio is from; `null` if both were already running."""


class VerdictJson(RatioJson):
    """A verdict"""

    basis: Basis
    """[The ratio's footing](../method.md#the-same-work): `text` where the sides' tokens differ in size."""
    common_length: int | None
    """How much of each reply was compared, in the unit of `basis`; `null` for whole replies."""


def ratio_json(judged: Verdict) -> RatioJson:
    return RatioJson(judged.outcome, judged.ratio, judged.low, judged.high, judged.reason, judged.starts)


def verdict_json(judged: Verdict) -> VerdictJson:
    return VerdictJson(**asdict(ratio_json(judged)), basis=judged.basis, common_length=judged.common_length)


def verdicts_json(judged: Mapping[str, Verdict]) -> dict[JudgedKey, VerdictJson]:
    return {key: verdict_json(each) for key, each in judged.items()}
