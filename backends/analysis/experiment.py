"""Folds events into the duels of one command. The screen, the table and the JSON all read this one state."""

import copy
from collections.abc import Callable, Iterable
from typing import cast

from msgspec.structs import replace

from backends.analysis.duel import Duel
from backends.model import events
from backends.model.requests import SIDES, Side
from backends.model.step import PLAIN, Step


class Experiment:
    """The latest command. What is known of the servers and the machine carries over from one to the next."""

    def __init__(self, sides: Iterable[Side] = SIDES[:2], keep_all: bool = False) -> None:
        self.duel = Duel(sides)
        """The latest part, and the only one that events still change."""
        self.duel.keeps_all = keep_all
        self.parts = [self.duel]
        self.earlier: Duel | None = None
        """For an untimed duel: the latest timed one of the same sides, which can tell their speed."""
        self._conversation: list[Duel] = []
        """The latest conversation's turns before `duel`. It outlasts any workload or check that comes between."""
        self.redacted = False
        """`--no-text` has been applied to this copy."""

    @property
    def step(self) -> Step:
        return self.duel.step

    @property
    def earlier_turns(self) -> list[Duel]:
        """The turns that the latest duel continues. A turn that was repeated is there once for each time."""
        return self._conversation if self.duel.turn > 1 else []

    @property
    def private(self) -> bool:
        """Whether a report must quote neither prompts nor replies."""
        return self.duel.private

    @private.setter
    def private(self, private: bool) -> None:
        for part in (*self.earlier_turns, *self.parts):
            part.private = private

    def apply(self, event: events.AnyEvent) -> None:
        if isinstance(event, events.DuelStarted):
            self._begin(event)
        else:
            self.duel.apply(event)

    def clear(self) -> None:
        """Forgets the runs, but neither the servers nor a conversation that may yet go on."""
        self._keep_turn()
        before, self.duel = self.duel, Duel(self.duel.sides)
        self.duel.follow(before)
        self.parts, self.earlier = [self.duel], None

    def with_parts(self, parts: list[Duel]) -> "Experiment":
        changed = copy.copy(self)
        changed.parts, changed.duel = parts, parts[-1]
        return changed

    def with_each_duel(self, change: Callable[[Duel], Duel]) -> "Experiment":
        turns = [change(turn) for turn in self.earlier_turns]
        changed = self.with_parts([change(part) for part in self.parts])
        changed._conversation = turns
        return changed

    def snapshot(self) -> "Experiment":
        return self.with_each_duel(lambda duel: duel.snapshot())

    def first_turn(self) -> "Experiment":
        """Of a conversation, the only turn that can have rounds. Any other experiment is given whole."""
        if not self.earlier_turns:
            return self
        first = self.with_parts(self.earlier_turns[:1])
        first._conversation = []
        return first

    def only(self, part: Duel) -> "Experiment":
        """An experiment of this one part, as if the part had been a plain duel."""
        plain = part.snapshot()
        if plain.started:
            plain.started = replace(plain.started, step=None)
        return self.with_parts([plain])

    def _keep_turn(self) -> None:
        if self.duel.is_turn:
            self._conversation = [*self.earlier_turns, self.duel]

    def _begin(self, started: events.DuelStarted) -> None:
        self._keep_turn()
        step, before = started.step or PLAIN, self.duel
        self.duel = cast(type[Duel], step.duel_type or Duel)()
        self.duel.begin(started, before)
        goes_on = step.has_parts and type(step) is type(before.step) and not before.over
        self.parts = [*self.parts, self.duel] if goes_on else [self.duel]
        if not started.untimed:
            self.earlier = None
        elif before.measured() and before.step is PLAIN and self.duel.has_sides_of(before):
            self.earlier = before
