"""Whether each side says what A says, and whether each says the same twice."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.replies.tool_calls import normalised, with_calls
from backends.analysis.run import Run
from backends.model.requests import Side, shared_start

MOST_DIFFED_WORDS = 2000
_WORD = re.compile(r"\s*\S+|\s+")
_LOOP_TAIL_CHARS = 4000
_LOOP_REPEATS, _LOOP_CHARS = 3, 120


class Divergence(Struct, frozen=True):
    round: int
    char: int
    """How many characters the replies share."""
    word: int
    """The first word that differs, from 1."""
    a: str
    b: str
    """Each whole reply, reasoning first and tool calls last. `b` is that of `side`."""
    timed: bool = True
    side: Side = "b"

    @property
    def place(self) -> str:
        return f"round {self.round}" if self.timed else "the untimed round"


def whole(run: Run, as_written: bool = False) -> str:
    """The reply as one text: reasoning, answer and tool calls. The calls are normalised, unless `as_written`."""
    calls = run.calls if as_written else [normalised(call) for call in run.calls]
    answer = with_calls(run.text, calls)
    reasoning = run.reasoning.strip()
    return f"{reasoning}\n\n{answer}" if reasoning else answer


def repeats_marker(run: Run) -> bool:
    return bool(run.started.marker) and _own_words(run) != whole(run)


def _own_words(run: Run) -> str:
    """The reply less any echo of the cache marker, whole or of its number."""
    marker = run.started.marker
    number = re.search(r"\d+", marker)
    if not number:
        return whole(run)
    return re.sub(rf"(?:{re.escape(marker.strip())}|{number[0]})\s*", "", whole(run))


def comparable(duel: Duel, side: Side = "b") -> list[tuple[Run, Run]]:
    """The rounds in which A and this side finished the very same prompt."""
    a = {run.started.round: run for run in duel.answers("a") if run.ok}
    b = {run.started.round: run for run in duel.answers(side) if run.ok}
    return [(a[n], b[n]) for n in a if n in b and a[n].started.marker == b[n].started.marker]


def first_divergence(duel: Duel, side: Side = "b") -> Divergence | None:
    for run_a, run_b in comparable(duel, side):
        if not _alike(run_a, run_b):
            a, b = _own_words(run_a), _own_words(run_b)
            shared = a[: shared_start(a, b)]
            char = len(shared)
            ends_in_word = bool(shared[-1:].strip())
            word_goes_on = any(text[char : char + 1].strip() for text in (a, b))
            word = len(shared.split())
            if not (ends_in_word and word_goes_on):
                word += 1
            return Divergence(run_a.started.round, char, word, a, b, run_a.started.purpose == "measured", side)
    return None


def _alike(a: Run, b: Run) -> bool:
    """Whether two replies agree. An echo of the marker uses up some of max_tokens, so that reply may stop sooner."""
    shorter, longer = sorted((_own_words(a), _own_words(b)), key=len)
    echoed = any(repeats_marker(run) and run.ended and run.ended.stop_reason == "length" for run in (a, b))
    return longer.startswith(shorter) if echoed and shorter else shorter == longer


def word_diff(a: str, b: str) -> Iterator[tuple[Literal["both", "a", "b"], str]]:
    """Stretches of words, each with whose it is. Only `MOST_DIFFED_WORDS` are compared: the search is quadratic."""
    words_a, words_b = (_WORD.findall(text)[:MOST_DIFFED_WORDS] for text in (a, b))
    for kind, a_from, a_to, b_from, b_to in difflib.SequenceMatcher(None, words_a, words_b, False).get_opcodes():
        if a_from < a_to:
            yield "both" if kind == "equal" else "a", "".join(words_a[a_from:a_to])
        if b_from < b_to and kind != "equal":
            yield "b", "".join(words_b[b_from:b_to])


def repeatable(duel: Duel, side: Side) -> bool | None:
    """Whether one prompt always got one reply. None unless a prompt was sent twice, with the same settings."""
    now = [run for run in duel.measured(side) if run.ok]
    runs = {id(run): run for run in (*duel.recent, *now) if run.side == side and run.ok}
    replies = defaultdict(list)
    for run in runs.values():
        replies[_request(run)].append(whole(run))
    repeats = [replies[request] for request in set(map(_request, now)) if len(replies[request]) > 1]
    return all(len(set(texts)) == 1 for texts in repeats) if repeats else None


def _request(run: Run) -> tuple[object, ...]:
    server = run.backend and (run.backend.url, run.backend.version, run.backend.model)
    return (server, run.started.marker, run.prompt, repr(run.settings))


def loops(run: Run) -> bool:
    """Whether the reply ends in one passage, over and over."""
    tail = whole(run)[-_LOOP_TAIL_CHARS:]
    for period in range(1, len(tail) // _LOOP_REPEATS + 1):
        length = max(period * _LOOP_REPEATS, _LOOP_CHARS)
        if length <= len(tail) and tail[-length + period :] == tail[-length:-period]:
            return True
    return False
