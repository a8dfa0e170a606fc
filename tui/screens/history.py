"""The recordings, to replay or to delete."""

from pathlib import Path
from typing import ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen
from textual.widgets import DataTable

from backends.history import library
from backends.model.errors import UsageError
from tui import wording
from tui.colours import ON_DARK, ON_LIGHT
from tui.keys import back_keys, bind, key_name
from tui.reports.history import HISTORY_COLUMNS, history_row
from tui.screens.replay import open_recording
from tui.widgets.key_row import KeyRow
from tui.widgets.spans import shortened

_MOST_LISTED = 200
_LEAST_PROMPT, _PADDING, _FRAME = 16, 2, 6
"""The frame is the borders, the last column's padding and a scroll bar."""


class HistoryScreen(Screen[None]):
    CSS_PATH = "history.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        *back_keys("history"),
        bind("replay", "Replay", "Play this recording"),
        bind("delete", "Delete", "Delete this recording (press twice)"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._table = DataTable[Text](cursor_type="row")
        self._paths: list[Path] = []
        self._to_delete: Path | None = None

    def compose(self) -> ComposeResult:
        yield self._table
        yield KeyRow()

    def on_mount(self) -> None:
        recordings = library.recordings()
        self._paths = recordings[:_MOST_LISTED]
        self._table.border_title = "History" if recordings else "History: no recordings yet"
        if len(recordings) > _MOST_LISTED:
            self._table.border_subtitle = f"the latest {_MOST_LISTED}; `llmduel history` lists all"
        colours = ON_DARK if self.app.current_theme.dark else ON_LIGHT
        styles = {side.upper(): colour for side, colour in colours.items()}
        self._table.add_columns("when", *(Text(title, styles.get(title, "")) for title in HISTORY_COLUMNS))
        entries = [library.entry(path) for path in self._paths]
        rows = [(_when(entry), *history_row(entry, self.app.size.width)) for entry in entries]
        columns = list(zip(("when", *HISTORY_COLUMNS), *rows, strict=True))
        beside_prompt = sum(max(map(cell_len, column)) + _PADDING for column in columns[:-1])
        room = max(_LEAST_PROMPT, self.app.size.width - beside_prompt - _FRAME)
        for entry, (when, *cells, prompt) in zip(entries, rows, strict=True):
            named = zip(HISTORY_COLUMNS, (*cells, prompt if entry.fault else shortened(prompt, room)), strict=True)
            texts = (Text(text, styles.get(title, "")) for title, text in named)
            self._table.add_row(Text(when), *texts, key=str(entry.path))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("replay", "delete") or bool(self._paths)

    def action_replay(self) -> None:
        path = self._paths[self._table.cursor_row]
        try:
            self.app.push_screen(open_recording(path, can_leave=True))
        except UsageError as error:
            self.notify(wording.escape_controls(str(error)), severity="error", markup=False)

    def action_delete(self) -> None:
        path = self._paths[self._table.cursor_row]
        if self._to_delete != path:
            self._to_delete = path
            self.notify(f"Press {key_name('delete')} again to delete this recording.", timeout=3, markup=False)
            return
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            self.notify(f"Cannot delete the recording: {error.strerror}.", severity="error", markup=False)
            return
        self._paths.remove(path)
        self._table.remove_row(str(path))
        self.refresh_bindings()


def _when(entry: library.Entry) -> str:
    started = entry.opening.duel.started
    return wording.one_line(started.date[:16].replace("T", " ") if started else entry.path.stem)
