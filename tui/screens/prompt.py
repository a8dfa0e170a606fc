"""The prompt as each side was sent it, with what that side lost marked."""

from collections.abc import Iterator
from itertools import groupby
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content
from textual.screen import Screen

from backends.analysis.duel import Duel
from backends.analysis.prompts import lost_text
from backends.analysis.prompts.conversation import name_messages
from backends.analysis.prompts.token_use import Fate, parts_of
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.model.requests import Side
from tui import wording
from tui.keys import back_keys, bind
from tui.reports.token_use import token_table
from tui.widgets.cache_rows import cache_rows
from tui.widgets.key_row import KeyRow
from tui.widgets.reply_view import ReplyView
from tui.widgets.side_box import SideBox
from tui.widgets.side_grid import SideGrid
from tui.widgets.spans import Span, shortened

_EDGE_CHARS = 1500
"""How much is shown at each end of a long text."""
_LOSSES = ("truncated", "rejected_too_long", "context_shift", "stopped_at_window")
_PART_ROWS, _LEAST_ROWS = 24, 20


class PromptScreen(Screen[None]):
    CSS_PATH = "boxes.tcss"
    SCOPED_CSS = False
    BINDINGS: ClassVar[list[BindingType]] = [
        *back_keys("prompt"),
        bind("next_side", "Next side", "Go to the next side", priority=False),
    ]

    def __init__(self, duel: Duel, side: Side | None = None) -> None:
        """It opens at `side`, or else at the first of many that lost any of its prompt."""
        super().__init__()
        self._duel = duel
        self._runs = [_shown_run(duel, side) for side in duel.sides]
        lossy = [run is not None and check_prompt(run).state in ("truncated", "rejected") for run in self._runs]
        self._first = duel.sides.index(side) if side else lossy.index(True) if len(lossy) > 2 and any(lossy) else 0

    def compose(self) -> ComposeResult:
        yield SideGrid(*map(self._box, self._duel.sides, self._runs), least_height=_LEAST_ROWS, first=self._first)
        yield KeyRow()

    def on_mount(self) -> None:
        self.query(PromptView)[self._first].focus()

    def _box(self, side: Side, run: Run | None) -> SideBox:
        box = SideBox(side, PromptView(run))
        box.border_title = prompt_title(run, f"{side.upper()}  ")
        box.border_subtitle = Content(
            wording.round_name(run) if run and run.request else wording.side_labels(self._duel)[side]
        )
        return box

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "next_side" or len(self._duel.sides) > 1

    def action_next_side(self) -> None:
        self.query_one(SideGrid).focus_next()


def prompt_title(run: Run | None, start: str) -> Content:
    check = run and check_prompt(run)
    state, detail = wording.prompt_flag(check) if check else ("", "")
    style = "$text-error reverse" if check and check.state in ("truncated", "rejected") else ""
    colon = ":" if check and check.state == "unknown" else ""
    return Content.assemble(start, (state + colon, style), (f" {detail}", "$foreground"))


def _shown_run(duel: Duel, side: Side) -> Run | None:
    """In a watch, the request that the findings speak of."""
    if flagged := duel.first_flagged(_LOSSES):
        return flagged
    runs = duel.measured(side)
    return next((run for run in reversed(runs) if run.counted), runs[-1] if runs else None)


class PromptView(ReplyView):
    def __init__(self, run: Run | None) -> None:
        super().__init__(from_top=True)
        self._run, self._filled_width = run, 0

    def on_resize(self) -> None:
        self.call_after_refresh(self._fill)

    def fill(self) -> None:
        """Anew, for when more is known of the run."""
        self._filled_width = 0
        self._fill()

    def _fill(self) -> None:
        """Once its width is known, which decides the table's, and where a long paragraph is divided."""
        if (width := self.size.width) in (0, self._filled_width):
            return
        run, self._filled_width = self._run, width
        if run:
            self.replace((*cache_rows(run.cache, width - 1), *_token_rows(run, width - 1), *_notes(run), *_blocks(run)))
        else:
            self.replace([("Nothing was sent to this side.", "muted")])
        # A view that was drawn while empty follows the end.
        self.action_top()


def _token_rows(run: Run, width: int) -> Iterator[Span]:
    table = token_table(run, private=False, most_rows=_PART_ROWS)
    if not table.rows:
        return
    lines = [("part", "tokens", "ctx", "state"), *(row.cells for row in table.rows)]
    tokens_width, share_width, state_width = (max(len(line[column]) for line in lines) for column in (1, 2, 3))
    styles = ["plain", *("warning" if row.kind == "differs" else "plain" for row in table.rows)]
    # The name comes last, as it is the one cell that can be too long for half a screen.
    texts = (
        shortened(f"{tokens:>{tokens_width}} {share:>{share_width}} {state:<{state_width}} {name}", width)
        for name, tokens, share, state in lines
    )
    for style, rows in groupby(zip(texts, styles, strict=True), lambda row: row[1]):
        yield "\n".join(text.rstrip() for text, _ in rows), style
    yield table.caption, "muted"


def _notes(run: Run) -> Iterator[Span]:
    if marker := run.started.marker.strip():
        yield f"llmduel added {marker} to bypass the prompt cache. --cache allow leaves it out.", "muted"
    if (check := check_prompt(run)).cache_full:
        yield "The prompt would fit alone, but the server's slots share one KV cache, and it was full.", "warning"
    elif check.state == "rejected":
        yield "The server refused the prompt, and read none of it.", "warning"
    if missing := lost_text.missing_messages(run):
        yield f"✗ marks what the server left out: {name_messages(run.messages, missing)}.", "warning"
    if lost_text.tools_omitted(run):
        yield "The server's chat template left out the tools.", "warning"
    if lost_text.cut_is_placed(run):
        yield "✗ marks the truncated text. Its position is inferred from the server's truncation rule.", "warning"
    elif lost_text.cut_tokens(run):
        yield "The server does not say which part it left out. Run `llmduel context` to find out.", "warning"
    if lost_text.shifted_tokens(run):
        yield "The context filled up during the reply, so the server dropped more of the start.", "warning"


def _blocks(run: Run) -> Iterator[Span]:
    dropped = set(lost_text.missing_messages(run))
    fates = {(part.kind, part.index): part.fate for part in parts_of(run) if part.fate.lost}
    gone = {key for key, fate in fates.items() if fate is not Fate.PARTLY_CUT}
    cuts = {cut.message: cut for cut in lost_text.cut_spans(run)}
    for index, message in enumerate(messages := run.sent_messages):
        text = message.content
        if len(messages) > 1:
            yield f"{index + 1}. {message.role}{' · dropped' if index in dropped else ''}", "muted"
        if cut := cuts.get(index):
            parts = [(text[: cut.start], "plain"), (text[cut.start : cut.end], "lost"), (text[cut.end :], "plain")]
        else:
            parts = [(text, "lost" if index in dropped else "plain")]
        yield from ((_abridged(part), style) for part, style in parts if part.strip())
        for call in message.tool_calls:
            yield _abridged(f"→ {call.name} {call.arguments}"), "lost" if ("message", index) in gone else "plain"
        if message.images:
            yield f"[{wording.plural(len(message.images), 'image')}]", "lost" if index in dropped else "muted"
    for index, tool in enumerate(run.prompt.tools):
        yield f"tool {tool.name}{f' · {fate.words}' if (fate := fates.get(('tool', index))) else ''}", "muted"
        if tool.description:
            yield _abridged(tool.description), "lost" if ("tool", index) in gone else "plain"


def _abridged(text: str) -> str:
    hidden = len(text) - 2 * _EDGE_CHARS
    if hidden < _EDGE_CHARS:
        return text
    return f"{text[:_EDGE_CHARS]}\n[… {hidden:,} more characters …]\n{text[-_EDGE_CHARS:]}"
