"""Each finding is silent on a sound machine, names the fault that is planted, and goes away with its advice."""

import pytest
from msgspec.structs import replace

from backends.analysis.devices.machine_state import MachineState, machine_state
from backends.analysis.fail_on import duel_gaps
from backends.commands import findings
from backends.model import events
from backends.model.observations import Usage
from backends.model.readings import CpuReading, GpuReading, MemoryReading
from backends.model.reasons import LoadCause
from backends.model.requests import user_prompt
from backends.model.setup import SetupKey
from tests.support.made_up import MadeUp
from tests.support.made_up_watch import MadeUpWatch
from tui.reports.json_side import summary_json

GIB = 2**30
CODES = ("vram_spill", "memory_pressure", "low_power")
CPU = CpuReading(memory_pressure="normal", swap_used_bytes=0, on_battery=False, low_power_mode=False)
GPU = GpuReading(0, "RTX", 60, 2500, 2600, 6 * GIB, 12 * GIB, (), 95, power_w=190, power_limit_w=200)
FULL = replace(GPU, used_bytes=round(11.7 * GIB))
SLOW = replace(GPU, clock_mhz=405, power_w=40)
HELD = MemoryReading(GIB, vram_bytes=5 * GIB, gpus=(0,), shared_gpu_bytes=GIB // 4)
SPILLED = replace(HELD, shared_gpu_bytes=3 * GIB)
UNLOADED = MemoryReading(GIB)
REMOTE = MemoryReading(elsewhere=True)


def duel_with(cpu=CPU, gpu=GPU, a=HELD, b=HELD, between=None, readings=6, **setup):
    """One run for each side. `cpu` and `gpu` may be functions of the reading's number in its run."""
    duel = MadeUp()
    duel.apply(events.PromptAdded(0, 1, user_prompt("Hello")))
    for run, side in enumerate("ab", 1):
        start = 100 * run
        for early in range(20 if between else 0):
            duel.apply(replace(between, t=start - 30 + early))
        duel.apply(events.RunStarted(start, run, side, 1, "measured", 1))
        duel.apply(events.RequestSent(start, run))
        for number in range(readings):
            now = [each(number) if callable(each) else each for each in (cpu, gpu)]
            duel.apply(events.SensorsRead(start + 1 + number, now[0], {"a": a, "b": b}, (now[1],)))
        duel.apply(events.RunEnded(start + 10, run, "ok", "length", Usage()))
        if not readings:
            duel.apply(events.SensorsRead(start + 11, cpu, {"a": a, "b": b}, (gpu,)))
    if setup:
        duel.apply(events.SetupSeen(300, "b", setup.pop("setup", {}), **setup))
    return duel


def found(duel):
    return [finding for finding in findings(duel) if finding.code in CODES]


def gaps(duel):
    return {gap.condition: gap.fails for gap in duel_gaps(duel) if gap.condition in CODES}


def test_a_sound_machine_raises_none_and_was_checked_for_all():
    assert (found(duel_with()), gaps(duel_with())) == ([], {})


def test_a_spill_is_named_and_goes_when_the_other_side_is_unloaded():
    (finding,) = found(duel_with(gpu=FULL, b=SPILLED, cpu_share=0))
    assert (finding.code, finding.side) == ("vram_spill", "b")
    assert finding.summary == "GPU 0 is full (11.7 GiB of 12.0 GiB), and B holds 3.0 GiB in shared memory."
    assert "every layer on the GPU" in finding.detail
    assert finding.advice.startswith("A and B share that GPU: use --one-at-a-time")
    alone = duel_with(gpu=replace(GPU, used_bytes=9 * GIB), a=UNLOADED, b=replace(HELD, vram_bytes=8 * GIB))
    assert found(alone) == []


def test_a_spill_after_short_runs_of_a_server_that_hides_its_layers_is_worded_with_care():
    (finding,) = found(duel_with(gpu=FULL, a=UNLOADED, b=SPILLED, readings=0))
    assert "unless its server keeps layers on the CPU" in finding.detail
    assert finding.advice.startswith("Free some VRAM")


@pytest.mark.parametrize(
    "sound",
    [
        {"gpu": FULL},
        {"b": SPILLED},
        {"gpu": FULL, "b": replace(HELD, vram_bytes=11 * GIB, shared_gpu_bytes=round(1.4 * GIB))},
        {"gpu": replace(FULL, unified=True), "b": SPILLED},
        {"gpu": FULL, "b": SPILLED, "cpu_share": 0.3},
        {"gpu": FULL, "b": SPILLED, "setup": {SetupKey.CPU_MOE: 20}},
        {"gpu": FULL, "b": SPILLED, "cpu_share": 0, "extras": {"arg:-ot": "exps=CPU"}},
        {"between": events.SensorsRead(0, CPU, {"a": SPILLED, "b": SPILLED}, (FULL,))},
    ],
    ids=[
        "full",
        "pinned",
        "large input layer",
        "integrated",
        "layers on the CPU",
        "experts on the CPU",
        "-ot",
        "while idle",
    ],
)
def test_shared_memory_of_a_sound_server_is_no_spill(sound):
    assert found(duel_with(**sound)) == []


def test_memory_pressure_is_named_with_the_swap_that_it_caused_and_goes_when_memory_is_freed():
    def pressed(number):
        level = ("normal", "warning", "critical")[number % 3]
        return replace(CPU, memory_pressure=level, swap_used_bytes=(4 + number) * GIB // 2)

    (finding,) = found(duel_with(pressed))
    assert (finding.code, finding.side) == ("memory_pressure", None)
    assert "67% of the time during the runs, at times critically. Its swap grew by 2.5 GiB." in finding.message
    assert found(duel_with(replace(CPU, swap_used_bytes=5 * GIB))) == []


@pytest.mark.parametrize(
    "sound",
    [
        {"cpu": lambda number: replace(CPU, swap_used_bytes=number * GIB)},
        {"cpu": lambda number: replace(CPU, memory_pressure="warning" if number == 0 else "normal")},
        {"between": events.SensorsRead(0, replace(CPU, memory_pressure="critical"), {"a": HELD, "b": HELD})},
        {"cpu": replace(CPU, memory_pressure="critical", on_battery=True), "a": REMOTE, "b": REMOTE},
    ],
    ids=["idle pages are swapped out", "one moment", "while a model loads", "servers elsewhere"],
)
def test_what_does_not_slow_the_runs_is_no_finding(sound):
    assert found(duel_with(**sound)) == []


@pytest.mark.parametrize(
    ("state", "words", "advice"),
    [
        ({"on_battery": True}, "was on battery during", "Plug it in."),
        ({"low_power_mode": True}, "was in low-power mode during", "Turn low-power mode off."),
    ],
)
def test_a_machine_that_saves_power_is_named(state, words, advice):
    (finding,) = found(duel_with(replace(CPU, **state)))
    assert (finding.code, words in finding.summary, finding.advice) == ("low_power", True, advice)
    (with_its_cost,) = found(duel_with(replace(CPU, **state), SLOW))
    assert with_its_cost.detail.startswith("GPU 0 stayed near 405")


@pytest.mark.parametrize(
    ("gpu", "clock"),
    [(SLOW, "405 of 2,600"), (replace(SLOW, limits=None), "405 of 2,600"), (replace(SLOW, max_clock_mhz=None), "405")],
)
def test_a_busy_gpu_that_stays_at_a_low_clock_is_named(gpu, clock):
    (finding,) = found(duel_with(gpu=gpu, a=UNLOADED))
    assert (finding.side, finding.summary) == ("b", f"GPU 0 stayed near {clock} MHz while it was 95% busy.")


@pytest.mark.parametrize(
    "gpu",
    [
        replace(SLOW, limits=("thermal",)),
        replace(SLOW, limits=("power",)),
        replace(SLOW, limits=None, temp_c=88),
        replace(SLOW, limits=None, hotspot_c=104),
        replace(SLOW, limits=None, power_w=195),
        replace(SLOW, limits=None, power_w=None),
        replace(SLOW, busy_percent=30),
        replace(SLOW, unified=True),
        replace(GPU, clock_mhz=1400),
        lambda number: SLOW if number < 4 else GPU,
    ],
)
def test_a_low_clock_that_has_or_may_have_another_cause_is_not_low_power(gpu):
    assert found(duel_with(gpu=gpu)) == []


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"a": REMOTE, "b": REMOTE}, dict.fromkeys(CODES, True)),
        ({"b": replace(HELD, shared_gpu_bytes=None)}, {"vram_spill": True}),
        ({"gpu": replace(GPU, total_bytes=None)}, {"vram_spill": True}),
        ({"cpu_share": 0.3}, {"vram_spill": False}),
        ({"b": SPILLED}, {"vram_spill": False}),
        ({"gpu": FULL, "b": replace(HELD, shared_gpu_bytes=GIB // 2)}, {"vram_spill": False}),
        ({"gpu": replace(GPU, unified=True), "b": replace(HELD, shared_gpu_bytes=None)}, {}),
        ({"cpu": replace(CPU, memory_pressure=None)}, {"memory_pressure": True}),
        ({"readings": 1}, {"memory_pressure": False}),
        ({"cpu": CpuReading(memory_pressure="normal")}, {}),
        ({"cpu": CpuReading(memory_pressure="normal"), "gpu": replace(GPU, clock_mhz=None)}, {"low_power": True}),
    ],
)
def test_fail_on_says_when_a_condition_could_not_be_checked(machine, expected):
    assert gaps(duel_with(**machine)) == expected


def test_the_extremes_are_those_of_the_runs_and_none_where_nothing_was_read():
    def cpu(number):
        return replace(CPU, swap_used_bytes=number, clock_limit_percent=100 - number, on_battery=number == 2)

    idle = events.SensorsRead(0, replace(CPU, memory_pressure="critical"), {"b": SPILLED}, (GPU,))
    duel = duel_with(cpu, lambda number: replace(GPU, hotspot_c=80 + number), a=UNLOADED, between=idle)
    a, b = (summary_json(duel, side).figures for side in "ab")
    assert (a["peak_shared_gpu_bytes"], a["gpu_hotspot_max_c"]) == (None, None)
    assert (b["peak_shared_gpu_bytes"], b["gpu_hotspot_max_c"], b["gpu_memory_temp_max_c"]) == (GIB // 4, 85, None)
    assert machine_state(duel) == MachineState("normal", 5, 95, True, False)


@pytest.mark.parametrize(
    ("a", "two_models"),
    [(replace(HELD, rss_bytes=2 * GIB), True), (SPILLED, False), (MemoryReading(GIB // 20), False)],
    ids=["two servers", "one server", "one is unloaded"],
)
def test_one_at_a_time_is_advised_only_where_two_models_are_loaded(a, two_models):
    duel = duel_with(replace(CPU, memory_pressure="warning"), FULL, a=a, b=SPILLED)
    advised = {finding.code: "--one-at-a-time" in finding.advice for finding in found(duel)}
    assert advised == {"vram_spill": two_models, "memory_pressure": two_models}


def watched(watch, cpu=CPU, gpu=GPU, memory=HELD, readings=4, load=None):
    """One more request. One with no readings has the one after it."""
    run = watch.request(status=None)
    start, number = run.started.t, run.started.run
    for step in range(readings):
        watch.apply(events.SensorsRead(start + 1 + step, cpu, {"a": memory}, (gpu,)))
    watch.apply(events.RunEnded(start + 8, number, "ok", "stop", Usage()))
    watch.apply(events.SensorsRead(start + 8.5, cpu, {"a": memory}, (gpu,)))
    if load:
        watch.apply(events.ModelLoaded(start + 9, number, load, ()))
    watch.apply(events.RunSettled(start + 9, number, watch.backend))


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ({"gpu": FULL, "memory": SPILLED}, "vram_spill", "A holds 3.0 GiB in shared memory"),
        ({"gpu": FULL, "memory": SPILLED, "readings": 0}, "vram_spill", "GPU 0 is full"),
        ({"cpu": replace(CPU, memory_pressure="warning")}, "memory_pressure", "100% of the time during the req"),
        ({"cpu": replace(CPU, on_battery=True)}, "low_power", "on battery during the request"),
        ({"gpu": SLOW}, "low_power", "stayed near 405 of 2,600 MHz"),
    ],
)
def test_a_watch_names_the_request_even_once_it_is_no_longer_held(fault, code, words, monkeypatch):
    monkeypatch.setattr("backends.commands.watch.requests.KEPT_RUNS", 2)
    watch = MadeUpWatch()
    for state in ({}, fault, {}, {}, {}):
        watched(watch, **state)
    (finding,) = found(watch)
    assert (finding.code, finding.summary[:10], words in finding.summary) == (code, "Request 2:", True)
    assert finding.detail.endswith("That happened in 1 of 5 requests.")


@pytest.mark.parametrize(
    ("state", "cpu_share"),
    [
        ({"gpu": FULL, "memory": SPILLED}, 0.3),
        ({"cpu": replace(CPU, memory_pressure="critical"), "gpu": SLOW, "load": LoadCause.FIRST}, 0),
        ({"cpu": replace(CPU, memory_pressure="critical"), "gpu": SLOW, "readings": 3}, 0),
        ({"cpu": replace(CPU, on_battery=True), "memory": REMOTE}, 0),
    ],
    ids=["layers on the CPU", "a load", "too short", "elsewhere"],
)
def test_a_watch_is_silent_where_the_evidence_has_another_cause(state, cpu_share):
    watch = MadeUpWatch()
    watch.apply(events.SetupSeen(0, "a", {}, cpu_share))
    watched(watch, **state)
    assert found(watch) == []
