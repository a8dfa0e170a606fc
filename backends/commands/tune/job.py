"""A sweep with one side: visits each combination of settings alone, then confirms the best in a duel."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from backends.analysis.duel import Duel
from backends.analysis.speed.verdicts import verdict
from backends.commands.sweep.grid import Grid, combinations_of, in_running_order
from backends.commands.tune.ranking import (
    FORWARDS,
    Visit,
    by_speed,
    crowded,
    may_tie,
    next_pass,
    speeds_of,
    values_of,
    winner,
)
from backends.commands.tune.ties import challenger, is_tie
from backends.duel.controller import Controller
from backends.duel.plan import Plan
from backends.engines.target import Target
from backends.launch.variants import how_to_start, vary
from backends.model.requests import SIDES, Settings
from backends.model.setup import is_start_setting

_ROLES = {"a": "runner-up", "b": "leader"}


class BestSweep:
    """A job. Making it checks every combination, and starts nothing."""

    def __init__(
        self, target: Target, grid: Grid, plan: Plan, check: Callable[[Target, Settings], str] = lambda *_: ""
    ) -> None:
        """`check` gives the command that checks a combination's quality."""
        self._check = check
        grid = in_running_order(grid)
        at_start = {name: values for name, values in grid.items() if is_start_setting(name)}
        in_request = {name: values for name, values in grid.items() if name not in at_start}
        servers = [vary(target, each) if each else target for each in combinations_of(at_start)]
        self.targets = [
            replace(server, chosen=server.chosen | each) for server in servers for each in combinations_of(in_request)
        ]
        self._grid = {name: list(values) for name, values in grid.items()}
        self._settings = combinations_of(self._grid)
        self._plan = replace(plan, mode="alternating", cache=plan.cache or "bust", gives_up=True)
        self.figures = plan.on
        self._parts = 0

    def starts(self, passes: int = len(FORWARDS)) -> int:
        """How many servers so many passes start. A server stays up from one visit to the next that uses it."""
        servers = [target.managed for target in self.targets]
        visits: list[object] = []
        for forwards in FORWARDS[:passes]:
            visits += servers if forwards else reversed(servers)
        return sum(server is not None for server, _ in itertools.groupby(visits))

    async def __call__(self, controller: Controller) -> None:
        visits: list[list[Duel]] = [[] for _ in self.targets]
        for done in itertools.count():
            speeds, _ = speeds_of(visits, self._plan.on[0])
            places = next_pass(speeds, done, self._plan.tolerance)
            if not places:
                break
            for place in places:
                visit = await self._compare(controller, replace(self._plan, one_at_a_time=False), place)
                if visit.over:
                    return
                visits[place].append(visit)
        ranked = by_speed(speeds)
        if len(ranked) < 2:
            return
        leader, runner_up = ranked[:2]
        duel = await self._confirm(controller, visits, runner_up, leader)
        if duel.over or not is_tie(verdict(duel, self._plan.on[0])):
            return
        # A third combination may be part of the tie, and the best on another figure.
        holder = leader if winner(duel) == "b" else runner_up
        others = [place for place in may_tie(speeds, leader, self._plan.tolerance) if place not in ranked[:2]]
        found = challenger(duel, values_of(visits[holder]), [values_of(visits[place]) for place in others])
        if found is not None:
            await self._confirm(controller, visits, others[found], holder)

    async def _confirm(self, controller: Controller, visits: list[list[Duel]], *finalists: int) -> Duel:
        two_servers = len({self.targets[place].managed for place in finalists}) > 1
        # The start of the last visit helped to choose its combination, and must not confirm it too.
        plan = replace(self._plan, rounds=None, restart=SIDES[:2] if two_servers else ())
        duel = await self._compare(controller, plan, *finalists)
        both_up = two_servers and not plan.takes_turns
        if both_up and not duel.over and crowded(duel, [visits[place][-1] for place in finalists]):
            return await self._compare(controller, replace(plan, one_at_a_time=True), *finalists)
        return duel

    async def _compare(self, controller: Controller, plan: Plan, *places: int) -> Duel:
        sides = dict(zip(SIDES, places, strict=False))
        first = self._parts == 0
        alone = places[0] if len(places) == 1 else None
        visit = Visit(
            ",".join(self._grid),
            {side: self._settings[place] for side, place in sides.items()},
            grid=self._grid if first else {},
            command="" if alone is None else how_to_start(self.targets[alone]),
            check="" if alone is None else self._check(self.targets[alone], self._settings[alone]),
        )
        self._parts += 1
        targets = {side: self.targets[place] for side, place in sides.items()}
        if len(places) > 1:
            targets = {side: replace(target, label=_ROLES[side]) for side, target in targets.items()}
        return await controller.compare(replace(plan, sides=targets, step=visit, forgives=not first), more=True)
