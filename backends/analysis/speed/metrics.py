"""Each figure of a run, defined once, from the client's clock. What is not known is None."""

import statistics
from collections.abc import Iterable
from itertools import groupby, pairwise

from backends.analysis.devices.power import GpuUse
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.model.observations import MOST_TEMPLATE_CHARS
from backends.model.reasons import MissingCause

MIN_PREFILL_TOKENS = 256
"""Below this, TTFT is mostly overhead, and a rate made from it says nothing."""
# Text that arrives within the first span, or within the second and above the rate, was held back and sent at once.
BURST_S, _FAST_BURST_S, _BURST_TPS = 0.005, 0.1, 5000
_TEXTLESS_TOKENS = 4
"""An end token, and the tags around reasoning."""
_UNSTREAMED_SHARE = 0.02
_CLOCK_MARGIN = 1.15
_FEWEST_PREFILL_STEPS = 2
_HIGHEST_PREFILL_RATIO, _IMPOSSIBLE_PREFILL_RATIO = 300, 1500
"""To the speed of decoding."""
_REPEATED_SHARE = 0.02
_STALL_S, _STALL_FACTOR = 0.1, 5
_LONGEST_DRAFT = 64
_UNCACHED_SHARE = 0.75
_REPEATED_CHARS = 24
_MOST_CHARS_PER_TOKEN = 10
_FEWEST_TELLING_TOKENS = 64


def ttft_ms(run: Run) -> float | None:
    if run.sent_t is None or not (run.timed and run.streamed and run.stream.chunks) or began_unseen(run):
        return None
    return (run.stream.first_t - run.sent_t) * 1000


def began_unseen(run: Run) -> bool:
    """Whether output came before the first text: in a field that is not read, or as hidden reasoning."""
    reasoning_tokens = 0 if run.transcript.has_reasoning else run.usage.reasoning_tokens or 0
    # More chunks than the answer has tokens mean that the reasoning came as part of the text.
    hidden = _TEXTLESS_TOKENS < reasoning_tokens <= output_tokens(run) - run.stream.chunks + _TEXTLESS_TOKENS
    return hidden or bool(run.unread and run.unread.first)


def total_ms(run: Run) -> float | None:
    if not (run.timed and run.ok and run.ended) or run.runaway or run.sent_t is None:
        return None
    return (run.ended.t - run.sent_t) * 1000


def output_tokens(run: Run) -> int:
    if undercounts(run):
        return max(run.stream.chunks, run.usage.output_tokens or 0)
    return run.usage.output_tokens or run.stream.tokens_so_far


def output_tokens_exact(run: Run) -> bool:
    """Without a count from the server that can be believed, chunks are counted, and one may hold several tokens."""
    return run.usage.output_tokens is not None and not undercounts(run)


def undercounts(run: Run) -> bool:
    """Whether the server counts fewer tokens than the reply that it sent must have, as when it leaves out thinking."""
    counted = run.usage.output_tokens
    if not counted or run.stream.call_chunks or not run.streamed:
        return False
    return counted + _TEXTLESS_TOKENS < run.fewest_text_tokens


def decode_tps(run: Run) -> float | None:
    span_s = run.stream.last_t - run.stream.first_t
    if not (run.timed and run.streamed) or run.failed or run.unread:
        return None
    if span_s < BURST_S or holds_back_calls(run) or hides_tokens(run):
        return None
    if undercounts(run) and run.stream.chunks < run.fewest_text_tokens:
        # Its chunks are too few to be tokens as well.
        return None
    rate = _timed_tokens(run) / span_s
    return None if span_s < _FAST_BURST_S and rate > _BURST_TPS else rate


def holds_back_calls(run: Run) -> bool:
    """Whether tool calls leave it unknown how many tokens were made while the reply streamed.

    Even a streamed call has tokens that are counted and never sent: its tags, and the JSON around its name.
    """
    stream = run.stream
    if not stream.call_chunks or _counted_on(run):
        return False
    unstreamed = output_tokens(run) - stream.chunks
    return min(stream.call_chunks.values()) <= 1 or unstreamed > max(
        _TEXTLESS_TOKENS, stream.chunks * _UNSTREAMED_SHARE
    )


def hides_tokens(run: Run) -> bool:
    """Whether the server counts more than its stream can account for, so that no rate can be made of the count."""
    stream, usage = run.stream, run.usage
    if not (run.ended and stream.chunks):
        return False
    tokens = _counted_on(run) or streamed_tokens(run)
    if tokens <= stream.chunks + _TEXTLESS_TOKENS:
        return False
    if tokens > run.most_text_tokens + _TEXTLESS_TOKENS:
        return True
    # By the server's own clock, these tokens took longer to make than the stream lasted.
    needed_s = _timed_tokens(run) / output_tokens(run) * (usage.decode_ms or 0) / 1000
    return needed_s > (stream.last_t - stream.first_t) * _CLOCK_MARGIN


def _timed_tokens(run: Run) -> float:
    """The tokens that came after the first read."""
    stream = run.stream
    return _counted_on(run) or streamed_tokens(run) * (stream.chunks - stream.opening_chunks) / stream.chunks


def _counted_on(run: Run) -> int:
    """How far the server's running count went after the first read; 0 without one."""
    first, last = run.stream.first_tokens, run.stream.last_tokens
    return max(0, last - first) if first and last and not undercounts(run) else 0


def streamed_tokens(run: Run) -> int:
    """The tokens of the reply that had text."""
    tokens, chunks = output_tokens(run), run.stream.chunks
    if run.stream.call_chunks:
        return chunks
    if run.usage.reasoning_tokens and not run.transcript.has_reasoning:
        tokens = max(chunks, tokens - run.usage.reasoning_tokens)
    # Some servers count the end token, which has no text. A total that fills its chunks evenly has none.
    if run.ended and run.ended.stop_reason == "stop" and tokens > chunks and tokens % chunks:
        return tokens - 1
    return tokens


def longest_gap_ms(run: Run) -> float | None:
    return max(run.stream.gaps_s) * 1000 if run.timed and run.stream.gaps_s else None


def stalls(run: Run) -> int:
    """Pauses between chunks that a reader would notice, and that are out of step with the rest."""
    gaps = run.stream.gaps_s
    # Accepted draft tokens come in a burst, so only the longer gaps are steps of the model.
    accepted = run.usage.accepted_draft_tokens
    steps = sorted(gaps)[-max(1, output_tokens(run) - accepted) :] if accepted else gaps
    usual_s = statistics.median(steps) if gaps else 0
    # A step also checks its draft, which on a CPU takes up to as long as to decode that many tokens.
    limit_s = max(_STALL_S, (_STALL_FACTOR + _draft_length(run, usual_s)) * usual_s)
    return sum(gap > limit_s for gap in gaps)


def _draft_length(run: Run, step_s: float) -> float:
    """About how many tokens a draft had: those that were drafted, over the bursts in which accepted ones came."""
    if not run.usage.draft_tokens:
        return 0
    in_burst = [later - earlier < step_s / 4 for earlier, later in pairwise(run.stream.offsets_s)]
    bursts = sum(is_burst for is_burst, _ in groupby(in_burst))
    return min(_LONGEST_DRAFT, run.usage.draft_tokens / max(1, bursts))


def overhead_ms(run: Run) -> float | None:
    """The part of the total time that the server does not put down to its engine's prefill and decoding."""
    total, usage = total_ms(run), run.usage
    if total is None or usage.prefill_ms is None or usage.decode_ms is None or run.loaded_model:
        return None
    rest = total - usage.prefill_ms - usage.decode_ms
    return rest if rest >= 0 else None


def gpu_use(run: Run) -> GpuUse:
    """Mean power and utilisation while it decoded, and the energy per token or why there is none."""
    partly_on_cpu = bool(run.setup and run.setup.cpu_share)
    return run.power.use(run.stream.first_t, run.stream.last_t, decode_tps(run), partly_on_cpu)


def draft_acceptance(*runs: Run) -> float | None:
    """The share of the draft tokens of these runs that the model kept, from 0 to 1."""
    counts = [(run.usage.accepted_draft_tokens, run.usage.draft_tokens) for run in runs]
    known = [(kept, drafted) for kept, drafted in counts if drafted and kept is not None and kept <= drafted]
    return sum(kept for kept, _ in known) / sum(drafted for _, drafted in known) if known else None


def cache_hit(run: Run) -> bool:
    """Whether the server reused more than its template's own prefix, by its word or by the evidence."""
    read, cached = run.usage.prompt_tokens, run.usage.cached_tokens
    chars = len(run.prompt.text)
    # Markers begin alike, and that much is reused in every round.
    marker_chars = len(run.started.marker)
    repeated = run.started.repeated_chars - marker_chars >= max(min(chars, _REPEATED_CHARS), chars * _REPEATED_SHARE)
    whole = check_prompt(run).state != "truncated"
    if cached is None:
        return (
            run.ok and not run.loaded_model and ((repeated and not _as_slow_as_before(run)) or _too_quick(run, whole))
        )
    if not read or cached <= read * _REPEATED_SHARE:
        return False
    # A template has no more tokens than characters.
    template = run.counted and run.counted.count.template
    if template and len(template) < MOST_TEMPLATE_CHARS and cached > len(template) + marker_chars:
        return True
    return repeated or read - cached <= (max(1, chars / _MOST_CHARS_PER_TOKEN) if whole else 1)


def _as_slow_as_before(run: Run) -> bool:
    """A repeat that took as long as its first sending was read anew."""
    first_ms, wait_ms = run.started.first_wait_ms, ttft_ms(run)
    return bool(first_ms and wait_ms and wait_ms - (run.usage.load_ms or 0) >= first_ms * _UNCACHED_SHARE)


def _too_quick(run: Run, whole: bool) -> bool:
    """A prefill that no device could do. It catches what an earlier program left in the cache."""
    read, rate, wait_ms = run.usage.prompt_tokens, decode_tps(run), ttft_ms(run)
    if not (read and rate and wait_ms) or read < MIN_PREFILL_TOKENS:
        return False
    decode_steps = (run.usage.prefill_ms or wait_ms) / 1000 * rate
    # A marker that was not truncated away makes a hit unlikely, but some servers reuse text that has moved.
    if run.started.marker and whole:
        return decode_steps < read / _IMPOSSIBLE_PREFILL_RATIO
    return decode_steps < max(_FEWEST_PREFILL_STEPS, read / _HIGHEST_PREFILL_RATIO)


def prefill_tps(run: Run) -> float | None:
    read, cached, wait_ms = run.usage.prompt_tokens, run.usage.cached_tokens, ttft_ms(run)
    if not (run.ok and read and wait_ms) or run.loaded_model or (cached is None and cache_hit(run)):
        return None
    fresh = read - (cached or 0)
    # The wait for a tool call includes the decoding of its name, or of all of it.
    return fresh / wait_ms * 1000 if fresh >= MIN_PREFILL_TOKENS and not run.stream.opening_calls else None


def expected_wait_s(earlier: Iterable[Run], tokens: int) -> float | None:
    """Roughly how long a prefill of this length takes, going by the longest that the side has lately done."""
    prefills = [
        (run.usage.prompt_tokens - (run.usage.cached_tokens or 0), took_ms)
        for run in earlier
        if run.ok and run.usage.prompt_tokens and not cache_hit(run)
        if (took_ms := run.usage.prefill_ms or (None if run.loaded_model else ttft_ms(run)))
    ]
    fresh, took_ms = max(prefills, default=(0, 0))
    return tokens / fresh * took_ms / 1000 if fresh >= _FEWEST_TELLING_TOKENS else None


def memory_bytes(run: Run) -> int | None:
    """The peaks of RSS and VRAM together. VRAM that cannot be read is not taken for 0."""
    peaks = run.peaks
    if not peaks.rss_bytes:
        return None
    if peaks.vram_bytes is not None:
        return peaks.rss_bytes + peaks.vram_bytes
    missing = peaks.location.vram_missing if peaks.location else None
    if missing is None or missing.cause in (MissingCause.NO_GPU, MissingCause.NO_GPU_IN_USE):
        return peaks.rss_bytes
    # On Apple silicon, RSS lacks the GPU's buffers, and the footprint lacks mapped files.
    if missing.cause is MissingCause.UNIFIED_MEMORY:
        return max(peaks.rss_bytes, peaks.footprint_bytes or 0)
    return None
