"""The job of a depth curve, and the context length that it gives each side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from backends.commands.depth.diary import Diary
from backends.commands.depth.part import DEPTH, DepthPoint, at_depth
from backends.commands.depth.rounds import ANSWER_TOKENS, DepthRounds, Filling
from backends.commands.sweep.points import SweepPoint
from backends.duel.controller import Controller
from backends.duel.plan import Plan
from backends.engines.settings import APIS
from backends.engines.table import engine_of
from backends.engines.target import Target
from backends.launch.launcher import spec_of
from backends.launch.spec import LaunchSpec
from backends.launch.variants import can_set, has_own, vary
from backends.model.errors import Failure, UsageError
from backends.model.requests import Side
from backends.model.setup import SetupKey
from backends.prompts.workloads import LONGEST_TOKENS

_TOKENIZER_MARGIN = 1.05
"""The diary is cut to length by one side's count, and another side's may be higher."""
_SPARE_TOKENS, _CONTEXT_STEP = 64, 256
_USUAL_CONTEXT = LaunchSpec.context or 0


def checked_depths(values: Sequence[Any]) -> list[int]:
    """Each once, shallowest first."""
    for value in values:
        if type(value) is not int or not 0 <= value <= LONGEST_TOKENS:
            raise UsageError(
                f"A depth is a number of tokens from 0 to {LONGEST_TOKENS:,}, and cannot be {value}.",
                "Write, for example, --over depth=0,4096,16384.",
            )
    return sorted(set(values))


def context_for(deepest: int, reply_tokens: int) -> int:
    """A context length that holds the deepest point and its reply."""
    needed = round(deepest * _TOKENIZER_MARGIN) + max(reply_tokens, ANSWER_TOKENS) + _SPARE_TOKENS
    return max(_USUAL_CONTEXT, -(-needed // _CONTEXT_STEP) * _CONTEXT_STEP)


def with_room(target: Target, context: int) -> Target:
    """A server that llmduel starts gets this context length, unless the user has chosen one."""
    spec = spec_of(target)
    if spec is None or target.like or has_own(target, SetupKey.CONTEXT) or not can_set(target, SetupKey.CONTEXT):
        return target
    return vary(target, {SetupKey.CONTEXT.value: context}) if spec.context and spec.context < context else target


@dataclass(frozen=True)
class DepthJob:
    plans: Sequence[Plan]
    """One for each curve: a point of the grid of the other keys."""
    depths: Sequence[int]
    diary: Diary
    contexts: Mapping[Side, int]
    """For the sides whose context length is llmduel's to choose. A running one is asked for it, where a request can."""

    async def __call__(self, controller: Controller) -> None:
        await controller.connect(start_own=False)
        asking = self._sides_to_ask(controller)
        for plan in self.plans:
            await self._fill(controller, self._with_context(plan, asking))
            if controller.duel.over:
                return

    async def _fill(self, controller: Controller, plan: Plan) -> None:
        point, count = plan.step, len(self.plans) * len(self.depths)
        assert isinstance(point, SweepPoint)
        plan = replace(
            plan,
            prompt=self.diary.task(0, 0),
            short_rounds=True,
            cache="allow",
            one_start=True,
            shared_by=count,
            warmup=max(1, plan.warmup),
        )
        scheduler = partial(DepthRounds, Filling(self.diary, self.depths))
        for place, depth in enumerate(self.depths):
            step = DepthPoint(
                point.settings | {DEPTH: depth},
                count,
                place=point.place * len(self.depths) + place,
                model_folder=point.model_folder,
                first=place == 0,
                deepest=self.depths[-1],
            )
            part = at_depth(await controller.compare(replace(plan, step=step), more=True, scheduler=scheduler))
            stopped = tuple(side for side in part.sides if not part.goes_on(side))
            if part.over or stopped == part.sides:
                return
            # The later depths go on with the servers as they are, which `--like` may have changed.
            plan = replace(plan, sides=None, restart=(), notices=(), sitting_out=stopped)

    def _sides_to_ask(self, controller: Controller) -> dict[Side, str]:
        """The running sides whose requests can set a context length and do not, each with the setting's name."""
        asking = {}
        for side, target in controller.targets.items():
            backend = controller.duel.backends.get(side)
            key = engine_of(backend).context_key
            if target.managed or side not in self.contexts or not (backend and key) or backend.remote_host:
                continue
            if APIS[backend.api].native and key not in target.chosen and not target.context:
                asking[side] = key
        return asking

    def _with_context(self, plan: Plan, asking: Mapping[Side, str]) -> Plan:
        overrides, notices = dict(plan.overrides), list(plan.notices)
        for side, key in asking.items():
            overrides[side] = {key: self.contexts[side]} | overrides.get(side, {})
            seen = f"llmduel's requests to {side.upper()} had {key}={self.contexts[side]}, to hold the deepest point."
            notices.append(Failure(seen, f"--set {side}:{key}=N gives another context length."))
        return replace(plan, overrides=overrides, notices=tuple(notices))
