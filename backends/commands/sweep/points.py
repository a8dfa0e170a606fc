"""Each side's figures at each point of a sweep."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from msgspec import Struct, structs

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.findings.setup import unapplied_settings
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.analysis.setups.start_settings import took_effect
from backends.analysis.speed import metrics
from backends.analysis.speed.figures import DECODE, PREFILL, TTFT
from backends.analysis.speed.summary import summarise
from backends.model.errors import Failure
from backends.model.observations import settings_text, value_text
from backends.model.requests import Record, Settings, Side
from backends.model.setup import START_SETTINGS, SetupKey, is_start_setting
from backends.model.step import ChangeValue, Step

PROMPT_TOKENS, CONCURRENCY, WORKLOAD = "prompt_tokens", "concurrency", "workload"


class Work(Record, frozen=True):
    """What each side is to do at one point."""

    rounds: int | None
    """None goes on until there is a verdict."""
    prompt_tokens: int
    reply_tokens: int
    at_once: int = 1
    starts: bool = False
    """The point begins with new servers."""


class SweepPoint(Step, Record, frozen=True, tag="sweep"):
    has_parts: ClassVar[bool] = True

    settings: Settings
    """The value of each key of `--over`."""
    count: int
    """How many points the sweep has."""
    place: int = 0
    """Its place in the tables, which need not be the order in which the points are run."""
    ahead: tuple[Work, ...] = ()
    """The work of this point, and of each that is to follow it."""
    model_folder: str = ""
    """The folder of its model, where that is not needed to tell it from the sweep's others."""
    fingerprint: str = ""
    """Equal for two sweeps whose points may be put together."""

    @property
    def new_servers(self) -> bool:
        return any(map(is_start_setting, self.settings))

    @property
    def name(self) -> str:
        return settings_text(self.shown)

    @property
    def shown(self) -> Settings:
        """The settings, with a model's folder left out where that tells nothing."""
        if SetupKey.MODEL not in self.settings:
            return self.settings
        return self.settings | {SetupKey.MODEL: str(self.settings[SetupKey.MODEL]).removeprefix(self.model_folder)}

    @property
    def setting(self) -> str:
        return ",".join(self.settings)

    @property
    def key(self) -> str:
        """The key that changes fastest."""
        return list(self.settings)[-1]

    @property
    def value(self) -> Any:
        return self.settings[self.key]

    def value_of(self, side: Side) -> Any:
        return self.value if len(self.settings) == 1 else self.settings

    def value_text(self, side: Side) -> Any:
        return self.value if len(self.settings) == 1 else ",".join(map(value_text, self.settings.values()))

    def with_values(self, change: ChangeValue) -> Self:
        return structs.replace(self, settings={key: change(key, value) for key, value in self.settings.items()})


@dataclass(frozen=True)
class Figures:
    decode_tps: float | None
    """The decode speed of one request."""
    total_tps: float | None
    """All the tokens of a round's requests, over the time from their leaving to the last one's end."""
    ttft_ms: float | None
    slowest_ttft_ms: float | None
    prefill_tps: float | None
    served_at_once: int | None
    """The most requests that were streaming at one moment. Fewer than were sent means a queue."""
    truncated: bool
    rejected: bool
    failed: int


class Point(Struct, frozen=True):
    part: Duel
    at_once: int
    sides: dict[Side, Figures]


def point_of(part: Duel) -> SweepPoint:
    assert isinstance(part.step, SweepPoint)
    return part.step


def points(experiment: Experiment) -> list[Point]:
    sides = experiment.duel.sides
    return [
        Point(part, part.at_once, {side: _figures(part, side) for side in sides})
        for part in sorted(experiment.parts, key=lambda part: point_of(part).place)
    ]


def portrait_of(experiment: Experiment) -> Duel:
    """The latest point at which the most sides answered, with labels that hold at every such point."""
    most = max(len(part.setups) for part in experiment.parts)
    *siblings, latest = (part for part in experiment.parts if len(part.setups) == most)
    portrait = latest.snapshot()
    portrait.siblings = siblings
    seen = {side: backend for part in experiment.parts for side, backend in part.backends.items()}
    portrait.backends = seen | latest.backends
    return portrait


def failure_at(part: Duel, side: Side) -> Failure | None:
    """Why a side has no figures at a point, or too few."""
    return next((run.failure for run in part.runs if run.side == side and run.failure), part.failures.get(side))


def ignored_at(part: Duel, side: Side) -> list[str]:
    """The point's keys whose values the side is known not to have run with."""
    unapplied = unapplied_settings(part, side)
    return [
        key
        for key, value in point_of(part).settings.items()
        if key in unapplied or (key in START_SETTINGS and took_effect(part, side, key, value) is False)
    ]


def longest_queue(found: list[Point], side: Side) -> Point | None:
    queues = (point for point in found if (point.sides[side].served_at_once or point.at_once) < point.at_once)
    return max(queues, key=lambda point: point.at_once, default=None)


def _figures(duel: Duel, side: Side) -> Figures:
    runs, summary = duel.measured(side), summarise(duel, side)
    by_round: defaultdict[int, list[Run]] = defaultdict(list)
    for run in runs:
        by_round[run.started.round].append(run)
    batches = [batch for batch in by_round.values() if len(batch) == duel.at_once and all(run.ok for run in batch)]
    batches = [batch for batch in batches if not any(run.loaded_model for run in batch)] or batches
    states = {check_prompt(run).state for run in runs}
    totals = [rate for batch in batches if (rate := _total_tps(batch))]
    waits = ([metrics.ttft_ms(run) for run in batch] for batch in batches)
    slowest = [max(filter(None, batch)) for batch in waits if all(batch)]
    return Figures(
        decode_tps=summary.value(DECODE),
        total_tps=statistics.median(totals) if totals else None,
        ttft_ms=summary.value(TTFT),
        slowest_ttft_ms=statistics.median(slowest) if slowest else None,
        # Requests that wait for each other are not being read meanwhile.
        prefill_tps=summary.value(PREFILL) if duel.at_once == 1 else None,
        # Replies that each arrive in one burst never overlap, whether the server queues or not.
        served_at_once=max(map(_served_at_once, batches), default=None) if summary.value(DECODE) else None,
        truncated="truncated" in states,
        rejected="rejected" in states,
        failed=sum(run.failed for run in runs),
    )


def _total_tps(batch: list[Run]) -> float | None:
    span_s = max(run.stream.last_t for run in batch) - min(run.sent_t or 0 for run in batch)
    counted = all(map(metrics.output_tokens_exact, batch))
    return sum(map(metrics.output_tokens, batch)) / span_s if counted and span_s > 0 else None


def _served_at_once(batch: list[Run]) -> int:
    moments = ((run.stream.first_t + run.stream.last_t) / 2 for run in batch)
    return max(sum(run.stream.first_t <= t <= run.stream.last_t for run in batch) for t in moments)
