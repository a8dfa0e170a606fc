"""A recording in one line, for the command and for the screen."""

from collections.abc import Iterator

from backends.analysis.setups.labels import distinctions, given_labels
from backends.analysis.state import Duel
from backends.model.requests import Messages
from backends.recordings.library import Entry
from tui import wording

HISTORY_COLUMNS = ("A", "B", "sent")
_NAME_CHARS = 24


def history_row(entry: Entry, prompt_chars: int = 20) -> tuple[str, ...]:
    duel = entry.opening
    first, *others = _names(duel)
    if (opening := duel.parts[0].point) and (search := opening.search):
        ends = (search.builds[0], search.builds[-1])
        first, *others = (wording.squeezed(wording.one_line(end.short_name), _NAME_CHARS) for end in ends)
    prompt = next((_question(run.messages) for run in duel.measured()), "")
    sent = wording.one_line((duel.started and duel.started.workload) or prompt, prompt_chars)
    if point := duel.point:
        sent = (
            point.strategy if point.strategy in ("explain", "bisect") else f"sweep of {wording.one_line(point.key, 40)}"
        )
    elif duel.quality:
        sent = "quality check"
    if duel.watch:
        sent = f"watch: {sent}" if prompt and not duel.textless else "watch"
    second = "".join(others[:1]) + (f" and {len(others) - 1} more" if others[1:] else "")
    return (first, second, wording.one_line(entry.fault, 200) or sent)


def _names(duel: Duel) -> Iterator[str]:
    """An engine is named even where it tells no sides apart, as it may tell recordings apart."""
    given, labels, words = given_labels(duel), wording.side_labels(duel), distinctions(duel)
    models_differ = len({backend.model for backend in duel.backends.values()}) > 1
    for side in duel.sides:
        if side in given or not (backend := duel.backends.get(side)):
            yield wording.squeezed(labels[side], _NAME_CHARS) or wording.DASH
            continue
        # An address would leave the prompt no room.
        told = [word for word in words[side] if wording.extra_label(word, backend) and word not in backend.url]
        more = [backend.model] if models_differ else told
        detail = wording.squeezed(wording.one_line(" ".join(more)), _NAME_CHARS)
        yield f"{wording.engine_name(backend)} {detail}".rstrip()


def _question(messages: Messages) -> str:
    """An agent's request ends with a tool's result, which tells little."""
    return next((each for each in reversed(messages) if each.role == "user" and each.content), messages[-1]).content
