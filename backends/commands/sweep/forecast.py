"""How long the rest of a sweep will take, from the speeds that its sides have shown so far."""

import statistics
from typing import NamedTuple

from backends.analysis.experiment import Experiment
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.commands.sweep.points import Work, point_of
from backends.model.requests import Side

_ROUNDS_TO_A_VERDICT = 12
_ROUNDS_FOR_EACH_START = 3
_BETWEEN_RUNS_S = 0.4
"""The wait for quiet, and the probes."""
_RECENT_RUNS = 5


class _Pace(NamedTuple):
    prompt_token_s: float
    reply_token_s: float
    load_s: float

    def run_s(self, work: Work) -> float:
        reading = work.prompt_tokens * work.at_once * self.prompt_token_s
        return reading + work.reply_tokens * self.reply_token_s + _BETWEEN_RUNS_S


def seconds_left(experiment: Experiment) -> float | None:
    """None until each side has warmed up, or has failed."""
    duel = experiment.duel
    ahead = point_of(duel).ahead
    tried = {run.side for part in experiment.parts for run in part.runs if run.counted or run.failed}
    paces = [pace for side in duel.sides if (pace := _pace(experiment, side))]
    if not (ahead and paces and duel.started and tried.issuperset(duel.sides)):
        return None
    started, left_s = duel.started, 0.0
    load_s = sum(pace.load_s for pace in paces) if started.own_servers or "load" in started.on else 0
    for index, work in enumerate(ahead):
        round_s = sum(pace.run_s(work) for pace in paces)
        if "load" in started.on:
            round_s += load_s
        elif started.restarts and duel.candidates:
            round_s += load_s / _ROUNDS_FOR_EACH_START
        rounds = work.rounds or min(_ROUNDS_TO_A_VERDICT, (started.time_limit_s or 0) // round_s + 1)
        if index == 0:
            done = sum(run.ended is not None for run in duel.measured()) / len(duel.sides) / duel.at_once
            left_s += max(0, rounds - done) * round_s
        else:
            left_s += rounds * round_s + (load_s if work.starts else 0)
    return left_s


def _pace(experiment: Experiment, side: Side) -> _Pace | None:
    runs = [run for part in experiment.parts if part.at_once == 1 for run in part.runs if run.side == side and run.ok]
    reading = [(tokens, seconds) for run in runs if (tokens := _read(run)) and (seconds := _reading_s(run))]
    speeds = [speed for run in runs if (speed := metrics.decode_tps(run))]
    if not (reading and speeds):
        return None
    # The wait for a short prompt is mostly overhead, so the long ones count for more.
    recent = reading[-_RECENT_RUNS:]
    prompt_token_s = sum(seconds for _, seconds in recent) / sum(tokens for tokens, _ in recent)
    load_ms = next((ms for run in reversed(runs) if (ms := run.load_ms or run.first_load_ms)), 0)
    return _Pace(prompt_token_s, 1 / statistics.median(speeds[-_RECENT_RUNS:]), load_ms / 1000)


def _read(run: Run) -> int:
    return (run.usage.prompt_tokens or 0) - (run.usage.cached_tokens or 0)


def _reading_s(run: Run) -> float:
    waited_ms = run.usage.prefill_ms or (metrics.ttft_ms(run) or 0) - (run.usage.load_ms or 0)
    return max(0, waited_ms / 1000)
