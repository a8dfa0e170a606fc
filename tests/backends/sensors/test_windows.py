"""Windows' gauges, through the real bindings and the real child process, on a stand-in for its libraries."""

import contextlib
import json
import os
import sys

import msgspec
import pytest

from backends.model.readings import CpuReading, GpuReading
from backends.model.reasons import Missing, MissingCause, missing_text
from backends.sensors import native_reader, windows
from backends.sensors.gpu_sample import GpuSample
from backends.sensors.gpu_source import GpuSource
from backends.sensors.gpus import Gpus
from backends.sensors.windows import Windows
from backends.sensors.windows_readings import WindowsReadings, gpu_samples
from tests.support import native
from tests.support.driving import run_json, wait_until
from tests.support.native import (
    ALL_DEDICATED,
    ALL_SHARED,
    DEDICATED,
    ENGINES,
    GEFORCE,
    GIB,
    IRIS,
    MIB,
    PROCESSOR,
    RADEON,
    SHARED,
    SOFTWARE,
    instance,
)

pytestmark = pytest.mark.slow
ME = os.getpid()
BUSY = {
    DEDICATED: {instance(0, ME): 6 * GIB, instance(0, 4): GIB},
    SHARED: {instance(0, ME): 2 * GIB, instance(0, 4): 0},
    ALL_DEDICATED: {instance(0): 7 * GIB},
    ALL_SHARED: {instance(0): 2 * GIB},
    ENGINES: {instance(0, ME, 0): 0, instance(0, ME, 1): 80.2, instance(0, 4, 1): 10, instance(0, 4, 0): 30},
    **PROCESSOR,
}
HEALTHY = GpuReading(0, "AMD Radeon RX 7900 XTX", 66, 2400, 2500, 7 * GIB, 24 * GIB, busy_percent=90)


class Cards(GpuSource):
    """NVML on Windows, which lists a card's processes without their memory."""

    title = "NVIDIA"
    addresses = ()

    def __init__(self, first_index):
        super().__init__(first_index)
        self.count = len(self.addresses)

    def read(self, pids):
        return [
            GpuSample(GpuReading(index, "from NVML", 61, limits=()), {ME: None}, pci_address=address)
            for index, address in enumerate(self.addresses)
        ]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return native.build("windows_libraries", tmp_path_factory.mktemp("windows"))


@pytest.fixture
def script(library, monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_SCRIPT", str(tmp_path / "script"))
    monkeypatch.setattr(windows, "LIBRARIES", dict.fromkeys(windows.LIBRARIES, library))
    monkeypatch.setattr(Windows, "fits_this_system", lambda: True)
    monkeypatch.setattr("backends.sensors.gpus.SOURCES", (Cards, Windows))
    for limit in ("_FIRST_WAIT_S", "_WAIT_S", "_HANG_S", "_STALE_S"):
        monkeypatch.setattr(native_reader, limit, 120)

    def write(adapters=(RADEON,), counters=BUSY, **others):
        native.write_script(tmp_path / "script", native.windows_script(adapters, counters) | others)

    return write


@pytest.fixture
def machine(script):
    with contextlib.ExitStack() as stack:

        def opened(*arguments, **keys):
            script(*arguments, **keys)
            return stack.enter_context(contextlib.closing(Gpus()))

        yield opened


def test_a_radeon_and_the_cpu_in_their_right_units(machine):
    gpus = machine([RADEON, SOFTWARE, RADEON | {"flags": 0b1000010}], saver=1)
    (card,) = gpus.read([ME, 99])
    assert card.reading == HEALTHY
    assert (card.users, card.shared, card.ruled_out) == ({ME: 6 * GIB, 4: GIB}, {ME: 2 * GIB, 4: 0}, {99})
    assert card.load() == {ME: 80, 4: 30}
    assert gpus.with_cpu_figures(CpuReading(12)) == CpuReading(12, 4200, clock_limit_percent=85, low_power_mode=True)
    assert (gpus.driver(), gpus.fault) == ("32.0.12033.1030", None)


def test_a_server_that_starts_later_is_seen(machine, script):
    gpus = machine(counters=BUSY | {DEDICATED: {instance(0, 4): GIB}})
    assert gpus.vram_of(gpus.read([ME]), [ME], False) == (None, Missing(MissingCause.NO_GPU_IN_USE), ())
    script()
    assert gpus.vram_of(gpus.read([ME]), [ME], False) == (6 * GIB, None, (0,))


@pytest.mark.parametrize("signs", [{}, {"integrated": None, "flags": 0b100011}, {"integrated": None, "flags": 0b11}])
def test_shared_memory_is_an_integrated_gpus_own(machine, signs):
    counters = BUSY | {DEDICATED: {instance(0, ME): 0}, ALL_DEDICATED: {instance(0): 0}}
    (card,) = machine([IRIS | signs], counters).read([ME])
    assert (card.users, card.shared, card.reading.unified) == ({ME: 2 * GIB}, {}, True)
    assert (card.reading.used_bytes, card.reading.total_bytes) == (2 * GIB, 8 * GIB + 128 * MIB)
    assert (card.reading.temp_c, card.reading.clock_mhz, card.reading.max_clock_mhz) == (None, 1300, None)


@pytest.mark.parametrize(("flags", "is_discrete"), [(0b11, False), (0b10011, True)])
def test_a_gpu_that_may_be_integrated_gives_no_shared_memory_to_take_for_a_spill(machine, flags, is_discrete):
    (card,) = machine([RADEON | {"integrated": None, "flags": flags}], BUSY).read([ME])
    assert (card.users[ME], bool(card.shared)) == (6 * GIB, is_discrete)


def test_each_nvidia_card_appears_once_with_the_memory_of_its_own_processes(machine, monkeypatch):
    monkeypatch.setattr(Cards, "addresses", [(1, 0), (2, 0)])
    counters = {
        DEDICATED: {instance(0, ME): 5 * GIB, instance(1, ME): 0, instance(2, ME): 4 * MIB},
        SHARED: {instance(0, ME): GIB, instance(1, ME): 8 * MIB},
    }
    gpus = machine([GEFORCE | {"bus": 2}, IRIS, GEFORCE], counters)
    cards = gpus.read([ME])
    assert [(card.reading.index, card.reading.name, card.shared) for card in cards] == [
        (0, "from NVML", {}),
        (1, "from NVML", {ME: GIB}),
        (2, IRIS["name"], {}),
    ]
    assert (gpus.vram_of(cards, [ME], False), gpus.driver()) == ((5 * GIB, None, (1,)), "")


@pytest.mark.parametrize(
    ("addresses", "adapters", "expected"),
    [
        ([None], [GEFORCE], [6 * GIB]),
        ([(1, 0)], [GEFORCE | {"bus": None}], [6 * GIB]),
        ([(9, 0)], [GEFORCE], [None]),
        ([(1, 0), (1, 0)], [GEFORCE, GEFORCE], [None, None]),
        ([], [GEFORCE], [6 * GIB]),
    ],
)
def test_memory_goes_to_an_nvidia_card_only_where_it_is_sure(machine, monkeypatch, addresses, adapters, expected):
    monkeypatch.setattr(Cards, "addresses", addresses)
    assert [card.users[ME] for card in machine(adapters).read([ME])] == expected


def test_impossible_values_are_not_shown(machine):
    counters = BUSY | {
        DEDICATED: {instance(0, ME): 90 * GIB, instance(0, 4): (0xC0000BBA, GIB), instance(0, 8): "nan", "other": GIB},
        SHARED: {instance(0, ME): 2**64},
        ENGINES: {instance(0, ME, 0): 1.8e14},
        **{path: {"_Total": 0} for path in PROCESSOR},
    }
    gpus = machine([RADEON | {"heat": 2**32 - 1, "max_hz": 1_000_000_000}], counters, saver=255)
    (card,) = gpus.read([ME])
    assert card.reading == GpuReading(0, RADEON["name"], None, 2400, None, 7 * GIB, 24 * GIB)
    assert (card.users, card.shared, card.load) == ({ME: 7 * GIB}, {}, None)
    assert gpus.with_cpu_figures(CpuReading(12)) == CpuReading(12)


def test_refused_counters_leave_the_sensors(machine):
    gpus = machine(**{"fault PdhOpenQueryW": "refuse"})
    (card,) = gpus.read([ME])
    assert card.reading == msgspec.structs.replace(HEALTHY, used_bytes=None, busy_percent=None)
    assert gpus.vram_of([card], [ME], False) == (None, Missing(MissingCause.NO_COUNTERS), (0,))


def test_without_the_list_of_adapters_it_is_not_said_that_there_is_no_gpu(machine):
    gpus = machine(**{"fault D3DKMTEnumAdapters2": "refuse"})
    assert gpus.read([ME]) == []
    assert missing_text(gpus.fault) == "sensor failed: D3DKMTEnumAdapters2 gave 0xC000000D"
    assert gpus.with_cpu_figures(CpuReading()).clock_mhz == 4200


@pytest.mark.parametrize("fault", ["crash", "exit", "hang"])
def test_a_driver_that_fails_costs_only_its_own_gauge(machine, monkeypatch, tmp_path, fault):
    monkeypatch.setattr(native_reader, "_FIRST_WAIT_S", 0)
    monkeypatch.setattr(native_reader, "_WAIT_S", 0)
    gpus = machine(**{"fault query 62": fault})
    if fault == "hang":
        wait_until((tmp_path / "script.hanging").exists)
        wait_until(lambda: gpus.read([ME]))
        with monkeypatch.context() as impatient:
            impatient.setattr(native_reader, "_HANG_S", 0)
            wait_until(lambda: any("hung" in missing_text(card.reading.missing) for card in gpus.read([ME])))
    wait_until(lambda: [card.reading.busy_percent for card in gpus.read([ME])] == [90])
    (card,) = gpus.read([ME])
    assert (card.reading.temp_c, card.users[ME]) == (None, 6 * GIB)
    assert card.reading.missing.cause is MissingCause.SENSOR_FAILED


def test_a_capture_plays_back_and_names_nobody(script, library, tmp_path):
    script()
    windows.LIBRARIES["dxcore"] = str(tmp_path / "absent.dll")
    with contextlib.closing(Windows(0)) as source:
        text = json.dumps(source.capture())
    raw = msgspec.json.decode(text, type=WindowsReadings)
    assert [card.reading for card in gpu_samples(raw, 0, [ME])] == [HEALTHY]
    assert raw.failures == {"integrated": "dxcore is missing"}
    assert "SERIAL" not in text
    assert "absent" not in text


def test_a_duel_gets_the_servers_vram_and_the_cards_heat(script, library, serve):
    script()
    # Wine does not say which process holds a port.
    (run,) = run_json(serve(), "--process", ME, command=native.command(Windows, library))["runs"]
    assert (run["peak_vram_bytes"], run["gpu_temp_max_c"]) == (6 * GIB, 66)


@pytest.mark.skipif(sys.platform != "win32", reason="It needs Windows' own libraries, or Wine's.")
def test_the_systems_own_libraries_give_each_reading_or_a_reason():
    with contextlib.closing(Windows(0)) as source:
        source.wait_for_first_reading()
        raw = msgspec.json.decode(json.dumps(source.capture()), type=WindowsReadings)
    assert raw.battery_saver in (0, 1)
    assert (raw.adapters is None) == ("adapters" in raw.failures)
    assert not any(word in failure for failure in raw.failures.values() for word in ("hung", "crashed", "no answer"))
