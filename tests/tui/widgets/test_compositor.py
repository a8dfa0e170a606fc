import asyncio
import random

from textual._compositor import Compositor
from textual.app import App
from textual.containers import Horizontal
from textual.geometry import Region
from textual.screen import Screen
from textual.widgets import Static

from tui.widgets.compositor import RowsUpdate, repaint_by_rows
from tui.widgets.rows import Rows


class Boxes(Screen):
    CSS = """
    Boxes { layers: under over; }
    Horizontal { border: round red; height: 8; }
    Rows { width: 1fr; height: 9; }
    Static { layer: over; offset: 25 3; width: 5; height: 1; }
    """

    def compose(self):
        yield Horizontal(Rows("open"), Rows("covered"))
        yield Static("toast")


async def test_rows_are_painted_as_textual_would_and_never_over_another_widget():
    app, screen, chance, direct = App(), Boxes(), random.Random(0), set()
    repaint_by_rows(screen)
    async with app.run_test(size=(40, 12)) as pilot:
        await app.push_screen(screen)
        await pilot.pause()
        compositor = screen._compositor
        for widget in screen.query(Rows):
            for line in range(6):
                widget.show([(("".join(chance.choices("ab 漢", k=20)), chance.choice(Rows.STYLES)),)] * 9)
                x, y, width, _ = widget.region
                compositor._dirty_regions = {Region(x, y + line, width, 1)}
                update = compositor.render_partial_update()
                if isinstance(update, RowsUpdate):
                    direct.add((widget.id, line))
                    expected = Compositor.render_strips(compositor)[y + line].crop(x, x + width)
                    assert update.render_segments(app.console) == f"\x1b[{y + line + 1};{x + 1}H" + expected.render(
                        app.console
                    )
    assert direct == {(name, line) for name in ("open", "covered") for line in range(6)} - {("covered", 2)}


async def test_changed_rows_reach_the_terminal_with_no_other_cause_for_a_frame(monkeypatch):
    app, screen, painted = App(), Boxes(), asyncio.Queue()
    repaint_by_rows(screen)
    async with app.run_test(size=(40, 12)) as pilot:
        await app.push_screen(screen)
        widget = screen.query_one("#open")
        widget.show([(("old", "plain"),)] * 4)
        await pilot.pause()
        monkeypatch.setattr(app, "_display", lambda _, update: painted.put_nowait(update))
        widget.show([((text, "plain"),) for text in ("old", "new", "old", "newer")])
        update = await asyncio.wait_for(painted.get(), 10)
        x, y = widget.region.offset
        shown = {place: strip.text.rstrip() for place, strip in update.rows.items()}
        assert shown == {(x, y + 1): "new", (x, y + 3): "newer"}
