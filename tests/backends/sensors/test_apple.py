"""Apple silicon, through the real bindings and the real child process, on a stand-in for macOS's libraries."""

import contextlib
import json
import os
import platform
import subprocess
import sys

import msgspec
import psutil
import pytest
from msgspec.structs import replace

from backends.model.readings import CpuReading, GpuReading
from backends.model.reasons import MissingCause, missing_text
from backends.sensors import apple, native_reader
from backends.sensors.apple import Apple
from backends.sensors.apple_readings import AppleReadings, Channel, Chip, Report, gpu_sample, with_cpu_figures
from backends.system.ipc import Child
from tests.support import native
from tests.support.driving import codes, gone, run_json, wait_until
from tests.support.native import GIB, MAC

pytestmark = pytest.mark.slow
ME = os.getpid()
HEALTHY = GpuReading(
    0, "Apple M4 Pro", 72, 1300, 1600, limits=(), busy_percent=97, unified=True, wired_limit_bytes=36 * GIB, cores=16
)
"""Without its power, which the stand-in gives by a real clock."""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return native.build("apple_libraries", tmp_path_factory.mktemp("apple"))


@pytest.fixture
def script(library, monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_SCRIPT", str(tmp_path / "script"))
    monkeypatch.setattr(apple, "LIBRARIES", dict.fromkeys(apple.LIBRARIES, library))
    for limit in ("_FIRST_WAIT_S", "_WAIT_S", "_HANG_S", "_STALE_S"):
        monkeypatch.setattr(native_reader, limit, 120)
    return lambda changes: native.write_script(tmp_path / "script", MAC | changes)


@pytest.fixture
def mac(script):
    with contextlib.ExitStack() as stack:

        def opened(changes):
            script(changes)
            return stack.enter_context(contextlib.closing(Apple(0)))

        yield opened


def reading_of(source):
    return replace(source.read([])[0].reading, power_w=None)


def played(source):
    return msgspec.json.decode(json.dumps(source.capture()), type=AppleReadings)


def test_the_gpu_and_the_cpu_in_their_right_units(mac):
    source = mac({})
    assert reading_of(source) == HEALTHY
    cpu = source.with_cpu_figures(CpuReading(12))
    assert replace(cpu, swap_used_bytes=None) == CpuReading(
        12, 4000, 50, memory_pressure="warning", low_power_mode=True
    )
    assert source.watches_cpu_throttling()
    assert 0 <= cpu.swap_used_bytes <= psutil.swap_memory().total
    wait_until(lambda: source.read([])[0].reading.power_w == pytest.approx(18.5, rel=0.02))


def test_a_capture_plays_back(mac):
    raw = played(mac({}))
    assert replace(gpu_sample(raw, 0).reading, power_w=None) == HEALTHY
    assert (raw.chip, raw.failures) == (Chip("Apple M4 Pro", 16, 48 * GIB), {})
    assert [(channel.name, channel.unit) for channel in raw.gpu_energy.channels] == [("GPU Energy", "nJ")]


def test_a_footprint_is_given_only_where_every_process_is_known(mac):
    source = mac({"footprint 70": 5 * GIB, "footprint 71": GIB, "foreign 72": 1})
    source.read([70, 71, 72, 73])
    assert [source.footprint(pids) for pids in ([70, 71, 73], [70, 72], [73], [])] == [6 * GIB, None, None, None]


def test_readings_leak_no_objects(mac, monkeypatch):
    for name, interval_s in apple._INTERVALS_S.items():
        if interval_s != native_reader.ONCE:
            monkeypatch.setitem(apple._INTERVALS_S, name, 0)
    source = mac({})
    live_objects = [(source.read([1]), source.footprint([1]))[1] for _ in range(4)]
    assert live_objects[0] == live_objects[-1] > 0


@pytest.mark.parametrize(
    ("call", "lost"),
    [
        ("notify_register_check", {"limits": None}),
        ("IOReportCopyChannelsInGroup", {"clock_mhz": None}),
        ("IOReportCreateSubscription", {"clock_mhz": None}),
        ("IOReportCreateSamples", {"clock_mhz": None}),
        ("MTLCopyAllDevices", {"wired_limit_bytes": None}),
        ("IORegistryEntryCreateCFProperty", dict.fromkeys(("clock_mhz", "max_clock_mhz", "busy_percent", "cores"))),
        ("isLowPowerModeEnabled", {}),
    ],
)
def test_a_refused_call_costs_only_its_own_gauge(mac, call, lost):
    source = mac({f"fault {call}": "refuse"})
    assert reading_of(source) == replace(HEALTHY, **lost)
    assert not any("crashed" in failure for failure in played(source).failures.values())


def test_a_property_of_another_type_is_not_read(mac):
    assert reading_of(mac({"model is data": 1, "machdep.cpu.brand_string": "Apple M2"})).name == "Apple M2"


def test_of_many_sensors_a_spread_is_read(mac):
    sensors = {f"Tp{number:02}": 40.0 + number for number in range(60)} | {"Tg05": "nan"}
    raw = played(mac(native.smc(sensors)))
    assert (len(raw.cpu_temperatures), with_cpu_figures(raw, CpuReading()).temp_c) == (15, 68)
    assert raw.gpu_temperatures == {}


@pytest.mark.parametrize(
    ("fault", "words"), [("refuse", "IOServiceOpen gave 0xE00002C1"), ("crash", "reading gpu_temperatures crashed")]
)
def test_a_failed_temperature_says_why(mac, fault, words):
    reading = reading_of(mac({"fault IOServiceOpen": fault}))
    assert missing_text(reading.missing) == f"sensor failed: {words}"
    assert replace(reading, missing=None) == replace(HEALTHY, temp_c=None)


def test_a_call_that_hangs_delays_no_reading_and_leaves_no_old_figure(mac, script, monkeypatch, tmp_path):
    before = set(Child.running)
    source = mac({})
    (child,) = map(psutil.Process, Child.running - before)
    script({"fault notify_get_state": "hang"})
    monkeypatch.setattr(native_reader, "_WAIT_S", 0)
    source.read([])
    wait_until((tmp_path / "script.hanging").exists)
    with monkeypatch.context() as impatient:
        impatient.setattr(native_reader, "_STALE_S", 0)
        wait_until(lambda: reading_of(source).temp_c is None)
        impatient.setattr(native_reader, "_HANG_S", 0)
        assert reading_of(source).name == "Apple M4 Pro"
    wait_until(lambda: reading_of(source) == replace(HEALTHY, limits=None))
    assert gone(child)


def test_a_process_that_is_killed_between_readings_is_replaced_twice(mac):
    before = set(Child.running)
    source = mac({})
    for _ in range(3):
        assert reading_of(source) == HEALTHY
        (pid,) = Child.running - before
        psutil.Process(pid).kill()
        wait_until(lambda: not source._reader._process.answers.empty())
    assert played(source).failures["thermal_pressure"] == "its process does not run"
    assert Child.running <= before


def test_a_hung_process_ends_with_a_parent_that_is_killed(script, library, tmp_path):
    script({"fault sysctlbyname": "hang"})
    program = (
        "import sys; from backends.sensors import apple\n"
        "apple.LIBRARIES = dict.fromkeys(apple.LIBRARIES, sys.argv[1])\n"
        "source = apple.Apple(0); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", program, library], stdin=subprocess.PIPE) as parent:
        wait_until((tmp_path / "script.hanging").exists)
        (child,) = psutil.Process(parent.pid).children()
        parent.kill()
    wait_until(lambda: gone(child))


def test_a_hot_mac_is_flagged_in_a_duel(script, library, serve):
    script({"thermal": 2})
    report = run_json(serve(gap_s=0.5), command=native.command(Apple, library))
    assert report["runs"][0]["gpu_temp_max_c"] == 72
    assert ("thermal_throttle", "a") in codes(report)


@pytest.mark.parametrize(
    ("level", "limits"), [(0, ()), (1, ()), (2, ("thermal",)), (4, ("thermal",)), (10, None), (None, None)]
)
def test_throttling_begins_at_heavy_thermal_pressure(level, limits):
    raw = AppleReadings(thermal_pressure=level)
    assert gpu_sample(raw, 0).reading.limits == limits
    assert with_cpu_figures(raw, CpuReading()).throttled == bool(limits)


@pytest.mark.parametrize(
    ("chip", "table", "times", "expected"),
    [
        ("Apple M1", [0, 400_000_000, 1_200_000_000], [9, 1, 3, 0], 1000),
        ("Apple M5 Max", [0, 400_000, 1_200_000], [9, 1, 3], 1000),
        ("Apple M1", [0, 400_000_000, 1_200_000_000], [9, 0, 0, 0], None),
        ("Apple M1", [0, 400_000_000, 1_200_000_000], [9, 1, 3, 1], None),
        ("Apple M1", [0, 400_000_000, 1_200_000_000], [9, 1], None),
        ("Apple M1", [0, 400_000_000, 1_200_000_000], [9, -1, 3], None),
        ("Apple M1", [0, 1, 2], [9, 1, 3], None),
        ("Apple M1", [], [9, 1, 3], None),
        ("Apple M10", [0, 400_000_000, 1_200_000_000], [9, 1, 3], None),
    ],
)
def test_a_clock_is_given_only_where_the_table_fits(chip, table, times, expected):
    states = list(zip(["OFF", "P1", "P2", "P3"], times, strict=False))
    report = Report(1, [Channel("GPUPH", states=states)])
    raw = AppleReadings(Chip(chip), clock_tables={"voltage-states9": table}, gpu_states=report)
    assert gpu_sample(raw, 0).reading.clock_mhz == expected


@pytest.mark.parametrize(
    ("unit", "value", "expected"),
    [("mJ", 9000, 18), ("uJ", 9_000_000, 18), ("J", 9, None), ("mJ", -9000, None), ("mJ", 2**62, None)],
)
def test_power_follows_the_channels_unit(unit, value, expected):
    raw = AppleReadings(gpu_energy=Report(0.5, [Channel("GPU Energy", unit, value)]))
    assert gpu_sample(raw, 0).reading.power_w == expected


def test_impossible_values_are_not_shown():
    raw = AppleReadings(
        Chip(memory_bytes=16 * GIB),
        memory_pressure=3,
        utilisation_percent=4000,
        wired_limit_bytes=17 * GIB,
        gpu_temperatures={"Tg05": 5, "Tg0D": 400},
    )
    sample = gpu_sample(raw, 0)
    assert (sample.reading, sample.unlisted) == (GpuReading(0, "Apple GPU", unified=True), MissingCause.UNIFIED_MEMORY)
    assert with_cpu_figures(raw, CpuReading()) == CpuReading()


@pytest.mark.parametrize(("kernel", "fits"), [("RELEASE_ARM64_T6040", True), ("RELEASE_X86_64", False)])
def test_apple_silicon_is_recognised_under_rosetta(monkeypatch, kernel, fits):
    for name, answer in {"system": "Darwin", "machine": "x86_64", "version": kernel}.items():
        monkeypatch.setattr(platform, name, lambda answer=answer: answer)
    assert Apple.fits_this_system() == fits


@pytest.mark.skipif(not Apple.fits_this_system(), reason="It needs a Mac's own libraries.")
def test_a_macs_own_libraries_give_each_reading_or_a_reason():
    with contextlib.closing(Apple(0)) as source:
        source.wait_for_first_reading()
        wait_until(lambda: source.read([ME]) and source.footprint([ME]))
        raw = played(source)
    assert raw.chip.name.startswith("Apple")
    assert raw.memory_pressure in (1, 2, 4)
    assert not any(word in failure for failure in raw.failures.values() for word in ("hung", "crashed"))
