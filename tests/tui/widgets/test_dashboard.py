import re

import pytest
from rich.cells import cell_len
from textual.geometry import Size

from backends.analysis.devices.timeline import Timeline
from tests.support.folded import Folded
from tests.support.screens import shown, until
from tests.support.soak import LABELS, soak_events
from tui.app import DuelApp
from tui.reports.ranking import ranking
from tui.screens.replay import ReplayScreen
from tui.screens.results import ResultsScreen
from tui.widgets import graph
from tui.widgets.dashboard import Dashboard, axis_span_s
from tui.widgets.scoreboard import Scoreboard
from tui.widgets.spans import SHADED


def folded(events):
    duel = Folded()
    for event in events:
        duel.apply(event)
    return duel


def drawn(duel, width, height, t=0, ranked=True):
    dashboard = Dashboard()
    dashboard.scoreboard = Scoreboard(duel, ranking(duel)) if ranked else None
    dashboard.feed(duel, t, Size(width, height))
    return dashboard.text


def test_a_line_falls_from_the_top_of_its_scale_to_the_bottom_and_ends_in_its_name():
    rows = graph.graph_rows([graph.Line("A", "plain", [50, 50, None, 30])], [False] * 3 + [True], 14, 2)
    assert ["".join(text for text, _ in row).rstrip() for row in rows] == ["   50┐⠉⠱⡀░", "   30┘  ⠱⡀ A"]


def test_a_timeline_that_is_extended_equals_one_that_is_built_at_once():
    events = soak_events(rounds=3)
    duel = folded(events[:1])
    growing = Timeline([duel], 50, 30)
    for event in events[1:]:
        duel.apply(event)
        growing.extend([duel])
    whole = Timeline([duel], 50, 30)
    for figures in (Timeline.temperature_c, Timeline.clock_mhz, graph.throttled, lambda each: each.speed("b")):
        assert figures(growing) == figures(whole) and any(figures(whole))


@pytest.mark.parametrize(("elapsed_s", "span_s"), [(0, 10), (61, 90), (3000, 3600), (20_000, 21_600)])
def test_the_time_axis_grows_in_steps(elapsed_s, span_s):
    assert axis_span_s(elapsed_s) == span_s


def test_a_soak_shows_the_slide_and_its_cause():
    text = drawn(folded(soak_events()), 200, 15)
    assert "RTX 3090  90 °C  1,322/1,695 MHz  97%  340/350 W" in text
    assert "░░ throttled" in text and "whole GPU · THERMAL SLOWDOWN" in text
    for box in list(zip(*(row.split("││") for row in text.splitlines()[1:-1]), strict=True))[:2]:
        assert 0.45 < min(row.index("░") for row in box if "░" in row) / len(box[0]) < 0.55


def test_a_line_leaves_no_hole_in_the_shading():
    (row,) = graph.graph_rows([graph.Line("A", "a", [50] * 4)], [False, True, True, False], 14, 1)
    assert [(len(text), style) for text, style in row[2:] if text][:3] == [(1, "a"), (2, f"a{SHADED}"), (5, "a")]


def test_a_lone_side_has_graphs_in_place_of_a_scoreboard_where_only_one_fits():
    text = drawn(folded(soak_events(1)), 80, 6)
    assert "~tok/s" in text and "░░░" in text and "THERMAL SLOWDOWN" in text and "median" not in text


def test_with_no_gpu_the_cpu_has_the_box():
    text = drawn(folded(soak_events(hot=False, gpus=0)), 120, 12)
    assert re.search(r"CPU  \d+% busy  3,400 MHz", text) and "whole machine" in text and " – " not in text


def test_each_of_several_gpus_has_a_row():
    text = drawn(folded(soak_events(gpus=2)), 120, 14)
    assert "hottest and slowest" in text and re.findall(r"AB GPU (\d) RTX 3090", text) == ["0", "1"]


def test_without_a_scoreboard_the_graphs_have_the_whole_width():
    top = drawn(folded(soak_events(1)), 120, 12, ranked=False).splitlines()[0]
    assert (top.count("╭"), len(top)) == (2, 120)


@pytest.mark.parametrize("count", [1, 2, 5, 8])
@pytest.mark.parametrize("hot", [False, True])
def test_at_any_size_the_boxes_close_and_graphs_go_before_labels_or_warnings(count, hot):
    events = soak_events(count, rounds=3, hot=hot)
    for duel, t in ((folded(events), events[-1].t), (folded(events[:250]), events[250].t)):
        for width, height in [(80, 2), (80, 12), (100, 22), (118, 6), (120, 13), (200, 0), (200, 33)]:
            text = drawn(duel, width, height, t)
            assert {cell_len(row) for row in text.splitlines()} == {width}, text
            assert all(label in text for label in LABELS[:count]), text
            assert ("THERMAL SLOWDOWN" in text) == (hot and duel.over), text
            assert "~tok/s" in text if height > 20 else height > 2 or "~tok/s" not in text


async def test_a_click_on_a_side_shows_its_pane_and_one_on_a_warning_the_findings():
    app = DuelApp(ReplayScreen("soak", soak_events(5, rounds=2)))
    async with app.run_test(size=(80, 24)) as pilot:
        await pilot.press("e")
        await until(app, "ended", "THROTTLED", "Thermal throttling slowed")
        hidden = next(pane for pane in app.live.panes if pane not in app.live.grid.in_view)
        rows = shown(app).splitlines()
        await pilot.click(
            offset=(5, next(y for y, row in enumerate(rows) if row.startswith(f"│ {hidden.side.upper()} ")))
        )
        await until(app, f"•{hidden.side.upper()} ", condition=lambda: hidden.has_focus_within)
        await pilot.click("#summary", offset=(3, 1))
        await until(app, "thermal_throttle", condition=lambda: isinstance(app.screen, ResultsScreen))
        await pilot.press("2")
        await until(app, "GPU °C", "GPU MHz", "░░░", "TTT")
