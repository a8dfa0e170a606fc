"""Asks where to save a report of the duel, or a picture of the screen."""

import os
import re
from datetime import datetime
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Checkbox, Input, Label, OptionList
from textual.widgets.option_list import Option

from backends.analysis.experiment import Experiment
from backends.model.errors import UsageError
from backends.system.files import write_whole
from tui.keys import back_keys, key_name
from tui.reports.export import export
from tui.wording import escape_controls

_PICTURE = "svg"
_KINDS = {
    "html": "a report with charts",
    "md": "a report in Markdown, to paste into an issue",
    "json": "every figure, for scripts",
    "csv": "a row for each run",
    _PICTURE: "a screenshot",
}


class _Box(Checkbox):
    @property
    def BUTTON_INNER(self) -> str:  # type: ignore[override]
        """Textual's own has an X either way, and differs only in colour."""
        return "X" if self.value else " "


class SaveScreen(ModalScreen[None]):
    CSS_PATH = "save.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        *back_keys("save"),
        Binding("down", "step(1)", show=False),
        Binding("up", "step(-1)", show=False),
        Binding("enter", "save", show=False, priority=True),
    ]

    def __init__(self, experiment: Experiment, screenshot: str, no_text: bool) -> None:
        super().__init__()
        self._experiment = experiment
        self._screenshot = _portable(screenshot)
        name = f"llmduel-{datetime.now():%Y%m%d-%H%M%S}.{'html' if experiment.duel.runs else _PICTURE}"
        self._path = Input(name, compact=True)
        rows = (Option(Content.assemble((f".{ending:<6}", "bold"), kind), ending) for ending, kind in _KINDS.items())
        self._kinds = OptionList(*rows, compact=True)
        self._kinds.can_focus = False
        self._no_text = _Box("Leave out prompts and replies", no_text, compact=True)
        self._problem = Label(markup=False)
        self._to_replace: Path | None = None

    def compose(self) -> ComposeResult:
        box = Vertical(self._path, self._kinds, self._no_text, self._problem)
        box.border_title = "Save as"
        box.border_subtitle = f"enter saves · ↑↓ choose · tab moves · {key_name('back')} goes back"
        yield box

    @property
    def _typed(self) -> tuple[str, str]:
        """The path without its ending, and that ending if it is a format's."""
        stem, ending = os.path.splitext(typed := self._path.value.strip())
        return (stem, ending[1:].lower()) if ending[1:].lower() in _KINDS else (typed, "")

    def on_input_changed(self) -> None:
        self._kinds.highlighted = list(_KINDS).index(ending) if (ending := self._typed[1]) else None
        self._to_replace = None
        self._problem.update()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self._choose(event.option_index)

    def action_step(self, step: int) -> None:
        self._choose(0 if self._kinds.highlighted is None else self._kinds.highlighted + step)

    def _choose(self, place: int) -> None:
        self._path.value = f"{self._typed[0]}.{list(_KINDS)[place % len(_KINDS)]}"
        self._path.action_end()

    def action_save(self) -> None:
        path = Path(os.path.expanduser(self._path.value.strip())).absolute()
        try:
            content = self._content(self._typed[1])
            self._check(path)
            write_whole(path, content)
        except UsageError as error:
            self._problem.update(escape_controls(str(error)))
        except OSError as error:
            self._problem.update(escape_controls(f"Cannot write {path}: {error.strerror}. Give another path."))
        else:
            is_partial = self._experiment.duel.running and self._typed[1] != _PICTURE
            so_far = " The duel is still running, so it has only the runs so far." if is_partial else ""
            self.app.notify(escape_controls(f"Saved {path}.{so_far}"), markup=False)
            self.dismiss()

    def _content(self, ending: str) -> bytes:
        if not ending:
            raise UsageError("The name needs an extension, such as .html.", "Choose one with ↑ and ↓.")
        if ending == _PICTURE:
            if self._no_text.value:
                raise UsageError("A screenshot cannot leave out prompts and replies.", "Untick the box to save it.")
            return self._screenshot.encode()
        if not self._experiment.duel.runs:
            raise UsageError("There are no results to report yet.", "Send a prompt first, or save a screenshot.")
        return report(self._experiment, ending, self._no_text.value)

    def _check(self, path: Path) -> None:
        if not os.path.isdir(path.parent):
            raise UsageError(f"There is no folder {path.parent}.", "Give one that exists.")
        if os.path.lexists(path) and not os.path.isfile(path):
            raise UsageError(f"{path} is not a regular file.", "Give another name.")
        if os.path.lexists(path) and self._to_replace != path:
            self._to_replace = path
            raise UsageError(f"{path} exists.", "Press enter again to replace it, or change the name.")


def _portable(screenshot: str) -> str:
    """Textual's SVG, made to look the same in any viewer, and to fetch nothing."""
    # Its web font would make a browser call a site that llmduel was not given.
    screenshot = re.sub(r"@font-face \{.*?\}", "", screenshot, count=2, flags=re.DOTALL)
    # librsvg drops the spaces that begin a piece of text.
    screenshot = screenshot.replace("<svg ", '<svg xml:space="preserve" ', 1)
    # Nor does it stretch text to its cells, which are 12.2 px wide. At this size, a usual monospace font fills them.
    return screenshot.replace("font-size: 20px", "font-size: 20.3px", 1)


def report(experiment: Experiment, format: str, no_text: bool) -> bytes:
    """The screen goes on showing the text."""
    copy = experiment.snapshot()
    copy.private = no_text
    return export(copy, format)
