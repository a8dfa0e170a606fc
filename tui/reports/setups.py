"""The two set-ups side by side, the differences first."""

from rich import box
from rich.table import Table
from rich.text import Text

from backends.analysis.setups import setup_rows
from backends.analysis.state import Duel
from tui.reports.grid import TableData
from tui.wording import DASH, escape_controls, point_name

DIFFERS = "≠"


def setups_grid(duel: Duel) -> TableData:
    rows = []
    for trait in setup_rows(duel):
        cells = (f"{DIFFERS} {trait.name}" if trait.differs else trait.name, trait.a, trait.b)
        rows.append(tuple(DASH if cell is None else escape_controls(cell).replace("\n", "↵") for cell in cells))
    where = f" · as at {point_name(duel.point)}" if duel.point else ""
    return TableData(("", "A", "B"), rows, caption=f"{DIFFERS} differs · {DASH} could not be read{where}")


def setups_table(duel: Duel) -> Table:
    grid = setups_grid(duel)
    caption = Text(grid.caption, "table.caption", justify="left")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, expand=True, caption=caption)
    table.add_column(no_wrap=True)
    for title in grid.header[1:]:
        table.add_column(title, ratio=1, overflow="fold")
    for name, *values in grid.rows:
        differs = name.startswith(DIFFERS)
        table.add_row(Text(name if differs else f"  {name}"), *map(Text, values), style="bold" if differs else "")
    return table
