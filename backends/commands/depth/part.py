"""One depth of a curve: its step, and the duel that leaves out runs which do not measure that depth."""

from typing import ClassVar, Literal, Self

from backends.analysis.duel import Duel
from backends.analysis.prompts.lost_text import losses, stopped_at
from backends.analysis.prompts.truncation import Unknown, check_prompt
from backends.analysis.run import Run
from backends.analysis.speed.metrics import output_tokens
from backends.commands.sweep.points import SweepPoint
from backends.model.events import DuelStarted
from backends.model.requests import Settings, Side

DEPTH = "depth"
FEWEST_TIMED_TOKENS = 16
Stop = Literal["truncated", "rejected", "context_full", "may_be_truncated", "failed"]


class DepthDuel(Duel):
    """`measured` has only the runs that can be timed at this depth, so that no table or verdict can use another."""

    shallower: tuple["DepthDuel", ...] = ()
    """The earlier depths of its curve."""
    _keeps_untimed = False

    def begin(self, started: DuelStarted, before: Duel) -> None:
        super().begin(started, before)
        if isinstance(before, DepthDuel) and not self.point.first:
            self.shallower = (*before.shallower, before)
            # A side that has stopped is not seen again.
            self.setups = dict(before.setups)

    @property
    def point(self) -> "DepthPoint":
        assert isinstance(self.step, DepthPoint)
        return self.step

    def rounds_of(self, side: Side | None = None) -> list[Run]:
        """Every run of the rounds. A side's first is the one that read the newest part of the context."""
        return super().measured(side)

    def measured(self, side: Side | None = None) -> list[Run]:
        runs = self.rounds_of(side)
        if self._keeps_untimed:
            return runs
        overflowed = {run.side for run in runs if overflow(run)}
        return [run for run in runs if run.side not in overflowed and not is_too_short(run)]

    def with_every_round(self) -> Self:
        whole = self.snapshot()
        whole._keeps_untimed = True
        return whole

    def stop_of(self, side: Side) -> Stop | None:
        """Why the side's curve ends at this depth, if it does."""
        if found := next(filter(None, map(overflow, self.rounds_of(side))), None):
            return found
        own = [run for run in self.runs if run.side == side]
        return "failed" if any(map(has_failed, own)) else None

    def stopped_earlier(self, side: Side) -> bool:
        return any(part.stop_of(side) for part in self.shallower)

    def goes_on(self, side: Side) -> bool:
        return not (self.stopped_earlier(side) or self.stop_of(side))


class DepthPoint(SweepPoint, frozen=True, tag="depth"):
    duel_type: ClassVar[type | None] = DepthDuel

    first: bool = False
    """It begins a curve, on an empty context."""
    deepest: int = 0

    @property
    def depth(self) -> int:
        return int(self.settings[DEPTH])

    @property
    def combination(self) -> Settings:
        """The values of the other keys of `--over`, which stay the same along its curve."""
        return {key: value for key, value in self.shown.items() if key != DEPTH}

    @property
    def new_servers(self) -> bool:
        return self.first and super().new_servers

    @property
    def awaits_verdict(self) -> bool:
        return False


def at_depth(duel: Duel) -> DepthDuel:
    assert isinstance(duel, DepthDuel)
    return duel


def overflow(run: Run) -> Stop | None:
    """How the context failed to hold this run's prompt and reply."""
    check = check_prompt(run)
    if check.state == "truncated":
        return "truncated"
    if check.state == "rejected":
        return "rejected"
    if losses(run) or stopped_at(run) == "window":
        return "context_full"
    if check.cause in (Unknown.OVER_CONTEXT, Unknown.INEXACT_AT_LIMIT):
        return "may_be_truncated"
    return None


def has_failed(run: Run) -> bool:
    """A reply with no text is only too short: the server is well, and has the context."""
    return run.failed and not _is_empty(run)


def is_too_short(run: Run) -> bool:
    """Whether the model ended its reply after too few tokens to time."""
    asked = run.settings["max_tokens"]
    fewest = min(FEWEST_TIMED_TOKENS, asked) if asked > 0 else FEWEST_TIMED_TOKENS
    ended_itself = run.ok and run.ended is not None and run.ended.stop_reason != "length"
    return _is_empty(run) or (ended_itself and output_tokens(run) < fewest)


def _is_empty(run: Run) -> bool:
    return run.ended is not None and run.ended.status == "empty"
