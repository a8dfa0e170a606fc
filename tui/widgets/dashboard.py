"""The graphs, the devices and the scoreboard under the panes, as one widget that is fed a duel and a time."""

from itertools import count, zip_longest
from math import ceil

from textual.events import Click
from textual.geometry import Size
from textual.message import Message

from backends.analysis.ceiling.limit import latest_ceiling_tps
from backends.analysis.devices.timeline import Timeline, start_of
from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.model.requests import Side
from tui.widgets import graph
from tui.widgets.boxes import TITLE_MARGIN, boxed
from tui.widgets.device_strip import SEPARATOR, Device, device_rows, devices_in_use
from tui.widgets.rows import Rows
from tui.widgets.scoreboard import Scoreboard
from tui.widgets.spans import Row, merged, width_of

_ABREAST_FROM = 118
"""The width from which the scoreboard stands beside the graphs."""
_LEAST_GRAPH, _TALLEST_GRAPH = 6, 15
_MOST_LONE_ROWS = 5
"""In one column, whatever the room."""
_WIDEST_BOARD, _GPU_TITLE = 68, 44
_TREND_BINS = 120
_IDLE_READINGS, _IDLE_STEP_S = 60, 2
_SPANS_S = (10, 15, 20, 30, 45, 60, 90, 120, 180, 240, 300, 420, 600, 900, 1200, 1800, 2700)


def axis_span_s(elapsed_s: float) -> float:
    """The axis grows in steps. In between, the picture changes only at its right end."""
    hours = (3600 * ceil(1.5**power) for power in count())
    return next(span_s for spans in (_SPANS_S, hours) for span_s in spans if span_s >= elapsed_s)


class Dashboard(Rows):
    class SideClicked(Message):
        def __init__(self, side: Side) -> None:
            super().__init__()
            self.side = side

    def __init__(self) -> None:
        super().__init__("dashboard")
        self.scoreboard: Scoreboard | None = None
        """Without one, the graphs have the whole width."""
        self._parts = [Duel()]
        self._timeline = Timeline(self._parts, 1)
        self._timeline_key: object = None
        self._plots_key: object = None
        self._plots: tuple[list[Row], list[Row], bool] = ([], [], False)
        self._targets: list[tuple[range, int, Side]] = []
        """The columns and the row of each side's place in the scoreboard."""

    def feed(self, experiment: Experiment, t: float, room: Size) -> None:
        """The room is what it may take. Graphs go first where that is short, but the scoreboard and devices stay."""
        duel, self._parts = experiment.duel, experiment.parts
        devices, board, self._targets = devices_in_use(duel), self.scoreboard, []
        # One device has its figures in a border. More, or one that is read through an exporter, get a row each.
        lone = devices[0] if len(devices) == 1 and not devices[0].exporter else None
        strip = device_rows(duel, room.width - 2) if duel.readings and not lone else []
        width, height = room.width, room.height - len(strip)
        tall = min(_TALLEST_GRAPH, height, _LEAST_GRAPH + height // 3)
        sides = len(board) if board else 0
        if board and width >= _ABREAST_FROM and height >= (abreast := max(tall, _LEAST_GRAPH, 2 * sides + 2)):
            left = width - min(_WIDEST_BOARD, width * 36 // 100)
            right = self._board(board, [board.tall(width - left - 2, abreast - 2)], left, 0, width - left, abreast)
            graphs = self._graphs(duel, t, devices, lone, left, abreast)
            rows = [first + second for first, second in zip(graphs, right, strict=True)]
        elif (above := min(tall, height - (sides + 2 if board else 0))) >= _LEAST_GRAPH:
            rows = self._graphs(duel, t, devices, lone, width, above)
            rows += self._board(board, [board.wide(width - 2, {})], 0, above, width, sides + 2) if board else ()
        elif sides == 1 and tall >= _LEAST_GRAPH:
            # The verdict's line says all that a lone side's one row would.
            rows = self._graphs(duel, t, devices, lone, width, tall)
        elif board:
            if sides <= max(_MOST_LONE_ROWS, height - 2):
                timeline = self._timeline_at(duel, t, _TREND_BINS) if duel.started else None
                columns = [
                    board.wide(width - 2, {side: timeline.speed(side) if timeline else [] for side in duel.sides})
                ]
            else:
                columns = board.columns(width - 2)
            footer = lone.line(width - TITLE_MARGIN) if lone else ()
            rows = self._board(board, columns, 0, 0, width, len(columns[0]) + 2, footer)
        else:
            rows, strip = [], device_rows(duel, width - 2) if duel.readings else []
        self.fit([*rows, *(((" ", "plain"), *row) for row in strip)])

    def on_click(self, click: Click) -> None:
        for columns, y, side in self._targets:
            if click.y == y and click.x in columns:
                self.post_message(self.SideClicked(side))

    def _board(
        self,
        board: Scoreboard,
        columns: list[list[tuple[Side | None, Row]]],
        x: int,
        y: int,
        width: int,
        height: int,
        footer: Row = (),
    ) -> list[Row]:
        each = width // len(columns)
        for place, column in enumerate(columns):
            across = range(x + place * each, x + (place + 1) * each)
            self._targets += ((across, down, side) for down, (side, _) in enumerate(column, y + 1) if side)
        rows = [merged(sum((cell[1] for cell in cells if cell), ())) for cells in zip_longest(*columns)]
        return boxed(rows, width, height, board.title, [footer])

    def _timeline_at(self, duel: Duel, t: float, bins: int) -> Timeline:
        """It is built anew only when its axis changes. Before any duel, it holds the latest readings."""
        if not duel.started:
            if (key := (bins, t // _IDLE_STEP_S, bool(duel.readings))) != self._timeline_key:
                recent = Duel()
                recent.timeline = list(duel.readings)[-_IDLE_READINGS:]
                self._timeline_key, self._timeline = key, Timeline([recent], bins, _IDLE_READINGS / 2)
            return self._timeline
        parts = self._parts
        span_s = None if duel.over else axis_span_s(t - start_of(parts))
        # A replay that starts again has the same events in a new list.
        if (axis := (bins, span_s, parts[0].started, id(parts[0].runs))) != self._timeline_key:
            self._timeline_key, self._timeline = axis, Timeline(parts, bins, span_s)
        self._timeline.extend(parts)
        return self._timeline

    def _graphs(
        self, duel: Duel, t: float, devices: list[Device], lone: Device | None, width: int, height: int
    ) -> list[Row]:
        sensed = not duel.readings or any(device.figures for device in devices) or bool(lone)
        right = max(width // 2, min(width * 3 // 5, _GPU_TITLE if lone and lone.place else 0)) if sensed else 0
        left = width - right
        timeline = self._timeline_at(duel, t, 2 * graph.plot_columns(max(left, right) - 2))
        # The parts of a longer command may each have another model.
        ceilings = _ceilings(duel) if len(self._parts) == 1 else []
        key = (self._timeline_key, left, right, height, ceilings, timeline.between(t, t) if duel.started else None)
        if key != self._plots_key:
            self._plots_key, self._plots = key, _plots(duel, timeline, ceilings, left - 2, right - 2, height - 2)
        speed, heat, shaded = self._plots
        span: Row = ((graph.clock_time(timeline.span_s) if duel.started else "", "muted"),)
        origin: Row = (("0:00" if duel.started else "", "muted"),)
        key_row: Row = ((graph.SHADE * 2, "shade"), (" throttled", "lost")) if shaded else ()
        rows = boxed(speed, left, height, [(("~tok/s", "strong"),), key_row], [origin, span])
        if not right:
            return rows
        if lone:
            title = lone.title(right - TITLE_MARGIN)
            state = lone.states(right - TITLE_MARGIN - len(lone.whole + SEPARATOR))
            whole = lone.whole + SEPARATOR if state else lone.whole
            status: Row = ((whole, "muted"), *state)
            # The box beside this one has the same time axis.
            footer = [status, lone.other_temperatures(right - TITLE_MARGIN - width_of(status) - 3) or span]
        else:
            title = ((timeline.device, "strong"),) if devices else ()
            if len(devices) > 1:
                title += (("  hottest and slowest", "muted"),)
            footer = [origin, span]
        return [first + second for first, second in zip(rows, boxed(heat, right, height, [title], footer), strict=True)]


def _ceilings(duel: Duel) -> list[graph.Ceiling]:
    return [graph.Ceiling(side, tps) for side in duel.sides if (tps := latest_ceiling_tps(duel, side))]


def _plots(
    duel: Duel, timeline: Timeline, ceilings: list[graph.Ceiling], left: int, right: int, height: int
) -> tuple[list[Row], list[Row], bool]:
    shaded, speeds = graph.throttled(timeline), graph.speed_lines(timeline, duel.sides)
    sensed = graph.device_lines(timeline) if right > 0 else []
    waiting = "no speed was measured" if duel.over else "waiting for tokens" if duel.started else "speed over time"
    waiting = "a quality check is not timed" if duel.untimed else waiting
    return (
        graph.graph_rows(speeds, shaded, left, height, ceilings) if speeds else _centred(waiting, left, height),
        graph.stacked_rows(sensed, shaded, right, height) if sensed else _centred("no readings", right, height),
        any(shaded),
    )


def _centred(text: str, width: int, height: int) -> list[Row]:
    return [*[()] * ((height - 1) // 2), ((text.center(width), "muted"),)]
