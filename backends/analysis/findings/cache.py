"""Findings on text that a server had to read twice. Each is said once, for all its requests."""

from collections.abc import Iterator
from typing import Literal

from backends.analysis.duel import Duel
from backends.analysis.prompts.cache_tracker import Loss
from backends.analysis.prompts.cache_use import Change, ChangeKind, MissCause
from backends.engines.table import engine_of
from backends.model.observations import Finding
from backends.model.requests import Side
from backends.model.setup import SetupKey

NOTICEABLE_MS = 100
_AROUND_CHARS, _QUOTED_CHARS = 20, 40
_DEEDS = {
    ChangeKind.CLOCK: "changed the time in {place}",
    ChangeKind.TOOL_ORDER: "reordered the tools",
    ChangeKind.TOOLS: "changed the tools",
    ChangeKind.DROPPED: "dropped earlier messages",
    ChangeKind.REASONING: "removed the reasoning from {place}",
    ChangeKind.TEXT: "changed {place}",
}
_CHANGE_FIXES = {
    ChangeKind.CLOCK: "Have the app give only the date there, or put the time in the last message.",
    ChangeKind.TOOL_ORDER: "Have the app send its tools in a fixed order.",
    ChangeKind.TOOLS: "Have the app offer the same tools throughout a chat.",
    ChangeKind.DROPPED: "Raise the app's history limit, or have it drop many turns at once and less often.",
    ChangeKind.REASONING: "Have the app send earlier replies back as they came, or switch reasoning off.",
    ChangeKind.TEXT: "Have the app leave earlier text as it is, and put what changes in the last message.",
}
_MISS_FIXES = {
    MissCause.SWITCHED_OFF: "Take cache_prompt out of the request, or set it to true.",
    MissCause.RELOADED: "Keep the model loaded, and send the same options with every request.",
    MissCause.TRUNCATED: "Use a context length that holds the whole chat.",
    MissCause.PROBE: "An app would not have this cost.",
    MissCause.REASONING: "Switch reasoning off, or use a template that keeps it.",
    MissCause.UNKNOWN: (
        "Check whether another program uses this server, and look in its log: "
        "some models with sliding-window or recurrent layers cannot reuse a prefix."
    ),
}


def prefix_changed(duel: Duel) -> Iterator[Finding]:
    for side in duel.sides:
        losses = _costliest_first(duel, side, ChangeKind)
        changes = [(loss, loss.first.change) for loss in losses if loss.first.change]
        if not changes:
            continue
        loss, change = changes[0]
        clause = _changed(duel, side, loss, change)
        summary = f"{clause[0].upper()}{clause[1:]}."
        where = (
            f"{_request(duel, loss)} differs from {_earlier(loss)} at character {change.char + 1:,} of {change.place}"
        )
        if not duel.private:
            where += f": {_quoted(change, change.before)} became {_quoted(change, change.after)}"
        also = "".join(f" Also, {_changed(duel, side, each, other)}." for each, other in changes[1:])
        detail = f"{where}.{also}{_doubt(losses)}"
        advice = " ".join(_CHANGE_FIXES[each.kind] for _, each in changes)
        yield Finding("prefix_changed", side, _severity(losses), summary, advice, detail)


def cache_missed(duel: Duel) -> Iterator[Finding]:
    for side in duel.sides:
        losses = _costliest_first(duel, side, MissCause)
        misses = [(loss, loss.first.miss) for loss in losses if loss.first.miss]
        if not misses:
            continue
        summary = f"The prompt began as before, but {_redone(duel, _summed(losses), side, 'that part')}."
        causes = []
        for loss, cause in misses:
            more = f" and {loss.requests - 1:,} more" if loss.requests > 1 else ""
            causes.append(f"In {_request(duel, loss).lower()}{more}, {_cause(duel, side, cause)}.")
        advice = " ".join(_miss_fix(duel, side, cause) for _, cause in misses)
        yield Finding("cache_missed", side, _severity(losses), summary, advice, " ".join(causes) + _doubt(losses))


def _summed(losses: list[Loss]) -> Loss:
    return Loss(
        first=losses[0].first,
        first_round=min(loss.first_round for loss in losses),
        requests=sum(loss.requests for loss in losses),
        tokens=sum(loss.tokens for loss in losses),
        ms=sum(loss.ms for loss in losses),
        timed=sum(loss.timed for loss in losses),
        most_ms=sum(loss.most_ms for loss in losses),
        bounded=sum(loss.bounded for loss in losses),
    )


def _costliest_first(duel: Duel, side: Side, kind: type) -> list[Loss]:
    losses = (loss for (own, why), loss in duel.cache_losses.items() if own == side and isinstance(why, kind))
    return sorted(losses, key=lambda loss: -loss.tokens)


def _severity(losses: list[Loss]) -> Literal["note", "warning"]:
    slight = all(loss.bounded == loss.requests and loss.most_ms < NOTICEABLE_MS * loss.requests for loss in losses)
    return "note" if slight else "warning"


def _redone(duel: Duel, loss: Loss, side: Side, unknown_amount: str) -> str:
    """What the server had to do again and what that cost, as the end of a sentence."""
    server = "the server" if duel.step.observed else side.upper()
    amount = f"~{loss.tokens:,} tokens" if loss.tokens else unknown_amount
    redone = f"{server} processed {amount} again"
    if loss.requests > 1:
        redone += f" in {_requests(loss.requests)}"
    if loss.timed == loss.bounded:
        about, ms, count = "~", loss.ms, loss.timed
    else:
        about, ms, count = "up to ", loss.most_ms, loss.bounded
    if not count:
        return redone
    if loss.requests == 1:
        return f"{redone}, which cost {about}{_time(ms)}"
    total = "in all" if count == loss.requests else f"in the {count:,} that could be timed"
    return f"{redone}, which cost {about}{_time(ms / count)} a turn ({about}{_time(ms)} {total})"


def _changed(duel: Duel, side: Side, loss: Loss, change: Change) -> str:
    """What was changed and what came of it, as a clause."""
    sender = "the app" if duel.step.observed else "the chat"
    deed = _DEEDS[change.kind].format(place=change.place)
    return f"{sender} {deed}, so {_redone(duel, loss, side, 'the rest of the prompt')}"


def _requests(count: int) -> str:
    return f"{count:,} requests" if count > 1 else f"{count:,} request"


def _time(ms: float) -> str:
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:,.1f} s"


def _doubt(losses: list[Loss]) -> str:
    if any(loss.inferred for loss in losses):
        return " The server reports no cached tokens, so this is inferred from the texts and the prefill times."
    return ""


def _request(duel: Duel, loss: Loss) -> str:
    return f"Request {loss.first_round:,}" if duel.step.observed else f"Turn {duel.turn:,}"


def _earlier(loss: Loss) -> str:
    return f"request {loss.first.continues:,}" if loss.first.continues else "the one before"


def _quoted(change: Change, version: str) -> str:
    lead = f"…{change.lead[-_AROUND_CHARS:]}" if len(change.lead) > _AROUND_CHARS else change.lead
    rest = version + change.tail
    if not (lead or rest):
        return "nothing"
    most = min(_QUOTED_CHARS, len(version) + _AROUND_CHARS)
    one_line = " ".join((lead + rest[:most]).split())
    ellipsis = "…" if len(rest) > most else ""
    return f"“{one_line}{ellipsis}”"


def _cause(duel: Duel, side: Side, cause: MissCause) -> str:
    one_slot = side in duel.setups and duel.setups[side].setup.get(SetupKey.SLOTS) == 1
    return "another request had taken the only slot" if cause is MissCause.OTHER_REQUEST and one_slot else cause.words


def _miss_fix(duel: Duel, side: Side, cause: MissCause) -> str:
    if cause is not MissCause.OTHER_REQUEST:
        return _MISS_FIXES[cause]
    advice = engine_of(duel.backends.get(side)).slots_advice
    if duel.step.observed:
        advice += " Or have the app send side requests, such as titles, to another model."
    return advice
