"""A recording in one line, for the command and for the screen."""

from backends.events import SIDES
from backends.recordings.library import Entry
from tui import wording

HISTORY_COLUMNS = ("A", "B", "model", "sent")


def history_row(entry: Entry) -> tuple[str, ...]:
    duel = entry.opening
    engines = (wording.engine_name(duel.backends[side]) if side in duel.backends else wording.DASH for side in SIDES)
    models = " / ".join(dict.fromkeys(wording.one_line(backend.model, 30) for backend in duel.backends.values()))
    prompt = next((run.messages[-1].content for run in duel.measured()), "")
    sent = f"sweep of {duel.point.key}" if duel.point else (duel.started and duel.started.workload) or prompt
    return (*engines, models, wording.one_line(entry.fault, 200) or wording.one_line(sent, 30))
