"""Which differences account for the gap in a figure, from the parts of `llmduel explain`.

The first part is A against B, and its point's `sides` names the side that can be moved towards the other. Each step is
that side before against after. The last part is A against B again, with the steps that worked.
"""

import math
from enum import Enum, auto
from typing import Any, ClassVar, Literal, Self

from msgspec import Struct, structs

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.setups.start_settings import Difference, assumed, differences, took_effect
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.judging import Undecided, Verdict
from backends.analysis.speed.verdicts import asked_figures, lead_figure, verdict
from backends.engines.table import engine_of
from backends.model.errors import Failure
from backends.model.observations import settings_text
from backends.model.requests import Record, Side
from backends.model.step import ChangeValue, Step

ROUTE = "api"
_BUILD_KEYS = ("package", "build", "program")
OTHER: dict[Side, Side] = {"a": "b", "b": "a"}


class ExplainPart(Step, Record, frozen=True, tag="explain"):
    has_parts: ClassVar[bool] = True

    kind: Literal["gap", "step", "remaining"]
    key: str = ""
    value: Any = None
    """In a step: the setting, and the value that the moved side gets."""
    steps: int = 0
    """How many steps were planned."""
    moved: Side | None = None
    """In the first part: the side that llmduel can start, and so changes."""

    @property
    def new_servers(self) -> bool:
        return True

    @property
    def name(self) -> str:
        return settings_text({self.key: self.value}) if self.kind == "step" else self.kind

    @property
    def setting(self) -> str:
        return self.key or self.kind

    def value_of(self, side: Side) -> Any:
        return self.value

    def with_values(self, change: ChangeValue) -> Self:
        return structs.replace(self, value=change(self.key, self.value))


def part_of(duel: Duel) -> ExplainPart:
    assert isinstance(duel.step, ExplainPart)
    return duel.step


class Change(Struct, frozen=True):
    setting: str
    before: object
    after: object
    """`before` and `after` are None where the setting is not given."""
    in_request: bool = False
    assumed: tuple[bool, bool] = (False, False)
    """Whether each of the two values is a documented default, and was not seen."""


class Effect(Enum):
    FASTER = auto()
    SLOWER = auto()
    NONE = auto()
    """The step's effect cannot be told from none."""
    UNDECIDED = auto()
    FAILED = auto()
    NOT_APPLIED = auto()
    CANNOT_SET = auto()
    NOT_MEASURED = auto()


class Share(Struct, frozen=True):
    """A share of the gap, in logarithms, as ratios multiply. A negative share widens the gap."""

    value: float
    low: float
    high: float


class StepResult(Struct, frozen=True):
    change: Change
    effect: Effect
    judged: Verdict = Verdict("undecided")
    share: Share | None = None
    failure: Failure | None = None

    @property
    def kept(self) -> bool:
        return self.effect in (Effect.FASTER, Effect.SLOWER, Effect.NONE, Effect.UNDECIDED)


class Owner(Enum):
    """What a gap belongs to when the settings are alike."""

    ENGINE = "engine"
    BUILD = "build"
    UNKNOWN = "unknown"


class Explanation(Struct, frozen=True):
    figure: JudgedFigure
    gap: Verdict
    moved: Side | None
    steps: list[StepResult]
    last: Duel | None
    """The part that shows what remains. None until that is known."""

    @property
    def remaining(self) -> Verdict | None:
        return verdict(self.last, self.figure) if self.last else None

    @property
    def remaining_share(self) -> Share | None:
        return _share(self.remaining, self.gap, 1) if self.remaining and has_gap(self.remaining) else None


def has_gap(judged: Verdict) -> bool:
    return judged.outcome in OTHER


def shows_no_gap(judged: Verdict) -> bool:
    return judged.outcome == "same" or (judged.inconclusive and judged.cause is not Undecided.ONE_START)


def explained_figure(first: Duel) -> JudgedFigure:
    """Of the figures that were asked for: the first with a gap, or else simply the first."""
    asked = asked_figures(first)
    return next((figure for figure in asked if has_gap(verdict(first, figure))), asked[0])


def explanation(experiment: Experiment) -> Explanation:
    first, latest = experiment.parts[0], experiment.duel
    figure = explained_figure(first)
    gap, moved = verdict(first, figure), part_of(first).moved
    complete = latest.ended is not None and latest.over and not (latest.ended.cancelled or latest.ended.failure)
    measured = {part_of(part).key: part for part in experiment.parts if part_of(part).kind == "step"}
    unmeasured = Effect.CANNOT_SET if complete and has_gap(gap) else Effect.NOT_MEASURED
    steps = []
    for change in changes(first, moved or "b"):
        if moved and change.setting in measured:
            steps.append(step(measured[change.setting], change, gap, moved))
        else:
            steps.append(StepResult(change, unmeasured))
    if part_of(latest).kind == "remaining":
        return Explanation(figure, gap, moved, steps, latest)
    # With no step to keep, all of the gap remains.
    return Explanation(figure, gap, moved, steps, first if complete and has_gap(gap) else None)


def changes(first: Duel, moved: Side) -> list[Change]:
    """What would make this side like the other, in the order of the steps."""
    goal = OTHER[moved]
    if not first.started or any(side not in first.backends for side in OTHER):
        return []
    unseen_before, unseen_after = assumed(first, moved), assumed(first, goal)
    found = [
        Change(each.name, each.b, each.a, assumed=(each.name in unseen_before, each.name in unseen_after))
        for each in differences(first, goal, moved)
    ]
    return found + [Change(each.name, each.b, each.a, True) for each in _request_differences(first, goal, moved)]


def _request_differences(first: Duel, a: Side, b: Side) -> list[Difference]:
    """The request settings in which two sides differ, less those with a common name, such as Ollama's num_thread."""
    assert first.started
    one, other = first.backends[a], first.backends[b]
    flags = (*engine_of(one).server_flags, *engine_of(other).server_flags)
    named = {"num_ctx", *(flag.request_key for flag in flags)}
    mine, theirs = first.started.settings[a], first.started.settings[b]
    pairs = [Difference(name, mine.get(name), theirs.get(name)) for name in mine | theirs if name not in named]
    if one.engine == other.engine:
        pairs.append(Difference(ROUTE, one.api, other.api))
    return [pair for pair in pairs if pair.a != pair.b and pair.name not in one.ignored]


def step(part: Duel, change: Change, gap: Verdict, moved: Side) -> StepResult:
    runs = part.measured("b")
    if not any(run.ok for run in runs):
        failure = part.failures.get("b") or next((run.failure for run in runs if run.failed), None)
        return StepResult(change, Effect.FAILED if failure else Effect.NOT_MEASURED, failure=failure)
    if change.setting in part.backends["b"].ignored or took_effect(part, "b", change.setting, change.after) is False:
        return StepResult(change, Effect.NOT_APPLIED)
    judged = verdict(part, lead_figure(part))
    if has_gap(judged):
        effect = Effect.FASTER if judged.outcome == "b" else Effect.SLOWER
        # The gap is B / A, so B closes it by its inverse.
        return StepResult(change, effect, judged, _share(judged, gap, -1 if moved == "b" else 1))
    none = judged.outcome == "same" or (shows_no_gap(judged) and part.ran_to_end)
    return StepResult(change, Effect.NONE if none else Effect.UNDECIDED, judged)


def _share(part: Verdict, gap: Verdict, sign: int) -> Share | None:
    """A part's share of the gap, with a range that takes in both intervals. None without a gap or without figures."""
    if not (part.ratio and part.low and part.high and gap.ratio and gap.low and gap.high and has_gap(gap)):
        return None
    ends = [sign * math.log(mine, whole) for mine in (part.low, part.high) for whole in (gap.low, gap.high)]
    return Share(sign * math.log(part.ratio, gap.ratio), min(ends), max(ends))


def owner(part: Duel) -> Owner:
    a, b = (part.backends[side] for side in OTHER)
    if a.engine != b.engine:
        return Owner.ENGINE
    origin_a, origin_b = a.origin or {}, b.origin or {}
    marks = [(a.version, b.version)]
    marks += [(origin_a.get(key), origin_b.get(key)) for key in _BUILD_KEYS]
    return Owner.BUILD if any(one and other and one != other for one, other in marks) else Owner.UNKNOWN
