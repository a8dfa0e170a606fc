"""Starts each side alone at each context length, shortest first, and then at the longest that seems to fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from backends.analysis.duel import Duel
from backends.commands.fit.answer import MOST_CHECKS, Fit, fit_of
from backends.commands.fit.lengths import FitPoint
from backends.duel.controller import Controller
from backends.duel.plan import Plan
from backends.engines.target import Target
from backends.launch.launcher import Launcher, spec_of
from backends.launch.variants import vary
from backends.model.requests import Side
from backends.model.setup import SetupKey

_CHEAP_S = 60
"""A check is made only if each side's last length took no longer."""
_SAFE_SHARE = 0.5
"""Of the machine's memory. A check that would take more could push other programs out to swap."""


class FitSweep:
    """A job. Making it checks every length, and starts nothing."""

    def __init__(self, targets: Mapping[Side, Target], values: Sequence[object], plan: Plan) -> None:
        self._targets = targets
        self._plan = replace(plan, mode="alternating", one_at_a_time=True)
        specs = {side: spec_of(target) for side, target in targets.items()}
        self._limits = {side: spec.limit_bytes for side, spec in specs.items() if spec and spec.limit_bytes}
        # A server's default comes last, as it is often the longest.
        in_order = sorted(values, key=lambda value: value if isinstance(value, int) else float("inf"))
        self.sides_at = {value: self._sides(dict.fromkeys(targets, value)) for value in in_order}

    async def __call__(self, controller: Controller) -> None:
        parts: list[Duel] = []
        out_of_memory = False
        for place, (value, sides) in enumerate(self.sides_at.items()):
            if out_of_memory and isinstance(value, int):
                continue
            parts.append(await self._run(controller, sides, value, place, {}))
            if parts[-1].over:
                return
            out_of_memory = all(
                isinstance(each.managed, Launcher) and each.managed.memory_stop for each in sides.values()
            )
        for place in range(len(self.sides_at), len(self.sides_at) + MOST_CHECKS):
            fits = {side: fit_of(parts, side) for side in self._targets}
            wanted = {side: length for side, fit in fits.items() if (length := _to_check(fit))}
            # Every side takes part, and one that cannot run is not to be started once more.
            if not (wanted and all(fit.working for fit in fits.values()) and _was_quick(parts[-1])):
                return
            lengths = {side: fit.working[0].tokens for side, fit in fits.items()} | wanted
            parts.append(await self._run(controller, self._sides(lengths), max(wanted.values()), place, lengths))
            if parts[-1].over:
                return

    def _sides(self, lengths: Mapping[Side, object]) -> dict[Side, Target]:
        return {side: vary(target, {SetupKey.CONTEXT: lengths[side]}) for side, target in self._targets.items()}

    async def _run(
        self, controller: Controller, sides: dict[Side, Target], value: object, place: int, checked: dict[Side, int]
    ) -> Duel:
        settings = {str(SetupKey.CONTEXT): value}
        step = FitPoint(settings, len(self.sides_at), place=place, limits=self._limits, checked=checked)
        return await controller.compare(replace(self._plan, sides=sides, step=step, forgives=place > 0), more=True)


def _to_check(fit: Fit) -> int | None:
    """The length to start a side at, if its answer has yet to be tried and that is safe."""
    if fit.largest is None or fit.line is None or fit.largest.checked:
        return None
    last = fit.working[-1]
    if last.run and last.run.peaks.vram_bytes:
        return fit.largest.tokens
    machine_bytes = last.part.readings[-1].cpu.memory_total_bytes if last.part.readings else None
    needed_bytes = fit.line.base_bytes + fit.line.bytes_per_token * fit.largest.tokens
    return fit.largest.tokens if needed_bytes <= _SAFE_SHARE * (machine_bytes or 0) else None


def _was_quick(part: Duel) -> bool:
    return bool(part.started and part.ended and part.ended.t - part.started.t <= _CHEAP_S * len(part.sides))
