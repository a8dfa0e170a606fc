"""A line of text, with choices that the arrow keys step through."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.suggester import SuggestFromList
from textual.widgets import Input

from tui.wording import harmless


class ChoiceInput(Input):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "step(1)", show=False),
        Binding("up", "step(-1)", show=False),
    ]

    def __init__(self, value: str, placeholder: str, choices: Sequence[str] = (), password: bool = False) -> None:
        # An input shows its value as it is.
        self._choices = [choice for choice in dict.fromkeys(choices) if choice.isprintable()]
        suggester = SuggestFromList(self._choices)
        self._given = harmless(value, keep_tabs=True)
        super().__init__(self._given, placeholder, password=password, suggester=suggester, compact=True)

    @property
    def edited(self) -> bool:
        return self.value != self._given

    def action_step(self, step: int) -> None:
        if self._choices:
            place = self._choices.index(self.value) + step if self.value in self._choices else min(0, step)
            self.value = self._choices[place % len(self._choices)]
            self.action_end()
