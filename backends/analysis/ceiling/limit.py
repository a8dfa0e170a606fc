"""A side's ceiling: its memory's bandwidth over the bytes that one token reads."""

import statistics

from msgspec import Struct
from msgspec.structs import replace

from backends.analysis.ceiling.kv_cache import USUAL_BITS, cache_bits, kv_bytes_read
from backends.analysis.ceiling.memories import BandwidthSource, cpu_memory, gpu_memory
from backends.analysis.ceiling.placement import ON_CPU, ON_GPU, UNSEEN, Placement, Unplaced, placement
from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.analysis.speed.summary import summarised_runs
from backends.model.events import SetupSeen
from backends.model.requests import Side
from backends.model.setup import SetupKey
from backends.model.shape import ModelShape

_CHARS_PER_TOKEN = 4
_MOST_ASSUMED_KV = 0.1
"""A KV cache of unknown type is taken for f16 while it is no more than this share of what a token reads."""
_NO_DRAFTS = (None, False, "none", "0")
_NO_LIMIT = {
    "drafted tokens": "with drafted tokens, the memory is no limit",
    "requests at once": "requests that are sent together share their reads",
    "sides at once": "the sides ran at the same time, and may share the memory",
}


class Ceiling(Struct, frozen=True):
    """What is not known is None."""

    tps: float | None = None
    share: float | None = None
    """The decode speed over `tps`, from 0 to 1."""
    bytes_per_token: int | None = None
    bandwidth_gbps: float | None = None
    """For a model that is divided, that of one memory which would take as long as all of them."""
    source: BandwidthSource | None = None
    reason: str | None = None
    """Why there is no share, as a clause."""
    device: str | None = None
    """A name for sentences, such as `RTX 3090`, `CPU` or `RTX 3090 and CPU`."""
    cpu_share: float | None = None
    """The share of the weights that cannot be on a GPU, or is known to be on the CPU."""
    decode_tps: float | None = None
    kv_bytes: int | None = None
    """The part of `bytes_per_token` that is the KV cache."""
    exceeded: bool = False
    """The speed is above `tps` with no drafts, so the estimate is wrong."""
    no_limit: str | None = None
    """Where a speed is not to be held against `tps`: the reason in a few words."""


def ceiling(duel: Duel, side: Side) -> Ceiling:
    """That of the side's middle run, with the median of the runs' speeds and shares."""
    runs = summarised_runs(duel.measured(side))
    if not runs:
        return Ceiling(reason="no run has finished")
    each = [run_ceiling(duel, run) for run in runs]
    known = sorted((one for one in each if one.tps and one.decode_tps), key=lambda one: one.tps or 0)
    if not known:
        return each[-1]
    decode_tps = statistics.median(one.decode_tps or 0 for one in known)
    middle = replace(known[len(known) // 2], decode_tps=decode_tps, share=None, reason=None, exceeded=False)
    if unlimited := next((one for one in known if one.no_limit), None):
        return replace(middle, no_limit=unlimited.no_limit, reason=unlimited.reason)
    return _with_share(middle, statistics.median((one.decode_tps or 0) / (one.tps or 1) for one in known))


def run_ceiling(duel: Duel, run: Run) -> Ceiling:
    """At the mean depth of its reply so far. A run that is under way is placed as the side's run before it was."""
    placed = run if run.setup else _latest_with_setup(duel, run.side)
    if run.backend and run.backend.remote_host:
        return Ceiling(reason="the model runs elsewhere")
    if placed is None or placed.setup is None or placed.setup.shape is None:
        return Ceiling(reason="the model's tensors cannot be read")
    seen, shape = placed.setup, placed.setup.shape
    if shape.unknown:
        return Ceiling(reason=shape.unknown)
    limit = replace(_limit(duel, placed, seen, shape, _depth(duel, run)), decode_tps=metrics.decode_tps(run))
    if limit.tps is None:
        return limit
    if no_limit := _why_no_limit(duel, run, seen):
        return replace(limit, no_limit=no_limit, reason=_NO_LIMIT[no_limit])
    if limit.decode_tps is None:
        return replace(limit, reason="the decode speed is not known")
    return _with_share(limit, limit.decode_tps / limit.tps)


def latest_ceiling_tps(duel: Duel, side: Side) -> float | None:
    """That of the side's last finished run, if its speed is a share of it."""
    run = _latest_with_setup(duel, side)
    limit = run_ceiling(duel, run) if run else Ceiling()
    return limit.tps if limit.share else None


def needs_cpu_bandwidth(run: Run) -> bool:
    """Whether this run's ceiling depends on a measurement of this machine's memory."""
    seen, location = run.setup, run.peaks.location
    if seen is None or seen.shape is None or seen.shape.unknown or location is None or location.elsewhere:
        return False
    where = placement(run, seen, seen.shape, run.peaks.latest_gpus)
    if where == ON_CPU:
        return not seen.bandwidth_gbps
    return isinstance(where, Placement) and where != ON_GPU and not _shares_memory(run)


def _latest_with_setup(duel: Duel, side: Side) -> Run | None:
    return next((run for run in reversed(duel.runs) if run.side == side and run.setup), None)


def _depth(duel: Duel, run: Run) -> int:
    read = run.usage.prompt_tokens or (run.counted.count.tokens if run.counted else None)
    depth = (read or len(run.prompt.text) // _CHARS_PER_TOKEN) + metrics.output_tokens(run) // 2
    backend = run.backend or duel.backends.get(run.side)
    context = (run.counted.context if run.counted else None) or (backend.context if backend else None)
    return min(depth, context or depth)


def _shares_memory(run: Run) -> bool:
    gpus = run.peaks.latest_gpus
    return bool(gpus) and all(gpu.unified for gpu in gpus)


def _limit(duel: Duel, run: Run, seen: SetupSeen, shape: ModelShape, depth: int) -> Ceiling:
    bits = cache_bits(seen.setup)
    kv_bytes = kv_bytes_read(shape, bits or USUAL_BITS, depth)
    read_bytes = shape.read_bytes + kv_bytes
    if bits is None and kv_bytes - shape.state_bytes > _MOST_ASSUMED_KV * read_bytes:
        return Ceiling(reason="the KV cache's type is not known, and at this depth it matters")
    sized = Ceiling(bytes_per_token=read_bytes, kv_bytes=kv_bytes)
    where = placement(run, seen, shape, run.peaks.latest_gpus)
    if where is UNSEEN and seen.bandwidth_gbps:
        return _from_memories(duel, run, seen, sized, on_cpu_bytes=0)
    if isinstance(where, Unplaced):
        advice = "; if they are on one device, give --bandwidth" if where is UNSEEN else ""
        return replace(sized, reason=where.reason + advice, cpu_share=where.least_cpu_share)
    sized = replace(sized, cpu_share=round(where.stored_share(shape), 2))
    if where != ON_CPU and _shares_memory(run):
        return _from_memories(duel, run, seen, sized, on_cpu_bytes=0)
    return _from_memories(duel, run, seen, sized, round(where.read_on_cpu(shape, kv_bytes)))


def _from_memories(duel: Duel, run: Run, seen: SetupSeen, sized: Ceiling, on_cpu_bytes: int) -> Ceiling:
    """The time on each memory adds up. `--bandwidth` is the GPU's, unless the side uses none."""
    read_bytes = sized.bytes_per_token or 0
    on_gpu_bytes = read_bytes - on_cpu_bytes
    reads = []
    if on_gpu_bytes:
        reads.append((on_gpu_bytes, gpu_memory(run, run.peaks.latest_gpus, seen.bandwidth_gbps)))
    if on_cpu_bytes:
        reads.append((on_cpu_bytes, cpu_memory(duel, run, None if on_gpu_bytes else seen.bandwidth_gbps)))
    sized = replace(sized, device=" and ".join(memory.device for _, memory in reads))
    seconds = 0.0
    for size, memory in reads:
        if memory.gbps is None:
            return replace(sized, reason=memory.unknown)
        seconds += size / (memory.gbps * 1e9)
    return replace(sized, tps=1 / seconds, bandwidth_gbps=read_bytes / seconds / 1e9, source=reads[0][1].source)


def _why_no_limit(duel: Duel, run: Run, seen: SetupSeen) -> str | None:
    if run.usage.draft_tokens or seen.setup.get(SetupKey.SPECULATIVE_DECODING) not in _NO_DRAFTS:
        return "drafted tokens"
    if duel.at_once > 1:
        return "requests at once"
    if duel.started and duel.started.mode == "parallel" and len(duel.sides) > 1 and _has_neighbour(duel, run):
        return "sides at once"
    return None


def _has_neighbour(duel: Duel, run: Run) -> bool:
    """Whether another side runs on the same device, as far as can be seen."""
    others = (_latest_with_setup(duel, side) for side in duel.sides if side != run.side)
    own = run if run.setup else _latest_with_setup(duel, run.side) or run
    for other in filter(None, others):
        if _is_elsewhere(own) != _is_elsewhere(other):
            continue
        if not (own.peaks.gpus and other.peaks.gpus) or own.peaks.gpus & other.peaks.gpus:
            return True
    return False


def _is_elsewhere(run: Run) -> bool:
    return run.peaks.location is not None and run.peaks.location.elsewhere


def _with_share(limit: Ceiling, share: float) -> Ceiling:
    if share <= 1:
        return replace(limit, share=share)
    reason = f"it passed the {limit.tps:,.0f} tok/s that its memory should allow, so that estimate is wrong"
    return replace(limit, reason=reason, exceeded=True)
