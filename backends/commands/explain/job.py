"""Moves one side towards the other, a setting at a time, and measures each step."""

import contextlib
from dataclasses import replace

from backends.analysis.speed.verdicts import verdict
from backends.commands.explain.explanation import (
    OTHER,
    ROUTE,
    Change,
    ExplainPart,
    changes,
    explained_figure,
    has_gap,
    step,
)
from backends.duel.comparison import Job
from backends.duel.controller import Controller
from backends.duel.plan import Plan
from backends.engines.target import Target
from backends.launch.variants import vary, weights_of
from backends.model.errors import UsageError
from backends.model.requests import Side
from backends.model.setup import ARG, ENV, SetupKey


def explain_job(plan: Plan) -> Job:
    async def job(controller: Controller) -> None:
        moved = next((side for side in reversed(OTHER) if controller.targets[side].managed), None)
        first = await controller.compare(replace(plan, step=ExplainPart("gap", moved=moved)), more=True)
        if first.over or not moved:
            return
        figure = explained_figure(first)
        gap = verdict(first, figure)
        if not has_gap(gap):
            return
        targets = controller.targets
        current, goal, name = targets[moved], targets[OTHER[moved]], moved.upper()
        one_engine = first.backends["a"].engine == first.backends["b"].engine
        planned = [change for change in changes(first, moved) if _changed(current, change, goal, one_engine)]
        # The steps and what remains share the 5% chance of a false effect. Their replies stay as long as the gap's.
        later = replace(plan, on=(figure,), sized_for=plan.on, notices=(), forgives=True, shared_by=len(planned) + 1)
        for change in planned:
            after = _changed(current, change, goal, one_engine)
            if after is None:
                continue
            value = "unset" if change.after is None else change.after
            own = ExplainPart("step", change.setting, value, len(planned))
            pair: dict[Side, Target] = {
                "a": replace(current, label=f"{name} before"),
                "b": replace(after, label=f"{name} after"),
            }
            part = await controller.compare(replace(later, sides=pair, step=own), more=True)
            if part.over:
                return
            if step(part, change, gap, moved).kept:
                current = after
        if current is not targets[moved]:
            await controller.compare(replace(later, sides={**targets, moved: current}, step=ExplainPart("remaining")))

    return job


def _changed(target: Target, change: Change, goal: Target, one_engine: bool) -> Target | None:
    """A new server, not yet started. None where this side cannot take the change."""
    name, value = change.setting, change.after
    if name == SetupKey.MODEL:
        value = weights_of(goal)
        if value is None:
            return None
    if name.startswith((ARG, ENV)) and value is not None and not one_engine:
        return None
    with contextlib.suppress(UsageError):
        if not change.in_request:
            return vary(target, {name: value})
        if name == ROUTE:
            return replace(vary(target, {}), api=goal.asked_api)
        chosen = {key: each for key, each in target.chosen.items() if key != name}
        return replace(vary(target, {}), chosen=chosen if value is None else chosen | {name: value})
    return None
