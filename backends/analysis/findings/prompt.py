"""Findings on what became of the prompt."""

from collections.abc import Callable, Iterator

from backends.analysis.duel import Duel
from backends.analysis.prompts import lost_text
from backends.analysis.prompts.context_advice import origin_of_context
from backends.analysis.prompts.conversation import name_messages
from backends.analysis.prompts.lost_text import fix_for, largest_fix
from backends.analysis.prompts.token_use import Fate, dominant, parts_of, total
from backends.analysis.prompts.truncation import PromptCheck, check_prompt
from backends.analysis.run import Run
from backends.analysis.speed.metrics import cache_hit
from backends.model.observations import Finding
from backends.model.reasons import DoubtCause
from backends.model.requests import Side
from backends.prompts.workloads import REPLAY

_QUOTED_WORDS, _QUOTED_CHARS = 5, 60


def truncated(duel: Duel) -> Iterator[Finding]:
    for run in _first_of_each_side(duel, lambda run: check_prompt(run).state == "truncated"):
        check = check_prompt(run)
        read = f"read {check.read:,}" if check.read else "read only part"
        seen = f"{_server(run)} {read} of the prompt's {_sent(check)}, and did not say so."
        if run.counted and (key := run.counted.count.ignored_history):
            seen = f"{_server(run)} ignored {key}, so it read none of the earlier turns, and did not say so."
        cause, shrink = _dominant(run, check, duel.private)
        lost = (_omitted(run), _lost_tools(run), _dropped(run), _truncated_part(run, check, duel.private))
        only_template = lost_text.by_template(run) and lost_text.losses(run) == lost_text.by_template(run)
        origin = "" if only_template else origin_of_context(run.backend, check.context)
        detail = " ".join(filter(None, (cause, *lost, _bounds(run, check), origin)))
        yield Finding("truncated", run.side, "warning", seen, _advice(duel, run) + shrink, detail)


def rejected_too_long(duel: Duel) -> Iterator[Finding]:
    for run in _first_of_each_side(duel, lambda run: check_prompt(run).state == "rejected"):
        check = check_prompt(run)
        if check.cache_full:
            message, cause = _cache_full(run, check, _sent_together(duel, run))
            shrink = ""
        else:
            message = _refused(run, check)
            cause, shrink = _dominant(run, check, duel.private)
        detail = f"{cause} {origin_of_context(run.backend, check.context)}".strip()
        yield Finding("rejected_too_long", run.side, "warning", message, _advice(duel, run) + shrink, detail)


def context_shift(duel: Duel) -> Iterator[Finding]:
    for run in _first_of_each_side(duel, lost_text.shifted_tokens):
        if duel.measured() and (use := lost_text.context_use(run)):
            message = (
                f"{run.side.upper()}'s context shifted during the reply: prompt and reply came to {use[0]:,} tokens "
                f"with a context length of {use[1]:,}, so it dropped the oldest."
            )
            origin = origin_of_context(run.backend, use[1])
            yield Finding("context_shift", run.side, "warning", message, _advice(duel, run), origin)


def stopped_at_window(duel: Duel) -> Iterator[Finding]:
    for run in _first_of_each_side(duel, lambda run: lost_text.stopped_at(run) == "window"):
        if duel.measured() and (use := lost_text.context_use(run)):
            message = f"{run.side.upper()}'s reply stopped because it filled the context length of {use[1]:,}."
            origin = origin_of_context(run.backend, use[1])
            yield Finding("stopped_at_window", run.side, "note", message, _advice(duel, run), origin)


def cached_prefill(duel: Duel) -> Iterator[Finding]:
    replays = duel.started and duel.started.workload == REPLAY and duel.started.cache == "allow"
    for run in duel.measured():
        # For an app's requests and in a conversation, it is a miss that is worth telling.
        if not (duel.step.observed or replays or duel.turn > 1) and cache_hit(run):
            cached = run.usage.cached_tokens
            what = f"took {cached:,} prompt tokens" if cached else "seems to have taken the prompt"
            message = f"{run.side.upper()} {what} from its cache, so its TTFT is lower than for a new prompt."
            advice = "Use --cache bust to time a new prompt."
            if run.started.marker:
                advice = (
                    "It reuses its cache even when a prompt's start differs: turn that off, as with --cache-reuse 0."
                )
            elif duel.started and duel.started.cache == "bust":
                advice = "The prompt left no room for a cache marker. Raise the context length, or lower --max-tokens."
            yield Finding("cached_prefill", run.side, "warning", message, advice)


def _server(run: Run) -> str:
    """The subject of a sentence. A watch has only the one server."""
    return "The server" if run.request else run.side.upper()


def _sent(check: PromptCheck) -> str:
    if not check.sent:
        return "tokens"
    return f"{check.sent:,} tokens" if check.exact else f"~{check.sent:,} tokens"


def _refused(run: Run, check: PromptCheck) -> str:
    opening, reply = f"{_server(run)} refused the prompt's {_sent(check)}", run.settings["max_tokens"]
    if not check.context:
        return f"{opening} as too many."
    length = f"its context length of {check.context:,}"
    if not check.sent or check.sent >= check.context:
        return f"{opening} as too many for {length}."
    if check.sent + reply >= check.context:
        return f"{opening}, with up to {reply:,} for the reply, as too many for {length}."
    cause = "another limit is lower" if check.exact else "the estimate is low, or another limit is lower"
    return f"{opening} as too many, though they and the reply would fit {length}: {cause}."


def _sent_together(duel: Duel, run: Run) -> int:
    """How many requests the run's server was sent at once. In parallel mode, several sides can be one server."""
    if not (duel.started and duel.started.mode == "parallel" and run.backend):
        return duel.at_once
    sides = sum(backend.url == run.backend.url for backend in duel.backends.values())
    return duel.at_once * max(sides, 1)


def _cache_full(run: Run, check: PromptCheck, at_once: int) -> tuple[str, str]:
    """The message and the cause, for a request that was refused because the KV cache was full."""
    size = f" of {check.context:,} tokens" if check.context else ""
    seen = f"{run.side.upper()}'s slots share one KV cache{size}, and it ran out"
    reply = run.settings["max_tokens"]
    each = _sent(check)
    if reply > 0:
        each += f" and up to {reply:,} for the reply"
    if at_once == 1:
        other = "request" if run.request else "client"
        return f"{seen}.", f"This request had {each}, so another {other} probably held the rest."
    return f"{seen} with {at_once} requests at once, each of {each}.", ""


def _omitted(run: Run) -> str:
    omitted = lost_text.omitted_messages(run)
    return f"Its chat template leaves out {name_messages(run.messages, omitted)}." if omitted else ""


def _dominant(run: Run, check: PromptCheck, private: bool) -> tuple[str, str]:
    """What fills the context length, and the end of the advice."""
    if {"messages_dropped", "tokens_cut", "rejected"}.isdisjoint(lost_text.losses(run)):
        return "", ""
    parts = dominant(run)
    if not parts:
        return "", ""
    about = "~" if any(part.estimated for part in parts) else ""
    amount = f"{about}{total(parts):,} tokens"
    if check.context:
        amount += f" of a context length of {check.context:,}"
    first = parts[0]
    if first.kind == "tool":
        subject = "Your tool takes" if len(parts) == 1 else f"Your {len(parts):,} tools take"
        return f"{subject} {amount}.", " Or offer fewer tools, or shorten their descriptions."
    name = f" of {first.tool[:_QUOTED_CHARS]}" if first.tool and not private else ""
    cause = f"The tool result{name} in message {(first.index or 0) + 1} takes {amount}."
    return cause, " Or have that tool return less at a time."


def _lost_tools(run: Run) -> str:
    if lost_text.tools_omitted(run):
        return "Its chat template leaves out the tools, so the model was not told of them."
    fates = [part.fate for part in parts_of(run) if part.kind == "tool" and part.fate.lost]
    if Fate.DROPPED in fates:
        return "Its chat template puts the tools into a message that was dropped, so they went too."
    which = f"{len(fates):,} of the {len(run.prompt.tools):,} tools" if len(run.prompt.tools) > 1 else "the tool"
    return f"Truncation took all or part of {which}." if fates else ""


def _dropped(run: Run) -> str:
    if not (dropped := lost_text.dropped_messages(run)):
        return ""
    return f"Of {len(run.messages):,} messages, it dropped {name_messages(run.messages, dropped)}."


def _truncated_part(run: Run, check: PromptCheck, private: bool) -> str:
    tokens = lost_text.cut_tokens(run)
    if not (tokens and check.read):
        return ""
    about = "" if check.exact else "~"
    noun = "token" if tokens == 1 else "tokens"
    amount = f"{about}{tokens:,} {noun}"
    rule = run.engine.truncation_rule(check.context, check.read)
    because = f" {rule.description}." if rule else ""
    if not lost_text.cut_is_placed(run):
        return f"It left out {amount}, and does not say which.{because}"
    spans = lost_text.cut_spans(run)
    # A quotation from the messages would pass over the tools that went with them.
    if private or run.prompt.tools or not spans:
        return f"It truncated {amount} near the start.{because}"
    first, last, sent = spans[0], spans[-1], run.sent_messages
    opening = sent[first.message].content[first.start : first.end].split(maxsplit=2 * _QUOTED_WORDS)
    closing = sent[last.message].content[last.start : last.end].rsplit(maxsplit=_QUOTED_WORDS)
    place = f"“{' '.join(opening)[:_QUOTED_CHARS]}”"
    if first is not last or len(opening) > 2 * _QUOTED_WORDS or first.end - first.start > _QUOTED_CHARS:
        start, end = " ".join(opening[:_QUOTED_WORDS]), " ".join(closing[-_QUOTED_WORDS:])
        place = f"from “{start[:_QUOTED_CHARS]}” to “{end[-_QUOTED_CHARS:]}”"
    return f"It truncated {amount} near the start, probably {place}.{because}"


def _bounds(run: Run, check: PromptCheck) -> str:
    if check.exact or not run.counted:
        return ""
    if run.prompt.images:
        return f"{DoubtCause.IMAGES.words}."
    return f"The count is an estimate, from {run.counted.count.low:,} to {run.counted.count.high:,}."


def _first_of_each_side(duel: Duel, has_fault: Callable[[Run], object]) -> list[Run]:
    firsts: dict[Side, Run] = {}
    for run in duel.measured() or duel.judged():
        if run.side not in firsts and has_fault(run):
            firsts[run.side] = run
    return list(firsts.values())


def _advice(duel: Duel, run: Run) -> str:
    at_once, by_template = _sent_together(duel, run), lost_text.by_template(run)
    fix = fix_for(run, at_once)
    if fix and fix.size:
        runs = duel.measured() or duel.judged()
        alike = (each for each in runs if each.side == run.side and lost_text.by_template(each) == by_template)
        fix = largest_fix(alike, at_once)
    return fix.advice if fix else ""
