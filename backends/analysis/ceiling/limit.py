"""A side's ceiling: its memory's bandwidth over the bytes that one token reads."""

from typing import Literal

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.model.requests import Side

BandwidthSource = Literal["nvml", "table", "measured", "flag"]


class Ceiling(Struct, frozen=True):
    """What is not known is None."""

    tps: float | None = None
    share: float | None = None
    """The decode speed over `tps`, from 0 to 1."""
    bytes_per_token: int | None = None
    bandwidth_gbps: float | None = None
    source: BandwidthSource | None = None
    reason: str | None = None
    """Why there is no share, as a clause."""
    device: str | None = None
    """A name for sentences, such as `RTX 3090` or `CPU`."""
    cpu_share: float | None = None
    """The share of the weights that cannot be on a GPU, or is known to be on the CPU."""


def ceiling(duel: Duel, side: Side) -> Ceiling:
    return Ceiling(reason="the model's tensors are not known")
