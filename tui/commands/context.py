"""`llmduel context`: its operands, and what it found of each side."""

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.commands.context.probe import context_job
from backends.config.loading import Config
from backends.config.sides import named_sides
from backends.model.errors import ExitStatus, UsageError
from backends.model.observations import ContextReport, Needle, Overflow
from backends.model.reasons import NoLimitCause
from backends.model.requests import Side
from tui import wording
from tui.cli.jobs import run_job
from tui.cli.results import writes_json
from tui.cli.sides import new_comparison
from tui.reports.json_object import JsonObject
from tui.reports.tables import MOST_SIDE_COLUMNS, Row, Table, rows_by_value
from tui.reports.view import Account, View
from tui.wording import DASH, escape_controls

_CONVERSATIONS = {
    "cuts": "is truncated in the same way",
    "drops": "loses whole messages, silently",
    "refuses": "is refused",
}


@writes_json
def context(config: Config) -> ExitStatus:
    if not (names := named_sides(config)):
        raise UsageError("No servers are named.", "Give one to eight, as in `llmduel context ollama#MODEL`.")
    return run_job(config, new_comparison(config, names, save=False), context_job(config.up_to))


class NeedleJson(JsonObject):
    """A planted code"""

    place: str
    """`start`, `middle` or `end` of the document."""
    control: bool
    """Whether the model repeated it from a short document."""
    found: bool | None
    """Whether it did so from the long one; `null` if it was not asked, or the document was refused."""
    document_tokens: int | None
    read: int | None
    """The length of the long document, and how many tokens the server read."""
    kept: bool | None
    """Whether that place reached the model, where that is known."""


class ContextJson(JsonObject):
    """A context search

    What [`llmduel context`](../commands/context.md) found of one side.
    """

    requests: int
    """How many requests it took."""
    longest_read: int | None
    limit: int | None
    """The longest prompt that was read whole, and the context length that the search implies."""
    kept: int | None
    """How many tokens stay of a message that is truncated."""
    long_message: Overflow | None
    long_conversation: Overflow | None
    """What the server does with one message that is too long, and with a conversation that is."""
    needles: list[NeedleJson]
    """The codes that were planted in a document."""
    remark: str | None
    """Why no limit was found."""
    error: str | None
    """A failure's message."""


class ContextView(View):
    json_key = "context"

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        duel = experiment.duel
        names = wording.spoken_names(duel) if duel.candidates else {"a": "The server"}
        sentences = [_answer(names[side], found) for side, found in sorted(duel.context_reports.items())]
        return " ".join(sentences) or "Nothing was measured."

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        return Account([], "a search for the context length", _table(experiment.duel))

    def method(self, experiment: Experiment) -> list[str]:
        return ["llmduel sent prompts of different lengths, and compared what it sent with what the server read."]

    def json(self, experiment: Experiment) -> dict[Side, ContextJson] | None:
        return {side: _json(found) for side, found in experiment.duel.context_reports.items()} or None


VIEW = ContextView()


def _answer(name: str, found: ContextReport) -> str:
    if not found.limit:
        return _without_a_limit(name, found)
    longer = {None: "", "refuses": ", and refuses a longer message"}.get(
        found.long_message, ", and silently truncates a longer message"
    )
    return f"{name} reads up to {found.limit:,} tokens{longer}."


def _without_a_limit(name: str, found: ContextReport) -> str:
    """Only a search that ran to its end shows that there is no limit up to some length."""
    if found.remark is NoLimitCause.NOT_REACHED and found.longest_read:
        if any(needle.found is False and needle.kept is None for needle in found.needles):
            return f"{name} counted all {found.longest_read:,} tokens of the longest prompt, but may not read them all."
        return f"{name} read {found.longest_read:,} tokens whole, and showed no limit up to there."
    if found.remark:
        return f"{name} gives no prompt counts that a limit can be found by."
    read = f" read {found.longest_read:,} tokens whole, and" if found.longest_read else ""
    if found.failure:
        return f"{name}{read} FAILED before its limit was found."
    return f"{name}{read} was not tested to its limit."


def _table(duel: Duel) -> Table:
    sides = {side: _context_cells(found) for side, found in sorted(duel.context_reports.items())}
    titles = dict.fromkeys(title for cells in sides.values() for title in cells)
    names, rows, in_columns = wording.side_names(duel), list[Row](), len(sides) <= MOST_SIDE_COLUMNS
    for title in sorted(titles, key=lambda title: title == "requests"):
        cells = {side: escape_controls(own.get(title, DASH)) for side, own in sides.items()}
        rows += [Row((title, *cells.values()))] if in_columns else rows_by_value(title, cells, "main")
    header = [names.get(side, side.upper()) for side in sides] if in_columns else ["sides", "result"]
    return Table(("", *header), rows)


def _context_cells(found: ContextReport) -> dict[str, str]:
    cells = {
        "limit": f"{found.limit:,} tokens" if found.limit else f"not found. {found.remark_text}".removesuffix(". ")
    }
    if found.longest_read:
        cells["longest read whole"] = f"{found.longest_read:,} tokens"
    if found.long_message == "refuses":
        cells["a longer message"] = "is refused"
    elif found.long_message:
        cells["a longer message"] = f"is truncated{f' to {found.kept:,} tokens' if found.kept else ''}, silently"
    if found.long_conversation:
        cells["a longer conversation"] = _CONVERSATIONS[found.long_conversation]
    cells |= {f"a code at the {needle.place}": _recall(needle) for needle in found.needles}
    if not found.limit and any(needle.found is False and needle.kept is None for needle in found.needles):
        cells["caution"] = "A server can count a prompt, then truncate it. Lower --up-to until all codes are found."
    return cells | {"requests": str(found.requests)}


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


def _json(found: ContextReport) -> ContextJson:
    needles = [
        NeedleJson(needle.place, needle.control, needle.found, needle.document_tokens, needle.read, needle.kept)
        for needle in found.needles
    ]
    return ContextJson(
        requests=found.requests,
        longest_read=found.longest_read,
        limit=found.limit,
        kept=found.kept,
        long_message=found.long_message,
        long_conversation=found.long_conversation,
        needles=needles,
        remark=found.remark_text or None,
        error=found.failure.message if found.failure else None,
    )
