"""The rows of a pane that say what became of the prompt, and how full the context is or would be."""

from backends.analysis.duel import Duel
from backends.analysis.prompts import lost_text
from backends.analysis.prompts.conversation import name_messages
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.analysis.speed.metrics import expected_wait_s, output_tokens
from backends.model.events import DraftCounted
from backends.model.reasons import Missing, MissingCause
from backends.model.requests import Side
from tui import wording
from tui.widgets.gauges import meter
from tui.widgets.spans import Row, labelled, shortened, width_of
from tui.wording import DASH

_FLAG_STYLES = {"intact": "plain", "truncated": "alarm", "rejected": "alarm", "unknown": "warning"}
_LONG_WAIT_S = 5
_NO_GPU = Missing(MissingCause.NO_GPU)
_LONG_ON_A_CPU_TOKENS = 2000


def context_rows(duel: Duel, side: Side, first_loss: int | None, width: int) -> list[Row]:
    """`first_loss` is the earlier turn of this conversation on which this side first lost text, if any."""
    run, draft = duel.latest(side), duel.drafts.get(side)
    rows = _flag(duel, run, width)
    if draft and draft.count and not duel.running:
        rows = (rows if run else []) + _draft_warnings(duel, draft, width) or rows
        return [*rows, _meter("draft", side, draft.count.tokens, draft.context, draft.count.exact, width)]
    rows += _loss_notes(duel, run, first_loss, width) if run else ()
    if run and run.started.purpose == "measured" and (use := _use(duel, run)):
        return [*rows, _meter("ctx", side, *use, width)]
    name = f"{wording.context_length(backend)} " if (backend := duel.backends.get(side)) and backend.context else ""
    return [*rows, ((name, "muted"), ("─" * (width - len(name)), "faint"))]


def _use(duel: Duel, run: Run) -> tuple[int, int, bool] | None:
    """A server counts a prompt only as its reply ends. Until then, an earlier run of that prompt gives an estimate."""
    if use := lost_text.context_use(run):
        return (*use, True)
    for earlier in () if run.counted or run.failed else duel.recent:
        alike = earlier.side == run.side and earlier.prompt is run.prompt
        if alike and (use := lost_text.context_use(earlier)):
            return (earlier.usage.prompt_tokens or 0) + output_tokens(run), use[1], False
    return None


def _flag(duel: Duel, run: Run | None, width: int) -> list[Row]:
    if run is None or run.started.purpose == "warmup":
        return [((f"prompt {DASH}", "muted"),)]
    if duel.running and run.counted is None and (run.ended is None or run.ok):
        return [(("prompt: counting…" if run.ended else "prompt: checked when the reply ends", "muted"),)]
    check = check_prompt(run)
    state, detail = wording.prompt_flag(check)
    style = _FLAG_STYLES[check.state]
    label = (state + (":" if check.state == "unknown" else ""), style)
    return labelled(label, (detail, "bad" if style == "alarm" else "muted"), width, most_rows=3)


def _loss_notes(duel: Duel, run: Run, first_loss: int | None, width: int) -> list[Row]:
    notes = []
    if dropped := lost_text.dropped_messages(run):
        when = "" if duel.turn == 1 else f" since turn {first_loss}" if first_loss else " from this turn"
        notes.append(f"dropped{when}: {name_messages(run.messages, dropped)}")
    if omitted := lost_text.omitted_messages(run):
        notes.append(f"the template left out {name_messages(run.messages, omitted)}")
    if lost_text.tools_omitted(run):
        notes.append("the template left out the tools")
    if lost_text.shifted_tokens(run):
        notes.append("context shifted during the reply")
    return [((shortened(f"▲ {note}", width), "warning"),) for note in notes]


def _draft_warnings(duel: Duel, draft: DraftCounted, width: int) -> list[Row]:
    assert draft.count
    tokens, context, warnings = draft.count.tokens, draft.context, []
    if context and tokens >= context:
        sure = draft.count.exact or draft.count.low >= context
        warnings.append("draft won't fit" if sure else "draft may not fit")
    read = min(tokens, context or tokens)
    wait_s = expected_wait_s((run for run in duel.recent if run.side == draft.side), read)
    latest = duel.readings[-1] if duel.readings else None
    memory = latest.memory.get(draft.side) if latest else None
    if wait_s is not None and wait_s >= _LONG_WAIT_S:
        warnings.append(f"~{wait_s:.0f} s to read")
    elif wait_s is None and read >= _LONG_ON_A_CPU_TOKENS and memory and memory.vram_missing == _NO_GPU:
        warnings.append("slow on a CPU")
    if context and not draft.context_loaded:
        warnings.append("context length not confirmed yet")
    return labelled(("▲", "warning"), (" · ".join(warnings), "warning"), width, 2) if warnings else []


def _meter(label: str, side: Side, tokens: int, context: int | None, exact: bool, width: int) -> Row:
    """It doubles as the rule between the gauges and the reply."""
    amount = f"{wording.about(exact)}{tokens:,}"
    if not context:
        return ((shortened(f"{label} {amount} · context length unknown", width), "muted"),)
    start: Row = ((f"{label} ", "muted"),)
    end: Row = ((f" {amount}", "bad" if tokens > context else "strong"), (f" of {context:,}", "muted"))
    return (*start, *meter(tokens / context, max(1, width - width_of(start + end)), side), *end)
