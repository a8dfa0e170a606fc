"""A watch's requests, one to a row. Only the rows in view are worked out, and a settled one only once."""

from rich.cells import set_cell_size
from textual import events
from textual.message import Message

from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.commands.watch.requests import Listed, Requests, in_order, place_of
from backends.model.observations import Embedding
from tui import wording
from tui.commands.watch import report as words
from tui.widgets.boxes import boxed
from tui.widgets.rows import Rows
from tui.widgets.spans import Row, padded, shortened, width_of

_CHROME = 3
"""The borders and the titles."""
_LEAST_FLAGS, _LEAST_MODEL, _WIDEST_MODEL = 18, 6, 32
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
        self._runs: list[Listed] = []
        self._total = 0
        self._picked: Listed | None = None
        """None follows the newest."""
        self._first = (0, 0)
        """The place of the request at the top."""
        self._in_view: list[Listed] = []
        self._settled: dict[object, tuple[words.Figures, Row]] = {}
        self._t, self._has_text = 0.0, True
        self._empty_columns: tuple[str, ...] = ()
        """Their room goes to the flags."""

    @property
    def current(self) -> Listed | None:
        return self._picked or next(reversed(self._runs), None)

    @property
    def page(self) -> int:
        return max(1, self.size.height - _CHROME)

    def feed(self, duel: Duel, t: float) -> None:
        if isinstance(duel, Requests) and duel.arrived:
            self._runs, self._t = in_order([*filter(None, [self._picked]), *duel.listed()]), t
            self._has_text = bool(duel.runs) and not duel.textless
            self._empty_columns, self._total = words.empty_columns(duel.watch), duel.arrived
        else:
            self._runs, self._picked, self._settled = [], None, {}
        self._draw()

    def move(self, rows: int) -> None:
        """A move past the end follows the newest again."""
        if run := self.current:
            place = self._index(place_of(run)) + rows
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

    def _index(self, place: tuple[int, int]) -> int:
        return sum(place_of(run) < place for run in self._runs)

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
        place = self._index(place_of(current))
        top = max(0, min(max(self._index(self._first), place - self.page + 1), place, len(self._runs) - self.page))
        self._in_view, self._first = self._runs[top : top + self.page], place_of(self._runs[top])
        cells = [self._settled.get(_stage(run)) or _cells(run, self._t) for run in self._in_view]
        self._settled = {
            _stage(run): own
            for run, own in zip(self._in_view, cells, strict=True)
            if isinstance(run, Embedding) or run.flags is not None
        }
        columns = _Columns(width - 2, cells, self._empty_columns)
        rows = [columns.row(" ", words.TITLES, (("flags", "muted"),), "last message" * self._has_text, "muted")]
        for run, (own, flags) in zip(self._in_view, cells, strict=True):
            said = ""
            if self._has_text and isinstance(run, Run) and run.messages:
                said = wording.one_line(run.messages[-1].content, width)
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
    def __init__(self, width: int, cells: list[tuple[words.Figures, Row]], left_out: tuple[str, ...]) -> None:
        self._width, self._gap = width, "  " if width >= _ROOMY_FROM else " "
        model = max(len(own.model) for own, _ in cells)
        self._flags = max(_FLAGS_BESIDE_TEXT, *(width_of(flags) + 2 * len(flags) for _, flags in cells))
        self._digits = max(2, *(len(own.number) for own, _ in cells))
        self._figures = {
            name: max(least, *(len(getattr(own, name)) for own, _ in cells))
            for name, least in _LEAST_WIDTHS.items()
            if name not in left_out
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
        row += _fitted(flags, self._width - width_of(row))
        if (room := self._width - text_from - 1) >= _LEAST_TEXT:
            row = (*padded(row, text_from), (shortened(said, room), "muted"))
        return padded(row, self._width)


def _fitted(flags: Row, width: int) -> Row:
    """The flags that fit whole, and a count of the rest. Only the first is ever cut."""
    if not flags:
        return ()
    for count in range(len(flags), 0, -1):
        row = tuple((f"  {text}", style) for text, style in flags[:count])
        if left_out := flags[count:]:
            row += ((f" +{len(left_out)}", left_out[0][1]),)
        if width_of(row) <= width:
            return row
    text, style = flags[0]
    return ((shortened(f"  {text}", max(0, width)), style),)


def _stage(run: Listed) -> object:
    """A key that changes whenever a settled request's cells do."""
    return place_of(run), run.flags if isinstance(run, Run) else None


def _cells(run: Listed, t: float) -> tuple[words.Figures, Row]:
    own = words.figures(run)
    if isinstance(run, Run) and not run.ended:
        waited = f"{max(0, t - (run.sent_t or run.started.t)):.0f} s…"
        doing = f"{wording.plural(run.stream.tokens_so_far, 'token')}…" if run.stream.chunks else f"waiting {waited}"
        return own, ((doing, "chart"),)
    if isinstance(run, Run) and run.flags is None:
        return own, (("counting…", "muted"),)
    flags = ((flag, "bad" if isinstance(run, Embedding) or flag.isupper() else "warning") for flag in words.flags(run))
    return own, (*flags, *((note, "muted") for note in words.notes(run)))
