"""Follows a server's prompt cache from request to request, in memory that does not grow with their number."""

import statistics
from collections import deque
from typing import NamedTuple

from msgspec import Struct

from backends.analysis.prompts.cache_use import CacheUse, Change, ChangeKind, MissCause
from backends.analysis.prompts.continuation import (
    Match,
    Outline,
    best_match,
    changed_opening,
    first_change,
    reply_key,
    same_start,
)
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.model.requests import Side, shared_start

MOST_REQUESTS, _MOST_CHARS = 128, 24_000_000
_MOST_MODELS, _MOST_COLD_PREFILLS = 16, 8
_LEAST_CHANGED_TOKENS, _LEAST_MISSED_TOKENS = 16, 64
_MISSED_SHARE, _ESTIMATED_MISSED_SHARE = 0.05, 0.6
"""The share of the reusable tokens that makes a miss: where the server counted them, and where they are estimated."""
_COLD_SHARE = 0.1
"""A prompt that shares less with any other was read from its start."""
_HIT_SHARE, _MISS_SHARE = 0.3, 0.6
"""Shares of the time that the reusable tokens would take. Between the two, the time tells neither hit nor miss."""
_MARGIN, _FAR_MARGIN, _FAR = 3, 8, 4
"""A miss takes this many times as long as the new tokens would; more where the rate is from a far shorter prompt."""
_LEAST_INFERRED_MS, _LEAST_DECODE_STEPS = 100, 4
_LIKE_SIZE, _BATCH_TOKENS, _STEP_TOKENS = 1.5, 64, 32
"""Under a batch, each token can take a whole step of the model. Where a step was not timed, it is taken for so many."""
_MOST_MEASURED_SHARE, _MOST_UNSURE_SHARE = 1 / 2, 1 / 3
"""Shares of a prefill's time. If its new tokens take more, or might, what is left over is mostly noise."""
_SAME_PLACE_CHARS, _TOKEN_CHARS = 8, 4


class _Prefill(NamedTuple):
    tokens: int
    ms: float


class Loss(Struct):
    """The requests of one side that lost the cache in the same way."""

    first: CacheUse
    first_round: int
    requests: int = 0
    tokens: int = 0
    ms: float = 0
    timed: int = 0
    """How many of the requests `ms` covers."""
    most_ms: float = 0
    bounded: int = 0
    """How many of the requests `most_ms` covers."""
    inferred: int = 0

    def add(self, use: CacheUse, sign: int = 1) -> None:
        """Counts one request. A sign of -1 takes it out again."""
        self.requests += sign
        self.tokens += sign * (use.lost_tokens or 0)
        if use.lost_ms is not None:
            self.ms += sign * use.lost_ms
            self.timed += sign
        if use.most_ms is not None:
            self.most_ms += sign * use.most_ms
            self.bounded += sign
        if use.inferred:
            self.inferred += sign


Losses = dict[tuple[Side, ChangeKind | MissCause], Loss]


class _Request(Struct):
    run: Run
    outline: Outline
    losses: Losses | None
    """Where its loss is counted. None for a request that is remembered only in case a conversation follows."""
    match: Match | None = None
    earlier: Run | None = None
    change: Change | None = None
    doubtful: bool = False
    """The match may be chance. A later request that carries on from this one settles that."""
    shared: float = 0
    """The most of its start that any remembered request had, from 0 to 1."""
    between: MissCause | None = None
    overlapped: bool = False
    """The server had other work during its prefill."""
    prefill: _Prefill | None = None
    reply: int | None = None


class CacheTracker:
    def __init__(self) -> None:
        self._requests: dict[int, _Request] = {}
        self._cold: dict[tuple[Side, str], dict[int, _Prefill]] = {}
        self._probes: deque[tuple[Side, int]] = deque(maxlen=MOST_REQUESTS)

    def note_probe(self, side: Side, number: int) -> None:
        self._probes.append((side, number))

    def start(self, run: Run, losses: Losses | None) -> Run | None:
        """Returns the earlier run that this one shows to have been a turn of its chat, if that was in doubt."""
        new, confirmed = _Request(run, Outline(run.prompt), losses), None
        for other in self._requests.values():
            if not other.run.ended and _server(other.run) == _server(run):
                new.overlapped = True
                other.overlapped |= not (other.run.streamed and other.run.stream.chunks)
        # llmduel's marker is no change of the app's.
        peers = [each for each in self._peers(run) if _was_read(each.run) and not each.run.started.marker]
        if not run.started.marker:
            new.shared = _most_shared(new.outline, [peer.outline for peer in peers])
        if losses is not None and (match := _match(new, peers)):
            old = next(peer for peer in peers if peer.outline is match.old)
            if old.doubtful and match.goes_on and old.outline.last_answer < len(old.outline) - 1:
                old.doubtful, confirmed = False, old.run
                self.update(old.run)
            self._link(new, old, match)
        self._requests[run.started.run] = new
        chars = sum(each.outline.size for each in self._requests.values())
        while len(self._requests) > MOST_REQUESTS or (chars > _MOST_CHARS and len(self._requests) > 2):
            chars -= self._requests.pop(next(iter(self._requests))).outline.size
        return confirmed

    def update(self, run: Run) -> None:
        """Works out a run's use of the cache anew. It is called for each event of the run, from its end on."""
        request = self._requests.get(run.started.run)
        if request is None:
            return
        request.reply = reply_key(run.text, run.calls) if run.text.strip() or run.calls else None
        if request.losses is not None and _was_read(run):
            use = self._judge(request)
            tally(request.losses, run, -1)
            run.cache = use
            tally(request.losses, run, 1)
        self._learn_rate(request)

    def _peers(self, run: Run) -> list[_Request]:
        return [each for each in reversed(self._requests.values()) if _model(each.run) == _model(run)]

    def _link(self, new: _Request, old: _Request, match: Match) -> None:
        """Notes that the new request continues the old one, what it changed, and what came between the two."""
        new.match, new.earlier, new.doubtful = match, old.run, match.doubtful
        if match.changed:
            new.change = change = first_change(match)
            known = None if old.doubtful else old.change
            if known and known.message == change.message and change.char:
                same_place = abs(known.char - change.char) <= _SAME_PLACE_CHARS
                new.doubtful = new.doubtful and not same_place
        since = old.run.started.run
        others = [each.run for number, each in self._requests.items() if number > since]
        others = [other for other in others if _server(other) == _server(new.run) and not other.failed]
        if any(other.loaded_model for other in others):
            new.between = MissCause.RELOADED
        elif others:
            new.between = MissCause.OTHER_REQUEST
        elif any(side == new.run.side and number > since for side, number in self._probes):
            new.between = MissCause.PROBE

    def _judge(self, request: _Request) -> CacheUse | None:
        run, match, earlier = request.run, request.match, request.earlier
        if request.doubtful or not (match and earlier):
            # A conversation's turn does continue another, but is recorded without it.
            return CacheUse() if run.request else None
        continues = earlier.started.round if run.request else None
        change = request.change
        read, cached = run.usage.prompt_tokens, run.usage.cached_tokens
        if not read or (cached or 0) > read:
            return CacheUse(continues, None, change)
        known, reply, exact = _known_tokens(run, earlier, match, read)
        reusable = min(read, known + reply)
        held = min(reusable, round(read * match.unchanged_size / request.outline.size)) if change else 0
        fresh = read - (held if cached is None else cached)
        lost = max(0, reusable - max(held, cached or 0))
        if cached is not None:
            share = _MISSED_SHARE if exact else _ESTIMATED_MISSED_SHARE
            reread: bool | None = bool(change) or known - cached >= max(_LEAST_MISSED_TOKENS, share * known)
        else:
            reread = run.loaded_model or self._took_as_long(request, fresh - lost, lost)
            # Changed text must be read again, but many templates never showed the reasoning.
            if reread is None and change and change.kind is not ChangeKind.REASONING:
                reread = True
        inferred = cached is None
        least_lost = _LEAST_CHANGED_TOKENS if change else _LEAST_MISSED_TOKENS
        if lost < least_lost or reread is False:
            return CacheUse(continues, reusable, change, lost_tokens=0, lost_ms=0, most_ms=0, inferred=inferred)
        if not reread or (not change and not _answered_before(earlier, run)):
            return CacheUse(continues, reusable, change)
        miss = None if change else _miss_cause(request)
        lost_ms, most_ms = self._lost_ms(request, fresh, lost)
        return CacheUse(continues, reusable, change, miss, lost, lost_ms, most_ms, inferred)

    def _took_as_long(self, request: _Request, new_tokens: int, old_tokens: int) -> bool | None:
        """Whether the prefill time says that the old tokens were read along with the new ones."""
        run = request.run
        cold = [each for number, each in self._cold.get(_model(run), {}).items() if number != run.started.run]
        took_ms = _prefill_ms(request)
        if request.overlapped or took_ms is None:
            return None
        if not cold:
            # Without a rate, one slow prefill shows little unless there is also a cause.
            likely = request.between and old_tokens >= _MARGIN * new_tokens and not _too_quick(run, took_ms)
            usual_ms = self._enough_ms(request, new_tokens) if likely else None
            return True if usual_ms and took_ms >= _MARGIN * usual_ms else None
        # The slowest, since a prompt may have been in the cache from before llmduel looked.
        longest = max(each.tokens for each in cold)
        token_ms = max(each.ms / each.tokens for each in cold if 2 * each.tokens >= longest)
        if took_ms <= token_ms * (new_tokens + _HIT_SHARE * old_tokens):
            return False
        margin = _MARGIN if _FAR * longest >= new_tokens + old_tokens else _FAR_MARGIN
        least_ms = token_ms * max(new_tokens + _MISS_SHARE * old_tokens, margin * new_tokens)
        return True if took_ms >= least_ms and not _too_quick(run, took_ms) else None

    def _enough_ms(self, request: _Request, tokens: int) -> float | None:
        """Time enough for so many new tokens, going by requests that had no cause to read anything again."""
        times = []
        for peer in self._peers(request.run):
            read = peer.run.usage.prompt_tokens
            reusable = peer.run.cache.reusable if peer.run.cache else None
            if not read or peer is request or peer.overlapped or peer.change or (peer.match and peer.between):
                continue
            # A template's own opening is in `read`, and may have been cached.
            if reusable:
                new: float = read - reusable
            else:
                new = min(read, peer.outline.size / _TOKEN_CHARS) * (1 - peer.shared)
            if new >= 1 and (took_ms := _prefill_ms(peer)):
                times.append(took_ms * max(1, tokens / new))
        return statistics.median(times) if times else None

    def _lost_ms(self, request: _Request, fresh: int, lost: int) -> tuple[float | None, float | None]:
        """The prefill time less that of the tokens which had to be read anyway, and the most that this can be."""
        took_ms = _prefill_ms(request)
        if took_ms is None or fresh <= 0:
            return None, None
        needed, token_ms = max(0, fresh - lost), took_ms / fresh
        most_ms = took_ms - needed * token_ms
        if needed >= _BATCH_TOKENS:
            return most_ms, most_ms
        # On a CPU, llama.cpp took as long over 27 tokens as over 249.
        others = (peer.prefill for peer in self._peers(request.run) if peer is not request)
        alike = [each for each in others if each and needed / _LIKE_SIZE <= each.tokens <= needed * _LIKE_SIZE]
        if alike:
            needed_ms = needed * max(token_ms, statistics.median(each.ms / each.tokens for each in alike))
            if needed_ms > _MOST_MEASURED_SHARE * took_ms:
                return None, most_ms
            return took_ms - needed_ms, most_ms
        step_ms = _step_ms(request.run) or _STEP_TOKENS * token_ms
        unsure_ms = needed * (step_ms - token_ms)
        if unsure_ms > _MOST_UNSURE_SHARE * most_ms:
            return None, most_ms
        return most_ms, most_ms

    def _learn_rate(self, request: _Request) -> None:
        run, took_ms = request.run, _prefill_ms(request)
        read, cached, use = run.usage.prompt_tokens, run.usage.cached_tokens, run.cache
        # That a TTFT held a model load is learnt only after the reply's end.
        request.prefill = None
        self._cold.get(_model(run), {}).pop(run.started.run, None)
        if not (read and took_ms) or request.overlapped:
            return
        if cached is not None:
            request.prefill = _Prefill(read - cached, took_ms) if read > cached else None
        elif use and use.reusable and use.reusable < read and use.lost_tokens == 0:
            request.prefill = _Prefill(read - use.reusable, took_ms)
        elif read >= _LEAST_MISSED_TOKENS and (
            run.loaded_model or (request.shared < _COLD_SHARE and not _too_quick(run, took_ms))
        ):
            cold = self._cold.setdefault(_model(run), {})
            cold[run.started.run] = _Prefill(read, took_ms)
            if len(cold) > _MOST_COLD_PREFILLS:
                del cold[next(iter(cold))]
            if len(self._cold) > _MOST_MODELS:
                del self._cold[next(iter(self._cold))]


def _match(new: _Request, peers: list[_Request]) -> Match | None:
    match = best_match(new.outline, [(peer.outline, peer.reply) for peer in peers])
    if match is None and new.run.request:
        return changed_opening(new.outline, (peer.outline for peer in peers))
    return match


def _server(run: Run) -> tuple[str, str]:
    """A key that is equal for requests that compete for the same slots."""
    return (run.backend.url, _model(run)[1]) if run.backend else ("", "")


def _model(run: Run) -> tuple[Side, str]:
    """The run's side, and its model where the server has several."""
    if run.backend and not run.backend.one_model:
        return run.side, run.backend.model
    return run.side, ""


def _was_read(run: Run) -> bool:
    return bool(run.stream.chunks) or (run.ended is not None and run.ended.status in ("ok", "empty"))


def _answered_before(earlier: Run, run: Run) -> bool:
    """Whether the earlier reply was over when the run started. A slot that is still in use cannot be reused."""
    return earlier.ended is not None and earlier.stream.last_t <= run.started.t


def _most_shared(new: Outline, others: list[Outline]) -> float:
    """The largest share of the new prompt's start that any of the others has, from 0 to 1."""
    starts = [(same_start(old, new), old) for old in others]
    same = max((count for count, _ in starts), default=0)
    rivals = [old.blocks[same].text for count, old in starts if count == same and same < min(len(old), len(new))]
    more = max((shared_start(text, new.blocks[same].text) for text in rivals), default=0)
    return (new.size_to(same) + more) / new.size


def _known_tokens(run: Run, earlier: Run, match: Match, read: int) -> tuple[int, int, bool]:
    """The tokens known from the earlier prompt, those known from its reply, and whether the server counted them."""
    size, before = match.known_size, earlier.usage.prompt_tokens
    # Reasoning that is not sent back stands between the prompt and the reply in the cache.
    echoed = match.echoed and not earlier.reasoning
    reply = metrics.output_tokens(earlier) if echoed else 0
    check = check_prompt(run)
    if check.state == "truncated" and check.sent:
        return max(0, read - round(check.sent * (1 - size / match.new.size))), 0, False
    if before and match.whole and before <= read:
        return before, reply, True
    by_this_count = read * size / match.new.size
    if not before or check_prompt(earlier).state == "truncated":
        return round(by_this_count), reply, False
    by_earlier_count = before * size / match.old.size
    if match.changed or before > read:
        return round(by_earlier_count), reply, False
    return round(min(by_earlier_count, by_this_count)), reply, False


def _prefill_ms(request: _Request) -> float | None:
    """The prefill time by the server's clock, or else the TTFT, if that holds no load, queue or decoding."""
    run = request.run
    spoilt = run.loaded_model or request.overlapped or run.stream.opening_calls
    return run.usage.prefill_ms or (None if spoilt else metrics.ttft_ms(run))


def _step_ms(run: Run) -> float:
    """The time that one token took to decode, or 0 where that was not timed."""
    tokens, decode_ms = run.usage.output_tokens, run.usage.decode_ms
    if tokens and decode_ms:
        return decode_ms / tokens
    tokens_per_s = metrics.decode_tps(run)
    return 1000 / tokens_per_s if tokens_per_s else 0


def _too_quick(run: Run, took_ms: float) -> bool:
    """Whether this is too little time to read a whole prompt. Even a full cache hit takes a step or two."""
    return took_ms < max(_LEAST_INFERRED_MS, _LEAST_DECODE_STEPS * _step_ms(run))


def _miss_cause(request: _Request) -> MissCause:
    run, match = request.run, request.match
    if run.settings.get("cache_prompt", run.prompt.extra.get("cache_prompt")) is False:
        return MissCause.SWITCHED_OFF
    if run.loaded_model or request.between is MissCause.RELOADED:
        return MissCause.RELOADED
    if check_prompt(run).state == "truncated":
        return MissCause.TRUNCATED
    if match and match.new.blocks[-1].role == "user":
        asked = max((n for n, block in enumerate(match.old.blocks) if block.role == "user"), default=0)
        if run.usage.cached_tokens and any(block.reasoning for block in match.old.blocks[asked:]):
            return request.between or MissCause.REASONING
    return request.between or MissCause.UNKNOWN


def tally(losses: Losses, run: Run, sign: int = 1) -> None:
    """Adds what the run lost to `losses`. A sign of -1 takes it out again."""
    use = run.cache
    if not (use and use.code):
        return
    why = use.change.kind if use.change else use.miss
    if why:
        loss = losses.setdefault((run.side, why), Loss(use, run.started.round))
        loss.add(use, sign)
        if not loss.requests:
            del losses[run.side, why]
