import os
from collections import ChainMap
from types import SimpleNamespace

import psutil
import pytest

from backends.analysis.speed.verdicts import verdicts
from backends.commands import findings
from backends.engines.llama_cpp import LLAMA_CPP
from backends.engines.ollama import OLLAMA
from backends.model.events import SensorsRead
from backends.model.readings import CpuReading, MemoryReading
from backends.sensors import cpu, cpu_load
from backends.system.ipc import Child
from tests.support.made_up import MadeUp


def test_only_a_rise_in_the_throttle_counters_is_throttling(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "_SLOW_READING_S", 0)
    counter = tmp_path / "sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_count"
    counter.parent.mkdir(parents=True)
    counter.write_text("812\n")
    sensor = cpu.Cpu(tmp_path)
    before = sensor.read()
    counter.write_text("815\n")
    assert [reading.throttled for reading in (before, sensor.read(), sensor.read())] == [False, True, False]


def read_during(duel, run, reading, times=1):
    for _ in range(times):
        run.peaks.add(event := SensorsRead(run.started.t, reading, {"a": MemoryReading()}), "a", streaming=True)
        duel.apply(event)


def test_a_throttling_cpu_voids_the_verdict():
    duel = MadeUp()
    read_during(duel, duel.run(), CpuReading(temp_c=99, throttled=True))
    assert findings(duel)[0].message.startswith("The CPU was thermally throttled (99 °C)")
    assert verdicts(duel)["ttft_ms"].reason == "the CPU was throttling"


@pytest.mark.parametrize(("percent", "codes"), [(45, ["busy_machine"]), (8, [])])
def test_a_busy_machine_is_flagged_with_the_process_to_blame(percent, codes):
    duel = MadeUp()
    read_during(duel, duel.run(), CpuReading(background_percent=percent, busiest="cc1plus"), times=4)
    assert [finding.code for finding in findings(duel) if "cc1plus" in finding.message] == codes


def test_the_servers_own_load_is_no_bystanders(monkeypatch):
    clock = SimpleNamespace(t=0)
    monkeypatch.setattr(cpu_load, "now", lambda: clock.t)
    monkeypatch.setattr(psutil, "cpu_count", lambda: 4)
    sensor = cpu_load.BackgroundLoad(SimpleNamespace(cpu_seconds=lambda processes: {1: 2 * clock.t}))
    assert sensor.percent([], worked_s=0) is None
    clock.t = 100
    assert sensor.percent([], worked_s=300) == 25
    assert sensor.percent(None, worked_s=300) is None


def test_settings_come_from_the_request_then_the_command_line_then_the_variables():
    command = ["llama-server", "--threads=6", "-fa", "-ngl", "-1", "--api-key", "sesame"]
    read = ChainMap(*(flag.read(command, {"LLAMA_ARG_BATCH": "64"}, {}) for flag in LLAMA_CPP.server_flags))
    assert [read[key] for key in ("threads", "flash_attention", "gpu_layers", "batch")] == [6, "on", -1, 64]
    assert read["kv_cache"] is None
    hidden = ChainMap(*(flag.read(["ollama", "serve"], None, {"num_thread": 2}) for flag in OLLAMA.server_flags))
    assert (hidden["threads"], hidden["batch"], "flash_attention" in hidden) == (2, None, False)


def test_the_clock_and_heat_are_the_cpus_own_or_unknown(files, tmp_path):
    bare = cpu.Cpu(tmp_path).read()
    files("sys/class/hwmon", {"hwmon0/name": "nvme", "hwmon0/temp1_input": 90000})
    files("sys/class/hwmon", {"hwmon1/name": "k10temp", "hwmon1/temp1_input": 64500})
    files("sys/devices/system/cpu/cpufreq", {"policy0/scaling_cur_freq": 3_000_000, "policy1/scaling_cur_freq": ""})
    reading = cpu.Cpu(tmp_path).read()
    assert (bare.clock_mhz, bare.temp_c, reading.clock_mhz, reading.temp_c) == (None, None, 3000, 64)


def test_llmduels_own_load_is_its_process_and_its_children_over_the_last_seconds(monkeypatch):
    clock, child, asked = SimpleNamespace(t=0), os.getppid(), set()

    def cpu_seconds(processes):
        asked.update(pids := [process.pid for process in processes])
        return dict.fromkeys(pids, 0.03 * clock.t)

    monkeypatch.setattr(cpu_load, "now", lambda: clock.t)
    monkeypatch.setattr(cpu_load, "time", SimpleNamespace(process_time=lambda: 0.5 * min(clock.t, 2) + 0.01 * clock.t))
    monkeypatch.setattr(Child, "running", {child})
    sensor, percents = cpu_load.OwnLoad(SimpleNamespace(cpu_seconds=cpu_seconds)), []
    for clock.t in range(10):
        if clock.t == 7:
            Child.running.clear()
        percents.append(sensor.percent())
    assert (percents[0], percents[2], percents[6], percents[9], asked) == (None, 54, 4, 1, {child})
