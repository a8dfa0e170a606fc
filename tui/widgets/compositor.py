"""Repaints only the rows that changed. Textual's own compositor renders most of the screen for any change.

This leans on Textual's private modules, so a test compares the two. docs/benchmarks.md says what it saves.
"""

from collections.abc import Callable
from typing import Any

from rich.console import Console, RenderableType
from textual._compositor import ChopsUpdate, Compositor
from textual.geometry import Region
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget


class RowsUpdate(ChopsUpdate):
    def __init__(self, rows: dict[tuple[int, int], Strip]) -> None:
        """By column and line."""
        super().__init__([], [], [])
        self.rows = rows

    def render_segments(self, console: Console) -> str:
        return "".join(f"\x1b[{y + 1};{x + 1}H{strip.render(console)}" for (x, y), strip in self.rows.items())


class RowsCompositor(Compositor):
    holding = False
    """Nothing is painted. A screen is laid out several times as it opens, and would be painted after each."""

    def render_update(self, full: bool = False, *others: Any, **named: Any) -> RenderableType | None:
        return None if self.holding and not full else super().render_update(full, *others, **named)

    def render_partial_update(self) -> ChopsUpdate | None:
        rows: dict[tuple[int, int], Strip] = {}
        for changed in self._dirty_regions:
            if not (found := self._sole_widget(changed)):
                return super().render_partial_update()
            widget, region = found
            strips = widget.render_lines(Region(0, changed.y - region.y, changed.width, changed.height))
            rows |= {(changed.x, y): strip for y, strip in enumerate(strips, changed.y)}
        self._dirty_regions.clear()
        return RowsUpdate(rows) if rows else None

    def _sole_widget(self, changed: Region) -> tuple[Widget, Region] | None:
        """The one of which these are whole rows, if nothing lies over them. Widgets are listed from the front."""
        for widget, (region, clip) in self.visible_widgets.items():
            if region.overlaps(changed) and clip.overlaps(changed):
                whole = region.column_span == changed.column_span and region.contains_region(changed)
                return (widget, region) if whole and clip.contains_region(changed) else None
        return None


def repaint_by_rows(screen: Screen[None]) -> None:
    """Before the screen is mounted."""
    screen._compositor = RowsCompositor()


def repaint_rows(widget: Widget, first: int, count: int) -> None:
    """In the next frame. `Widget.refresh` gets there by three messages, which cost more than the painting."""
    if widget.is_attached and (width := widget.outer_size.width):
        screen = widget.screen
        widget._repaint_regions.add(Region(0, first, width, count))
        screen._dirty_widgets.add(widget)
        screen._update_timer.resume()


def paint_once_laid_out(screen: Screen[None], then: Callable[[], object]) -> None:
    """As a screen that repaints by rows is mounted."""
    compositor = screen._compositor
    assert isinstance(compositor, RowsCompositor)

    def paint() -> None:
        compositor.holding = False
        screen.refresh_bindings()
        screen.refresh(repaint=False, layout=True)
        screen.call_after_refresh(then)

    compositor.holding = True
    screen.call_after_refresh(paint)


def is_holding(screen: Screen[object]) -> bool:
    return isinstance(screen._compositor, RowsCompositor) and screen._compositor.holding
