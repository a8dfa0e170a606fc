"""A recording in one line, for the command and for the screen."""

from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.analysis.setups.labels import distinctions, given_labels
from backends.history.damage import refusing_damage
from backends.history.library import Entry
from backends.model.errors import UsageError
from backends.model.requests import Messages
from tui import wording
from tui.reports.view import HistoryRow, view_of

HISTORY_COLUMNS = ("A", "B", "sent")
NAME_CHARS = 24
_FAULT_CHARS = 200


def history_row(entry: Entry, prompt_chars: int = 20) -> tuple[str, ...]:
    """The cells under `HISTORY_COLUMNS`. A recording that cannot be described has its error in the last."""
    try:
        with refusing_damage(entry.path):
            return _cells(entry, prompt_chars)
    except UsageError as error:
        return (wording.DASH, wording.DASH, wording.one_line(str(error), _FAULT_CHARS))


def _cells(entry: Entry, prompt_chars: int) -> tuple[str, ...]:
    duel = entry.opening.duel
    prompt = next((_question(run.messages) for run in duel.measured()), "")
    sent = wording.one_line((duel.started and duel.started.workload) or prompt, prompt_chars)
    row = view_of(entry.opening).history_row(entry.opening, HistoryRow(list(_names(duel)), sent))
    first, *others = row.names
    second = others[0] if others else ""
    if len(others) > 1:
        second += f" and {len(others) - 1} more"
    return (first, second, wording.one_line(entry.fault, _FAULT_CHARS) or row.sent)


def _names(duel: Duel) -> Iterator[str]:
    """An engine is named even where it tells no sides apart, as it may tell recordings apart."""
    given, labels, words = given_labels(duel), wording.side_labels(duel), distinctions(duel)
    models_differ = len({backend.model for backend in duel.backends.values()}) > 1
    for side in duel.sides:
        if side in given or not (backend := duel.backends.get(side)):
            yield wording.squeezed(labels[side], NAME_CHARS) or wording.DASH
            continue
        # An address would leave the prompt no room.
        told = [word for word in words[side] if wording.extra_label(word, backend) and word not in backend.url]
        more = [backend.model] if models_differ else told
        detail = wording.squeezed(wording.one_line(" ".join(more)), NAME_CHARS)
        yield f"{wording.engine_name(backend)} {detail}".rstrip()


def _question(messages: Messages) -> str:
    """An agent's request ends with a tool's result, which tells little."""
    return next((each for each in reversed(messages) if each.role == "user" and each.content), messages[-1]).content
