"""Findings on what the sides said."""

from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.analysis.prompts.conversation import listed
from backends.analysis.prompts.lost_text import stopped_at
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.replies import agreement
from backends.analysis.replies.tool_calls import CallFault, Flaw
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.model.observations import Finding
from backends.model.requests import Side
from backends.model.setup import SetupKey

_QUOTED_CHARS, _FAULT_CHARS = 30, 120
_CHECK_TEMPLATE = "If another server gets the call right, compare the chat templates and the builds."
_FLAWS = {
    Flaw.NOT_OFFERED: ("called {tool}, which the request did not offer", _CHECK_TEMPLATE),
    Flaw.NOT_JSON: ("called {tool} with arguments that are not a JSON object", _CHECK_TEMPLATE),
    Flaw.BREAKS_SCHEMA: ("called {tool} with arguments that break its schema", _CHECK_TEMPLATE),
    Flaw.LEFT_AS_TEXT: (
        "left a tool call as text in its reply",
        "Check that the server has a tool-call parser turned on, and a chat template that fits the model.",
    ),
}
_OTHER_REASONING_SWITCHES = {"reasoning_effort", "chat_template_kwargs", "thinking"}


def outputs_differ(duel: Duel) -> Iterator[Finding]:
    several = len(duel.candidates) > 1
    for side in duel.candidates:
        divergence = agreement.first_divergence(duel, side)
        if divergence is None:
            continue
        whole_words = divergence.a[: divergence.char].rpartition(" ")[0]
        start = max(len(whole_words), divergence.char - 10)
        a, b = _opening(divergence.a[start:]), _opening(divergence.b[start:])
        quotes = "" if duel.private else f": A has “{a}”, {side.upper()} has “{b}”"
        whose = f"A's and {side.upper()}'s" if several else "The"
        message = f"{whose} replies differ at word {divergence.word:,} in {divergence.place}{quotes}."
        advice = "That is common: `llmduel quality` tells whether it matters."
        # A command with several duels is about speed, and changes the very things that change a reply.
        yield Finding("outputs_differ", side if several else None, "note", message, advice, aside=duel.step.has_parts)


def _opening(text: str) -> str:
    """The start of a text, on one line."""
    text = text.strip()
    line = " ".join(text[:_QUOTED_CHARS].split())
    return f"{line}…" if len(text) > _QUOTED_CHARS else line


def not_repeatable(duel: Duel) -> Iterator[Finding]:
    for side in duel.sides:
        greedy = duel.started and duel.started.settings[side].get("temperature") == 0
        if greedy and agreement.repeatable(duel, side) is False:
            message = f"{side.upper()} gave two different replies to the same prompt at temperature 0."
            advice = "Cache reuse and batching can cause that: try --slots 1."
            yield Finding("not_repeatable", side, "note", message, advice)


def reply_loops(duel: Duel) -> Iterator[Finding]:
    last_runs = [runs[-1] for runs in map(duel.measured, duel.sides) if runs]
    sides = [run.side for run in last_runs if run.ok and agreement.loops(run)]
    if sides:
        side = sides[0] if len(sides) == 1 else None
        whose = f"{side.upper()}'s reply ends" if side else f"The replies of {listed(map(str.upper, sides))} end"
        message = f"{whose} in a loop, which inflates the speed of speculative decoding."
        advice = "Try another prompt, or --set repeat_penalty=1.1."
        without_drafts = all(_drafts_nothing(duel, each) for each in sides)
        yield Finding("reply_loops", side, "note", message, advice, aside=without_drafts)


def _drafts_nothing(duel: Duel, side: Side) -> bool:
    """Whether a side is seen to run without speculative decoding, so that a loop does not change its speed."""
    setup = duel.setups[side].setup if side in duel.setups else {}
    is_off = setup.get(SetupKey.SPECULATIVE_DECODING, "not seen") in (None, False, "none", "0")
    return is_off and not any(run.usage.draft_tokens for run in duel.measured(side))


def runaway_reply(duel: Duel) -> Iterator[Finding]:
    for run in duel.runs:
        if run.runaway:
            chars = len(agreement.whole(run, as_written=True))
            message = f"{run.side.upper()} ignored max_tokens: llmduel hung up after {chars:,} characters of one reply."
            advice = "Set a limit on the server, and check that it has stopped generating."
            yield Finding("runaway_reply", run.side, "warning", message, advice, "That run has no total time.")


def bad_tool_call(duel: Duel) -> Iterator[Finding]:
    for side in duel.sides:
        runs = [run for run in duel.answers(side) if run.ok]
        faulty = [run for run in runs if _proven_faults(run)]
        if faulty:
            first = faulty[0]
            what, advice = _fault_words(first, _proven_faults(first)[0], duel.private)
            detail = f"{len(faulty)} of {len(runs)} replies had a bad call." if len(runs) > 1 else ""
            yield Finding("bad_tool_call", side, "warning", f"{side.upper()} {what}.", advice, detail)


def _proven_faults(run: Run) -> list[CallFault]:
    return [fault for fault in run.call_faults if fault.flaw is not Flaw.UNCHECKED]


def _fault_words(run: Run, fault: CallFault, private: bool) -> tuple[str, str]:
    """What the side did, as the end of a sentence, and the advice."""
    if fault.flaw is Flaw.TRUNCATED:
        if stopped_at(run) == "window":
            return "ran out of context in the middle of a tool call", "Raise the context length."
        most = run.settings["max_tokens"]
        limit = f"max_tokens={most:,}" if most > 0 else "its token limit"
        return f"was cut off by {limit} during a tool call", f"Raise {run.reply_limit}."
    what, advice = _FLAWS[fault.flaw]
    if private:
        return what.format(tool="a tool"), advice
    quote = f": {_short(fault.quote, _FAULT_CHARS)}" if fault.quote else ""
    return what.format(tool=f"“{_short(fault.name, 2 * _QUOTED_CHARS)}”") + quote, advice


def _short(text: str, chars: int) -> str:
    """The text on one line, cut in the middle: a schema's complaint comes after the value."""
    line = " ".join(text.split())
    return line if len(line) <= chars else f"{line[: chars // 2]}…{line[-chars // 2 :]}"


def unwanted_reasoning(run: Run) -> Iterator[tuple[str, str, str]]:
    """For `setting_ignored`: the setting's name, what was seen, and what to do."""
    sent = not run.raw and run.backend and "reasoning" not in run.backend.ignored
    told_not_to = run.settings.get("reasoning") is False and _OTHER_REASONING_SWITCHES.isdisjoint(run.settings)
    if sent and told_not_to and run.reasoning.strip():
        seen = f"{run.side.upper()} reasoned although it was sent reasoning=false."
        yield "reasoning", seen, "Turn it off on the server, or let every side reason with --set reasoning=true."


def unseen_output(duel: Duel) -> Iterator[Finding]:
    for run in duel.measured():
        side, advice = run.side.upper(), "Turn reasoning off on the server, or try another route with --api."
        if run.ok and run.unread:
            lost = "TTFT and no decode speed" if metrics.began_unseen(run) else "decode speed"
            message = f"{side} sent output in “{run.unread.field}”, which llmduel does not read."
            yield Finding("unseen_output", run.side, "warning", message, advice, f"That run has no {lost}.")
        elif run.ok and metrics.began_unseen(run):
            message = f"{side} counted {run.usage.reasoning_tokens:,} reasoning tokens, but streamed none."
            yield Finding("unseen_output", run.side, "warning", message, advice, "That run has no TTFT.")


def needle_missed(duel: Duel) -> Iterator[Finding]:
    answer = duel.started.answer if duel.started else None
    for run in duel.measured():
        if answer and run.ok and answer not in agreement.whole(run).replace(",", ""):
            intact = check_prompt(run).state == "intact"
            cause = "It read the whole prompt, so the model overlooked it." if intact else "It may never have read it."
            advice = "" if intact else "`llmduel context` finds out how much of a prompt it reads."
            message = f"{run.side.upper()} did not find the code that was planted in the middle of the prompt."
            yield Finding("needle_missed", run.side, "warning", message, advice, cause)
