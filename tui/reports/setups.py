"""The two set-ups side by side, the differences first."""

from rich import box
from rich.table import Table
from rich.text import Text

from backends.analysis.setups import traits
from backends.analysis.state import Duel
from tui.wording import DASH, harmless


def setups_table(duel: Duel) -> Table:
    caption = f"≠ differs   {DASH} could not be read"
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, expand=True, caption=caption, caption_justify="left")
    table.add_column(no_wrap=True)
    for title in ("A", "B"):
        table.add_column(title, ratio=1, overflow="fold")
    for trait in traits(duel):
        values = (DASH if value is None else value.replace("\n", "↵") for value in (trait.a, trait.b))
        cells = (f"{'≠' if trait.differs else ' '} {trait.name}", *values)
        table.add_row(*(Text(harmless(cell)) for cell in cells), style="bold" if trait.differs else "")
    return table
