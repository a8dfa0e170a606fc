"""A watch's requests, one to a row. Only the rows in view are worked out, and a settled one only once."""

from rich.cells import set_cell_size
from textual import events
from textual.message import Message

from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.commands.watch.requests import watch_of
from tui import wording
from tui.commands.watch import report as words
from tui.widgets.boxes import boxed
from tui.widgets.rows import Rows
from tui.widgets.spans import Row, padded, shortened, width_of

_CHROME = 3
"""The borders and the titles."""
_LEAST_FLAGS, _LEAST_MODEL, _WIDEST_MODEL = 18, 6, 32
_LEAST_FLAG = 6
"""Fewer of its letters would say nothing."""
_ROOMY_FROM = 110
_FLAGS_BESIDE_TEXT, _LEAST_TEXT = 18, 20
_WHEEL_ROWS = 3
_TIME_WIDTH = 8
_LEAST_WIDTHS = {"sent": 5, "read": 5, "cached": 6, "ctx": 4, "ttft": 8, "tps": 6}


class RequestList(Rows):
    DEFAULT_CSS = "RequestList { height: 1fr; }"

    class Chosen(Message):
        pass

    def __init__(self) -> None:
        super().__init__("requests")
        self.empty: list[Row] = []
        """What it says until there is a request."""
        self._runs: list[Run] = []
        self._total = 0
        self._picked: Run | None = None
        """None follows the newest."""
        self._first = 0
        """The number of the request at the top."""
        self._in_view: list[Run] = []
        self._settled: dict[object, tuple[words.Figures, Row]] = {}
        self._t, self._has_text = 0.0, True
        self._has_cached = False
        """Whether the server counts cached tokens. If not, the column's room goes to the flags."""

    @property
    def current(self) -> Run | None:
        return self._picked or next(reversed(self._runs), None)

    @property
    def page(self) -> int:
        return max(1, self.size.height - _CHROME)

    def feed(self, duel: Duel, t: float) -> None:
        if not duel.runs:
            self._picked, self._settled = None, {}
        # The first request with each flag stays within reach, however old.
        watch = watch_of(duel)
        kept = [hits.first for hits in watch.hits.values()] if watch else []
        runs = {_number(run): run for run in (*kept, *filter(None, [self._picked]), *duel.runs)}
        self._runs, self._t = [runs[number] for number in sorted(runs)], t
        self._has_text = not duel.textless
        self._has_cached = bool(watch and watch.with_cached_count)
        self._total = duel.runs_started
        self._draw()

    def move(self, rows: int) -> None:
        """A move past the end follows the newest again."""
        if run := self.current:
            place = self._place(_number(run)) + rows
            self._picked = self._runs[max(0, place)] if place < len(self._runs) else None
            self._draw()

    def on_resize(self) -> None:
        self._draw()

    def on_click(self, click: events.Click) -> None:
        if 0 <= (place := click.y - 2) < len(self._in_view):
            self._picked = self._in_view[place]
            self._draw()
            self.post_message(self.Chosen())

    def on_mouse_scroll_up(self) -> None:
        self.move(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.move(_WHEEL_ROWS)

    def _place(self, number: int) -> int:
        return sum(_number(run) < number for run in self._runs)

    def _draw(self) -> None:
        width, height = self.size
        if not (width and height):
            return
        title: Row = (("requests", "strong"),)
        if not (current := self.current):
            indent = ((" " * max(1, (width - 2 - max(map(width_of, self.empty), default=0)) // 2), "plain"),)
            rows = [*[()] * max(0, (height - 2 - len(self.empty)) // 2), *(indent + row for row in self.empty)]
            self._in_view = []
            self.show(boxed(rows, width, height, [title]))
            return
        place = self._place(_number(current))
        top = max(0, min(max(self._place(self._first), place - self.page + 1), place, len(self._runs) - self.page))
        self._in_view, self._first = self._runs[top : top + self.page], _number(self._runs[top])
        cells = [self._settled.get((_number(run), run.flags)) or _cells(run, self._t) for run in self._in_view]
        self._settled = {
            (_number(run), run.flags): own
            for run, own in zip(self._in_view, cells, strict=True)
            if run.flags is not None
        }
        columns = _Columns(width - 2, len(str(self._total)), cells, self._has_cached)
        rows = [columns.row(" ", words.TITLES, (("flags", "muted"),), "last message" * self._has_text, "muted")]
        for run, (own, flags) in zip(self._in_view, cells, strict=True):
            said = wording.one_line(run.messages[-1].content, width) if self._has_text and run.messages else ""
            mark, style = ("›", "strong") if run is current else (" ", "plain")
            row = columns.row(mark, own, flags, said, style)
            rows.append(((("".join(text for text, _ in row)), "picked"),) if run is self._picked else row)
        newer = len(self._runs) - top - len(self._in_view)
        state = f"↓ {newer:,} newer" if newer else ""
        if self._picked is None:
            state = "following the newest"
        kept = f"{len(self._runs):,} of {self._total:,} kept" if len(self._runs) < self._total else ""
        self.show(boxed(rows, width, height, [title], [((kept, "muted"),), ((state, "muted"),)]))


class _Columns:
    def __init__(self, width: int, digits: int, cells: list[tuple[words.Figures, Row]], has_cached: bool) -> None:
        self._width, self._gap = width, "  " if width >= _ROOMY_FROM else " "
        model = max(len(own.model) for own, _ in cells)
        self._flags = max(_FLAGS_BESIDE_TEXT, *(width_of(flags) + 2 * len(flags) for _, flags in cells))
        self._digits = max(2, digits)
        self._figures = {
            name: max(least, *(len(getattr(own, name)) for own, _ in cells))
            for name, least in _LEAST_WIDTHS.items()
            if has_cached or name != "cached"
        }
        fixed = [self._digits, _TIME_WIDTH, *self._figures.values()]
        room = width - 2 - sum(fixed) - (len(fixed) + 1) * len(self._gap) - _LEAST_FLAGS
        self._model = max(_LEAST_MODEL, min(model, room, _WIDEST_MODEL))

    def row(self, mark: str, own: words.Figures, flags: Row, said: str, style: str) -> Row:
        number, time = own.number.rjust(self._digits), own.time.rjust(_TIME_WIDTH)
        model = set_cell_size(shortened(own.model, self._model), self._model)
        figures = (getattr(own, name).rjust(width) for name, width in self._figures.items())
        row: Row = (
            (mark, "key"),
            (f"{number}{self._gap}{time}{self._gap}", "muted"),
            (self._gap.join((model, *figures)), style),
        )
        text_from = width_of(row) + self._flags + 2
        for text, own_style in flags:
            if (room := self._width - width_of(row) - 2) >= min(len(text), _LEAST_FLAG):
                row += (("  ", "plain"), (shortened(text, room), own_style))
        if (room := self._width - text_from - 1) >= _LEAST_TEXT:
            row = (*padded(row, text_from), (shortened(said, room), "muted"))
        return padded(row, self._width)


def _number(run: Run) -> int:
    return run.started.round


def _cells(run: Run, t: float) -> tuple[words.Figures, Row]:
    own = words.figures(run)
    if not run.ended:
        waited = f"{max(0, t - (run.sent_t or run.started.t)):.0f} s…"
        doing = f"{wording.plural(run.stream.tokens_so_far, 'token')}…" if run.stream.chunks else f"waiting {waited}"
        return own, ((doing, "chart"),)
    if run.flags is None:
        return own, (("counting…", "muted"),)
    flags = ((flag, "bad" if flag.isupper() else "warning") for flag in words.flags(run))
    return own, (*flags, *((note, "muted") for note in words.notes(run)))
