"""What `llmduel context` found, for each server."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from backends.analysis.state import Duel
from backends.model.observations import ContextReport, Needle
from tui.reports.figures import heading
from tui.reports.table import remarks_table

_CONVERSATIONS = {
    "cuts": "is cut in the same way",
    "drops": "loses whole messages, silently",
    "refuses": "is refused",
}


def context_table(duel: Duel) -> RenderableType:
    parts: list[RenderableType] = []
    for side, survey in duel.context_reports.items():
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim", no_wrap=True)
        for label, text in _rows(survey):
            table.add_row(label, Text(text))
        parts += [Text(heading(duel, side), "bold"), Padding(table, (0, 0, 1, 3), expand=False)]
    return Group(*parts, remarks_table(duel))


def _rows(survey: ContextReport) -> Iterator[tuple[str, str]]:
    longest = f"the longest prompt read whole was {survey.longest_read:,}" if survey.longest_read else ""
    if survey.limit:
        yield "limit", f"{survey.limit:,} tokens; {longest}"
    else:
        yield "limit", f"not found. {survey.remark}" if survey.remark else f"not found; {longest}".rstrip("; ")
    if survey.long_message == "refuses":
        yield "a longer message", "is refused"
    elif survey.long_message:
        yield "a longer message", f"is cut to {survey.kept:,} tokens, silently" if survey.kept else "is cut, silently"
    if survey.long_conversation:
        yield "a longer conversation", _CONVERSATIONS[survey.long_conversation]
    for needle in survey.needles:
        yield f"a code at the {needle.place}", _recall(needle)
    if not survey.limit and any(needle.found is False and needle.kept is None for needle in survey.needles):
        yield "beware", "A server can count a prompt whole and then cut it. Lower --up-to until all codes are found."
    yield "requests", str(survey.requests)


def _recall(needle: Needle) -> str:
    document = f"a document of ~{needle.document_tokens:,} tokens"
    if not needle.control:
        return "no evidence: the model misses it even in a short document"
    if needle.found is None:
        return f"no evidence: {document} was refused"
    if needle.found:
        return f"found in {document}"
    if needle.kept is None:
        return f"missed in {document}, found in a short one: lost, or overlooked by the model"
    if needle.kept:
        return f"missed in {document}, although this part was read: the model's fault"
    return f"LOST from {document}; found in a short one"
