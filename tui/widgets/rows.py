"""The base of all that changes while a reply streams. It repaints changed rows only, with no layout pass."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

from rich.segment import Segment
from rich.style import Style
from textual.cache import LRUCache
from textual.dom import DOMNode
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from backends.model.events import now
from backends.model.requests import SIDES
from tui.colours import ON_DARK, ON_LIGHT, side_style
from tui.widgets.compositor import repaint_rows
from tui.widgets.spans import SHADED, Row

_KEPT_STRIPS = 128
_SHARE = 0.005
_SIDE_OF_STYLE = {side_style(side): side for side in SIDES}


class Rows(Widget):
    STYLES = (
        *("plain", "strong", "muted", "faint", "chart", "key", "border", "shade", "tint"),
        *("good", "warning", "bad", "alarm", "reasoning", "call", "lost", "picked"),
    )
    ALLOW_SELECT = False
    DEFAULT_CSS = """
    Rows {
        height: 1;
        & > .rows--strong { text-style: bold; }
        & > .rows--muted { color: $foreground-muted; }
        & > .rows--faint { color: $foreground 25%; }
        & > .rows--chart { color: $text-primary; }
        & > .rows--key { color: $text-accent; text-style: bold; }
        & > .rows--good { color: $text-success; }
        & > .rows--warning { color: $text-warning; text-style: bold; }
        & > .rows--bad { color: $text-error; text-style: bold; }
        & > .rows--alarm { color: $text-error; text-style: bold reverse; }
        & > .rows--reasoning { color: $foreground-muted; text-style: italic; }
        & > .rows--call { color: $text-accent; }
        & > .rows--lost { color: $text-error; }
        & > .rows--picked { text-style: bold reverse; }
        & > .rows--border { color: $foreground 35%; }
        & > .rows--shade { color: $error 55%; }
        & > .rows--tint { background: $error 14%; }
    }
    """

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._rows: list[Row] = []
        self._styles: dict[str, Style] = {}
        self._strips: LRUCache[tuple[Row, int], Strip] = LRUCache(_KEPT_STRIPS)

    @property
    def text(self) -> str:
        return "\n".join("".join(text for text, _ in row).rstrip() for row in self._rows)

    def show(self, rows: list[Row]) -> None:
        old, self._rows = self._rows, rows
        lines = range(max(len(old), len(rows)))
        for changed, stretch in groupby(lines, lambda y: old[y : y + 1] != rows[y : y + 1]):
            if changed:
                first, *others = stretch
                repaint_rows(self, first, len(others) + 1)

    def fit(self, rows: list[Row]) -> None:
        """Shows the rows, and takes their number as its height. Only a change of that costs a layout."""
        if self.styles.height is None or self.styles.height.value != len(rows):
            self.styles.height = len(rows)
        self.show(rows)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._styles.clear()
        self._strips.clear()

    def render_lines(self, crop: Region) -> list[Strip]:
        """In place of Textual's own, which would style each row anew when it scrolls. So: no border or padding."""
        width = self.outer_size.width
        rows = (self._rows[y] if y < len(self._rows) else () for y in crop.line_range)
        return [self._strip(row, width).crop(*crop.column_span) for row in rows]

    def _strip(self, row: Row, width: int) -> Strip:
        if (strip := self._strips.get((row, width))) is None:
            segments = [Segment(text, self._style(style)) for text, style in row if text]
            strip = Strip(Segment.adjust_line_length(segments, width, self._style("plain")), width)
            self._strips[row, width] = strip
        return strip

    def _style(self, style: str) -> Style:
        if style not in self._styles and style.endswith(SHADED):
            self._styles[style] = self._style(style.removesuffix(SHADED)) + self._style("tint").background_style
        elif style not in self._styles:
            sample = [Segment("", self._unfiltered(style))]
            # The filters carry out NO_COLOR, and give ANSI colours the theme's shades.
            for each in self.get_line_filters():
                sample = each.apply(sample, self.background_colors[1])
            self._styles[style] = sample[0].style or Style()
        return self._styles[style]

    def _unfiltered(self, style: str) -> Style:
        if style in self.STYLES:
            return self._component_style(f"rows--{style}")
        if side := _SIDE_OF_STYLE.get(style):
            style = (ON_DARK if self.app.current_theme.dark else ON_LIGHT)[side]
        return self.rich_style + Style.parse(style)

    def _component_style(self, name: str) -> Style:
        """On first use. For COMPONENT_CLASSES, Textual works out every style for every widget, which slows a launch."""
        node = DOMNode(classes=name)
        node._attach(self)
        self.app.stylesheet.apply(node, animate=False)
        self._component_styles[name] = node.styles
        return self.get_component_rich_style(name)


class RedrawBudget:
    """Holds work whose cost grows with a duel to a small share of a core, by doing it less often."""

    def __init__(self) -> None:
        self._next_t = 0.0

    @property
    def open(self) -> bool:
        return now() >= self._next_t

    @contextmanager
    def spending(self) -> Iterator[None]:
        start_s = time.thread_time()
        yield
        self._next_t = now() + (time.thread_time() - start_s) / _SHARE
