"""The keys that work now. Textual's footer mounts a widget for each, which would cost a run's first moments.

A notice takes their place for a few seconds. A toast would cover the figures.
"""

from collections.abc import Sequence
from typing import Protocol, cast

from textual import events
from textual.binding import Binding
from textual.notifications import Notification

from tui.keys import abbreviated, keys_of
from tui.widgets.compositor import is_holding
from tui.widgets.rows import Rows
from tui.widgets.spans import Row, labelled, spread, width_of
from tui.wording import one_line

_ALWAYS = ("menu", "help", "quit")
_MARKS = {"information": (" i ", "picked"), "warning": (" ▲ ", "warning"), "error": (" ✗ ", "bad")}
_NOTICE_ROWS, _NOTICE_CHARS = 4, 1000


class _HasNotices(Protocol):
    notices: Sequence[Notification]


class KeyRow(Rows):
    DEFAULT_CSS = "KeyRow { dock: bottom; background: $footer-background; }"

    def __init__(self) -> None:
        super().__init__()
        self._keys_by_cell: list[str | None] = []

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.update())

    def on_resize(self) -> None:
        self.update()

    def update(self) -> None:
        if not self.screen.is_active or is_holding(self.screen):
            return
        if notices := cast(_HasNotices, self.app).notices:
            self._keys_by_cell = []
            self.fit([row for notice in notices for row in self._notice_rows(notice)])
        else:
            self._show_keys()

    def _notice_rows(self, notice: Notification) -> list[Row]:
        text = one_line(notice.message, _NOTICE_CHARS)
        return labelled(_MARKS[notice.severity], (text, "strong"), self.size.width, _NOTICE_ROWS)

    def _show_keys(self) -> None:
        working = [each.binding for each in self.screen.active_bindings.values() if each.enabled and each.binding.show]
        # As they are declared, the screen's first: a focused widget would change their order.
        declared = [key for key in (*self.screen.BINDINGS, *self.app.BINDINGS) if isinstance(key, Binding)]
        pressed = {binding.action: binding.key for binding in working}
        actions, start, end = set(pressed), dict[str, Row](), dict[str, Row]()
        for binding in (*declared, *working):
            if binding.action in actions:
                actions.remove(binding.action)
                label = ((f" {abbreviated(keys_of(binding)[0])} ", "key"), (f"{binding.description} ", "plain"))
                (end if binding.action in _ALWAYS else start)[pressed[binding.action]] = label
        end = {pressed[action]: end[pressed[action]] for action in _ALWAYS if action in pressed}
        # What does not fit is still in the menu or the help.
        while start and sum(map(width_of, (*start.values(), *end.values()))) > self.size.width:
            start.popitem()
        left, right = ([key for key, label in part.items() for _ in range(width_of(label))] for part in (start, end))
        self._keys_by_cell = [*left, *[None] * (self.size.width - len(left) - len(right)), *right]
        self.fit([spread(sum(start.values(), ()), sum(end.values(), ()), self.size.width)])

    def on_click(self, event: events.Click) -> None:
        if event.x < len(self._keys_by_cell) and (key := self._keys_by_cell[event.x]):
            self.app.simulate_key(key)
