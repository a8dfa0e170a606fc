"""`llmduel bisect`: compares the builds that the search asks for, until it has an answer."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from msgspec import structs

from backends.analysis.speed.figures import MEMORY
from backends.commands.bisect.search import Bisection, finished, has_enough, may_be_crowding, next_step, threshold
from backends.commands.bisect.steps import BisectPart, Search
from backends.commands.quality.job import quality_job
from backends.duel.comparison import Job
from backends.duel.controller import Controller
from backends.duel.plan import Plan
from backends.engines.target import Target
from backends.model.requests import Side


def bisect_job(search: Search, server: Callable[[int], Target], plan: Plan) -> Job:
    """The job of a bisect. `server` gives a new server of the build at a place, not yet started."""

    async def job(controller: Controller) -> None:
        steps, count, good_end = list(search.earlier), len(search.builds), server(0)
        for index in itertools.count():
            step = next_step(steps, count)
            if step is None:
                return
            name = f"step {len(steps)}" if step.kind == "search" else step.kind
            part = BisectPart(name, search.builds[step.b].name, step)
            if not index:
                part = structs.replace(part, search=search)
            # The good end stays up. But memory grows with use, and the confirmation must owe nothing to one start.
            anew = step.kind == "confirmation" or MEMORY in plan.on
            sides: dict[Side, Target] = {"a": server(step.a) if anew else good_end, "b": server(step.b)}
            own = replace(plan, sides=sides, step=part, gives_up=True, needs_a=True, forgives=bool(steps))
            if index:
                own = replace(own, notices=())
            if may_be_crowding(step, steps) and all(side.managed for side in sides.values()):
                own = replace(own, one_at_a_time=True)
            if figure := Bisection(search, steps).figure:
                own = replace(own, enough=partial(has_enough, threshold(step, steps)))
                own = replace(own, on=(figure,), sized_for=plan.on) if steps else own
            if search.test == "quality":
                await quality_job(own, more=True)(controller)
            else:
                await controller.compare(own, more=True)
            if controller.duel.over:
                return
            steps.append(finished(step, controller.duel, search.test, steps))

    return job
