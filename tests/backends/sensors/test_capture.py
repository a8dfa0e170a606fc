"""A capture holds enough to give the same readings again, and nothing about the user."""

import json
import os
import sys
from functools import partial

import msgspec
import pytest

from backends.sensors import capture
from backends.sensors.amd import Amd
from backends.sensors.apple import Apple
from backends.sensors.cpu import Cpu
from backends.sensors.intel import Intel
from backends.sensors.windows import Windows
from tests.support.captures import FIRST_PID, play
from tests.support.cards import GIB, HWMON, metrics_table, open_card, write_card
from tests.support.driving import llmduel
from tests.support.nvml import HOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The files and the stand-in library are Linux's.")
PRIVATE = {"device/serial_number": "PRIVATE-1", "device/unique_id": "PRIVATE-2", "device/vbios_version": "PRIVATE-3"}


@pytest.fixture
def captured(files, tmp_path, monkeypatch):
    """The text of a capture of a made-up machine with an AMD and an Intel GPU."""

    def rooted(kind):
        return type(kind.__name__, (kind,), {"__init__": lambda self, index: kind.__init__(self, index, tmp_path)})

    write_card(files, "amdgpu", PRIVATE | {"device/gpu_metrics": metrics_table((1, 3), mask=1 << 34)})
    write_card(files, "xe", PRIVATE, number=1)
    open_card(files, 987654, {"client-name": "PRIVATE-4", "memory-vram": "5120 MiB", "memory-gtt": "64 MiB"})
    files("sys/class/hwmon", {"hwmon0/name": "PRIVATE-5", "hwmon1/name": "k10temp", "hwmon1/temp1_input": 71000})
    files("sys/firmware/acpi", {"platform_profile": "low-power"})
    files("sys/class/power_supply", {"PRIVATE-6/type": "Battery", "PRIVATE-6/status": "Discharging"})
    files("sys/class/power_supply", {"PRIVATE-6/serial_number": "PRIVATE-7"})
    monkeypatch.setattr("platform.release", lambda: "6.12.1-PRIVATE-8")
    clock = [0]

    def work(seconds):
        clock[0] += seconds
        write_card(files, "xe", {f"{HWMON}/energy2_input": 9_000_000_000 + round(clock[0] * 120e6)}, number=1)

    for module in (capture, sys.modules[Intel.__module__]):
        monkeypatch.setattr(module, "now", lambda: clock[0])
        monkeypatch.setattr(module, "time", type("Time", (), {"sleep": work}))
    monkeypatch.setattr("backends.sensors.gpus.SOURCES", (rooted(Amd), rooted(Intel)))
    monkeypatch.setattr("backends.sensors.sampler.Cpu", partial(Cpu, tmp_path))
    return capture.capture_sensors().decode()


def as_json(gpus):
    return json.loads(msgspec.json.encode([gpu.reading for gpu in gpus]))


def test_a_capture_of_linux_files_plays_as_it_was_read(captured, tmp_path):
    saved = json.loads(captured)
    cpu, (radeon, arc) = play(saved, tmp_path / "played")[-1]
    assert as_json([radeon, arc]) == saved["samples"][-1]["gpus"]
    assert (radeon.reading.limits, radeon.users, arc.reading.power_w) == (("thermal",), {FIRST_PID: 5 * GIB}, 120)
    assert (cpu.temp_c, cpu.low_power_mode, cpu.on_battery) == (71, True, True)


def test_a_capture_has_no_serial_number_process_or_path(captured, tmp_path):
    assert [text for text in ("PRIVATE", "987654", str(tmp_path)) if text in captured] == []


def test_doctor_captures_nvidias_answers_and_they_play_as_they_were_read(gpus, dead_url, tmp_path):
    gpus(HOT | {"power": 212_500, "busy": 93, "compute": {os.getpid(): 6 * GIB}}, {"old_temp": 55, "old_reasons": 4})
    path = tmp_path / "capture.json"
    done = llmduel("doctor", "--ports", dead_url.rpartition(":")[2], "--capture", path)
    assert (done.returncode, f"are in {path}" in done.stdout) == (0, True)
    saved = json.loads(path.read_text())
    first, second = play(saved, tmp_path / "played")[-1].gpus[:2]
    assert as_json([first, second]) == saved["samples"][-1]["gpus"][:2]
    assert (first.reading.power_w, first.users, second.reading.limits) == (212.5, {FIRST_PID: 6 * GIB}, ("power",))
    assert '"pid"' not in path.read_text()


def test_a_capture_of_a_mac_or_of_windows_reaches_that_systems_code(tmp_path):
    mac = {"CPU": {}, Apple.title: {"chip": {"name": "Apple M3"}, "thermal_pressure": 2, "low_power_mode": True}}
    windows = {"CPU": {}, Windows.title: {"battery_saver": 1}}
    ((cpu, (gpu,)),) = play({"samples": [{"t": 0, "raw": mac}]}, tmp_path)
    assert (gpu.reading.name, gpu.reading.limits, cpu.low_power_mode) == ("Apple M3", ("thermal",), True)
    assert play({"samples": [{"t": 0, "raw": windows}]}, tmp_path)[0].cpu.low_power_mode


def test_a_capture_cannot_make_the_player_write_elsewhere(tmp_path):
    with pytest.raises(ValueError, match="outside its folder"):
        play({"samples": [{"t": 0, "raw": {"CPU": {"../escaped": ""}}}]}, tmp_path / "played")
    assert not (tmp_path / "escaped").exists()
