import pytest
from rich.cells import cell_len

from backends.model import events
from tests.support.shapes import decoded, gpu, held, llama_8b
from tui.widgets import graph
from tui.widgets.gauges import ceiling_row


def on_gpu(tps, **keys):
    return decoded(llama_8b(), tps, held(6), [gpu()], **keys)


def words(row):
    return " ".join("".join(text for text, _ in row).replace("━", "").replace("─", "").split())


@pytest.mark.parametrize(
    ("duel", "shown"),
    [
        (on_gpu(121), "ceiling 60% of 201.6 tok/s · RTX 3090 memory"),
        (on_gpu(300), "ceiling – estimate wrong: it passed 201.6 tok/s"),
        (on_gpu(300, usage={"draft_tokens": 4}), "ceiling – drafted tokens"),
    ],
)
def test_the_gauge_fits_any_width(duel, shown):
    assert words(ceiling_row(duel, "a", 76)) == shown
    for width in range(20, 80):
        assert cell_len("".join(text for text, _ in ceiling_row(duel, "a", width))) <= width


def test_a_side_with_no_ceiling_has_no_gauge():
    assert ceiling_row(decoded(None, 50), "a", 76) is None


def test_a_reply_that_begins_in_a_burst_does_not_blame_the_estimate():
    duel = on_gpu(121)
    duel.apply(events.RunStarted(5000, 2, "a", 2, "measured", 1))
    duel.apply(events.RequestSent(5000, 2))
    for t in (5001, 5001.003, 5001.006):
        duel.apply(events.TextArrived(t, 2, "word "))
    assert words(ceiling_row(duel, "a", 36)) == "ceiling – of 202.7 tok/s"


@pytest.mark.parametrize(("value", "height", "drawn"), [(180, 6, True), (260, 6, False), (180, 3, False)])
def test_the_graph_has_the_ceiling_where_it_fits(value, height, drawn):
    lines = [graph.Line("A", "plain", [118, 120, 121]), graph.Line("B", "plain", [90, 91, 90])]
    rows = graph.graph_rows(lines, [False] * 3, 50, height, [graph.Ceiling("a", value)])
    assert any("╌ A ceiling ╌" in words(row) for row in rows) == drawn
