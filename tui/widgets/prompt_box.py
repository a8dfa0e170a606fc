"""Where a prompt is typed. Enter sends, until it is made an editor; the send key always does."""

from collections.abc import Iterator
from itertools import islice
from typing import ClassVar

from textual import events
from textual.binding import BindingType
from textual.content import Content
from textual.message import Message
from textual.widgets import TextArea

from backends.model.requests import Prompt
from tui import wording
from tui.keys import bind, key_name, short_key_name


class PromptBox(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [bind("send", "Send", "Send the prompt, also from the editor", show=False)]

    class Submitted(Message):
        pass

    def __init__(self, sides: int) -> None:
        super().__init__(highlight_cursor_line=False)
        self._sides = sides
        # A blinking cursor would repaint twice a second, for ever.
        self.cursor_blink = False
        self.attached = Prompt()
        self._file_name = ""
        self._next_turn: int | None = None
        self.earlier: Iterator[str] = iter(())
        """Prompts from before this launch, the latest first. Each is read only when it is recalled."""
        self._sent: list[str] = []
        self._edited: dict[int, str] = {}
        """By how many prompts back it is; the draft is 0. An edit lasts until something is sent."""
        self._back = 0

    def on_mount(self) -> None:
        self._caption()

    def attach(self, name: str, prompt: Prompt) -> None:
        """A file is held beside the box, not in it: an editor is slow on a long one."""
        self._file_name, self.attached = name, prompt
        self._caption()

    def address(self, sides: int) -> None:
        self._sides = sides
        self._caption()

    def reset(self) -> None:
        self.clear()
        self._edited, self._back = {}, 0
        self.attach("", Prompt())

    def continue_with(self, turn: int | None) -> None:
        """The turn of the conversation that the next prompt will be; None where it starts afresh."""
        if turn != self._next_turn:
            self._next_turn = turn
            self._caption()

    def toggle_editor(self) -> None:
        self.toggle_class("editor")
        self._caption()

    def _caption(self) -> None:
        images = sum(len(message.images) for message in self.attached.messages)
        counts = {"character": len(self.attached.text), "tool": len(self.attached.tools), "image": images}
        sizes = [wording.plural(count, noun) for noun, count in counts.items() if count]
        titles = [f"conversation, turn {self._next_turn}"] if self._next_turn else []
        titles += [wording.one_line(self._file_name, 40), *sizes] if self.attached else []
        self.border_title = Content(" · ".join(titles)) if titles else None
        keys = f"{short_key_name('open')} open a file · {short_key_name('converse')} conversation"
        self.border_subtitle = Content(f"{key_name('send')} sends" if self.has_class("editor") else keys)
        first = {1: "Ask…", 2: "Ask both…"}.get(self._sides, f"Ask all {self._sides}…")
        asking = "Follow up…" if (self._next_turn or 1) > 1 else first
        self.placeholder = "Enter sends the file. Type to add a question…" if self.attached else asking

    def on_key(self, event: events.Key) -> None:
        if event.key == "enter" and not self.has_class("editor"):
            event.prevent_default()
            event.stop()
            self.action_send()

    def action_cursor_up(self, select: bool = False) -> None:
        if select or (self.has_class("editor") and not self.navigator.is_first_wrapped_line(self.cursor_location)):
            super().action_cursor_up(select)
        else:
            self._recall(self._back + 1)

    def action_cursor_down(self, select: bool = False) -> None:
        if select or (self.has_class("editor") and not self.navigator.is_last_wrapped_line(self.cursor_location)):
            super().action_cursor_down(select)
        else:
            self._recall(self._back - 1)

    def _recall(self, back: int) -> None:
        if back > len(self._sent):
            self._sent += islice(
                (text for text in map(wording.escape_controls, self.earlier) if text not in self._sent), 1
            )
        if 0 <= back <= len(self._sent):
            # In the editor, the cursor is put where the same key goes on to the next prompt.
            at_start = back > self._back and self.has_class("editor")
            self._edited[self._back], self._back = self.text, back
            self.text = self._edited[back] if back in self._edited else self._sent[back - 1]
            self.move_cursor((0, 0) if at_start else self.document.end)

    def remember(self) -> None:
        """For when the text has been sent."""
        if self.text.strip():
            self._sent = [self.text, *(text for text in self._sent if text != self.text)]

    def action_send(self) -> None:
        if self.text.strip() or self.attached:
            self.post_message(self.Submitted())
