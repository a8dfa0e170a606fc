"""A recording in one line, for the command and for the screen."""

import re
from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.analysis.setups.labels import distinctions, given_labels
from backends.analysis.setups.short_names import short_names
from backends.history.damage import refusing_damage
from backends.history.library import Entry
from backends.history.reader import turns_in
from backends.model.errors import UsageError
from backends.model.requests import Messages
from tui import wording
from tui.reports.view import HistoryRow, view_of

HISTORY_COLUMNS = ("A", "B", "model", "prompt")
NAME_CHARS = 24
_FAULT_CHARS, _PROMPT_READ_CHARS = 200, 2000


def history_row(entry: Entry, prompt_chars: int) -> tuple[str, ...]:
    """The cells under `HISTORY_COLUMNS`. A recording that cannot be described has its error in the last."""
    try:
        with refusing_damage(entry.path):
            return _cells(entry, prompt_chars)
    except UsageError as error:
        return (wording.DASH, wording.DASH, wording.DASH, wording.one_line(str(error), _FAULT_CHARS))


def _cells(entry: Entry, prompt_chars: int) -> tuple[str, ...]:
    duel = entry.opening.duel
    turns = len(turns_in(entry.path)) if duel.is_turn and not entry.fault else 1
    # The view names the command, and a plain duel needs no name.
    kind = f"chat of {turns} turns" if turns > 1 else ""
    row = view_of(entry.opening).history_row(entry.opening, HistoryRow(list(_names(duel)), kind))
    sent = ": ".join(filter(None, (row.sent, _prompt(duel, prompt_chars))))
    first, *others = row.names
    second = others[0] if others else ""
    if len(others) > 1:
        second += f" and {len(others) - 1} more"
    return (first, second, _models(duel), wording.one_line(entry.fault, _FAULT_CHARS) or sent)


def _prompt(duel: Duel, most_chars: int) -> str:
    """The start of the first prompt, after the name of its workload if it has one."""
    workload = duel.started.workload if duel.started else None
    question = "" if duel.textless else next((_question(run.messages) for run in duel.measured()), "")
    # Indents and blank lines would use up the room.
    words = " ".join(question[:_PROMPT_READ_CHARS].split())
    return wording.one_line(" ".join(filter(None, (workload and f"[{workload}]", words))), most_chars)


def _models(duel: Duel) -> str:
    """In a watch it is the app that names the model."""
    asked = [run.request.model for run in duel.runs if run.request and run.request.model]
    models = dict.fromkeys(asked or (duel.backends[side].model for side in duel.sides if side in duel.backends))
    whole = {model: wording.one_line(_short(model)) for model in models if model}
    names = list(short_names(whole, NAME_CHARS).values())
    if len(names) > 2:
        return f"{names[0]} and {len(names) - 1} more"
    return ", ".join(names) or wording.DASH


def _short(model: str) -> str:
    return re.split(r"[/\\]", model)[-1].removesuffix(".gguf").removesuffix(":latest")


def _names(duel: Duel) -> Iterator[str]:
    """An engine is named even where it tells no sides apart, as it may tell recordings apart."""
    given, labels, words = given_labels(duel), wording.side_labels(duel, NAME_CHARS), distinctions(duel)
    details = {}
    for side, backend in duel.backends.items():
        # An address would leave the prompt no room.
        told = [word for word in words[side] if wording.extra_label(word, backend) and word not in backend.url]
        details[side] = wording.one_line(" ".join(told))
    details = short_names(details, NAME_CHARS)
    for side in duel.sides:
        if side in given or side not in duel.backends:
            yield labels[side] or wording.DASH
        else:
            yield f"{wording.engine_name(duel.backends[side])} {details[side]}".rstrip()


def _question(messages: Messages) -> str:
    """An agent's request ends with a tool's result, which tells little."""
    return next((each for each in reversed(messages) if each.role == "user" and each.content), messages[-1]).content
