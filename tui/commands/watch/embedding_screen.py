"""One embedding request of a watch: its figures, and its finding with the fix."""

from collections.abc import Iterator
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content
from textual.screen import Screen

from backends.analysis.duel import Duel
from backends.commands.watch.findings import embedding_findings
from backends.model.observations import Embedding
from tui.commands.watch import report as words
from tui.keys import back_keys
from tui.widgets.key_row import KeyRow
from tui.widgets.reply_view import ReplyView
from tui.widgets.side_box import SideBox
from tui.widgets.spans import Span

_OUTCOMES = {
    "intact": "The server read every input whole.",
    "unknown": "llmduel cannot tell whether the server read every input whole.",
    "failed": "The request failed.",
}


class EmbeddingScreen(Screen[None]):
    DEFAULT_CSS = "EmbeddingScreen SideBox, EmbeddingScreen ReplyView { height: 1fr; }"
    BINDINGS: ClassVar[list[BindingType]] = [*back_keys("open_request")]

    def __init__(self, duel: Duel, embedding: Embedding) -> None:
        super().__init__()
        self._duel, self._embedding, self._text = duel, embedding, ReplyView(from_top=True)

    def compose(self) -> ComposeResult:
        own, box = words.figures(self._embedding), SideBox("a", self._text)
        box.border_title = Content(f"request {own.number} · {own.time} · {own.model}")
        yield from (box, KeyRow())

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def _draw(self) -> None:
        self._text.replace(self._blocks())
        self._text.action_top()
        self._text.paint(cursor=False)

    def _blocks(self) -> Iterator[Span]:
        embedding, own = self._embedding, words.figures(self._embedding)
        figures = (f"sent {own.sent}", f"read {own.read}", *words.flags(embedding), *words.notes(embedding))
        yield " · ".join(figures), "strong"
        yield _OUTCOMES.get(embedding.state, ""), "plain"
        for finding in embedding_findings(self._duel, embedding):
            yield f"▲ {finding.summary}", "warning"
            yield finding.detail, "plain"
            yield f"Fix: {finding.advice}", "good"
        yield "llmduel does not keep the texts of an embedding request.", "muted"
