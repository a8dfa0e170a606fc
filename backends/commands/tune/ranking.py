"""Ranks the combinations of a sweep with one side, and reads the duel that confirms the best."""

import math
import statistics
from collections.abc import Mapping, Sequence
from enum import StrEnum, auto
from typing import Any, ClassVar, Self

from msgspec import Struct, structs

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.findings.hardware import swapping
from backends.analysis.findings.setup import unapplied_settings
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.analysis.setups.start_settings import took_effect
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import PEAK_RSS, PEAK_VRAM, judged_figures
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.metrics import output_tokens
from backends.analysis.speed.same_work import Basis, basis_of, common_length, length, on_footing
from backends.analysis.speed.summary import summarise, summarised_runs, telling_runs
from backends.analysis.speed.verdicts import lead_figure, verdict
from backends.commands.sweep.grid import combinations_of
from backends.commands.tune.ties import tie_break
from backends.model.errors import Failure
from backends.model.observations import settings_text, value_text
from backends.model.requests import Record, Settings, Side
from backends.model.setup import SetupKey, is_start_setting
from backends.model.step import ChangeValue, Step

FORWARDS = (True, False, False, True)
"""Each pass's direction. A steady drift cancels within each half, and one that bends cancels over all four."""
_HALF = len(FORWARDS) // 2
_HOPELESS_SHARE = 1 / 3
"""A share of the leader's speed. After one pass, drift may account for any smaller gap."""
_FEWEST_TOKENS = 16
"""A shorter reply does not shorten the length over which the others are compared, which would leave only noise."""

Speeds = Sequence[Sequence[float | None]]
"""For each combination, its leading figure in each pass so far, or the inverse where less is better.

 None is a visit that rules it out."""


class Visit(Step, Record, frozen=True, tag="tune"):
    """A visit to one combination, or with two sides the confirmation."""

    has_parts: ClassVar[bool] = True

    key: str
    """The names of the settings, with commas between them."""
    sides: dict[Side, Settings]
    grid: dict[str, list[Any]] = {}  # noqa: RUF012 - msgspec copies it
    """In the first visit: every setting's values."""
    command: str = ""
    """The command that starts the visit's only side by hand."""
    check: str = ""
    """The `llmduel quality` that checks that side, where it has less precise weights or a less precise KV cache."""

    @property
    def new_servers(self) -> bool:
        return True

    @property
    def name(self) -> str:
        return "the confirmation" if "b" in self.sides else settings_text(self.sides["a"])

    @property
    def setting(self) -> str:
        return self.key

    def value_of(self, side: Side) -> Settings | None:
        return self.sides.get(side)

    def value_text(self, side: Side) -> str:
        return ",".join(map(value_text, self.sides.get(side, {}).values()))

    def with_values(self, change: ChangeValue) -> Self:
        grid = {name: [change(name, value) for value in values] for name, values in self.grid.items()}
        sides = {side: {name: change(name, value) for name, value in own.items()} for side, own in self.sides.items()}
        return structs.replace(self, grid=grid, sides=sides)

    def without_text(self, change: ChangeValue) -> Self:
        """The visit without its command lines, which may hold any text."""
        return structs.replace(self.with_values(change), command="", check="")


def visit_of(part: Duel) -> Visit:
    assert isinstance(part.step, Visit)
    return part.step


class Exclusion(StrEnum):
    """Why a combination cannot win."""

    FAILED = auto()
    TRUNCATED = auto()
    REJECTED = auto()
    IGNORED = auto()
    UNMEASURED = auto()


class Combination(Struct, frozen=True):
    settings: Settings
    visits: int
    values: dict[str, float | None]
    """Each figure over those visits, by key."""
    exact: bool
    fault: Exclusion | None
    failure: Failure | None
    ignored: list[str]
    unconfirmed: list[str]
    command: str


class Ranking(Struct, frozen=True):
    grid: Mapping[str, Sequence[Any]]
    figure: JudgedFigure
    """The leading figure."""
    combinations: list[Combination]
    """Every combination, in the grid's order."""
    order: list[Combination]
    """The combinations that can win, best first, before the confirmation."""
    basis: Basis
    """What that order counts."""
    confirmation: Duel | None
    """The latest duel: of the runner-up as A and the leader as B, or of a challenger as A and a tie's winner as B."""
    retried: bool
    """The confirmation was run again, one side at a time."""

    @property
    def verdict(self) -> Verdict | None:
        return verdict(self.confirmation, self.figure) if self.confirmation else None

    @property
    def tie_break(self) -> tuple[JudgedFigure, Verdict] | None:
        return tie_break(self.confirmation) if self.confirmation else None

    @property
    def finalists(self) -> dict[Side, Combination]:
        sides = visit_of(self.confirmation).sides if self.confirmation else {}
        return {side: each for side, settings in sides.items() for each in self.order if each.settings == settings}

    @property
    def confirmed(self) -> bool:
        """Whether a duel had a winner on the leading figure. To beat a challenger ends no tie of the best two."""
        met = all(each in self.order[:2] for each in self.finalists.values())
        return self.verdict is not None and (self.verdict.outcome == "a" or (met and self.verdict.outcome == "b"))

    @property
    def final(self) -> list[Combination]:
        """The order after the confirmation: its winner, the other finalist, and the rest."""
        if not self.confirmation:
            return self.order
        first = winner(self.confirmation)
        finalists = [self.finalists[first], self.finalists["a" if first == "b" else "b"]]
        return [*finalists, *(each for each in self.order if each not in finalists)]


def winner(confirmation: Duel) -> Side:
    """B, which led before the duel, unless A wins on the leading figure or breaks a tie."""
    _, judged = tie_break(confirmation) or (None, verdict(confirmation, lead_figure(confirmation)))
    return "a" if judged.outcome == "a" else "b"


def next_pass(speeds: Speeds, done: int, tolerance: float) -> list[int]:
    """The combinations to visit after `done` passes, in order. Empty once more visits could change no finalist."""
    left = list(range(len(speeds)))
    if done:
        left = [place for place in by_speed(speeds) if len(speeds[place]) == done]
        seen = {place: list(filter(None, speeds[place])) for place in left}
        if left and done <= _HALF:
            # A clear loser was slower in its best visit than the leader in its worst.
            share = 1 - tolerance if done == _HALF else _HOPELESS_SHARE
            bar = min(seen[left[0]]) * share
            left = left[:2] + [place for place in left[2:] if max(seen[place]) >= bar]
        fewest = 3 if done == _HALF else 2
        if done == len(FORWARDS) or len(left) < fewest:
            return []
    return sorted(left, reverse=not FORWARDS[done])


def by_speed(speeds: Speeds) -> list[int]:
    """The places of the combinations that can win, fastest first."""
    found = levelled(speeds)
    return sorted((place for place in found if all(speeds[place])), key=lambda place: -found[place])


def levelled(speeds: Speeds) -> dict[int, float]:
    """Each combination's geometric mean speed, by place.

    The later passes lack the losers, so the machine's change since the earlier ones is taken out.
    """
    logs = {place: [*map(math.log, filter(None, each))] for place, each in enumerate(speeds) if any(each)}
    means = {place: statistics.fmean(each[:_HALF]) for place, each in logs.items()}
    finalists = [place for place, each in logs.items() if len(each) == len(FORWARDS)]
    changes = {place: statistics.fmean(logs[place][_HALF:]) - means[place] for place in finalists}
    for place, change in changes.items():
        means[place] += (change - statistics.fmean(changes.values())) / 2
    return {place: math.exp(mean) for place, mean in means.items()}


def speeds_of(visits: Sequence[Sequence[Duel]], figure: JudgedFigure) -> tuple[Speeds, Basis]:
    """The speed in each visit, and its unit. As in a duel, speeds are over the length that all replies reached."""
    runs = [[[] if _fault(visit) else _runs(visit, figure) for visit in own] for own in visits]
    sound = [of_visit for own in runs for of_visit in own if of_visit]
    bases = {basis_of(figure, list(zip(sound[0], other, strict=False))) for other in sound[1:]}
    basis = Basis.TEXT if Basis.TEXT in bases else Basis.TOKENS
    lengths = [length(run, basis) for of_visit in sound for run in of_visit if output_tokens(run) >= _FEWEST_TOKENS]
    up_to = common_length(lengths) if lengths else None

    def speed(of_visit: list[Run]) -> float | None:
        known = [value for run in of_visit if (value := on_footing(run, figure, basis, up_to))]
        if not known:
            return None
        return statistics.median(known) if figure.higher_is_better else 1 / statistics.median(known)

    return [[speed(of_visit) for of_visit in own] for own in runs], basis


def _runs(visit: Duel, figure: JudgedFigure) -> list[Run]:
    """The runs that a visit's figure is taken from."""
    return telling_runs(summarised_runs(visit.measured()), figure)


def may_tie(speeds: Speeds, leader: int, tolerance: float) -> list[int]:
    """The places of the combinations that are no clear losers: their best visit comes near the leader's worst."""
    bar = min(filter(None, speeds[leader])) * (1 - tolerance)
    return [place for place in by_speed(speeds) if max(filter(None, speeds[place])) >= bar]


def values_of(visits: Sequence[Duel]) -> dict[str, float | None]:
    """A combination's figures over its visits. A peak is the highest of them, and any other figure their median."""
    summaries = [summarise(visit, "a") for visit in visits]
    values: dict[str, float | None] = {}
    for figure in (*judged_figures(), PEAK_VRAM, PEAK_RSS):
        known = [value for summary in summaries if (value := summary.value(figure))]
        combined = statistics.median if isinstance(figure, JudgedFigure) else max
        values[figure.key] = combined(known) if known else None
    return values


def crowded(confirmation: Duel, alone: Sequence[Duel]) -> bool:
    """Whether a side did worse beside the other than in its own last visit: it failed, swapped or left the GPU."""

    def cpu_share(duel: Duel, side: Side) -> float:
        return (duel.setups[side].cpu_share or 0) if side in duel.setups else 0

    if any(run.failed for run in confirmation.runs):
        return True
    if any(swapping(confirmation)) and not any(any(swapping(visit)) for visit in alone):
        return True
    visits = zip(confirmation.sides, alone, strict=True)
    return any(cpu_share(confirmation, side) > cpu_share(visit, "a") for side, visit in visits)


def ranking_of(experiment: Experiment) -> Ranking:
    parts = experiment.parts
    grid, figure = visit_of(parts[0]).grid, lead_figure(parts[0])
    # A visit that was cut short before it had a figure says nothing against its combination.
    visits = [part for part in parts if len(part.sides) == 1 and (_leading(part) or _finished(part))]
    groups = [(each, [part for part in visits if _settings(part) == each]) for each in combinations_of(grid)]
    speeds = levelled([[*map(_leading, own)] for _, own in groups])
    combinations = [
        _combination(settings, own, {figure.key: speeds.get(place)}) for place, (settings, own) in enumerate(groups)
    ]
    ranked, basis = speeds_of([own for _, own in groups], figure)
    order = [combinations[place] for place in by_speed(ranked)]
    duels = [part for part in parts if len(part.sides) > 1]
    ranked_settings = [each.settings for each in order]
    if not duels or any(settings not in ranked_settings for settings in visit_of(duels[-1]).sides.values()):
        return Ranking(grid, figure, combinations, order, basis, None, False)
    retried = len(duels) > 1 and visit_of(duels[0]).sides == visit_of(duels[1]).sides
    return Ranking(grid, figure, combinations, order, basis, duels[-1], retried)


def _combination(settings: Settings, visits: list[Duel], leading: dict[str, float | None]) -> Combination:
    effects = [effect for visit in visits if _leading(visit) for effect in _effects(visit).items()]
    return Combination(
        settings=settings,
        visits=len(visits),
        values=values_of(visits) | leading,
        exact=all(summarise(visit, "a").output_tokens_exact for visit in visits),
        fault=next(filter(None, map(_fault, visits)), None),
        failure=next((failure for visit in visits for failure in _failures(visit)), None),
        ignored=[name for name in settings if (name, False) in effects],
        unconfirmed=[name for name in settings if {seen for key, seen in effects if key == name} == {None}],
        command=visit_of(visits[0]).command if visits else "",
    )


def _failures(visit: Duel) -> list[Failure]:
    return [*(run.failure for run in visit.runs if run.failure), *visit.failures.values()]


def _finished(visit: Duel) -> bool:
    """Whether a visit had its chance: it ran to its end, or its server had failed before the cancel."""
    return visit.ran_to_end or bool(visit.ended and visit.ended.cancelled and visit.failures)


def _settings(visit: Duel) -> Settings:
    return visit_of(visit).sides["a"]


def _leading(visit: Duel) -> float | None:
    return summarise(visit, "a").value(lead_figure(visit))


def _fault(visit: Duel) -> Exclusion | None:
    states = {check_prompt(run).state for run in visit.measured()}
    held = {
        Exclusion.REJECTED: "rejected" in states,
        Exclusion.FAILED: any(run.failed for run in visit.runs) or bool(visit.failures),
        Exclusion.TRUNCATED: "truncated" in states,
        Exclusion.UNMEASURED: not _leading(visit),
        Exclusion.IGNORED: False in _effects(visit).values(),
    }
    return next((fault for fault, holds in held.items() if holds), None)


def _effects(visit: Duel) -> dict[str, bool | None]:
    """Whether each setting took effect. None where that cannot be seen."""
    unapplied = unapplied_settings(visit, "a")
    doubts = visit.backends["a"].unconfirmed if visit.backends else ()
    effects: dict[str, bool | None] = {}
    for name, value in _settings(visit).items():
        if is_start_setting(name):
            # The model file is the one that llmduel gave the server, and no flag may name another.
            effects[name] = name == SetupKey.MODEL or took_effect(visit, "a", name, value)
        elif name in unapplied:
            effects[name] = False
        else:
            effects[name] = None if name in doubts else True
    return effects
