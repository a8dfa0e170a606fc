"""Asks for a prompt file, by its path or from a tree."""

import os
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import DirectoryTree, Input, Label

from backends.model.errors import Failure, UsageError
from backends.model.requests import Prompt
from backends.prompts.files import read_prompt_file
from tui.keys import back_keys, key_name
from tui.wording import escape_controls, one_line


class _Tree(DirectoryTree):
    ICON_FILE, ICON_NODE, ICON_NODE_EXPANDED = "  ", "▸ ", "▾ "

    def process_label(self, label: Text | str) -> Text:
        return Text(one_line(str(label)))


class OpenFileScreen(ModalScreen[tuple[Path, Prompt]]):
    CSS_PATH = "open_file.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [*back_keys()]

    def __init__(self, raw: bool) -> None:
        super().__init__()
        self._raw = raw

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title, box.border_subtitle = (
                "Open a prompt file",
                f"tab to browse · {key_name('back')} to go back",
            )
            yield Input(placeholder="Path of a text file, a saved request or an exported chat", compact=True)
            yield Label(markup=False)
            yield _Tree(Path.cwd())

    def on_input_submitted(self, event: Input.Submitted) -> None:
        # A file dropped on a terminal arrives in quotes.
        self._open(event.value.strip().strip("'\""))

    def on_directory_tree_file_selected(self, event: DirectoryTree.FileSelected) -> None:
        self._open(str(event.path))

    def _warn(self, notice: Failure) -> None:
        self.app.notify(
            escape_controls(f"{notice.message} {notice.advice}"), severity="warning", timeout=10, markup=False
        )

    def _open(self, name: str) -> None:
        try:
            path = Path(os.path.expanduser(name)).absolute()
            if os.path.exists(path) and not os.path.isfile(path):
                raise UsageError(f"{path} is not a file.", "Pick a file below, or type its path.")
            self.dismiss((path, read_prompt_file(str(path), self._warn, self._raw)))
        except UsageError as error:
            self.query_one(Label).update(escape_controls(str(error)))
