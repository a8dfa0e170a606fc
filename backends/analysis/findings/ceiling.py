"""The finding on a side that decodes far more slowly than its memory allows."""

from collections.abc import Iterator

from backends.analysis.ceiling import words
from backends.analysis.ceiling.shortfall import shortfall
from backends.analysis.duel import Duel
from backends.model.observations import Finding

_SOUND = "Sound set-ups reach from a third to nine tenths, so the share cannot show a fault of 20%."
_EXPLAIN = "Run `llmduel explain` on this side alone to look for the cause."


def below_ceiling(duel: Duel) -> Iterator[Finding]:
    for side in duel.sides:
        if not (short := shortfall(duel, side)):
            continue
        limit, few = short.limit, short.few_threads
        summary = f"{side.upper()} decodes at {limit.decode_tps:.1f} tok/s, only {words.share_of_memory(limit)}."
        sentences = [words.working(limit), _SOUND]
        if few:
            sentences.insert(1, words.on_few_threads(few))
        detail = " ".join(sentences)
        if few and short.threads_may_explain:
            yield Finding("below_ceiling", side, "note", summary, f"Give it up to {few.cores} threads.", detail)
        else:
            yield Finding("below_ceiling", side, "warning", summary, _EXPLAIN, detail)
