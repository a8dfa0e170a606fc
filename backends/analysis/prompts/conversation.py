"""The turns so far, as each side has heard and answered them."""

from collections.abc import Collection, Iterable, Mapping

from backends.analysis.duel import Duel
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.replies.tool_calls import parsed_arguments, with_calls
from backends.analysis.run import Run
from backends.model.events import Handover
from backends.model.requests import Message, Messages, Prompt, Side

_MOST_RANGES = 3


def name_messages(messages: Messages, positions: tuple[int, ...]) -> str:
    """Names messages by number from 1, and by role: "messages 2–5 (user, assistant) and 7 (user)"."""
    ranges: list[list[int]] = []
    for position in positions:
        if ranges and position == ranges[-1][-1] + 1:
            ranges[-1].append(position)
        else:
            ranges.append([position])
    names = []
    for each in ranges[:_MOST_RANGES]:
        first, last = each[0] + 1, each[-1] + 1
        numbers = str(first) if first == last else f"{first}–{last}"
        roles = ", ".join(dict.fromkeys(messages[position].role for position in each))
        names.append(f"{numbers} ({roles})")
    if more := sum(map(len, ranges[_MOST_RANGES:])):
        names.append(f"{more:,} more up to {positions[-1] + 1}")
    noun = "messages" if len(positions) > 1 else "message"
    return f"{noun} {listed(names)}"


def listed(names: Iterable[str]) -> str:
    """Joins names, as in "A, B and C"."""
    *most, last = names
    return f"{', '.join(most)} and {last}" if most else last


def _answer(run: Run) -> Message | None:
    """The reply as a message, or None if it is empty. A call that is not JSON stays text, as servers refuse one."""
    sound = tuple(call for call in run.calls if parsed_arguments(call) is not None)
    text = with_calls(run.text, [call for call in run.calls if call not in sound])
    return Message("assistant", text, tool_calls=sound) if text or sound else None


def _replies(messages: Messages) -> int:
    return sum(message.role == "assistant" for message in messages)


class Conversation:
    def __init__(self) -> None:
        self.turn = 0
        self.history: dict[Side, Messages] = {}
        self.first_loss: dict[Side, int] = {}
        """The turn on which each side first failed to read all that it was sent."""
        self.handovers: dict[Side, Handover] = {}
        self.extras = Prompt()
        """The tools and options of an earlier turn's file, which later turns keep."""
        self.interrupted = False
        """Another set-up or another duel has come since the latest turn."""
        self._before: dict[Side, Messages] = {}
        """Each side's history before the latest turn."""

    def add(self, duel: Duel) -> None:
        """Takes a duel's replies as the latest turn. A repeat of a turn replaces it, and turn 1 starts afresh."""
        if not (duel.started and duel.is_turn):
            self.interrupted = True
            return
        if duel.turn == 1:
            self.history = {}
        if duel.turn > self.turn or duel.turn == 1:
            self._before = dict(self.history)
        self.handovers, self.interrupted = dict(duel.started.handovers), False
        self.extras = duel.measured()[-1].prompt.with_messages(())
        self.turn = duel.turn if any(map(_answer, duel.measured())) else duel.turn - 1
        self.first_loss = {side: turn for side, turn in self.first_loss.items() if turn < duel.turn}
        for side in duel.sides:
            if not (runs := duel.measured(side)):
                continue
            run = runs[-1]
            if answer := _answer(run):
                self.history[side] = (*run.messages, answer)
            else:
                # A question that got no answer is left out: many templates refuse two user turns in a row.
                self.history[side] = run.messages[:-1]
            if check_prompt(run).state in ("truncated", "rejected"):
                self.first_loss.setdefault(side, duel.turn)

    def before(self, turn: int) -> tuple[dict[Side, Messages], dict[Side, Handover]]:
        """Each side's history, and whose it was, for the next turn or for a repeat of the latest."""
        history = dict(self.history if turn > self.turn else self._before)
        handovers = {}
        for side, handover in self.handovers.items():
            if replies := min(handover.replies, _replies(history.get(side, ()))):
                handovers[side] = Handover(handover.source, replies)
        return history, handovers

    def hand_over(self, sources: Mapping[Side, Side], changed: Collection[Side]) -> None:
        """Gives each of the new sides the history of the side that it was, or is a copy of.

        A changed side whose source has missed a turn gets the fullest history, so that it can catch up.
        """
        if not self.history:
            return
        fullest = max(self.history, key=lambda side: _replies(self.history[side]))
        sources, handovers, first_loss = dict(sources), {}, {}
        for side, source in sources.items():
            if side in changed:
                if _replies(self.history.get(source, ())) < _replies(self.history[fullest]):
                    sources[side] = source = fullest
                handovers[side] = Handover(source, _replies(self.history.get(source, ())))
                continue
            if source in self.handovers:
                handovers[side] = self.handovers[source]
            if source in self.first_loss:
                first_loss[side] = self.first_loss[source]
        self.history = {side: self.history.get(source, ()) for side, source in sources.items()}
        self._before = {side: self._before.get(source, ()) for side, source in sources.items()}
        self.handovers, self.first_loss, self.interrupted = handovers, first_loss, True

    def change_system(self, system: str | None) -> None:
        """Puts another system text, or none, at the start of each history."""
        opening = (Message("system", system),) if system else ()
        for histories in (self.history, self._before):
            for side, messages in histories.items():
                has_one = bool(messages) and messages[0].role == "system"
                histories[side] = opening + (messages[1:] if has_one else messages)

    def first_loss_before(self, side: Side, turn: int) -> int | None:
        first = self.first_loss.get(side)
        return first if first is not None and first < turn else None
