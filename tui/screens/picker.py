"""Lists the models found on this machine, to pick the sides from; and offers the demo."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Input, Label, OptionList

from backends.engines.server import Server
from backends.model.requests import SIDES
from tui import wording
from tui.colours import ON_DARK, ON_LIGHT
from tui.keys import bind, key_name
from tui.widgets.choice_input import Choices, marked, matches
from tui.widgets.key_row import KeyRow

_DEMO = "Run the demo: two Ollama builds and a small model, a 320 MB download"
_NONE_FOUND = (
    "No server with a model was found on this machine's usual ports.\n"
    "If yours runs elsewhere, quit and give its address: llmduel HOST:PORT HOST:PORT"
)


def _place_of(server: Server, model: str) -> str:
    host = server.host_of(model)
    return f"  (runs on {wording.one_line(host)})" if host else ""


class PickerScreen(Screen[list[str]]):
    """Gives the sides' addresses, or none for the demo."""

    CSS_PATH = "picker.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("pick_more", "Add a side", "Pick this model, and then another", "add"),
        bind("start", "Start", "Start with the sides picked so far"),
        bind("undo", "Undo", "Clear the filter, or take back the last side", priority=False),
        Binding("down", "move('cursor_down')", show=False),
        Binding("up", "move('cursor_up')", show=False),
        Binding("pagedown", "move('page_down')", show=False),
        Binding("pageup", "move('page_up')", show=False),
    ]

    def __init__(self, servers: list[Server]) -> None:
        super().__init__()
        self._rows = {
            f"{server.target.address.url}#{model}": (
                f"{wording.engine_name(server.describe()):<22} {server.target.address.authority:<16} "
                f"{wording.one_line(model)}{_place_of(server, model)}"
            )
            for server in servers
            for model in server.models
        }
        self._shown: list[str] = []
        self._picked: list[str] = []
        self._filter, self._list = Input(placeholder="Type to filter…", compact=True), Choices()
        self._sides, self._question = Label(id="sides"), Label(id="question", markup=False)

    def compose(self) -> ComposeResult:
        yield Label("llmduel", id="name")
        yield self._sides
        yield self._question
        yield self._filter
        yield self._list
        yield KeyRow()

    def on_mount(self) -> None:
        self._ask()
        self.on_input_changed()

    def _ask(self) -> None:
        letter = SIDES[len(self._picked)].upper()
        question = {
            "A": "These models are served on this machine. Pick side A, the baseline.",
            "B": f"Now pick side B. Enter starts the duel; {key_name('pick_more')} lets you add a third side.",
        }.get(letter, f"Pick side {letter}, or start with these {len(self._picked)}.")
        self._question.update(question if self._rows else _NONE_FOUND)
        colours = ON_DARK if self.app.current_theme.dark else ON_LIGHT
        sides = (
            Content.assemble((f" {side.upper()} ", f"bold reverse {colours[side]}"), " ", self._rows[name])
            for side, name in zip(SIDES, self._picked, strict=False)
        )
        self._sides.update(Content("\n").join(sides))
        self._sides.display = bool(self._picked)
        self.refresh_bindings()

    def on_input_changed(self) -> None:
        typed = self._filter.value
        self._shown = [name for name, row in self._rows.items() if matches(row, typed)]
        # While the filter finds nothing, Enter must not start a download.
        demo = [None, Content(_DEMO)] if not typed.strip() or (not self._shown and matches("demo", typed)) else []
        self._list.set_options([*(marked(self._rows[name], typed) for name in self._shown), *demo])
        self._list.highlighted = 0
        self._list.border_subtitle = f"{len(self._shown):,} of {wording.plural(len(self._rows), 'model')}"
        self.refresh_bindings()

    def _pick(self, place: int | None, last: bool) -> None:
        if place is None:
            return
        if place == len(self._shown):
            self.dismiss([])
            return
        self._picked.append(self._shown[place])
        if last or len(self._picked) == len(SIDES):
            self.action_start()
        else:
            self._filter.select_all()
            self._ask()

    def on_input_submitted(self) -> None:
        self._pick(self._list.highlighted, last=bool(self._picked))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self._pick(event.option_index, last=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        picked = bool(self._picked)
        return {"start": picked, "undo": picked or bool(self._filter.value), "add": bool(self._shown)}.get(action, True)

    async def action_move(self, action: str) -> None:
        await self._list.run_action(action)

    def action_add(self) -> None:
        if self._list.highlighted != len(self._shown):
            self._pick(self._list.highlighted, last=False)

    def action_start(self) -> None:
        self.dismiss(self._picked)

    def action_undo(self) -> None:
        if self._filter.value:
            self._filter.clear()
        else:
            self._picked.pop()
            self._ask()
