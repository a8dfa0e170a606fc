"""The conditions that `--fail-on` takes, and what keeps a duel from showing each."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from backends.analysis.ceiling.shortfall import why_not_judged
from backends.analysis.devices import slow_signs, slow_states
from backends.analysis.devices.readings import cpus_of, gpus_of
from backends.analysis.duel import Duel
from backends.analysis.findings import RULES
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.replies import agreement
from backends.analysis.replies.tool_calls import Flaw
from backends.analysis.run import Run
from backends.analysis.setups.start_settings import effective
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.judging import Undecided, Verdict
from backends.analysis.speed.metrics import output_tokens_exact
from backends.analysis.speed.same_work import Basis
from backends.analysis.speed.stalls import FEWEST_CLEAR_STALLS, stalling
from backends.analysis.speed.verdicts import asked_figures, verdict
from backends.model.readings import size_text
from backends.model.requests import Side
from backends.model.setup import SetupKey

CONDITIONS = (*RULES, "slower", "undecided")
GRADES = ("quality_shifted", "quality_damaged")
NEED_TWO_SIDES = (
    *GRADES,
    "slower",
    "undecided",
    "stalls_often",
    "outputs_differ",
    "settings_differ",
    "template_differs",
    "contention",
    "tokens_differ",
)
AT_THE_LIMIT = ("context_shift", "stopped_at_window")


class Gap(Struct, frozen=True):
    """Why a condition that did not hold may have been missed."""

    condition: str
    reason: str
    fails: bool = True
    """True where no check was possible. Otherwise the check was made, on some of the runs or with no clear answer."""


def verdict_conditions(duel: Duel) -> dict[str, str]:
    """`slower` and `undecided` where they hold, each with what was seen on the first side that it holds for."""
    held = {}
    for side in reversed(duel.candidates):
        for figure in reversed(asked_figures(duel)):
            judged = verdict(duel, figure, side)
            if judged.outcome == "a":
                held["slower"] = _loss(figure, judged, side)
            elif judged.outcome == "undecided":
                held["undecided"] = f"No verdict on {_subject(duel, figure, side)}: {judged.reason}."
    return held


def _loss(figure: JudgedFigure, judged: Verdict, side: Side) -> str:
    share = abs((judged.ratio or 1) - 1)
    gap = f"{share:.1%}" if share < 0.01 or 0.99 < share < 1 else f"{share:,.0%}"
    way = "lower" if figure.higher_is_better else "higher"
    by_text = ", in text per second" if judged.basis is Basis.TEXT else ""
    return f"{side.upper()}'s {figure.title} is {gap} {way} than A's{by_text}."


def for_each(conditions: Iterable[str], reason: str, fails: bool = True) -> list[Gap]:
    return [Gap(condition, reason, fails) for condition in conditions]


def _subject(duel: Duel, figure: JudgedFigure, side: Side) -> str:
    return f"{side.upper()}'s {figure.title}" if len(duel.candidates) > 1 else figure.title


def hidden_hosts(duel: Duel) -> Iterator[Gap]:
    for side, backend in duel.backends.items():
        if backend.engine == "lmstudio":
            yield Gap("runs_elsewhere", f"{side.upper()} is LM Studio, which does not say where a model runs")


def duel_gaps(duel: Duel) -> Iterator[Gap]:
    yield from hidden_hosts(duel)
    yield from for_each(GRADES, "no quality check ran; llmduel quality makes one")
    for side in duel.candidates:
        yield from _comparison_gaps(duel, side)
    uses = [run.cache for run in duel.runs if run.cache and run.cache.reusable != 0]
    untold = [use for use in uses if not use.change and use.lost_tokens is None]
    if not uses:
        reason = "the recording holds no text" if duel.textless else "no request continued an earlier one"
        yield from for_each(("prefix_changed", "cache_missed"), reason)
    elif untold:
        reason = "the server reports no cached tokens, and its prefill times do not tell"
        yield Gap("cache_missed", reason, fails=len(untold) == len(uses))
    if duel.candidates or not ({SetupKey.BATCH, SetupKey.THREADS} & effective(duel, "a").keys()):
        yield Gap("slow_setting", "it needs one side, whose batch size or threads can be read")
    if not (duel.started and duel.started.answer):
        yield Gap("needle_missed", "it needs --workload needle")
    for side in duel.sides:
        yield from _request_gaps(duel, side)
        yield from _sensor_gaps(duel, side)
        yield from _spill_gaps(duel, side)
        yield from _machine_gaps(duel, side)
        if unjudged := why_not_judged(duel, side):
            yield Gap("below_ceiling", f"{side.upper()} cannot be held against a ceiling ({unjudged})")


def _comparison_gaps(duel: Duel, side: Side) -> Iterator[Gap]:
    for figure in asked_figures(duel):
        judged = verdict(duel, figure, side)
        if judged.outcome == "undecided":
            reason = f"there is no verdict on {_subject(duel, figure, side)} ({judged.reason})"
            if _loses_in_its_one_start(judged, figure):
                yield Gap("slower", f"{reason}; give more --rounds, or a longer --time-limit")
            elif _inconclusive(judged):
                yield Gap("slower", f"{reason}; --fail-on undecided fails on that", fails=False)
            else:
                yield Gap("slower", reason)
    stalls = stalling(duel, side)
    if not stalls or stalls.suspected or stalls.rounds < 2 * FEWEST_CLEAR_STALLS:
        impossible = not stalls or stalls.rounds < FEWEST_CLEAR_STALLS
        yield Gap("stalls_often", "there were too few rounds to tell; give more --rounds", fails=impossible)
    if duel.at_once > 1 or not agreement.comparable(duel, side):
        pair = f"A and {side.upper()}" if len(duel.candidates) > 1 else "the sides"
        yield Gap("outputs_differ", f"{pair} did not both finish the very same prompt, one request at a time")
    runs_by_side = [duel.measured("a"), duel.measured(side)]
    if not all(any(map(output_tokens_exact, runs)) for runs in runs_by_side):
        yield Gap("tokens_differ", "a server gives no token count")
    if not all(any(map(_shows_template, runs)) for runs in runs_by_side):
        yield Gap("template_differs", "a server does not show its chat template")


def _shows_template(run: Run) -> bool:
    return bool(run.counted and run.counted.count.template)


def _loses_in_its_one_start(judged: Verdict, figure: JudgedFigure) -> bool:
    """Whether a side is worse by more than a start's luck, and only the second start is missing."""
    if judged.cause is not Undecided.ONE_START or not (judged.low and judged.high):
        return False
    return judged.high < 1 if figure.higher_is_better else judged.low > 1


def _inconclusive(judged: Verdict) -> bool:
    """Whether a fair comparison was made. A's slow rounds keep A from winning, and are nothing against B."""
    return judged.inconclusive or (judged.cause is Undecided.SLOW_ROUNDS and judged.culprits == ("a",))


def prompt_gaps(side: Side, runs: list[Run]) -> Iterator[Gap]:
    unknown = [check for check in map(check_prompt, runs) if check.state == "unknown"]
    if unknown:
        reason = f"{side.upper()}'s prompt could not be checked ({unknown[0].reason})"
        yield Gap("truncated", reason, fails=len(unknown) == len(runs))


def _request_gaps(duel: Duel, side: Side) -> Iterator[Gap]:
    name, runs = side.upper(), duel.measured(side)
    yield from prompt_gaps(side, runs)
    if not any(run.ok and run.tools for run in runs):
        yield Gap("bad_tool_call", f"{name} finished no request that offered tools")
    elif any(fault.flaw is Flaw.UNCHECKED for run in runs if run.ok for fault in run.call_faults):
        reason = f"{name} called a tool whose schema is invalid, remote or too slow to check"
        yield Gap("bad_tool_call", reason, fails=False)
    if not any(run.usage.output_tokens for run in runs):
        yield Gap("count_mismatch", f"{name} gives no token count")
    if agreement.repeatable(duel, side) is None:
        yield Gap("not_repeatable", f"{name} was not sent one prompt twice; give --cache allow and several rounds")
    known = [bool(run.counted and run.counted.context) for run in runs]
    if not all(known):
        yield from for_each(AT_THE_LIMIT, f"{name} hides its context length", fails=not any(known))


def _sensor_gaps(duel: Duel, side: Side) -> Iterator[Gap]:
    name = side.upper()
    readings = duel.timeline
    gpus = [gpu for reading in readings for gpu in gpus_of(reading, side)]
    has_cpu_temperature = any(cpu.temp_c for reading in readings for cpu in cpus_of(reading, side).values())
    if gpus and all(gpu.limits is None for gpu in gpus):
        yield from for_each(("thermal_throttle", "power_cap"), f"{name}'s GPU does not say why it slows down")
    elif not (gpus or has_cpu_temperature):
        yield from for_each(("thermal_throttle", "power_cap"), f"{name} has no sensor for it")
    seen = duel.setups.get(side)
    if not seen or (SetupKey.DEVICE not in seen.setup and seen.cpu_share is None):
        yield from for_each(("gpu_unused", "cpu_offload"), f"{name}'s device is not known")
    if not seen or (SetupKey.CPU_FEATURES not in seen.setup and seen.sees_gpu is None):
        yield Gap("generic_build", f"{name}'s log, which says what it was built for, cannot be read")
    if not any(run.peaks.rss_bytes for run in duel.measured(side)):
        yield from for_each(("swapping", "busy_machine"), f"{name}'s process cannot be seen")


def _spill_gaps(duel: Duel, side: Side) -> Iterator[Gap]:
    """A side on the CPU, or on a GPU that has no memory of its own, cannot spill."""
    name = side.upper()
    readings = slow_states.readings_in_runs(duel, side, or_next=True)
    on_gpu = [(each.memory[side], gpu) for each in readings for gpu in slow_signs.discrete_gpus(each, side)]
    if not slow_states.machine_readings(duel, [side]):
        yield Gap("vram_spill", f"{name} has no run on this machine")
    elif on_gpu and all(memory.shared_gpu_bytes is None for memory, _ in on_gpu):
        yield Gap("vram_spill", f"the driver does not give {name}'s shared memory")
    elif on_gpu and all(gpu.used_bytes is None or not gpu.total_bytes for _, gpu in on_gpu):
        yield Gap("vram_spill", f"the driver does not say how full {name}'s GPU is")
    elif on_gpu and slow_signs.keeps_weights_on_cpu(duel.setups.get(side)):
        yield Gap("vram_spill", f"{name} may keep tensors on the CPU, which can count as shared memory", fails=False)
    elif doubtful := [memory for memory, gpu in on_gpu if slow_signs.may_hide_a_spill(memory, gpu)]:
        shared = size_text(max(memory.shared_gpu_bytes or 0 for memory in doubtful))
        reason = f"{name}'s {shared} of shared memory may be its usual buffers or a spill"
        yield Gap("vram_spill", reason, fails=False)


def _machine_gaps(duel: Duel, side: Side) -> Iterator[Gap]:
    if not slow_states.machine_readings(duel, [side]):
        yield from for_each(("memory_pressure", "low_power"), f"{side.upper()} has no run on this machine")
        return
    signs = slow_states.machine_signs(duel)
    if not any(reading.cpu.memory_pressure for reading in duel.timeline):
        yield Gap("memory_pressure", "this machine gave no reading of it")
    elif signs.pressures.total() < slow_signs.FEWEST_READINGS:
        yield Gap("memory_pressure", "the runs were too short to tell; give more --rounds", fails=False)
    has_power_state = signs.on_battery is not None or signs.low_power_mode is not None
    if not (has_power_state or slow_states.gpu_signs(duel, side).clock_can_be_judged):
        yield Gap("low_power", "this machine shows no battery or power mode, and no busy GPU's clock could be judged")
