"""The rows of a pane that say what became of the prompt, and how full the context is or would be."""

from backends.analysis import losses
from backends.analysis.conversation import name_messages
from backends.analysis.metrics import expected_wait_s
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.analysis.truncation import check_prompt
from backends.model.events import DraftCounted
from backends.model.reasons import Missing, MissingCause
from backends.model.requests import Side
from tui import wording
from tui.widgets.spans import Row, bar, labelled, shortened, width_of
from tui.wording import DASH

_FLAG_STYLES = {"intact": "good", "truncated": "alarm", "rejected": "alarm", "unknown": "warning"}
_LONG_WAIT_S = 5
_NO_GPU = Missing(MissingCause.NO_GPU)
_LONG_ON_A_CPU_TOKENS = 2000


def context_rows(duel: Duel, side: Side, first_loss: int | None, width: int) -> list[Row]:
    """`first_loss` is the earlier turn of this conversation on which this side first lost text, if any."""
    run, draft = duel.latest(side), duel.drafts.get(side)
    if draft and draft.count and not duel.running:
        warnings = _draft_warnings(duel, draft, width)
        flag = _flag(duel, run, width) if run else []
        return [*flag, *warnings, _meter("draft", draft.count.tokens, draft.context, draft.count.exact, width)]
    rows = [*_flag(duel, run, width), *(_loss_notes(duel, run, first_loss, width) if run else ())]
    if run and run.started.purpose == "measured" and (use := losses.context_use(run)):
        return [*rows, _meter("context", *use, True, width)]
    return [*rows, (("─" * width, "faint"),)]


def _flag(duel: Duel, run: Run | None, width: int) -> list[Row]:
    if run is None or run.started.purpose != "measured":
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
    if dropped := losses.dropped_messages(run):
        when = "" if duel.turn == 1 else f" since turn {first_loss}" if first_loss else " from this turn"
        notes.append(f"dropped{when}: {name_messages(run.messages, dropped)}")
    if omitted := losses.omitted_messages(run):
        notes.append(f"the template left out {name_messages(run.messages, omitted)}")
    if losses.tools_omitted(run):
        notes.append("the template left out the tools")
    if losses.shifted_tokens(run):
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


def _meter(label: str, tokens: int, context: int | None, exact: bool, width: int) -> Row:
    """It doubles as the rule between the gauges and the reply."""
    amount = f"{wording.about(exact)}{tokens:,}"
    if context is None:
        return ((shortened(f"{label} {amount} · context length unknown", width), "muted"),)
    start: Row = ((f"{label} ", "muted"),)
    end: Row = ((f" {amount} of {context:,}", "bad" if tokens > context else "muted"),)
    return (*start, *bar(tokens / context, max(1, width - width_of(start + end))), *end)
