"""What the parts of `llmduel explain A` come to.

The first part is the server alone. Each trial is that server before a change against after it, on top of the changes
that won. Where several won, the last part is the server as it was given against all of them.
"""

from enum import StrEnum, auto
from typing import ClassVar, Literal, Self

from msgspec import Struct, structs

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.findings.setup import unapplied_settings
from backends.analysis.setups.start_settings import took_effect
from backends.analysis.speed.judging import Undecided, Verdict
from backends.analysis.speed.verdicts import lead_figure, other_losses, verdict
from backends.commands.diagnose.suspects import Suspect, suspects
from backends.model.errors import Failure
from backends.model.observations import settings_text
from backends.model.requests import Record, Settings, Side
from backends.model.setup import setting_text
from backends.model.step import ChangeValue, Step


class DiagnosisPart(Step, Record, frozen=True, tag="diagnose"):
    has_parts: ClassVar[bool] = True

    kind: Literal["alone", "trial", "together"]
    change: Settings = {}  # noqa: RUF012 - msgspec copies it
    trials: int = 0
    """How many trials were planned."""
    reloads: bool = False
    """The change goes in requests to a server of the user's, which then loads its model again."""
    command: str = ""
    """The line that gives B's set-up."""
    check: str = ""
    """The `llmduel quality` line that holds B against the server as it was given."""

    @property
    def new_servers(self) -> bool:
        return True

    @property
    def name(self) -> str:
        return {"alone": "as it is", "together": "all changes"}.get(self.kind) or settings_text(self.change)

    @property
    def setting(self) -> str:
        return ",".join(self.change) or self.kind

    def value_text(self, side: Side) -> str:
        return ",".join(map(setting_text, self.change.values())) if side == "b" else ""

    def without_text(self, change: ChangeValue) -> Self:
        """The part without its command lines, which may hold any text. The options of a request are numbers."""
        return structs.replace(self, command=self.command if self.reloads else "", check="")


def part_of(duel: Duel) -> DiagnosisPart:
    assert isinstance(duel.step, DiagnosisPart)
    return duel.step


class Outcome(StrEnum):
    FASTER = auto()
    SLOWER = auto()
    TRADE_OFF = auto()
    """It won on its own figure, and clearly lost on another speed."""
    NONE = auto()
    UNDECIDED = auto()
    FAILED = auto()
    NOT_APPLIED = auto()


class Trial(Struct, frozen=True):
    part: Duel
    outcome: Outcome
    judged: Verdict = Verdict("undecided")
    failure: Failure | None = None
    """With another outcome than FAILED, it was the server without the change that failed."""


def _failure(part: Duel, side: Side) -> Failure | None:
    return part.failures.get(side) or next((run.failure for run in part.runs if run.side == side and run.failed), None)


def trial_of(part: Duel) -> Trial:
    if failure := _failure(part, "b"):
        return Trial(part, Outcome.FAILED, failure=failure)
    if (failure := _failure(part, "a")) or not any(run.ok for run in part.measured("b")):
        return Trial(part, Outcome.UNDECIDED, failure=failure)
    effects = [took_effect(part, "b", name, value) for name, value in part_of(part).change.items()]
    if all(effect is False for effect in effects) or unapplied_settings(part, "b") - unapplied_settings(part, "a"):
        return Trial(part, Outcome.NOT_APPLIED)
    judged = verdict(part, lead_figure(part))
    if judged.outcome == "b":
        loses_speed = any(loss.loser == "b" and loss.figure.higher_is_better for loss in other_losses(part))
        return Trial(part, Outcome.TRADE_OFF if loses_speed else Outcome.FASTER, judged)
    if judged.outcome == "a":
        return Trial(part, Outcome.SLOWER, judged)
    shows_none = judged.inconclusive and judged.cause is not Undecided.ONE_START and part.ran_to_end
    return Trial(part, Outcome.NONE if judged.outcome == "same" or shows_none else Outcome.UNDECIDED, judged)


class Case(Struct, frozen=True):
    suspect: Suspect
    trial: Trial | None

    @property
    def proved(self) -> bool:
        return self.trial is not None and self.trial.outcome is Outcome.FASTER

    @property
    def cleared(self) -> bool:
        """Whether its change was tried and did harm, or clearly nothing."""
        return self.trial is not None and (self.trial.outcome is Outcome.SLOWER or self.trial.judged.outcome == "same")


class Diagnosis(Struct, frozen=True):
    alone: Duel
    cases: list[Case]
    """Those that a trial proved, then the open ones, then those that a trial cleared; each group likeliest first."""
    result: Duel | None
    """The server as it was given against all the changes that won. None if there is no such duel."""


def diagnosis(experiment: Experiment) -> Diagnosis:
    alone, *later = experiment.parts
    trials = [trial_of(part) for part in later if part_of(part).kind == "trial"]
    cases = []
    for suspect in suspects(alone):
        own = next((trial for trial in trials if part_of(trial.part).change == suspect.change), None)
        cases.append(Case(suspect, own))
    cases.sort(key=lambda case: (not case.proved, case.cleared))
    won = [trial.part for trial in trials if trial.outcome is Outcome.FASTER]
    together = [part for part in later if part_of(part).kind == "together"]
    # Without the last part, only the first change that won was measured against the server as it was given.
    if together and trial_of(together[0]).outcome is Outcome.FASTER:
        return Diagnosis(alone, cases, together[0])
    return Diagnosis(alone, cases, won[0] if won else None)
