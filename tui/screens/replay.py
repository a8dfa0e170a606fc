"""A recording, played on the same panes as a live duel."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar

from textual.binding import BindingType

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.prompts.conversation import Conversation
from backends.history import library
from backends.history.damage import refusing_damage
from backends.history.player import Player
from backends.model.events import AnyEvent, DuelStarted
from tui import wording
from tui.keys import bind
from tui.reports.terminal import closing_table
from tui.reports.view import view_of
from tui.screens.panes import PAGE_KEYS, VIEW_KEYS, PanesScreen
from tui.widgets.rows import Rows
from tui.widgets.spans import Row, bar, shortened, width_of
from tui.widgets.summary import status_row


class ReplayScreen(PanesScreen):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("back", "Back", "Leave the replay"),
        *PAGE_KEYS,
        bind("pause", "Pause", "Pause or resume"),
        VIEW_KEYS[0],
        bind("faster", "Faster", "Double the speed", "speed(2)"),
        bind("slower", "Slower", "Halve the speed", "speed(0.5)"),
        bind("again", "Again", "Play from the start"),
        bind("end", "End", "Skip to the end"),
        *VIEW_KEYS[1:],
    ]

    def __init__(self, title: str, events: Sequence[AnyEvent], speed: float = 1, can_leave: bool = False) -> None:
        self._transport = Rows("transport")
        first = next((event for event in events if isinstance(event, DuelStarted)), None)
        self._sides = sorted(first.settings) if first else Duel().sides
        super().__init__(Experiment(self._sides), dict.fromkeys(self._sides, ""), self._transport)
        self._title = wording.one_line(title)
        self._player = Player(events, speed)
        self._can_leave = can_leave
        self._ended = False

    def take(self) -> list[AnyEvent]:
        self.wake()
        events, player, width = self._player.take(), self._player, self._transport.size.width
        for event in events:
            self.experiment.apply(event)
        at_s, length_s = player.position_s
        if self._ended != (at_s >= length_s):
            self._ended = not self._ended
            self.refresh_bindings()
        state = "ended" if self._ended else "paused" if player.paused else "playing"
        start: Row = ((f"{state:<8}", "strong"), (f"{f'{player.speed:g}×':<7}", "plain"))
        end: Row = ((f" {at_s:4.0f} of {length_s:.0f} s  {shortened(self._title, width // 3)}", "muted"),)
        self._transport.show([(*start, *bar(at_s / (length_s or 1), max(1, width - width_of(start + end))), *end)])
        return events

    def moment(self) -> tuple[float, Row, Conversation]:
        mode = self.duel.started.mode if self.duel.started else "alternating"
        return self._player.t, status_row(self.experiment, mode, self.status.size.width), Conversation()

    def offers(self, action: str) -> bool:
        return {"back": self._can_leave, "fix": False}.get(action, super().offers(action))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not self._spent(action) and super().check_action(action, parameters)

    def _spent(self, action: str) -> bool:
        return self._ended and action in ("pause", "end")

    def action_back(self) -> None:
        self.dismiss()

    def action_pause(self) -> None:
        self._player.paused = not self._player.paused

    def action_speed(self, factor: float) -> None:
        self._player.change_speed(factor)

    def action_again(self) -> None:
        self.experiment = Experiment(self._sides)
        self._player.rewind()
        self._ended = False
        self.draw()

    def action_end(self) -> None:
        self._player.skip_to_end()


def replay_screen(title: str, events: Sequence[AnyEvent], speed: float = 1, can_leave: bool = False) -> ReplayScreen:
    """The one for the command that made the recording."""
    opening = Experiment()
    if first := next((event for event in events if isinstance(event, DuelStarted)), None):
        opening.apply(first)
    screen: type[ReplayScreen] = resolve_name(view_of(opening).replay_screen)
    return screen(title, events, speed, can_leave)


def open_recording(path: Path, speed: float = 1, can_leave: bool = False) -> ReplayScreen:
    """Works out the closing table first, so that a damaged recording gives an error before a screen draws it."""
    events, experiment = library.load(path)
    with refusing_damage(path):
        closing_table(experiment)
    return replay_screen(path.stem, events, speed, can_leave)
