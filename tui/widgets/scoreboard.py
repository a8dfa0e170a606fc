"""Every side's speed, ratio to A and flags, fastest first. It is there from three sides on."""

from collections.abc import Collection, Sequence
from math import ceil

from rich.cells import cell_len

from backends.model.requests import Side
from tui.reports.ranking import Standing
from tui.widgets.spans import Row, padded, shortened, width_of
from tui.wording import squeezed

_GAP, _SPEED, _RATIO, _LONGEST_LABEL = 2, 7, 17, 24
_ONE_COLUMN_FROM = 22
"""The screen's height, less the board's, that leaves the panes room enough."""
_MOST_ROWS = 4


def scoreboard_rows(standings: Sequence[Standing], in_view: Collection[Side], width: int, height: int) -> list[Row]:
    count = len(standings)
    columns = 1 if count < _MOST_ROWS or height - count >= _ONE_COLUMN_FROM else 2
    room = (width - _GAP * (columns - 1)) // columns
    longest = min(_LONGEST_LABEL, max(len("side"), *(cell_len(each.label) for each in standings)))
    name = 3 + max(4, min(longest, room - _SPEED - _RATIO - 5))
    header: Row = ((f"{'   side':<{name}}{'tok/s':>{_SPEED}} vs A (95%)", "muted"),)
    cells = [_standing(each, len(in_view) < count and each.side in in_view, name, room) for each in standings]
    tall = ceil(count / columns)
    lines = [[header] * columns, *(cells[line::tall] for line in range(tall))]
    return [(*(span for cell in line[:-1] for span in padded(cell, room + _GAP)), *line[-1]) for line in lines]


def _standing(standing: Standing, marked: bool, name: int, width: int) -> Row:
    side, label = standing.side.upper(), shortened(squeezed(standing.label, name - 3), name - 3)
    start = (
        *padded((("•" if marked else " ", "chart"), (f"{side} ", "strong"), (label, "plain")), name),
        (f"{standing.speed:>{_SPEED}} ", "strong"),
    )
    room, flags = width - width_of(start), " ".join(standing.flags)
    sign = "▲" if standing.warned and not flags else ""
    # Where only one fits, a flag matters more than the ratio that it spoils.
    if flags and _RATIO + len(flags) > room:
        return (*start, (shortened(flags, room), "alarm"))
    ratio = shortened(standing.ratio if standing.tps else "", room - len(sign) - 1).ljust(_RATIO)[: room - len(sign)]
    row = (*start, (ratio, "plain"), (flags, "alarm"), (sign, "warning"))
    outcome = "" if flags else f"{' ' * bool(sign)}{standing.outcome}"
    return (*row, (shortened(outcome, width - width_of(row)), "muted")) if width - width_of(row) > 9 else row
