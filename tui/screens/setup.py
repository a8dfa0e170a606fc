"""Adds, removes and changes the sides, and what a typed prompt is sent with."""

import contextlib
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from msgspec import Struct
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Button, Label

from backends.config import values
from backends.config.side_editor import Change, Entry, SideEditor
from backends.engines.table import USUAL_ADDRESSES
from backends.model.errors import LlmduelError
from backends.model.requests import SIDES, Side
from backends.system.files import log_file
from tui.colours import side_css, side_style
from tui.keys import back_keys, bind, key_name, short_key_name
from tui.widgets.choice_input import ChoiceInput
from tui.wording import escape_controls

_OTHER_ROWS = 5
"""The border, and the rounds and system text."""
_ROOMY_SIDE_ROWS = 5


class _Link(Button, can_focus=False):
    """For the mouse. Tab goes from field to field."""


def _field(name: str, field: ChoiceInput) -> Horizontal:
    return Horizontal(Label(name), field, classes=f"field {name}")


def _row(**fields: ChoiceInput) -> Horizontal:
    return Horizontal(*(_field(name, field) for name, field in fields.items()))


class SideForm(Vertical):
    DEFAULT_CSS = side_css("SideForm:{theme} .side-{side} {{ color: {colour}; }}")

    def __init__(self, entry: Entry, label: str, servers: Sequence[str]) -> None:
        super().__init__()
        self._entry, self._label = entry, label
        self.server = ChoiceInput(entry.server, "host:port, name, ollama@VERSION", servers)
        self.model = ChoiceInput(entry.model, "↓ lists its models")
        self._settings = ChoiceInput(entry.settings, "such as num_ctx=8192")
        self._key = ChoiceInput(entry.key, "unchanged", password=True)
        self.like = ChoiceInput(entry.like, "none")
        self._flags = ChoiceInput(entry.flags, "such as -t 4 -fa on")
        self._variables = ChoiceInput(entry.variables, "such as OMP_NUM_THREADS=4")
        self._letter = Label(classes="letter")
        self.listed: tuple[str, str] | None = None
        """The server and key that the list of models is for."""

    def compose(self) -> ComposeResult:
        with Horizontal(classes="title"):
            yield self._letter
            yield Label(self._label, markup=False, classes="label")
            yield _Link("+ copy", name="add", compact=True)
            yield _Link("× remove", name="remove", compact=True)
        yield _row(server=self.server, model=self.model)
        yield Horizontal(_field("settings", self._settings), _row(key=self._key, like=self.like))
        yield _row(flags=self._flags, env=self._variables)

    def name_as(self, side: Side) -> None:
        self._letter.update(f" {side.upper()} ")
        self._letter.set_classes(f"letter {side_style(side)}")

    @property
    def entry(self) -> Entry:
        return replace(
            self._entry,
            server=self.server.value.strip(),
            model=self.model.value.strip(),
            settings=self._settings.value.strip(),
            key=self._key.value.strip(),
            flags=self._flags.value.strip(),
            variables=self._variables.value.strip(),
            like=self.like.value.strip(),
        )


class Setup(Struct, frozen=True):
    change: Change
    rounds: int | None
    system: str | None


class SetupScreen(ModalScreen[Setup]):
    CSS_PATH = "setup.tcss"
    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        *back_keys("setup"),
        bind("add_side", "Add a side", "Add a side, as a copy of this one", "add"),
        bind("remove_side", "Remove side", "Remove this side", "remove"),
    ]

    @dataclass
    class Later(Message):
        """From the thread that does what blocks."""

        step: Callable[[], object]

    def __init__(
        self,
        side_editor: SideEditor,
        entries: Mapping[Side, Entry],
        labels: Mapping[Side, str],
        rounds: int | None,
        system: str | None,
    ) -> None:
        super().__init__()
        self._side_editor = side_editor
        self._servers = list(dict.fromkeys([*side_editor.named_backends, *USUAL_ADDRESSES]))
        self._forms = [SideForm(entry, labels.get(side, ""), self._servers) for side, entry in entries.items()]
        self._first_forms = self._forms[:]
        self._rounds = ChoiceInput(str(rounds or "auto"), "a number, or auto", ("1", "5", "auto"))
        self._system = ChoiceInput((system or "").replace("\n", "↵"), "none")
        self._note = Label(markup=False, id="note")
        self._working = False
        self._offered: Change | None = None
        self._ready: Setup | None = None

    def compose(self) -> ComposeResult:
        with Vertical(id="box") as box:
            box.border_title = "Set-up"
            box.border_subtitle = (
                f"enter applies · ↓ lists · {short_key_name('add_side')} adds a side · "
                f"{short_key_name('remove_side')} removes · {key_name('back')} goes back"
            )
            yield VerticalScroll(*self._forms, can_focus=False)
            with Vertical(id="shared"):
                yield Label("For prompts that you type")
                yield _row(rounds=self._rounds, system=self._system)
            yield self._note

    def on_mount(self) -> None:
        self._lay_out()

    def on_resize(self) -> None:
        self._lay_out()

    def _lay_out(self) -> None:
        """The sides scroll, so that the note is always whole."""
        for side, form in zip(SIDES, self._forms, strict=False):
            form.name_as(side)
            form.like.offer([other.upper() for other in SIDES[: len(self._forms)] if other != side])
        room = self.app.size.height - _OTHER_ROWS - max(1, self._note.size.height)
        self.set_class(len(self._forms) * _ROOMY_SIDE_ROWS <= room, "roomy")
        self.query_one(VerticalScroll).styles.max_height = max(3, room)

    @property
    def _focused_form(self) -> SideForm | None:
        return next((form for form in self._forms if form.has_focus_within), None)

    async def on_button_pressed(self, event: Button.Pressed) -> None:
        form = event.button.query_ancestor(SideForm)
        if form in self._forms:
            await (self._add(form) if event.button.name == "add" else self._remove(form))

    async def action_add(self) -> None:
        await self._add(self._focused_form or self._forms[-1])

    async def action_remove(self) -> None:
        if form := self._focused_form:
            await self._remove(form)
        else:
            self._say("First move to the side that you want to remove.", "asking")

    async def _add(self, source: SideForm) -> None:
        if len(self._forms) == len(SIDES):
            self._say(f"A duel has at most {len(SIDES)} sides. Remove one first.", "asking")
        elif not self._working:
            self._forms.append(form := SideForm(replace(source.entry, copy=True), "(added)", self._servers))
            await self.query_one(VerticalScroll).mount(form)
            self._go_to(form.model)

    async def _remove(self, form: SideForm) -> None:
        if len(self._forms) == 1:
            self._say("A duel needs at least one side.", "asking")
        elif not self._working:
            place = self._forms.index(form)
            before = dict(zip(SIDES, self._forms, strict=False))
            self._forms.remove(form)
            self._follow_letters(before)
            await form.remove()
            self._go_to(self._forms[min(place, len(self._forms) - 1)].server)

    def _follow_letters(self, before: Mapping[Side, SideForm]) -> None:
        """The letters have closed up, and each `like` keeps to the side that it meant."""
        letters = {form: side.upper() for side, form in zip(SIDES, self._forms, strict=False)}
        renamed = {side: letters.get(form, "") for side, form in before.items()}
        for form in self._forms:
            form.like.value = next((new for old, new in renamed.items() if old == form.entry.like.lower()), "")

    def _go_to(self, field: ChoiceInput) -> None:
        self._say("")
        self.set_focus(field.input)

    def on_descendant_focus(self) -> None:
        if form := self._focused_form:
            self.call_after_refresh(form.scroll_visible, animate=False)

    def on_choice_input_opened(self, event: ChoiceInput.Opened) -> None:
        """A server is asked only now, so that no half-typed address is ever contacted."""
        for form in self._forms:
            if event.field is form.model and form.listed != (asked := (form.entry.server, form.entry.key)):
                form.listed = asked
                form.model.offer((), "Asking the server…")
                threading.Thread(target=self._list_models, args=(form, form.entry), daemon=True).start()

    def _list_models(self, form: SideForm, entry: Entry) -> None:
        try:
            models, problem = self._side_editor.models(entry), "The server lists no models. Type a name."
        except (LlmduelError, OSError) as error:
            models, problem = [], str(error)

        def offer() -> None:
            if form in self._forms and form.listed == (entry.server, entry.key):
                form.model.offer(models, "" if models else problem)
                form.listed = form.listed if models else None

        self._later(offer)

    def on_input_submitted(self) -> None:
        if self._working:
            return
        if self._forms == self._first_forms and not any(field.edited for field in self.query(ChoiceInput)):
            self.dismiss()
            return
        entries = {side: form.entry for side, form in zip(SIDES, self._forms, strict=False)}
        try:
            rounds = values.rounds(self._rounds.value)
        except ValueError as expected:
            self._say(f"Rounds must be {expected}.", "failed")
            return
        self._working = True
        self._say("Checking the sides…")
        threading.Thread(
            target=self._prepare, args=(entries, rounds, self._system.value.replace("↵", "\n")), daemon=True
        ).start()

    def _prepare(self, entries: Mapping[Side, Entry], rounds: int | str, system: str) -> None:
        """In a thread that does not keep llmduel from quitting while it looks up a download."""
        try:
            if not (change := self._offered) or change.entries != entries:
                change = self._side_editor.change_to(entries)
                if change.questions or change.downloads:
                    self._later(lambda: self._offer(change))
                    return
            setup = Setup(change, rounds if isinstance(rounds, int) else None, system or None)
            self._later(partial(self._finish, setup))
        except (LlmduelError, OSError) as error:
            self._later(partial(self._stop, str(error), "failed"))
        except Exception as error:
            logging.getLogger(__name__).exception("llmduel failed")
            self._later(partial(self._stop, f"llmduel failed: {error!r}. The log is in {log_file()}.", "failed"))

    def _finish(self, setup: Setup | None) -> None:
        """Dismissing closes whichever screen is on top, so it waits while the palette is open."""
        self._ready = setup
        if setup and self.is_active:
            self._ready = None
            self.dismiss(setup)

    def on_screen_resume(self) -> None:
        self._finish(self._ready)

    def _offer(self, change: Change) -> None:
        sizes = (f"{each.title} from {each.source} ({each.size_bytes / 1e6:,.0f} MB)" for each in change.downloads)
        downloads = [f"This downloads {' and '.join(sizes)}."] if change.downloads else []
        self._offered = change
        self._stop("\n".join([*change.questions, *downloads, "Press Enter again to go ahead."]), "asking")

    def _stop(self, text: str, look: str) -> None:
        self._working = False
        self._say(text, look)

    def _say(self, text: str, look: str = "") -> None:
        self._note.update(escape_controls(text))
        self._note.set_classes(look)
        self.call_after_refresh(self._lay_out)

    def _later(self, step: Callable[[], object]) -> None:
        # The screen, or the app, may have been closed meanwhile.
        with contextlib.suppress(RuntimeError):
            self.post_message(self.Later(step))

    def on_setup_screen_later(self, message: Later) -> None:
        message.step()
