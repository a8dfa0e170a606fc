"""Two greedy replies to one prompt, compared token by token for as long as they share a context."""

import math
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from backends.analysis.run import Run
from backends.commands.quality import spelling
from backends.commands.quality.logprob_flaws import MASKED
from backends.commands.quality.spelling import is_named, is_numbered, is_special, output_bytes, spelled, squeezed
from backends.model.observations import Position
from backends.model.requests import Side
from backends.protocols.logprobs import LOST

NEAR_TIE_NATS = 0.5
CONTRADICTION_KL = 1.0
"""A fork with this much KL is far beyond rounding, however many equal tokens came before it."""
_WRONG_END_NATS = 3
"""An end that the other side finds twenty times less likely than its own token."""
_LONG_LIST = 10
"""An end that is not in a list of this length is no close call, however flat the list."""
_PENALTY_NATS = 4
"""About the most by which a usual repeat penalty lowers a token."""
_HELD_BACK_TOKENS = 4
"""Servers differ in whether they list the tokens of a stop text."""
_LEAST_REST = 1e-4
"""Logprobs are rounded, so a smaller remainder than this is not known."""
_REMEMBERED = 2**14
"""The screen asks for the grades again after each reply."""
_ENDED = Position(b"", (), ())
"""Most servers give no list for the token that ends a reply."""


class Token(Struct, frozen=True):
    text: str
    """The tokens of one character count as one."""
    kl: float | None
    """The KL divergence at this token. None where nothing was compared, as after the fork."""


class Fork(Struct, frozen=True):
    """The first place at which the two replies differ."""

    shared: str
    """The reply up to there."""
    a: Position
    b: Position
    """A list is empty where the server gave none for this place. `kl` and `margin` are then the least they can be."""
    kl: float
    margin: float
    """In nats: how far a side puts its own token above the other's. The larger of the two."""
    ended: Side | None = None
    """The side whose reply ends here, while the other's goes on."""
    wrong_end: bool = False
    """One reply ends, and no close call between the end and a word explains that the other goes on."""

    @property
    def near_tie(self) -> bool:
        """Whether the fork was a close call, and not a confident disagreement."""
        return self.margin < NEAR_TIE_NATS and not self.wrong_end

    @property
    def contradicts(self) -> bool:
        return self.wrong_end or self.kl >= CONTRADICTION_KL


class Pair(Struct, frozen=True):
    a: Run
    b: Run
    tokens: tuple[Token, ...]
    """All of `b`'s reply, and an empty one for its end where that is the fork."""
    fork: Fork | None
    """Where the replies part. None if they do not, or if no list shows it, as inside a character."""

    @property
    def kind(self) -> str:
        return self.a.prompt.kind

    @property
    def kls(self) -> list[float]:
        return [token.kl for token in self.tokens if token.kl is not None]


def token_text(token: bytes) -> str:
    """A top token as text. Part of a character is shown as its bytes, and some servers' special tokens are empty."""
    return token.decode(errors="backslashreplace")


def top_tokens(position: Position) -> list[tuple[str, float]]:
    """The listed tokens, each with its probability, likeliest first."""
    return list(zip(map(token_text, position.top), map(math.exp, position.logprobs), strict=True))


def _entries(position: Position) -> list[tuple[bytes, float]]:
    return list(zip(position.top, position.logprobs, strict=True))


def _probabilities(position: Position) -> dict[bytes, float]:
    return {token: math.exp(logprob) for token, logprob in reversed(_entries(position)) if is_named(token)}


def _unlisted(position: Position) -> float:
    """The highest logprob that a token outside the list can have. In a short list, what is left over tells most."""
    rest = max(_LEAST_REST, 1 - sum(map(math.exp, position.logprobs)))
    return min(position.logprobs[-1], math.log(rest))


def _could_be(listed: bytes, token: bytes) -> bool:
    """Whether an entry with no name could be the token that another server names."""
    return not is_named(listed) and (is_special(token) or not token.isascii())


def _at_most(position: Position, token: bytes) -> float:
    """The token's logprob; for one that is not listed by name, the most that it can be."""
    if token in position.top:
        return position.logprobs[position.top.index(token)]
    return next((logprob for each, logprob in _entries(position) if _could_be(each, token)), _unlisted(position))


@lru_cache(_REMEMBERED)
def divergence(a: Position, b: Position) -> float:
    """KL(a || b) in nats, with one bucket for all that is not in both lists."""
    p, q = _probabilities(a), _probabilities(b)
    top = a.top[0]
    if top in p and top not in q:
        most = math.exp(_at_most(b, top))
        if most < p[top]:
            # In the bucket, two lists with nothing in common would come out as equal.
            q[top] = most
    both = [(p[token], q[token]) for token in p if token in q]
    rest_p = max(_LEAST_REST, 1 - sum(x for x, _ in both))
    rest_q = max(_LEAST_REST, 1 - sum(y for _, y in both))
    buckets = [*both, (rest_p, rest_q)]
    return max(0, sum(x * math.log(x / max(y, math.exp(MASKED))) for x, y in buckets if x))


def _least_divergence(taken: float, rival: float, listed_by_a: bool) -> float:
    """The least KL between a side that gives two tokens these logprobs, and any side that prefers the rival."""
    p, q = math.exp(taken), math.exp(max(rival, MASKED))
    if p <= q:
        return 0
    if listed_by_a:
        return p * math.log(2 * p / (p + q)) + q * math.log(2 * q / (p + q))
    return -math.log(max(_LEAST_REST, 1 - (math.sqrt(p) - math.sqrt(q)) ** 2))


def _lead_in(step: Position) -> bytes | None:
    """The bytes of a step that came before its list. None where they are not known."""
    if not step.top or not is_named(step.token):
        return None
    if step.token in step.top:
        return b""
    return step.token.removesuffix(step.top[0]) if step.token.endswith(step.top[0]) else None


def ends_by_itself(run: Run) -> bool:
    """Whether a finished reply ended on the model's end token or a stop text, and not at a limit."""
    if run.ended is None or run.runaway or run.unread or run.ended.stop_reason == "length":
        return False
    limit = run.settings.get("max_tokens") or 0
    return not 0 < limit <= (run.usage.output_tokens or len(run.positions))


def _comparable_steps(a: Run, b: Run) -> tuple[list[Position], list[Position]]:
    """The steps of both replies. A space that one server leaves out of its tokens is taken out of the other's too."""
    of_a, of_b = list(spelling.steps_of(a)), list(spelling.steps_of(b))
    if spelling.drops_spaces(a) or spelling.drops_spaces(b):
        return list(map(spelling.without_spaces, of_a)), list(map(spelling.without_spaces, of_b))
    if of_a and of_b:
        # Some leave it out only at the start of a reply.
        spaced, other = sorted((of_a[0], of_b[0]), key=spelling.starts_with_space, reverse=True)
        if spaced.token.startswith(b" ") and not spelling.starts_with_space(other):
            of_a[0], of_b[0] = spelling.without_spaces(of_a[0]), spelling.without_spaces(of_b[0])
    return of_a, of_b


def _without_end(run: Run, steps: Sequence[Position]) -> Sequence[Position]:
    """The steps without the token that ends the reply, which only some routes list, each in its own spelling."""
    if not (steps and ends_by_itself(run)):
        return steps
    last = steps[-1].token
    in_text = bool(last) and run.text.endswith(token_text(last))
    return steps[:-1] if is_special(last) and not in_text else steps


def compare(a: Run, b: Run) -> Pair:
    """Compares two replies up to their fork. Neither run may have a flaw, but one or both may be empty."""
    all_of_a, all_of_b = _comparable_steps(a, b)
    of_a, of_b = _without_end(a, all_of_a), _without_end(b, all_of_b)
    texts = [step.token.decode(errors="replace") for step in of_b]
    equal = (a.reasoning, a.text) == (b.reasoning, b.text) and not (a.calls or b.calls)
    kls: dict[int, float] = {}
    fork, place = None, 0
    for place, (x, y) in enumerate(zip(of_a, of_b, strict=False)):
        if _agree(x, y):
            if _listed_alike(x, y):
                kls[place] = divergence(x, y)
            continue
        # Equal replies can only have been spelled differently.
        if not equal:
            shared = "".join(texts[:place])
            if _listed_alike(x, y):
                kls[place], fork = divergence(x, y), _fork(shared, x, y)
            elif not _texts_agree(a, b, spelled(of_b[:place]) + max(x.token, y.token, key=len)):
                fork = _one_sided_fork(shared, x, y)
        break
    else:
        place = min(len(of_a), len(of_b))
        fork = _ending(a, b, "".join(texts[:place]), of_a[place:], of_b[place:])
        if fork and fork.ended == b.side:
            texts.append("")
    if fork:
        kls[place] = fork.kl
    return Pair(a, b, tuple(Token(text, kls.get(number)) for number, text in enumerate(texts)), fork)


def _agree(x: Position, y: Position) -> bool:
    """Whether both took the same token. A special one that a server leaves empty is taken for the other's."""
    if x.token and y.token:
        return x.token == y.token and LOST not in x.token
    return is_special(x.token) and is_special(y.token)


def _listed_alike(x: Position, y: Position) -> bool:
    """Whether both lists are for the same place in a character, and name their top tokens."""
    if not (x.top and y.top and is_named(x.top[0]) and is_named(y.top[0])):
        return False
    return _lead_in(x) is not None and _lead_in(x) == _lead_in(y)


def _texts_agree(a: Run, b: Run, start: bytes) -> bool:
    """Whether the replies are alike for as long as this text is, whatever tokens their servers list."""
    length = len(squeezed(start))
    return squeezed(output_bytes(a))[:length] == squeezed(output_bytes(b))[:length]


def _fork(shared: str, x: Position, y: Position) -> Fork | None:
    """The fork at two lists. None if their top tokens are equal: a penalty that stayed on has then chosen another."""
    if x.top[0] == y.top[0]:
        return None
    margin = max(x.logprobs[0] - _at_most(x, y.top[0]), y.logprobs[0] - _at_most(y, x.top[0]))
    return Fork(shared, x, y, divergence(x, y), margin)


def _one_sided_fork(shared: str, x: Position, y: Position) -> Fork | None:
    """The fork where one side took a special token or part of a character, judged by the other side's list."""
    for own, other in ((x, y), (y, x)):
        if not (own.top and own.token == own.top[0]) or _could_begin(own.token, other.token):
            continue
        rival = next((p for token, p in _entries(own) if _could_begin(token, other.token)), _unlisted(own))
        kl, margin = _least_divergence(own.logprobs[0], rival, own is x), own.logprobs[0] - rival
        if other.top and not other.token:
            # Its token has no name, but its list is for this very place.
            margin = max(margin, other.logprobs[0] - _at_most(other, own.token))
            return Fork(shared, x, y, max(kl, divergence(x, y)), margin)
        unlisted = Position(other.token, (), ())
        return Fork(shared, x, unlisted, kl, margin) if own is x else Fork(shared, unlisted, y, kl, margin)
    return None


def _could_begin(token: bytes, step: bytes) -> bool:
    """Whether a token of one server's list could be the first of the other server's step."""
    if not is_named(token):
        return True
    if not step:
        return is_special(token) or not token.isascii()
    return not token.isascii() if LOST in step else step.startswith(token)


def _ending(a: Run, b: Run, shared: str, rest_of_a: Sequence[Position], rest_of_b: Sequence[Position]) -> Fork | None:
    """The fork where one reply ends and the other goes on, judged by how likely the other's list makes the end."""
    short, long, rest = (b, a, rest_of_a) if rest_of_a else (a, b, rest_of_b)
    if not (rest and _goes_on(short, long, len(rest))):
        return None
    step = rest[0]
    if is_special(step.token) and step.top and not long.calls:
        # It took a token that ended the other's reply, or one that is as good as that, and went on all the same.
        kl, margin, wrong = 0.0, 0.0, True
    elif _lead_in(step) == b"":
        taken = _at_most(step, step.token)
        ends = (p for token, p in _entries(step) if token != step.token and (is_special(token) or is_numbered(token)))
        listed_end = next(ends, None)
        end = _unlisted(step) if listed_end is None else listed_end
        kl, margin = _least_divergence(taken, end, long is a), abs(taken - end)
        # A greedy side that puts the end first and takes a word has been kept from ending.
        kept_from_ending = end > taken
        far_down = listed_end is None and len(step.top) >= _LONG_LIST
        enough = NEAR_TIE_NATS if kept_from_ending or far_down else _WRONG_END_NATS
        if _penalised(a) or _penalised(b):
            enough += _PENALTY_NATS
        wrong = margin >= enough
    else:
        return None
    at_a, at_b = (step, _ENDED) if long is a else (_ENDED, step)
    return Fork(shared, at_a, at_b, kl, margin, short.side, wrong)


def _goes_on(short: Run, long: Run, more_tokens: int) -> bool:
    """Whether one reply ended by itself at a place where the other really went on."""
    said, more = squeezed(output_bytes(short)), squeezed(output_bytes(long))
    if short.calls or not ends_by_itself(short) or not more.startswith(said):
        return False
    if more != said or long.calls:
        return True
    return not ends_by_itself(long) and more_tokens > _HELD_BACK_TOKENS


def _penalised(run: Run) -> bool:
    return run.backend is not None and "repeat_penalty" in run.backend.ignored
