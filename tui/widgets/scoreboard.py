"""Every side's leading figure as a bar, and its gap to A with the interval, for one to eight sides."""

from collections.abc import Collection, Mapping, Sequence
from math import ceil, log

from rich.cells import cell_len

from backends.analysis.devices.timeline import Series
from backends.analysis.duel import Duel
from backends.analysis.setups.short_names import short_names
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import DECODE
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.pairing import counts
from backends.analysis.speed.verdicts import lead_figure
from backends.model.requests import Side
from tui import wording
from tui.colours import side_style
from tui.reports.figure_words import cell_text, column_title
from tui.reports.gaps import change_cell
from tui.reports.ranking import RANKED_FROM, Standing, second_figure
from tui.widgets.graph import trend
from tui.widgets.spans import Row, padded, shortened, width_of

_LETTER, _SPEED, _GAP, _OUTCOME, _LONGEST_LABEL = 3, 8, 18, 10, 28
_LEAST_BAR, _LEAST_PLOT, _WIDEST_PLOT, _TREND = 6, 9, 41, 12
_NARROWEST_REACH = 1.1
_MOST_ROUNDS, _ROUND = 12, 12


class Scoreboard:
    """Worked out when a run ends, and drawn in whichever of three shapes there is room for."""

    def __init__(self, duel: Duel, standings: Sequence[Standing]) -> None:
        self._standings = standings if len(standings) >= RANKED_FROM else sorted(standings, key=lambda each: each.side)
        self._figure = lead_figure(duel)
        self._name = min(_LONGEST_LABEL, max(cell_len(each.label) for each in standings)) + _LETTER
        bounds = (bound for each in standings if (fair := _fair(each)) for bound in (fair.low, fair.ratio, fair.high))
        self._reach = max([log(_NARROWEST_REACH), *(abs(log(bound)) for bound in bounds if bound)])
        alone = [] if duel.candidates else [run for run in duel.measured() if counts(run)]
        self._rounds = [
            (f"round {run.started.round}", self._figure.of(run)) for run in alone[:1] + alone[1:][-_MOST_ROUNDS:]
        ]
        self._largest = max(
            value or 0 for value in (*(each.value for each in standings), *(value for _, value in self._rounds))
        )
        rounds = min(filter(None, (each.summary.counted for each in standings)), default=0) // duel.at_once
        self.title: list[Row] = [
            ((_title(self._figure), "strong"), (f"  {wording.plural(rounds, 'round')}" if rounds else "", "muted")),
            (("vs A (95%)" if duel.candidates else "", "muted"),),
        ]
        self._short_labels: dict[int, dict[Side, str]] = {}
        """By the width of their column."""
        self.in_view: Collection[Side] = ()
        """Marked, where only some sides' panes are in view."""

    def __len__(self) -> int:
        return len(self._standings)

    def tall(self, width: int, height: int) -> list[tuple[Side | None, Row]]:
        """The gap has a row of its own. Spare rows go to TTFT, or to a lone side's first and latest rounds."""
        name = min(max(self._name, _ROUND if len(self) == 1 else 0), width - _SPEED - _LEAST_BAR - 2)
        rows: list[tuple[Side | None, Row]] = []
        for each in self._standings:
            rows.append((each.side, self._speed(each, name, width - 1)))
            if len(self) > 1 or each.flags:
                rows.append((each.side, ((" " * _LETTER, "plain"), *self._judged(each, width - _LETTER - 1))))
        spare = height - len(rows) - 1
        if len(self) == 1 and spare > 1:
            rows.append((None, ()))
            for label, value in self._rounds[:1] + self._rounds[1:][1 - spare :]:
                start = padded(((f"{'':<{_LETTER}}{label}", "muted"),), name)
                rows.append(
                    (None, _bar_row(start, value, self._largest, cell_text(self._figure, value), "a", width - 1))
                )
        elif spare > len(self):
            second = second_figure(self._figure)
            values = [each.summary.value(second) for each in self._standings]
            hint = "" if second.higher_is_better else "  shorter is better"
            rows += [(None, ()), (None, ((f" {column_title(second)}", "strong"), (hint, "muted")))]
            for each, value in zip(self._standings, values, strict=True):
                most, text = max(other or 0 for other in values), cell_text(second, value)
                rows.append((each.side, _bar_row(self._label(each, name), value, most, text, each.side, width - 1)))
        return rows

    def wide(self, width: int, trends: Mapping[Side, Series]) -> list[tuple[Side | None, Row]]:
        """A row for each side. Where the graphs have gone, a small one of its speed stands in for them."""
        judged = _GAP + _OUTCOME + 1 if len(self) > 1 else 2 * _OUTCOME
        name = min(self._name, width - judged - _SPEED - _LEAST_BAR - 3)
        spare = width - name - judged - _SPEED - _LEAST_BAR - 3
        columns = max(min(_TREND, spare - 2), spare // 2) if trends and spare > _LEAST_BAR + 2 else 0
        judged += max(0, (spare - columns - _TREND) // 2) * (len(self) > 1)
        rows: list[tuple[Side | None, Row]] = []
        for each in self._standings:
            history = f"  {trend(trends.get(each.side, []), columns)}" if columns else ""
            speed = self._speed(each, name, width - judged - len(history) - 3)
            rows.append((each.side, (*speed, (f"{history}  ", side_style(each.side)), *self._judged(each, judged))))
        return rows

    def columns(self, width: int) -> list[list[tuple[Side | None, Row]]]:
        """Two columns, for many sides on a small screen: the outcome stands in for the bar and the gap."""
        name = min(self._name, width // 2 - _SPEED - _OUTCOME - 2)
        cells: list[tuple[Side | None, Row]] = []
        for each in self._standings:
            start = (*self._label(each, name), (f"{each.cell:>{_SPEED}}", "strong"), (" ", "plain"))
            cells.append((each.side, padded((*start, *_outcome(each, _OUTCOME)), width // 2)))
        return [cells[: ceil(len(cells) / 2)], cells[ceil(len(cells) / 2) :]]

    def _label(self, standing: Standing, width: int) -> Row:
        if width not in self._short_labels:
            self._short_labels[width] = short_names(
                {each.side: each.label for each in self._standings}, width - _LETTER
            )
        label = shortened(self._short_labels[width][standing.side], width - _LETTER)
        mark = "•" if standing.side in self.in_view else " "
        return padded(((f"{mark}{standing.side.upper()} {label}", side_style(standing.side)),), width)

    def _speed(self, standing: Standing, name: int, width: int) -> Row:
        figure = standing.cell if standing.value or standing.summary.runs else ""
        return _bar_row(self._label(standing, name), standing.value, self._largest, figure, standing.side, width)

    def _judged(self, standing: Standing, width: int) -> Row:
        """Where only one fits, a flag matters more than the gap that it spoils."""
        if len(self) == 1 and not standing.flags:
            return ()
        if standing.flags or not (fair := _fair(standing)):
            return _outcome(standing, width, reasons=True)
        gap: Row = ((f"{change_cell(fair):<{_GAP - 1}} ", "plain"),)
        room = min(_WIDEST_PLOT, width - width_of(gap) - _OUTCOME - 1)
        plot = self._interval(fair, standing.side, room - 1 + room % 2) if fair.low and room >= _LEAST_PLOT else ()
        return (*gap, *plot, *_outcome(standing, width - width_of(gap + plot)))

    def _interval(self, judged: Verdict, side: Side, width: int) -> Row:
        """The interval against a line at A's figure, on a scale that all sides share."""
        middle, ratio = width // 2, judged.ratio or 1
        low, at, high = (
            middle + round(log(value or ratio) / self._reach * middle) for value in (judged.low, ratio, judged.high)
        )
        track = "·" * middle + "│" + "·" * middle
        span = "".join("●" if place == at else "┿" if place == middle else "━" for place in range(low, high + 1))
        return ((track[:low], "faint"), (span, side_style(side)), (f"{track[high + 1 :]} ", "faint"))


def _title(figure: JudgedFigure) -> str:
    return "median tok/s" if figure is DECODE else column_title(figure)


def _fair(standing: Standing) -> Verdict | None:
    judged = standing.verdict
    return judged if judged and judged.ratio and not judged.unfair else None


def _outcome(standing: Standing, width: int, reasons: bool = False) -> Row:
    if standing.flags:
        return ((shortened(" ".join(standing.flags), width), "alarm"),)
    sign, judged = "▲ " * standing.warned, standing.verdict
    text, style = standing.outcome, "strong"
    if not judged:
        text, style = "baseline" if standing.value else "", "muted"
    elif judged.outcome == "undecided" and text:
        text, style = text if reasons and len(sign + text) <= width else "undecided", "muted"
    sign = sign.rstrip() if len(sign + text) > width else sign
    return ((sign, "warning"), (shortened(text, width - len(sign)), style))


def _bar_row(start: Row, value: float | None, most: float, figure: str, side: Side, width: int) -> Row:
    figure = f" {figure:>{_SPEED}}" if len(figure) <= _SPEED else f" {figure}"
    room = max(1, width - width_of(start) - len(figure) - 1)
    filled = max(1, round(value / most * room)) if value else 0
    bar = (("■" * filled, side_style(side)), ("·" * (room - filled), "faint"))
    return (*start, (" ", "plain"), *bar, (figure, "strong"))
