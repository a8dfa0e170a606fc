"""Runs the points of a sweep, in an order that needs few starts, after any that an interrupted sweep finished."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from backends.analysis.experiment import Experiment
from backends.commands.sweep.points import SweepPoint, Work, point_of
from backends.duel.controller import Controller
from backends.duel.plan import Plan
from backends.model.events import AnyEvent, DuelEnded, DuelStarted
from backends.model.requests import Settings
from backends.protocols.ollama import LOAD_SETTINGS
from backends.tokens.parts import certain_text
from backends.tokens.prompt_tokenizer import bounds


class GridSweep:
    """A job. `earlier` is the recording of the same sweep, if that was interrupted."""

    def __init__(
        self, plans: Sequence[Plan], fingerprint: str = "", earlier: tuple[list[AnyEvent], Experiment] | None = None
    ) -> None:
        self._kept = _finished_points(*earlier) if earlier else {}
        left = _in_running_order([plan for plan in plans if _point(plan).place not in self._kept])
        if not left:
            self._kept, left = {}, _in_running_order(plans)
        work = [_work(plan, before) for before, plan in zip([None, *left], left, strict=False)]
        self.plans = [
            replace(plan, step=structs.replace(_point(plan), ahead=tuple(work[index:]), fingerprint=fingerprint))
            for index, plan in enumerate(left)
        ]
        self.work = work

    @property
    def kept(self) -> int:
        """How many points are taken from the interrupted sweep."""
        return len(self._kept)

    async def __call__(self, controller: Controller) -> None:
        controller.take_over([event for events in self._kept.values() for event in events])
        for before, plan in zip([None, *self.plans], self.plans, strict=False):
            has_worked = before is not None or bool(self._kept)
            own = replace(plan, forgives=has_worked, drops_failing=True)
            if before and before.sides is plan.sides:
                # The servers stay up, with whatever --like has made of them.
                own = replace(own, sides=None)
            if (await controller.compare(own, more=plan is not self.plans[-1])).over:
                return


def _point(plan: Plan) -> SweepPoint:
    assert isinstance(plan.step, SweepPoint)
    return plan.step


def _in_running_order(plans: Sequence[Plan]) -> list[Plan]:
    """On one load of the models, light work comes first: a server keeps the memory that heavier work took."""
    ordered: list[Plan] = []
    for _, alike in itertools.groupby(plans, key=lambda plan: (id(plan.sides), _load_settings(plan))):
        ordered += sorted(alike, key=lambda plan: plan.at_once * prompt_tokens(plan))
    return ordered


def _load_settings(plan: Plan) -> Settings:
    return {key: value for key, value in _point(plan).settings.items() if key in LOAD_SETTINGS}


def prompt_tokens(plan: Plan) -> int:
    """About how long the plan's longest prompt is."""
    if plan.workload and plan.workload.tokens:
        return plan.workload.tokens
    return max(bounds(certain_text(prompt)).guess for prompt in plan.prompts)


def reply_tokens(plan: Plan) -> int:
    """The most that any side of the plan is asked to write."""
    limits = []
    for side, target in (plan.sides or {}).items():
        usual = {"max_tokens": plan.max_tokens} if plan.max_tokens else {}
        limits.append((target.settings | usual | target.chosen | plan.overrides.get(side, {}))["max_tokens"])
    return max(0, *limits)


def _work(plan: Plan, before: Plan | None) -> Work:
    starts = before is None or before.sides is not plan.sides
    return Work(plan.rounds, prompt_tokens(plan), reply_tokens(plan), plan.at_once, starts)


def _finished_points(events: list[AnyEvent], experiment: Experiment) -> dict[int, list[AnyEvent]]:
    """The events of each point that ran to its end with no failure, by its place. None of a sweep that was finished."""
    ended = experiment.duel.ended
    if ended and not (ended.cancelled or ended.failure):
        return {}
    by_part: list[list[AnyEvent]] = []
    for event in events:
        if isinstance(event, DuelStarted):
            by_part.append([])
        # What follows a point's end is the change of servers, or the interruption.
        if by_part and not (by_part[-1] and isinstance(by_part[-1][-1], DuelEnded)):
            by_part[-1].append(event)
    finished = {}
    for part, own in zip(experiment.parts, by_part, strict=True):
        failed = part.failures or any(run.failed and not (run.ended and run.ended.refusal) for run in part.runs)
        if part.ran_to_end and not failed:
            finished[point_of(part).place] = own
    return finished
