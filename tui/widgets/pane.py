"""One side of the duel: its server, its gauges and its reply."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from rich.cells import cell_len
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content
from textual.geometry import Region
from textual.message import Message

from backends.analysis.duel import Duel
from backends.analysis.prompts.conversation import Conversation
from backends.analysis.prompts.lost_text import stopped_at
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.replies.agreement import repeats_marker
from backends.analysis.replies.tool_calls import with_calls
from backends.analysis.replies.transcript import Kind
from backends.analysis.run import Run
from backends.analysis.setups.short_names import short_names
from backends.model.errors import Failure
from backends.model.events import Handover
from backends.model.observations import Backend
from backends.model.requests import Messages, Side
from tui import wording
from tui.keys import bind
from tui.widgets.context_rows import context_rows
from tui.widgets.gauges import ceiling_row, resource_rows, speed_rows
from tui.widgets.paragraphs import MARKDOWN
from tui.widgets.reply_view import ReplyView
from tui.widgets.rows import Rows
from tui.widgets.side_box import SideBox
from tui.widgets.spans import Row, Span, shortened

_TITLE_MARGIN = 2
_QUIET_S = 3
_SHORT_SCREEN = 30
_ECHO = "the reply repeats llmduel's cache marker"
_MOST_MARKDOWN_CHARS = 12_000
"""Markdown is laid out whole, so a longer reply would hold up the screen."""
_STOPS = {None: "done", "max_tokens": "at max tokens", "window": "context full", "limit": "at a limit"}


class Pane(SideBox):
    ALLOW_MAXIMIZE = True
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("maximise", "Maximise", "Fill the screen with this pane, or restore it", priority=False),
        bind("plain", "Plain text", "Switch a finished reply between Markdown and plain text", priority=False),
        bind("copy", "Copy", "Copy this pane's reply", priority=False),
    ]

    class LossClicked(Message):
        """The lines that say what the prompt lost."""

        def __init__(self, side: Side) -> None:
            super().__init__()
            self.side = side

    def __init__(self, side: Side, url: str) -> None:
        super().__init__(side, id=side)
        self.head = Rows()
        self.reply = ReplyView()
        self.url = url
        self.labels: Mapping[Side, str] = {}
        """Of every side."""
        self._run: Run | None = None
        self._chars_shown = 0
        self._shown: object = None
        """What, besides the run, the text in the pane was made from."""
        self._earlier_turns: list[Span] = []
        self._finished = self._as_markdown = self._wants_plain = False
        self._failure_shown: Failure | None = None
        self._captions = ("", "")
        self._named: tuple[object, tuple[str, list[Row]]] = (None, ("", []))
        self._settled: tuple[object, tuple[list[Row], list[Row]]] = (None, ([], []))
        self._tallest: tuple[object, int] = (None, 0)
        self._loss_rows = range(0)

    def compose(self) -> ComposeResult:
        yield self.head
        yield self.reply

    def head_rows(self, duel: Duel, conversation: Conversation, t: float) -> list[Row]:
        """Writes its border, and gives the rows for its head. What cannot have changed is not worked out again."""
        side, run, width = self.side, duel.latest(self.side), self.head.size.width
        short = self.screen.size.height < _SHORT_SCREEN
        if (key := (width, short, self.url, self.labels, *duel.backends.values())) != self._named[0]:
            self._named = (key, self._title(duel, width, short))
        title, overflow = self._named[1]
        self._caption(title, self._activity(duel, run, t))
        moving = (run and not run.ended) or side in duel.loading or duel.cooling
        stage = run and (run.started, run.counted, run.loaded_model)
        state = None if moving else (key, stage, duel.running, duel.drafts.get(side))
        if moving or state != self._settled[0]:
            speed = speed_rows(duel, side, width, t)
            speed += [((shortened(_ECHO, width), "muted"),)] if run and run.ok and repeats_marker(run) else []
            first_loss = conversation.first_loss_before(side, duel.turn)
            self._settled = (state, (speed, context_rows(duel, side, first_loss, width)))
        (figures, *notes), (*prompt, rule) = self._settled[1]
        rows = [*overflow, figures, *self._ceiling_rows(duel, width), *resource_rows(duel, side, width)]
        self._loss_rows = range(len(rows), len(rows + prompt))
        rows += prompt + notes
        # A change of height costs a layout, so the head does not shrink while a duel runs.
        span = (duel.started, width)
        height = max(len(rows), self._tallest[1] if duel.running and span == self._tallest[0] else 0)
        self._tallest = (span, height)
        return [*rows, *[()] * (height - len(rows)), rule]

    def _ceiling_rows(self, duel: Duel, width: int) -> list[Row]:
        """A side that has no ceiling has a dash beside one that has, so that their gauges stay level."""
        if row := ceiling_row(duel, self.side, width):
            return [row]
        others = (ceiling_row(duel, side, width) for side in duel.sides if side != self.side)
        return [((f"ceiling {wording.DASH}", "muted"),)] if any(others) else []

    def on_click(self, event: events.Click) -> None:
        self.reply.focus()
        lossy = self._run is not None and check_prompt(self._run).state in ("truncated", "rejected")
        if lossy and event.screen_y - self.head.region.y in self._loss_rows:
            self.post_message(self.LossClicked(self.side))
        elif event.chain == 2:
            self.action_maximise()

    def feed(self, duel: Duel, kept: Conversation | None = None) -> None:
        """`kept` is a conversation to show until this side has a run."""
        run, started = duel.latest(self.side), duel.started
        failure = run.failure if run else duel.failures.get(self.side)
        if run and started and started.turn > 1:
            self._feed(run, failure, run.messages, started.handovers.get(self.side))
        elif kept and not run and (failure or not started or started.resumed):
            self._feed(None, failure, kept.history.get(self.side, ()), kept.handovers.get(self.side))
        # While a side waits for its turn in a conversation, its transcript stays.
        elif run or failure or duel.turn == 1:
            self._feed(run, failure)
        # Not before the duel is over: laying out Markdown would take a core from the other side's run.
        self._finished = run is not None and run.ok and not duel.running
        self._paint()

    def _paint(self) -> None:
        run = self._run
        as_markdown = self._finished and not self._wants_plain and 0 < self._chars_shown <= _MOST_MARKDOWN_CHARS
        if run and as_markdown != self._as_markdown:
            self._as_markdown = as_markdown
            self.reply.replace((*self._earlier_turns, *_blocks(run, 0, MARKDOWN if as_markdown else "plain")))
        self.reply.paint(cursor=run is not None and run.ended is None and bool(self._chars_shown))

    def _title(self, duel: Duel, width: int, short: bool) -> tuple[str, list[Row]]:
        """In a narrow pane, the model's name moves to a row of its own. A short screen spares that for one model."""
        room, letter = width - _TITLE_MARGIN, self.side.upper()
        # All panes make the same choice, so that their gauges stay level.
        full = {side: " · ".join((*self._names(side, known), _model(known))) for side, known in duel.backends.items()}
        fits = max(map(cell_len, full.values()), default=0) + len("A  ") <= room
        one_line = fits or (short and len(set(map(_model, duel.backends.values()))) == 1)
        if (backend := duel.backends.get(self.side)) is None:
            known = " · ".join(dict.fromkeys(filter(None, (self.labels.get(self.side), wording.one_line(self.url)))))
            return shortened(f"{letter}  {known}", room), [] if one_line else [()]
        names = self._names(self.side, backend)
        first_names = {side: self._names(side, known)[0] for side, known in duel.backends.items()}
        title = f"{letter}  {short_names(first_names, room - len('A  '))[self.side]}"
        if one_line:
            whole = f"{letter}  {full[self.side]}"
            return shortened(whole if len(f"A  {names[0]}") < room else title, room), []
        engine = "".join(f"{shortened(name, width // 2)} · " for name in names[1:])
        models = short_names({side: _model(known) for side, known in duel.backends.items()}, width - cell_len(engine))
        return shortened(title, room), [((shortened(engine + models[self.side], width), "muted"),)]

    def _names(self, side: Side, backend: Backend) -> tuple[str, ...]:
        label, engine = wording.extra_label(self.labels.get(side, ""), backend), wording.engine_name(backend)
        return (label, engine) if label else (engine,)

    def _activity(self, duel: Duel, run: Run | None, t: float) -> str:
        if (loading := duel.loading.get(self.side)) and not (run and run.started.t >= loading.t):
            return f"{wording.one_line(loading.download.title)} · esc stops" if loading.download else "not ready yet"
        if run is None:
            if self.side in duel.failures:
                return "not available"
            if duel.loading or (duel.running and self.side in duel.backends):
                return "waiting its turn"
            return "ready" if self.side in duel.backends else "not connected yet"
        state: str
        if run.ended:
            stop = stopped_at(run) if run.started.purpose == "measured" else None
            state = _STOPS[stop] if run.ok else run.ended.status
        else:
            quiet_s = t - run.stream.last_t if run.stream.chunks else 0
            state = f"no text for {quiet_s:.0f} s" if quiet_s > _QUIET_S else "running"
        return f"{wording.round_name(run, duel.turn)} · {state}"

    def _caption(self, title: str, subtitle: str) -> None:
        if title != self._captions[0]:
            self.border_title = Content(title)
        if subtitle != self._captions[1]:
            # Textual's own setter would repaint the whole pane, at the start and the end of every run.
            self._border_subtitle = Content(subtitle)
            self.refresh(Region(0, self.outer_size.height - 1, self.outer_size.width, 1) - self.content_offset)
        self._captions = (title, subtitle)

    def _feed(
        self, run: Run | None, failure: Failure | None, chat: Messages = (), handover: Handover | None = None
    ) -> None:
        thought = run.transcript.thought if run else None
        shown = (thought, chat, handover)
        if run is not self._run or self._failure_shown not in (None, failure) or shown != self._shown:
            self.reply.clear()
            self._shown = shown
            self._run, self._chars_shown, self._failure_shown, self._as_markdown = run, 0, None, False
            if run and not run.started.round:
                self.reply.append("Warming up with a built-in prompt.", "muted")
            self._earlier_turns = list(_turns(chat, handover))
            for block in self._earlier_turns:
                self.reply.append(*block, new_block=True)
        if run and run.started.round:
            for block in _blocks(run, self._chars_shown, "plain"):
                self.reply.append(*block)
            self._chars_shown = run.transcript.chars
        if failure and self._failure_shown is None:
            self._failure_shown = failure
            self.reply.append(f"✗ {failure.message}", "bad")
            self.reply.append(failure.advice, "muted")
            if failure.log:
                self.reply.append(failure.log, "reasoning")

    def action_maximise(self) -> None:
        if self.is_maximized:
            self.screen.minimize()
        else:
            self.screen.maximize(self, container=False)
            self.reply.focus()

    def action_plain(self) -> None:
        self._wants_plain = not self._wants_plain
        self._paint()

    def action_copy(self) -> None:
        if self._run and self._run.transcript.chars:
            reply = with_calls(self._run.text, self._run.calls) or self._run.reasoning
            self.app.copy_to_clipboard(wording.escape_controls(reply, keep_tabs=True))
            self.notify(f"Copied side {self.side.upper()}'s reply.")


def _model(backend: Backend) -> str:
    return " · ".join(filter(None, (wording.one_line(backend.model), wording.route(backend))))


def _turns(messages: Messages, handover: Handover | None) -> Iterator[Span]:
    replies = 0
    for message in messages:
        if message.role == "assistant":
            yield message.content, "plain"
            yield with_calls("", message.tool_calls), "call"
            replies += 1
            if handover and replies == handover.replies:
                yield f"↑ {wording.handed_over(handover)}", "muted"
        elif message.role == "user":
            yield f"› {wording.one_line(message.content)}", "chart"


def _blocks(run: Run, after_chars: int, style: str) -> Iterator[Span]:
    styles = {Kind.TEXT: style, Kind.REASONING: "reasoning", Kind.CALL: "call"}
    return ((text, styles[kind]) for text, kind in run.transcript.since(after_chars))
