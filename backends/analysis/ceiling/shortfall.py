"""Whether a side's share of its ceiling is far under what sound set-ups reach, which is a third or more."""

from msgspec import Struct

from backends.analysis.ceiling.limit import Ceiling, ceiling
from backends.analysis.duel import Duel
from backends.model.requests import Side
from backends.model.setup import SetupKey

_LOW_ON_GPU, _LOW_WITH_CPU = 0.2, 0.15
_LAYER_ON_GPU_S, _LAYER_WITH_CPU_S = 0.0004, 0.001
"""A layer takes time however small it is, so small models sit low on fast devices. This much is still sound."""
_MOST_KV_ON_CPU = 0.25
"""Of what a token reads. Deeper than that, a CPU is held back by the arithmetic of attention."""


class FewThreads(Struct, frozen=True):
    threads: int
    cores: int


class Shortfall(Struct, frozen=True):
    limit: Ceiling
    few_threads: FewThreads | None
    threads_may_explain: bool
    """The share would not be low if the bandwidth were divided evenly among the cores."""


def few_threads(duel: Duel, side: Side, limit: Ceiling) -> FewThreads | None:
    """Set where a side works on the CPU with half of its cores or fewer, which may not draw all the bandwidth."""
    seen = duel.setups.get(side)
    threads = seen.setup.get(SetupKey.THREADS) if seen else None
    if not (seen and seen.cpu_cores and limit.cpu_share and isinstance(threads, int)):
        return None
    return FewThreads(threads, seen.cpu_cores) if 0 < 2 * threads <= seen.cpu_cores else None


def why_not_judged(duel: Duel, side: Side) -> str | None:
    """A clause, or None where the side's share can be judged."""
    return _why_not_judged(ceiling(duel, side))


def _why_not_judged(limit: Ceiling) -> str | None:
    if limit.share is None:
        return limit.reason
    if limit.cpu_share and (limit.kv_bytes or 0) > _MOST_KV_ON_CPU * (limit.bytes_per_token or 0):
        return "at this depth, a CPU is held back by more than its memory"
    return None


def shortfall(duel: Duel, side: Side) -> Shortfall | None:
    limit, seen = ceiling(duel, side), duel.setups.get(side)
    if _why_not_judged(limit) or not (limit.share and limit.decode_tps and seen and seen.shape):
        return None
    low, layer_s = (_LOW_WITH_CPU, _LAYER_WITH_CPU_S) if limit.cpu_share else (_LOW_ON_GPU, _LAYER_ON_GPU_S)
    if limit.share >= low or 1 / limit.decode_tps <= seen.shape.layers * layer_s:
        return None
    few = few_threads(duel, side, limit)
    return Shortfall(limit, few, few is not None and limit.share * few.cores / few.threads >= low)
