"""A recording in one line, for the command and for the screen."""

from backends.model.requests import Messages
from backends.recordings.library import Entry
from tui import wording

HISTORY_COLUMNS = ("A", "B", "sent")


def history_row(entry: Entry) -> tuple[str, ...]:
    duel = entry.opening
    differ = len({backend.model for backend in duel.backends.values()}) > 1
    first, *others = (
        wording.one_line(backend.label or "", 24)
        or f"{wording.engine_name(backend)} {wording.one_line(backend.model, 24) * differ}".strip()
        if (backend := duel.backends.get(side))
        else wording.DASH
        for side in duel.sides
    )
    prompt = next((_question(run.messages) for run in duel.measured()), "")
    sent = f"sweep of {duel.point.key}" if duel.point else (duel.started and duel.started.workload) or prompt
    sent = "explain" if duel.point and duel.point.strategy == "explain" else sent
    second = "".join(others[:1]) + (f" and {len(others) - 1} more" if others[1:] else "")
    return (first, second, wording.one_line(entry.fault, 200) or wording.one_line(sent, 20))


def _question(messages: Messages) -> str:
    """An agent's request ends with a tool's result, which tells little."""
    return next((each for each in reversed(messages) if each.role == "user" and each.content), messages[-1]).content
