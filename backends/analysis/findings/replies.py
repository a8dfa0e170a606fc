"""Findings on what the sides said."""

from collections.abc import Iterator

from backends.analysis import metrics, outputs
from backends.analysis.state import Duel
from backends.analysis.truncation import check_prompt
from backends.model.observations import Finding
from backends.model.requests import SIDES

_QUOTED_CHARS = 30


def outputs_differ(duel: Duel) -> Iterator[Finding]:
    if divergence := outputs.first_divergence(duel):
        start = len(divergence.a[: divergence.char].rpartition(" ")[0])
        a, b = (
            " ".join(text[max(start, divergence.char - 10) :][:_QUOTED_CHARS].split())
            for text in (divergence.a, divergence.b)
        )
        quotes = "" if duel.private else f": A has “{a}”, B has “{b}”"
        message = f"The replies differ at word {divergence.word:,} in {divergence.place}{quotes}."
        advice = "Builds, templates and settings can each change a reply, even at temperature 0."
        yield Finding("outputs_differ", None, "note", message, advice)


def not_repeatable(duel: Duel) -> Iterator[Finding]:
    for side in SIDES:
        if (
            duel.started
            and duel.started.settings[side].get("temperature") == 0
            and outputs.repeatable(duel, side) is False
        ):
            message = f"{side.upper()} gave different replies to one prompt, so a difference may be chance."
            advice = "Cache reuse and batching both change the arithmetic. Try one slot."
            yield Finding("not_repeatable", side, "note", message, advice)


def reply_loops(duel: Duel) -> Iterator[Finding]:
    if sides := [side for side in SIDES for run in duel.measured(side)[-1:] if run.ok and outputs.loops(run)]:
        side = sides[0] if len(sides) == 1 else None
        whose = f"{side.upper()}'s reply ends" if side else "Both replies end"
        message = f"{whose} in a loop, which speculative decoding runs through unusually fast."
        yield Finding("reply_loops", side, "note", message, "Try another prompt, or --set repeat_penalty=1.1.")


def runaway_reply(duel: Duel) -> Iterator[Finding]:
    for run in duel.runs:
        if run.runaway:
            chars = len(run.reasoning + run.text)
            message = f"{run.side.upper()} ignored max_tokens: llmduel hung up after {chars:,} characters of one reply."
            advice = "Set a limit on the server, and check that it has stopped generating."
            yield Finding("runaway_reply", run.side, "warning", message, advice, "That run has no total time.")


def unseen_output(duel: Duel) -> Iterator[Finding]:
    for run in duel.measured():
        side, advice = run.side.upper(), "Turn reasoning and tools off on the server, or try another route with --api."
        if run.ok and run.unread:
            lost = "TTFT and no decode speed" if metrics.began_unseen(run) else "decode speed"
            message = f"{side} sent output in “{run.unread.field}”, which llmduel does not read."
            yield Finding("unseen_output", run.side, "warning", message, advice, f"That run has no {lost}.")
        elif run.ok and metrics.began_unseen(run):
            message = f"{side} counted {run.usage.reasoning_tokens:,} reasoning tokens and sent none."
            yield Finding("unseen_output", run.side, "warning", message, advice, "That run has no TTFT.")


def needle_missed(duel: Duel) -> Iterator[Finding]:
    answer = duel.started.answer if duel.started else None
    for run in duel.measured():
        if answer and run.ok and answer not in outputs.whole(run).replace(",", ""):
            intact = check_prompt(run).state == "intact"
            cause = "It read the whole prompt, so the model overlooked it." if intact else "It may never have read it."
            message = f"{run.side.upper()} did not give back the code planted in the middle of the prompt."
            yield Finding(
                "needle_missed", run.side, "warning", message, "`llmduel context` tells the two apart.", cause
            )
