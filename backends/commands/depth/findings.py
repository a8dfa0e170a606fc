"""The findings that a depth curve words in its own way."""

from collections.abc import Iterator
from dataclasses import replace

from backends.analysis.duel import Duel
from backends.analysis.fail_on import AT_THE_LIMIT
from backends.analysis.findings import RULES, Rule
from backends.analysis.findings.setup import unapplied_settings
from backends.analysis.prompts.lost_text import by_template, context_fix
from backends.commands.depth.curve import recall
from backends.commands.depth.part import DepthDuel, at_depth
from backends.commands.depth.reuse import reuse
from backends.model.observations import Finding
from backends.model.requests import Side

_SPARE_TOKENS = 64
"""For the cache marker, and a diary that is a sentence too long."""


def room_advice(part: DepthDuel, side: Side) -> str:
    """What to type so that the side holds the deepest point."""
    backend = part.backends.get(side)
    settings = part.started.settings[side] if part.started else {}
    room = max(0, settings.get("max_tokens", 0)) + _SPARE_TOKENS
    trained = backend.trained_context if backend else None
    if trained and part.point.deepest + room > trained:
        return f"Its model was trained on at most {trained:,} tokens: give depths up to {trained - room}."
    return context_fix(backend, side, part.point.deepest, room).advice


def of_every_round(code: str) -> Rule:
    """The usual finding on a context that overflowed, with advice that holds the whole curve."""

    def rule(duel: Duel) -> Iterator[Finding]:
        part = at_depth(duel)
        for finding in RULES[code](part.with_every_round()):
            if code in AT_THE_LIMIT and finding.side and part.stop_of(finding.side) == "truncated":
                continue
            if finding.side and not any(map(by_template, part.rounds_of(finding.side))):
                finding = replace(finding, advice=room_advice(part, finding.side))
            yield finding

    return rule


def workload_too_long(duel: Duel) -> Iterator[Finding]:
    part = at_depth(duel)
    for side, oversized in part.oversized_workloads.items():
        message = (
            f"{side.upper()}'s context length of {oversized.context:,} does not hold a depth of "
            f"{part.point.deepest:,} and a reply, so its curve ends early."
        )
        yield Finding("workload_too_long", side, "warning", message, room_advice(part, side))


def setting_ignored(duel: Duel) -> Iterator[Finding]:
    """llmduel asks for room to spare, which may pass the trained length. If a depth does, another finding says so."""
    for finding in RULES["setting_ignored"](duel):
        side = finding.side or "a"
        is_capped = duel.backends[side].context == duel.backends[side].trained_context
        names_nothing_else = unapplied_settings(duel, side) == {"num_ctx"} and not finding.detail
        if not (is_capped and names_nothing_else):
            yield finding


def cache_missed(duel: Duel) -> Iterator[Finding]:
    part = at_depth(duel)
    for side in part.sides:
        found = reuse(part, side)
        if found.reused is not False:
            continue
        message = f"{side.upper()} did not reuse its prompt cache, and processed the whole context again."
        detail = "So its prefill speed at that depth is not known. Its decode speed is not affected."
        if found.inferred:
            detail += " The server reports no cached tokens, so this is inferred from its prefill times."
        advice = (
            "Keep other clients off the server, and check that its prompt cache is on. "
            "Some models with sliding-window or recurrent layers cannot reuse a prefix."
        )
        if part.started and part.started.settings[side].get("cache_prompt") is False:
            advice = "Leave out cache_prompt=false."
        yield Finding("cache_missed", side, "warning", message, advice, detail)


def needle_missed(duel: Duel) -> Iterator[Finding]:
    part = at_depth(duel)
    for side in part.sides:
        if recall(part, side) is False:
            shallowest = part.shallower[0].point.depth
            message = f"{side.upper()} did not find the planted code, although it did at depth {shallowest:,}."
            advice = "That is only one question: try a task of your own at this length."
            yield Finding("needle_missed", side, "warning", message, advice)


def reply_loops(duel: Duel) -> Iterator[Finding]:
    """A loop changes only the speed of drafts."""
    if any(run.usage.draft_tokens for run in duel.measured()):
        for finding in RULES["reply_loops"](duel):
            yield replace(finding, advice="Try --set repeat_penalty=1.1.")
