"""Puts two sides' speeds on one footing: in one unit, and over the length that both replies reached."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from enum import StrEnum, auto
from itertools import pairwise

from msgspec import Struct

from backends.analysis.replies.agreement import whole
from backends.analysis.run import Run
from backends.analysis.speed.figure import Footing, JudgedFigure
from backends.analysis.speed.metrics import BURST_S, decode_tps, output_tokens, output_tokens_exact, streamed_tokens
from backends.model.requests import Prompt
from backends.model.setup import SetupKey

LENGTH_TOLERANCE = 0.05
_SIZE_TOLERANCE = 0.03
_END_TOKENS = 2
"""Servers differ in whether they count the tokens that end a reply."""
_SHORTEST_NAME = 5
_MOST_COMPARED = 1000
_FEWEST_SPLIT, _SPLIT_SHARE = 5, 0.25
"""A model now and then writes in two tokens what its own vocabulary has as one."""

Pairs = Sequence[tuple[Run, Run]]


class Basis(StrEnum):
    """What a speed counts."""

    TOKENS = auto()
    TEXT = auto()


class TokenSizes(Struct, frozen=True):
    """Characters for each token of the replies, on two sides whose tokens are not one unit."""

    a: float
    b: float


def token_sizes(pairs: Pairs) -> TokenSizes | None:
    """None where tokens are one unit. One vocabulary gives other sizes on other text, and that is no difference."""
    counted = [pair for pair in pairs if all(output_tokens_exact(run) and decode_tps(run) for run in pair)]
    same_text = [(a, b) for a, b in counted if whole(a) == whole(b)]
    if same_text:
        counted = same_text
        if all(abs(_positions(a)[-1] - _positions(b)[-1]) <= _END_TOKENS for a, b in counted):
            return None
    elif not counted or _one_vocabulary(counted):
        return None
    a, b = (
        sum(run.stream.chars[-1] for run in runs) / sum(_positions(run)[-1] for run in runs)
        for runs in zip(*counted, strict=True)
    )
    return TokenSizes(a, b) if abs(b - a) > _SIZE_TOLERANCE * a else None


def _one_vocabulary(pairs: Pairs) -> bool:
    """By the best evidence: the weights, how shared words were split, one text's counts, the prompts', the name."""
    a, b = pairs[0]
    for key in (SetupKey.WEIGHTS, SetupKey.WEIGHTS_DIGEST):
        if a.setup and b.setup and key in a.setup.setup and a.setup.setup[key] == b.setup.setup.get(key):
            return True
    if _split_differently(a, b):
        return False
    texts = [(_user_tokens(a), _user_tokens(b)) for a, b in pairs if a.prompt == b.prompt]
    if compared := [of_a == of_b for of_a, of_b in texts if of_a and of_b]:
        return all(compared)
    # Another chat template adds as much to every prompt.
    gaps: dict[Prompt, int] = {}
    for of_a, of_b in pairs:
        if of_a.prompt == of_b.prompt and of_a.usage.prompt_tokens and of_b.usage.prompt_tokens:
            gaps.setdefault(of_a.prompt, of_b.usage.prompt_tokens - of_a.usage.prompt_tokens)
    if set(gaps.values()) == {0} or len(set(gaps.values())) == 1 < len(gaps):
        return True
    # Engines add an owner, a tag or a file's ending to a model's name.
    shorter, longer = sorted((_plain_name(a), _plain_name(b)), key=len)
    return shorter == longer or (len(shorter) >= _SHORTEST_NAME and shorter in longer)


def _plain_name(run: Run) -> str:
    return re.sub(r"[\W_]", "", run.backend.model.lower().removesuffix(":latest")) if run.backend else ""


def _split_differently(a: Run, b: Run) -> bool:
    """Whether one side's tokens often stand in the other's reply as several. Chunks must be tokens to tell."""
    if any(abs(run.stream.chunks - output_tokens(run)) > _END_TOKENS for run in (a, b)):
        return False
    of_a, of_b = (run.transcript.chunks()[:_MOST_COMPARED] for run in (a, b))
    split = {*map("".join, pairwise(of_b))} & {*of_a}
    split |= {*map("".join, pairwise(of_a))} & {*of_b}
    return len(split) >= max(_FEWEST_SPLIT, _SPLIT_SHARE * len({*of_a} & {*of_b}))


def _user_tokens(run: Run) -> list[int]:
    """The count of each of the user's messages. Empty unless all are exact."""
    if not (run.counted and run.counted.count.exact):
        return []
    parts = zip(run.messages, run.counted.count.parts, strict=False)
    own = [part for message, part in parts if message.role == "user"]
    return [] if any(part.estimated for part in own) else [part.tokens for part in own]


def basis_of(figure: JudgedFigure, pairs: Pairs) -> Basis:
    if figure.footing is not Footing.PROMPT_TEXT:
        return Basis.TEXT if token_sizes(pairs) else Basis.TOKENS
    read = [(a.usage.prompt_tokens or 0, b.usage.prompt_tokens or 0) for a, b in pairs if a.prompt == b.prompt]
    unequal = any(abs(of_b - of_a) > _SIZE_TOLERANCE * of_a for of_a, of_b in read)
    return Basis.TEXT if unequal and (token_sizes(pairs) or not _one_vocabulary(pairs)) else Basis.TOKENS


def length(run: Run, basis: Basis) -> float:
    """The length of a run's reply, in tokens or in characters."""
    if basis is Basis.TOKENS:
        return output_tokens(run)
    return run.stream.chars[-1] if run.stream.chunks else 0


def common_length(lengths: Sequence[float]) -> float | None:
    """The length that all these replies reached. None where they are about as long as each other."""
    shortest = min(lengths)
    return shortest if max(lengths) > shortest * (1 + LENGTH_TOLERANCE) + _END_TOKENS else None


def on_footing(run: Run, figure: JudgedFigure, basis: Basis, up_to: float | None = None) -> float | None:
    """A run's figure, counted on that basis.

    Decoding slows with depth, so decode speed can be taken up to a length of the reply.
    """
    value = figure.of(run)
    if value and figure.footing is Footing.PROMPT_TEXT and basis is Basis.TEXT:
        return value * len(run.prompt.text) / (run.usage.prompt_tokens or 1)
    if value and figure.footing is Footing.PER_REPLY_TEXT and basis is Basis.TEXT:
        return value * length(run, Basis.TOKENS) / length(run, Basis.TEXT)
    if not value or figure.footing is not Footing.REPLY_TEXT:
        return value
    if basis is Basis.TOKENS and (up_to is None or up_to >= length(run, basis)):
        return value
    stream = run.stream
    positions: Sequence[float] = stream.chars if basis is Basis.TEXT else _positions(run)
    reached = stream.chunks if up_to is None else max(1, bisect_right(positions, up_to))
    # Chunks that were read together have one timestamp, and count together.
    span_s = stream.offsets_s[reached - 1]
    reached = bisect_right(stream.offsets_s, span_s)
    return (positions[reached - 1] - positions[stream.opening_chunks - 1]) / span_s if span_s >= BURST_S else None


def _positions(run: Run) -> Sequence[float]:
    """The tokens up to each chunk: by the server's running count, or with its total spread evenly."""
    stream = run.stream
    if len(stream.counts) == stream.chunks and stream.counts[-1] > stream.counts[0]:
        return stream.counts
    per_chunk = streamed_tokens(run) / stream.chunks
    return [per_chunk * chunks for chunks in range(1, stream.chunks + 1)]
