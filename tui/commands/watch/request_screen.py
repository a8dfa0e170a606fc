"""One request of a watch: its figures, findings and reply, beside where its tokens go."""

from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content
from textual.screen import Screen

from backends.analysis.duel import Duel
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.replies.transcript import Kind
from backends.analysis.run import Run
from backends.commands.watch.findings import request_findings
from backends.model.errors import sentence
from tui import wording
from tui.commands.watch import report as words
from tui.keys import back_keys, bind
from tui.screens.prompt import PromptView, prompt_title
from tui.widgets.key_row import KeyRow
from tui.widgets.reply_view import ReplyView
from tui.widgets.side_box import SideBox
from tui.widgets.spans import Span

_TICK_S = 0.5
_ABREAST_FROM = 110
_STYLES = {Kind.TEXT: "plain", Kind.REASONING: "reasoning", Kind.CALL: "call"}

REQUEST_KEYS = (
    bind("save_request", "Save request", "Save this request as a file for --prompt-file"),
    bind("duel_request", "Duel", "Take this request to a duel; the watch goes on"),
)


class RequestScreen(Screen[None]):
    DEFAULT_CSS = """
    RequestScreen {
        layout: horizontal;
        SideBox { width: 1fr; height: 1fr; }
        ReplyView { height: 1fr; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        *back_keys("open_request"),
        bind("next_side", "Switch", "Go between the reply and where the tokens go", priority=False),
        *REQUEST_KEYS,
    ]

    def __init__(self, duel: Duel, run: Run, actions: Mapping[str, Callable[[Run], None]]) -> None:
        super().__init__()
        self._duel, self._run, self._actions = duel, run, actions
        self._reply, self._prompt = ReplyView(from_top=True), PromptView(run)
        self._boxes = [SideBox("a", self._reply), SideBox("a", self._prompt)]
        self._front = 0
        self._drawn: object = None
        self._settled = run.flags is not None

    def compose(self) -> ComposeResult:
        yield from self._boxes
        yield KeyRow()

    def on_mount(self) -> None:
        self._reply.focus()
        self.set_interval(_TICK_S, self.draw)

    def on_resize(self) -> None:
        for place, box in enumerate(self._boxes):
            box.display = place == self._front or self.size.width >= _ABREAST_FROM
        self.call_after_refresh(self.draw)

    def draw(self) -> None:
        run, width = self._run, self._reply.size.width
        if (stage := (width, run.transcript.chars, run.ended, run.flags)) == self._drawn:
            return
        settled, self._settled = self._settled, run.flags is not None
        self._drawn, own = stage, words.figures(run)
        route = wording.one_line(run.request.route) if run.request else ""
        self._boxes[0].border_title = Content(f"request {own.number} · {own.time} · {own.model}")
        self._boxes[0].border_subtitle = Content(route)
        self._boxes[1].border_title = prompt_title(run, "")
        if settled != self._settled:
            self._prompt.fill()
        if width:
            self._reply.replace(self._blocks(width - 1))
            if run.ended:
                self._reply.action_top()
            self._reply.paint(cursor=not run.ended)

    def _blocks(self, width: int) -> Iterator[Span]:
        run, own = self._run, words.figures(self._run)
        speed = f"TTFT {own.ttft} · {own.tps} tok/s · " if run.streamed else ""
        cached = "" if own.cached == wording.DASH else f" · cached {own.cached}"
        figures = f"{speed}sent {own.sent} · read {own.read}{cached} · ctx {own.ctx}"
        yield " · ".join((figures, *words.notes(run))), "strong"
        if failure := run.failure:
            yield f"{sentence(failure.message)} {failure.advice}", "bad"
        if run.ok and run.flags is not None and (check := check_prompt(run)).state == "unknown":
            yield f"Cannot tell whether the server read the whole prompt: {check.reason.rstrip('.')}.", "muted"
        fixes = {""}
        for finding in request_findings(self._duel, run):
            yield f"▲ {finding.summary}", "warning"
            yield finding.detail, "plain"
            yield "" if finding.advice in fixes else f"Fix: {finding.advice}", "good"
            fixes.add(finding.advice)
        yield "reply ".ljust(width, "─"), "muted"
        if self._duel.textless:
            yield "This recording holds no prompts or replies.", "muted"
        else:
            yield from ((text, _STYLES[kind]) for text, kind in run.transcript.since())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not action.endswith("_request") or action in self._actions

    def action_next_side(self) -> None:
        self._front = int(self._reply.has_focus)
        self.on_resize()
        (self._reply, self._prompt)[self._front].focus()

    def action_save_request(self) -> None:
        self._actions["save_request"](self._run)

    def action_duel_request(self) -> None:
        self._actions["duel_request"](self._run)
