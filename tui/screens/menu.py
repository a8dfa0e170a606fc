"""What the menu key opens: one more key runs any action, so that none needs a key which the terminal may keep."""

from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen, Screen

from backends.config.keys import IN_MENU, MENU_KEYS
from tui.keys import abbreviated, back_keys, key_name, keys_of
from tui.widgets.rows import Rows
from tui.widgets.spans import Row, padded

_COLUMN_CELLS, _MOST_COLUMNS = 25, 4


class MenuScreen(ModalScreen[None]):
    CSS_PATH = "menu.tcss"
    # With priority, each acts before the next key is read, however fast they are typed.
    BINDINGS: ClassVar[list[BindingType]] = [
        *back_keys("menu"),
        *(Binding(key, f"choose({IN_MENU + key!r})", show=False, priority=True) for key in MENU_KEYS),
    ]

    def __init__(self, screen: Screen[object], listed: list[Binding]) -> None:
        super().__init__()
        self._working = screen.active_bindings
        self._listed = {key: each for each in listed for key in keys_of(each) if key.startswith(IN_MENU)}
        self._rows = Rows()
        self._columns = 1

    def compose(self) -> ComposeResult:
        box = Vertical(self._rows)
        box.border_title, box.border_subtitle = "Menu: press a key", f"{key_name('back')} to go back"
        yield box

    def on_resize(self) -> None:
        self._columns = columns = min(_MOST_COLUMNS, max(1, (self.size.width - 4) // _COLUMN_CELLS))
        cells = [padded(self._cell(*entry), _COLUMN_CELLS) for entry in self._listed.items()]
        self._rows.fit([sum(cells[start : start + columns], ()) for start in range(0, len(cells), columns)])

    def _cell(self, key: str, binding: Binding) -> Row:
        direct = next((abbreviated(each) for each in keys_of(binding) if not each.startswith(IN_MENU)), "")
        styles = ("key", "plain", "muted") if key in self._working else ("faint",) * 3
        texts = (f"{key.removeprefix(IN_MENU):>5} ", binding.description, f" {direct}")
        return tuple(zip(texts, styles, strict=True))

    async def on_click(self, event: events.Click) -> None:
        if not (offset := event.get_content_offset(self._rows)):
            self.dismiss()
        elif (column := offset.x // _COLUMN_CELLS) < self._columns:
            for key in list(self._listed)[offset.y * self._columns + column :][:1]:
                await self.action_choose(key)

    async def action_choose(self, key: str) -> None:
        if active := self._working.get(key):
            self.dismiss()
            await self.app.run_action(active.binding.action, active.node)
        elif key in self._listed:
            self.dismiss()
            self.app.notify(f"“{self._listed[key].description}” is not available right now.", timeout=3)
