"""The base of all that changes while a reply streams. It repaints changed rows only, with no layout pass."""

from typing import ClassVar

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from tui.widgets.spans import Row


class Rows(Widget):
    LOOKS = ("plain", "strong", "muted", "faint", "chart", "good", "warning", "bad", "alarm", "reasoning", "lost")
    COMPONENT_CLASSES: ClassVar[set[str]] = {f"rows--{look}" for look in LOOKS}
    ALLOW_SELECT = False
    DEFAULT_CSS = """
    Rows {
        height: 1;
        & > .rows--strong { text-style: bold; }
        & > .rows--muted { color: $foreground-muted; }
        & > .rows--faint { color: $foreground 25%; }
        & > .rows--chart { color: $text-primary; }
        & > .rows--good { color: $text-success; }
        & > .rows--warning { color: $text-warning; text-style: bold; }
        & > .rows--bad { color: $text-error; text-style: bold; }
        & > .rows--alarm { color: $text-error; text-style: bold reverse; }
        & > .rows--reasoning { color: $foreground-muted; text-style: italic; }
        & > .rows--lost { color: $text-error; }
    }
    """

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._rows: list[Row] = []

    @property
    def text(self) -> str:
        return "\n".join("".join(text for text, _ in row).rstrip() for row in self._rows)

    def show(self, rows: list[Row]) -> None:
        old, self._rows = self._rows, rows
        for y in range(max(len(old), len(rows))):
            if old[y : y + 1] != rows[y : y + 1]:
                self.refresh(Region(0, y, self.size.width, 1))

    def fit(self, rows: list[Row]) -> None:
        """Shows the rows, and takes their number as its height. Only a change of that costs a layout."""
        if self.styles.height is None or self.styles.height.value != len(rows):
            self.styles.height = len(rows)
        self.show(rows)

    def render_line(self, y: int) -> Strip:
        row = self._rows[y] if y < len(self._rows) else ()
        segments = [Segment(text, self.get_component_rich_style(f"rows--{look}")) for text, look in row]
        return Strip(segments).adjust_cell_length(self.size.width, self.rich_style)
