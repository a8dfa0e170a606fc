"""A watch in one sentence: what went wrong, if anything, and how well the prompt cache works."""

from backends.commands.watch.embeddings import Embeddings
from backends.commands.watch.totals import Watch
from tui.wording import listed, plural

_TROUBLES = {
    "truncated": "{was} truncated",
    "rejected_too_long": "{was} refused as too long",
    "failed": "failed",
    "context_shift": "overflowed the context",
    "stopped_at_window": "filled the context",
    "bad_tool_call": "had a bad tool call",
    "runs_elsewhere": "ran on another host",
    "model_loaded": "reloaded the model",
    "prefix_changed": "changed earlier text",
    "cache_missed": "missed the cache",
    "thermal_throttle": "{was} throttled",
    "vram_spill": "spilled out of VRAM",
    "swapping": "ran from swap",
    "memory_pressure": "ran short of memory",
    "low_power": "ran on low power",
    "setting_ignored": "had a setting ignored",
}
"""What is said of the requests with each flag, the worst first."""
_MOST_TROUBLES = 3


def share(part: float) -> str:
    """A whole per cent that is 100 only for all."""
    return "99%" if 0.99 < part < 1 else f"{part:.0%}"


def headline(watch: Watch) -> str:
    clauses = [_of_prompts(watch), _of_cache(watch)]
    embeddings = watch.embeddings
    lost_text = embeddings.states["truncated"] or embeddings.states["rejected"]
    clauses.insert(0 if lost_text else len(clauses), _of_embeddings(embeddings))
    if said := "; ".join(filter(None, clauses)):
        return f"{said[0].upper()}{said[1:]}."
    if passed := watch.passed.total():
        return f"The app sent {plural(passed, 'request')}, but no prompt that llmduel could read."
    return "The app sent no request."


def _of_prompts(watch: Watch) -> str:
    if not watch.requests:
        return ""
    counts = {code: hits.count for code, hits in watch.hits.items()}
    counts["failed"] = max(0, watch.statuses["error"] + watch.statuses["incomplete"] - watch.prompts["rejected"])
    troubles = [
        (counts[code], words.format(was=_was(counts[code]))) for code, words in _TROUBLES.items() if counts.get(code)
    ]
    request = "chat request" if watch.embeddings.states else "request"
    if troubles and watch.requests == 1:
        return f"the one {request} {listed(words for _, words in troubles[:_MOST_TROUBLES])}"
    if troubles:
        (count, worst), *others = troubles[:_MOST_TROUBLES]
        first = f"{count:,} of {plural(watch.requests, request)} {worst}"
        return listed([first, *(f"{n:,} {words}" for n, words in others)])
    intact, settled = watch.prompts["intact"], watch.prompts.total()
    if not intact:
        unchecked = ", and llmduel could not check for truncation" if watch.unchecked else ""
        return f"the app sent {plural(watch.requests, 'prompt')}{unchecked}"
    if intact == settled:
        return "the one prompt was read whole" if intact == 1 else f"all {intact:,} prompts were read whole"
    rest = settled - intact
    return f"{intact:,} of {settled:,} prompts {_was(intact)} read whole, and {rest:,} could not be checked"


def _of_cache(watch: Watch) -> str:
    cached = watch.cached_share
    if cached is None or (watch.without_cached_count and not cached):
        return ""
    least = "at least " if watch.without_cached_count else ""
    return f"{least}{share(cached)} of prompt tokens came from the cache"


def _of_embeddings(embeddings: Embeddings) -> str:
    states, requests = embeddings.states, plural(embeddings.states.total(), "embedding request")
    inputs = plural(embeddings.inputs, "embedding input")
    if not states:
        return ""
    if cut := embeddings.cut_inputs:
        return f"{cut:,} of {inputs} {_was(cut)} truncated"
    if refused := states["rejected"]:
        return f"{refused:,} of {requests} {_was(refused)} refused as too long"
    if failed := states["failed"]:
        return f"{failed:,} of {requests} failed"
    if unknown := states["unknown"]:
        return f"{unknown:,} of {requests} could not be checked for truncation"
    return f"{'all' if embeddings.inputs > 1 else 'the'} {inputs} {_was(embeddings.inputs)} read whole"


def _was(count: int) -> str:
    return "was" if count == 1 else "were"
