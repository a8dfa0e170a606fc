"""The memory that a token of context costs a side, and the longest context that fits."""

import statistics
from typing import Literal, NamedTuple

from msgspec import Struct

from backends.analysis.ceiling.bandwidths import short_name
from backends.analysis.ceiling.context_memory import (
    GPU_MARGIN_BYTES,
    ContextCost,
    context_cost,
    free_vram_bytes,
    longest_context,
)
from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.commands.fit.lengths import Length, fit_point, lengths_of, wholly_on_gpu
from backends.model.readings import size_text
from backends.model.requests import Side

MOST_CHECKS = 2
_LIMIT_MARGIN, _LEAST_MARGIN_BYTES = 0.05, 32 * 2**20
"""Of a limit, for the buffers that only a full batch touches."""
_LEAST_GROWTH_BYTES = 32 * 2**20
"""Two starts of one server can be a good part of this apart."""
_MOST_OFF_LINE = 0.1
"""Of the growth from the shortest length to the longest."""
_STEP_BACK = 0.9

Bound = Literal["limit", "gpu", "trained", "failure"]


class Line(NamedTuple):
    base_bytes: float
    bytes_per_token: float


class Largest(NamedTuple):
    tokens: int
    bound: Bound
    """What a longer context would pass."""
    room: str
    """What it fits in, such as "8.0 GiB" or "the RTX 3090"."""
    checked: bool = False
    """The side has run at that length, or a longer one."""


class Fit(Struct, frozen=True):
    lengths: list[Length]
    line: Line | None = None
    cost: ContextCost | None = None
    predicted_per_token: float | None = None
    """What the KV cache adds, by the model's shape."""
    untouched_per_token: int = 0
    """What a prompt that fills the context adds, in a buffer that a short one leaves out of RSS."""
    largest: Largest | None = None
    reason: str = ""
    """Why there is no line, or else no largest context, as a clause."""

    @property
    def working(self) -> list[Length]:
        return [length for length in self.lengths if length.problem is None]


class _NoAnswerError(Exception):
    """Its text is the reason, as a clause."""


def fit_of(parts: list[Duel], side: Side) -> Fit:
    lengths = lengths_of(parts, side)
    sound = [each for each in lengths if each.problem is None and not each.is_check]
    run = sound[-1].run if sound else None
    if run is None:
        return Fit(lengths, reason="it did not run at any of these lengths")
    cost, contexts = context_cost(run.setup, run.backend), [each.context or each.tokens for each in sound]
    predicted = None
    if cost and cost.bits and len(set(contexts)) > 1:
        predicted = statistics.linear_regression(contexts, list(map(cost.cache_bytes, contexts))).slope
    untouched = cost.score_bytes_per_token if cost and not run.peaks.gpus else 0
    try:
        line = _line(sound, contexts)
    except _NoAnswerError as reason:
        return Fit(lengths, None, cost, predicted, untouched, reason=str(reason))
    # Memory that is reserved, and not yet written to, is in no reading.
    full = Line(line.base_bytes, max(line.bytes_per_token, predicted or 0) + untouched)
    try:
        estimate = _estimate(full, run, contexts[-1], fit_point(parts[0]).limits.get(side))
    except _NoAnswerError as reason:
        return Fit(lengths, line, cost, predicted, untouched, reason=str(reason))
    return Fit(lengths, line, cost, predicted, untouched, _as_tried(estimate, lengths))


def _line(sound: list[Length], contexts: list[int]) -> Line:
    sizes = [size for length in sound if (size := length.unmapped_bytes) is not None]
    if len(sizes) < len(sound):
        raise _NoAnswerError("its memory could not be read")
    if len(set(contexts)) < 2:
        raise _NoAnswerError("that takes two lengths that it can run at")
    slope, intercept = statistics.linear_regression(contexts, sizes)
    growth = slope * (contexts[-1] - contexts[0])
    if growth < _LEAST_GROWTH_BYTES:
        raise _NoAnswerError(f"its memory grew by under {size_text(_LEAST_GROWTH_BYTES)}; give lengths further apart")
    off_line = max(abs(size - intercept - slope * context) for context, size in zip(contexts, sizes, strict=True))
    if off_line > _MOST_OFF_LINE * growth:
        raise _NoAnswerError("its memory did not grow in a straight line; give lengths further apart")
    mapped = max((length.memory_bytes or 0) - size for length, size in zip(sound, sizes, strict=True))
    return Line(intercept + mapped, slope)


def _estimate(full: Line, run: Run, context: int, limit_bytes: int | None) -> Largest:
    """`run` is the one at the longest sound length, which is `context`."""
    found = []
    if limit_bytes:
        margin_bytes = max(_LIMIT_MARGIN * limit_bytes, _LEAST_MARGIN_BYTES)
        tokens = longest_context(0, limit_bytes - margin_bytes - full.base_bytes, full.bytes_per_token)
        found.append(Largest(tokens, "limit", size_text(limit_bytes)))
    try:
        found.append(_on_gpu(full, run, context))
    except _NoAnswerError:
        if not found:
            raise
    largest = min(found)
    if not largest.tokens:
        raise _NoAnswerError(f"the model alone takes nearly all of {largest.room}")
    trained = run.backend.trained_context if run.backend else None
    return Largest(trained, "trained", largest.room) if trained and trained <= largest.tokens else largest


def _on_gpu(full: Line, run: Run, context: int) -> Largest:
    gpus = run.peaks.latest_gpus
    if not gpus and run.setup and run.setup.cpu_share == 0:
        raise _NoAnswerError("llmduel cannot read its GPU; give --memory-limit, such as 8GB")
    if not gpus or (run.setup and run.setup.cpu_share == 1):
        raise _NoAnswerError("there is no GPU in use to fit it to; give --memory-limit, such as 8GB")
    if not wholly_on_gpu(run):
        raise _NoAnswerError("the model was not seen to be wholly on the GPU at any length; give --memory-limit")
    if len(gpus) > 1:
        raise _NoAnswerError("llmduel cannot see how its GPUs divide the cache; give --memory-limit")
    if (free := free_vram_bytes(gpus, run.peaks.location)) is None:
        raise _NoAnswerError("the GPU's free memory cannot be read; give --memory-limit")
    tokens = longest_context(context, max(0, free - GPU_MARGIN_BYTES), full.bytes_per_token)
    return Largest(tokens, "gpu", f"the {short_name(gpus[0])}")


def _as_tried(estimate: Largest, lengths: list[Length]) -> Largest:
    """The estimate, held against the lengths at which the side was really started."""
    longest = max(length.tokens for length in lengths if length.problem is None)
    # A failure below a length that ran had some other cause.
    failed = [
        length
        for length in lengths
        if length.problem in ("failed", "off_gpu") and longest < length.tokens <= estimate.tokens
    ]
    if not failed:
        return estimate._replace(checked=estimate.tokens <= longest)
    if len(failed) < MOST_CHECKS and failed[0].is_check:
        shorter = longest_context(round(_STEP_BACK * failed[0].tokens), 0, 1)
        if shorter > longest:
            return Largest(shorter, "failure", estimate.room)
    return Largest(longest, "failure", estimate.room, checked=True)
