"""Memory pressure, swap, the battery, low-power mode and the CPU's name, on made-up files."""

import ctypes
import platform
from types import SimpleNamespace

import psutil
import pytest

from backends.model.readings import CpuReading
from backends.sensors.cpu_name import cpu_name, linux_cpu_name
from backends.sensors.machine_state import MachineState

POLICY = "sys/devices/system/cpu/cpufreq/policy0"


def state_of(root):
    return MachineState(root).added_to(CpuReading())


def test_a_machine_that_says_nothing_has_no_state(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "sensors_battery", lambda: None)
    assert state_of(tmp_path) == CpuReading()


def test_pressure_is_that_of_the_last_second_and_not_the_kernels_average(files, tmp_path, monkeypatch):
    def waited(some_s, full_s):
        totals = {"some": some_s, "full": full_s}
        lines = [f"{kind} avg10=80.00 avg60=50.00 total={round(total * 1e6)}" for kind, total in totals.items()]
        files("proc", {"pressure/memory": "\n".join(lines)})

    clock, seen = SimpleNamespace(t=0), []
    monkeypatch.setattr("backends.sensors.machine_state.now", lambda: clock.t)
    waited(900, 500)
    state = MachineState(tmp_path)
    for clock.t, totals in enumerate([(900, 500), (900.02, 500), (900.3, 500.1), (901.2, 500.9), (901.2, 500.9)]):
        waited(*totals)
        seen.append(state.added_to(CpuReading()).memory_pressure)
    assert seen == [None, "normal", "warning", "critical", "normal"]


@pytest.mark.parametrize(("free", "used"), [(3072, 2**20), (4096, 0), (9999, None)])
def test_swap_in_use(files, tmp_path, free, used):
    files("proc", {"meminfo": f"SwapCached:  7 kB\nSwapTotal:  4096 kB\nSwapFree:  {free} kB"})
    assert state_of(tmp_path).swap_used_bytes == used


@pytest.mark.parametrize(("free_gib", "level"), [(40, "normal"), (1, "critical")])
def test_waits_beside_plenty_of_free_memory_are_not_the_machines(files, tmp_path, monkeypatch, free_gib, level):
    times = iter((0, 1))
    monkeypatch.setattr("backends.sensors.machine_state.now", lambda: next(times))
    meminfo = f"MemTotal: {64 * 2**20} kB\nMemFree: {free_gib * 2**20} kB\nMemAvailable: {50 * 2**20} kB"
    files("proc", {"pressure/memory": "some total=0\nfull total=0", "meminfo": meminfo})
    state = MachineState(tmp_path)
    files("proc", {"pressure/memory": "some total=900000\nfull total=900000"})
    assert state.added_to(CpuReading()).memory_pressure == level


DRAINING = {"BAT0/type": "Battery", "BAT0/status": "Discharging"}
MOUSE = {"hidpp_battery_0/type": "Battery", "hidpp_battery_0/scope": "Device", "hidpp_battery_0/online": 1}


@pytest.mark.parametrize(
    ("supplies", "on_battery"),
    [
        (DRAINING | MOUSE | {"ADP1/type": "Mains", "ADP1/online": 0}, True),
        (DRAINING | {"ADP1/type": "Mains", "ADP1/online": 1}, False),
        (DRAINING | {"AC/type": "Mains", "AC/online": 0, "usb-c/type": "USB", "usb-c/online": 1}, False),
        (DRAINING | {"BAT0/status": "Not charging"}, False),
        (DRAINING | {"BAT0/status": "Unknown"}, None),
        (DRAINING | {"BAT0/present": 0}, None),
        (MOUSE | {"hidpp_battery_0/status": "Discharging"}, None),
        ({"ups/type": "UPS", "ups/status": "Discharging", "ups/online": 0}, None),
    ],
    ids=["unplugged", "heavy load", "USB-C", "charge limit", "unknown", "empty bay", "mouse", "UPS"],
)
def test_linux_is_on_battery_when_its_own_discharges_with_no_charger(files, tmp_path, supplies, on_battery):
    files("sys/class/power_supply", supplies)
    assert state_of(tmp_path).on_battery is on_battery


@pytest.mark.parametrize(("plugged", "on_battery"), [(False, True), (True, False), (None, None)])
def test_other_systems_are_asked_whether_they_are_plugged_in(tmp_path, monkeypatch, plugged, on_battery):
    monkeypatch.setattr(psutil, "sensors_battery", lambda: SimpleNamespace(power_plugged=plugged))
    assert state_of(tmp_path).on_battery is on_battery


def test_a_battery_that_fails_costs_only_its_reading(files, tmp_path, monkeypatch):
    def fail():
        raise FileNotFoundError

    monkeypatch.setattr(psutil, "sensors_battery", fail)
    files("sys/firmware/acpi", {"platform_profile": "low-power"})
    assert state_of(tmp_path) == CpuReading(low_power_mode=True)


@pytest.mark.parametrize(
    ("driver", "governor", "preference", "low"),
    [
        ("intel_pstate", "powersave", "balance_performance", False),
        ("amd-pstate-epp", "powersave", "balance_power", False),
        ("amd-pstate-epp", "powersave", "power", True),
        ("acpi-cpufreq", "powersave", "", True),
        ("acpi-cpufreq", "schedutil", "", False),
    ],
)
def test_the_usual_powersave_governor_is_no_low_power_mode(files, tmp_path, driver, governor, preference, low):
    files(POLICY, {"scaling_driver": driver, "scaling_governor": governor, "energy_performance_preference": preference})
    assert state_of(tmp_path).low_power_mode is low


@pytest.mark.parametrize(
    ("proc", "name"),
    [
        ({"cpuinfo": "processor\t: 0\nmodel name\t: AMD Ryzen 7 7840U"}, "AMD Ryzen 7 7840U"),
        ({"cpuinfo": "model name\t: ARMv8 Processor rev 1", "device-tree/model": b"Some Board 5\0"}, "Some Board 5"),
        ({"cpuinfo": "CPU implementer\t: 0x41\nCPU variant\t: 0x0\nCPU part\t: 0xd4f\n" * 2}, "Arm Neoverse V2"),
        ({"cpuinfo": "CPU implementer\t: 0x51\nCPU part\t: 0xd4f"}, ""),
    ],
)
def test_the_name_of_a_linux_machines_cpu(files, tmp_path, proc, name):
    files("proc", proc)
    assert linux_cpu_name(tmp_path) == name


@pytest.mark.parametrize(("status", "name"), [(0, "Apple M4 Pro"), (-1, "arm64")])
def test_a_mac_is_named_by_its_chip(monkeypatch, status, name):
    def sysctlbyname(key, buffer, *_):
        buffer.value = {b"machdep.cpu.brand_string": b"Apple M4 Pro"}[key]
        return status

    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(sysctlbyname=sysctlbyname))
    assert cpu_name() == name
