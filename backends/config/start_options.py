"""A started server's flags and variables as text for the set-up form, with `[key]` in the place of each key."""

import shlex
from dataclasses import dataclass, field

from backends.config import values
from backends.engines.api_keys import KEYS, MASK, masked_text
from backends.engines.key_search import masked_words
from backends.engines.target import Target
from backends.launch.launcher import spec_of
from backends.model.errors import UsageError
from backends.system.processes import split_words


@dataclass(frozen=True)
class StartOptions:
    """What --args and --env give one side."""

    flags: tuple[str, ...] = field(default=(), repr=False)
    variables: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @property
    def flags_text(self) -> str:
        return _joined(self._shown_flags)

    @property
    def variables_text(self) -> str:
        return _joined(self._shown_variables)

    @property
    def _shown_flags(self) -> list[str]:
        # The first word stands for the program, which is never taken for a key.
        return [masked_text(word, KEYS.unmistakable) for word in masked_words(["", *self.flags], {})[1:]]

    @property
    def _shown_variables(self) -> list[str]:
        return [masked_text(word, KEYS.unmistakable) for word in masked_words([], dict(self.variables))]

    def edited(self, flags_text: str, variables_text: str, same_server: bool) -> "StartOptions":
        """The options that the form's text comes to. `[key]` becomes the key again only for the same server."""
        try:
            flags, assignments = split_words(flags_text), split_words(variables_text)
        except ValueError:
            raise UsageError("A quote in the flags or variables is not closed.", "Close it, as in a shell.") from None
        if same_server:
            flags = _unmasked(flags, self._shown_flags, list(self.flags))
            real = {shown: "=".join(pair) for shown, pair in zip(self._shown_variables, self.variables, strict=True)}
            assignments = [real.get(word, word) for word in assignments]
        if any(MASK in word for word in (*flags, *assignments)):
            raise UsageError(
                f"{MASK} hides a key that was given for another server or flag.", "Type the key again, or delete it."
            )
        try:
            variables = dict(pair for word in assignments for pair in values.variable(word))
        except ValueError:
            raise UsageError(
                "The variables cannot be read.", "Write NAME=VALUE, with spaces between, as in OMP_NUM_THREADS=4."
            ) from None
        return StartOptions(tuple(flags), tuple(variables.items()))

    def check_taken_by(self, target: Target, before: "StartOptions") -> None:
        """Refuses what was typed for a server that cannot take it. What is left from its predecessor is dropped."""
        taken = start_options_of(target)
        lost_flags = self.flags not in ((), before.flags) and not taken.flags
        lost_variables = self.variables not in ((), before.variables) and not taken.variables
        if (lost_flags or lost_variables) and not target.managed:
            raise UsageError(
                "This server is already running, so llmduel cannot give it flags or variables.",
                "Empty them, or give a build such as llama.cpp@9222 as the server.",
            )
        if lost_flags:
            raise UsageError("Ollama takes no flags.", "Use env for its variables, or settings for request options.")


def start_options_of(target: Target) -> StartOptions:
    spec = spec_of(target)
    return StartOptions(tuple(spec.arguments), tuple(spec.variables.items())) if spec else StartOptions()


def _joined(words: list[str]) -> str:
    """As a shell would take them, except that `[key]` needs no quotes."""
    plain = (word.replace(MASK, "key") for word in words)
    return " ".join(
        word if shlex.quote(bare) == bare else shlex.quote(word) for word, bare in zip(words, plain, strict=True)
    )


def _unmasked(typed: list[str], shown: list[str], real: list[str]) -> list[str]:
    """Each masked word that still follows the same word gets its key back."""
    hidden = [(before, word, own) for before, word, own in zip(["", *shown], shown, real, strict=False) if word != own]
    words = []
    for before, word in zip(["", *typed], typed, strict=False):
        found = next((each for each in hidden if each[:2] == (before, word)), None)
        if found:
            hidden.remove(found)
        words.append(found[2] if found else word)
    return words
