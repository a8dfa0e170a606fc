"""What each side took at each context length."""

from typing import Any, Literal

from msgspec import Struct

from backends.analysis.ceiling.placement import ON_GPU, placement
from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.commands.sweep.points import SweepPoint
from backends.model.errors import Failure
from backends.model.readings import held_bytes
from backends.model.requests import Side
from backends.model.setup import CONTEXT_PADDING

Problem = Literal["failed", "off_gpu", "other_length", "unfinished"]


class FitPoint(SweepPoint, frozen=True, tag="fit"):
    limits: dict[Side, int] = {}  # noqa: RUF012 - msgspec copies it
    """From --memory-limit, in bytes."""
    checked: dict[Side, int] = {}  # noqa: RUF012
    """In a check: the length at which each side is started. One with nothing to check repeats a length."""

    @property
    def name(self) -> str:
        if not self.checked:
            return super().name
        return f"the check of {'/'.join(map(str, self.checked.values()))}"

    def value_of(self, side: Side) -> Any:
        return self.checked.get(side, self.value)

    def value_text(self, side: Side) -> Any:
        return self.value_of(side)


def fit_point(part: Duel) -> FitPoint:
    assert isinstance(part.step, FitPoint)
    return part.step


class Length(Struct, frozen=True):
    """One side at one context length."""

    part: Duel
    asked: int | None
    """None where it was left to the server."""
    context: int | None
    """The one that the server ran with."""
    run: Run | None
    """Its last run that was answered."""
    problem: Problem | None
    failure: Failure | None

    @property
    def is_check(self) -> bool:
        return bool(fit_point(self.part).checked)

    @property
    def tokens(self) -> int:
        """0 for a server that did not come to say its default."""
        return self.asked or self.context or 0

    @property
    def memory_bytes(self) -> int | None:
        if self.run is None or metrics.memory_bytes(self.run) is None:
            return None
        peaks = self.run.peaks
        return held_bytes(peaks.rss_bytes or 0, peaks.rss_file_bytes, peaks.vram_bytes, peaks.footprint_bytes)

    @property
    def unmapped_bytes(self) -> int | None:
        """Its memory less mapped files, whose share in RSS depends on what the kernel has kept of them."""
        if self.run is None or self.memory_bytes is None:
            return None
        peaks = self.run.peaks
        if peaks.footprint_bytes:
            return peaks.footprint_bytes
        return self.memory_bytes if peaks.vram_bytes else self.memory_bytes - (peaks.rss_file_bytes or 0)


def lengths_of(parts: list[Duel], side: Side) -> list[Length]:
    """Shortest first. A check that only repeats a length is left out."""
    found: list[Length] = []
    for part in parts:
        length = _length(part, side, next((each.run for each in found if each.problem is None), None))
        if not (length.is_check and any(length.asked == each.tokens for each in found)):
            found.append(length)
    return sorted(found, key=lambda length: length.tokens or float("inf"))


def _length(part: Duel, side: Side, first: Run | None) -> Length:
    value, runs = fit_point(part).value_of(side), part.measured(side)
    asked = value if isinstance(value, int) else None
    # A prompt that is refused as too long still shows the server with its cache in place.
    answered = [run for run in runs if run.counted]
    failures = (run.failure for run in runs if run.failed and not run.counted)
    failure = part.failures.get(side) or next(failures, None)
    run = answered[-1] if answered and not failure else None
    context = run.counted.context if run and run.counted else None
    problem: Problem | None = None
    if run is None:
        problem = "failed" if failure else "unfinished"
    elif first and _left_the_gpu(run, first):
        problem = "off_gpu"
    elif asked and context and not asked <= context < asked + CONTEXT_PADDING:
        problem = "other_length"
    return Length(part, asked, context, run, problem, failure)


def wholly_on_gpu(run: Run) -> bool:
    seen = run.setup
    if seen and seen.shape and not seen.shape.unknown:
        return placement(run, seen, seen.shape, run.peaks.latest_gpus) == ON_GPU
    return seen is not None and seen.cpu_share == 0


def _left_the_gpu(run: Run, first: Run) -> bool:
    share, first_share = ((each.setup.cpu_share or 0) if each.setup else 0 for each in (run, first))
    return share > first_share or (wholly_on_gpu(first) and not wholly_on_gpu(run))
