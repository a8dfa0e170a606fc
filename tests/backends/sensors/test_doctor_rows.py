"""What `llmduel doctor` says of the readings that only some machines have."""

import os

from msgspec.structs import replace

from backends.engines.address import parse_address
from backends.model.readings import GpuReading
from backends.sensors.doctor import check_machine, check_side
from backends.sensors.gpu_sample import GpuSample
from backends.sensors.gpu_source import GpuSource
from backends.sensors.server_location import ServerLocation

GIB = 2**30


def machine_with(monkeypatch, gpu, **state):
    class Source(GpuSource):
        title = "Acme"

        def read(self, pids):
            first = list(pids)[:1]
            return [GpuSample(gpu, dict.fromkeys(first, 6 * GIB), shared=dict.fromkeys(first, GIB))]

        def with_cpu_figures(self, cpu):
            unknown = dict.fromkeys(("memory_pressure", "swap_used_bytes", "on_battery", "low_power_mode"))
            return replace(cpu, memory_total_bytes=16 * GIB, **unknown | state)

        def footprint(self, pids):
            return 3 * GIB

    monkeypatch.setattr("backends.sensors.gpus.SOURCES", (Source,))
    monkeypatch.setattr("backends.sensors.machine_state.MachineState.wait_s", lambda _: 0)
    return {check.title: check for check in check_machine()}


def test_a_desktop_with_old_swap_and_an_idle_radeon_is_sound(monkeypatch):
    gpu = GpuReading(0, "Radeon", 50, limits=("idle",), hotspot_c=58, memory_temp_c=64)
    checks = machine_with(monkeypatch, gpu, memory_pressure="normal", swap_used_bytes=2 * GIB)
    assert (checks["memory"].found, checks["memory"].ok) == (
        "16.0 GiB, pressure is normal, 2.0 GiB of swap in use",
        True,
    )
    assert checks["GPU 0"].found.startswith("Radeon, 50 °C (hotspot 58 °C, memory 64 °C), idle, throttling is watched")
    assert "power" not in checks


def test_a_laptop_on_battery_and_short_of_memory_is_told_what_to_do(monkeypatch):
    gpu = GpuReading(0, "Apple M4", 50, unified=True, wired_limit_bytes=12 * GIB)
    checks = machine_with(monkeypatch, gpu, memory_pressure="critical", on_battery=True, low_power_mode=False)
    assert (checks["memory"].ok, checks["power"].ok) == (False, False)
    assert (checks["power"].found, checks["power"].advice) == (
        "on battery, not in low-power mode",
        "Plug it in before a duel.",
    )
    assert "up to 12.0 GiB of unified memory" in checks["GPU 0"].found


def test_a_sides_footprint_and_shared_memory_are_given(monkeypatch):
    machine_with(monkeypatch, GpuReading(0, "Acme"))
    where = ServerLocation(parse_address("127.0.0.1:1"), process=str(os.getppid()))
    found = {check.title: check.found for check in check_side(where)}
    assert found["memory"].endswith("resident, a footprint of 3.0 GiB")
    assert found["VRAM"] == "6.0 GiB on GPU 0 (Acme), and 1.0 GiB of shared memory"


def test_a_chip_at_rest_is_not_said_to_hide_its_clock_or_its_throttling(monkeypatch):
    monkeypatch.setattr(GpuSource, "watches_cpu_throttling", lambda _: True)
    checks = machine_with(monkeypatch, GpuReading(0, "Apple M4", 40, max_clock_mhz=1578, limits=(), busy_percent=0))
    assert "40 °C, idle," in checks["GPU 0"].found
    assert "throttling is watched" in checks["CPU"].found
