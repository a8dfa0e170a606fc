"""A gap's cell, and the tables that hold one, on a terminal of 80 columns."""

import io

import pytest
from rich.console import Console

from backends.analysis.speed.judging import Verdict
from tui.reports.gaps import change_cell, percent, sureness
from tui.reports.tables import table_of_columns
from tui.reports.terminal_table import drawn_table


def drawn(table, width=80):
    console = Console(file=io.StringIO(), width=width)
    console.print(drawn_table(table))
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("ratios", "cell", "interval"),
    [
        ((2.26, 2.25, 2.27), "2.3× (2.2–2.3)", "2.2 to 2.3 times"),
        ((2.26, 2.11, 2.42), "2.3× (2.11–2.42)", "2.11 to 2.42 times"),
        ((96.6, 84.32, 110.71), "96.6× (84.3–110.7)", "84.3 to 110.7 times"),
    ],
)
def test_a_factor_lies_inside_its_interval_as_printed(ratios, cell, interval):
    judged = Verdict("b", *ratios)
    assert change_cell(judged) == cell
    assert sureness(judged).endswith(interval)


def test_nothing_short_of_everything_shows_as_a_hundred_per_cent():
    assert change_cell(Verdict("a", 0.002, 0.00001, 0.02)) == "−99.8% (−99.9 to −98)"
    assert percent(0.9997) == "99.9%"


def test_remarks_with_no_room_beside_the_figures_stand_whole_below_them():
    figures = [(title, ["261.9 (30%)"]) for title in ("tokens", "decode", "ceiling", "memory")]
    remarks = [("decode lead (95%)", ["A +66% (+50 to +80)"]), ("problem", ["TRUNCATED, cache missed"])]
    table = table_of_columns([("depth", ["1,024"]), ("side", ["B"])], figures, remarks, "The caption.")
    narrow, wide = drawn(table), drawn(table, 140)
    assert "A +66% (+50 to +80)  TRUNCATED, cache missed" in narrow
    assert (narrow.count("1,024"), narrow.count("The caption."), wide.count("1,024")) == (2, 1, 1)


def test_an_interval_moves_to_a_line_of_its_own_and_is_not_split():
    names = [("", ["confirmation"]), ("A", ["v2/llama-server"]), ("B", ["v3/llama-server"]), ("rounds", ["5"])]
    bisect = drawn(table_of_columns([*names, ("B is", ["good"]), ("B vs A (95%)", ["−67% (−68 to −66)"])], []))
    assert "(−68 to −66)" in bisect and "v3/llama-server" in bisect
    assert "(−99.3 to −99)" in drawn(table_of_columns(names[:1], [("vs A (95%)", ["−99.1% (−99.3 to −99)"])]))
