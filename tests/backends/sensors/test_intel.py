"""Intel GPUs on made-up files."""

import sys
from types import SimpleNamespace

import pytest

from backends.model.events import SensorsRead
from backends.model.readings import CpuReading, GpuReading, MemoryReading
from backends.model.reasons import Missing, MissingCause
from backends.sensors.gpus import Gpus
from backends.sensors.intel import Intel
from tests.support.cards import GIB, HWMON, XE_CLOCKS, open_card, write_card

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The files are Linux's, with its links.")
INTEGRATED = "0000:00:02.0"


def test_a_card_of_each_driver_in_its_right_units(files, tmp_path):
    files("usr/share/hwdata", {"pci.ids": "# A list\n8086  Intel\n\t56a0  DG2 [Arc A770]"})
    write_card(files, "i915")
    write_card(files, "amdgpu", number=1)
    write_card(files, "xe", number=2)
    assert [card.reading for card in Intel(4, tmp_path).read([])] == [
        GpuReading(4, "Intel Arc A770", 61, 2000, 2400, limits=(), power_limit_w=190),
        GpuReading(5, "Intel GPU e20b", 63, 2700, 2800, limits=(), memory_temp_c=68),
    ]


@pytest.mark.parametrize(
    ("driver", "changes", "expected"),
    [
        ("i915", {"gt/gt0/throttle_reason_thermal": 1}, (2000, ("thermal",))),
        ("i915", {"gt/gt0/throttle_reason_pl1": 1}, (2000, ("power",))),
        ("i915", {"gt/gt0/throttle_reason_pl1": None, "gt/gt0/throttle_reason_thermal": None}, (2000, None)),
        ("xe", {f"{XE_CLOCKS}/throttle/reason_prochot": 1}, (2700, ("thermal",))),
        ("xe", {f"{XE_CLOCKS}/throttle/reason_prochot": 1, f"{XE_CLOCKS}/act_freq": 0}, (None, ("idle",))),
        ("xe", {f"{XE_CLOCKS}/act_freq": 65535}, (None, ())),
        ("xe", {"device/power/runtime_status": "suspended"}, (None, ("idle",))),
    ],
)
def test_the_clock_is_the_actual_one_with_its_reasons(files, tmp_path, driver, changes, expected):
    write_card(files, driver, changes)
    gpu = Intel(0, tmp_path).read([])[0].reading
    assert (gpu.clock_mhz, gpu.limits) == expected


@pytest.mark.parametrize(("driver", "counter"), [("i915", "energy1_input"), ("xe", "energy2_input")])
def test_power_is_the_rise_of_the_energy_counter(files, tmp_path, monkeypatch, driver, counter):
    clock, seen = SimpleNamespace(t=0), []
    monkeypatch.setattr("backends.sensors.intel.now", lambda: clock.t)
    write_card(files, driver)
    source = Intel(0, tmp_path)
    # A first reading, two in quick succession, one after a long sleep, and one after the counter began anew.
    for clock.t, joules in ((0, 1000), (0.5, 1075), (0.51, 1090), (60, 1200), (61, 5), (62, 45)):
        write_card(files, driver, {f"{HWMON}/{counter}": joules * 10**6})
        seen.append(source.read([])[0].reading.power_w)
    assert seen == [None, 150, 150, None, None, 40]


@pytest.mark.parametrize(
    ("driver", "sizes"),
    [
        ("i915", {"total-local0": "6144 MiB", "total-system0": "1024 MiB"}),
        ("xe", {"total-vram0": "9000 MiB", "resident-vram0": "6144 MiB", "resident-gtt": GIB, "resident-system": 0}),
    ],
)
def test_a_servers_own_and_shared_memory(files, tmp_path, driver, sizes):
    write_card(files, driver)
    open_card(files, 70, sizes)
    (card,) = Intel(0, tmp_path).read([70])
    assert (card.users, card.shared) == ({70: 6 * GIB}, {70: GIB})


def test_a_sleeping_gpu_is_not_woken_to_ask_for_memory_again(files, tmp_path):
    write_card(files, "xe", {"device/power/runtime_status": "suspended"})
    open_card(files, 70, {"resident-vram0": GIB})
    source = Intel(0, tmp_path)
    source.read([70])
    open_card(files, 70, {"resident-vram0": 2 * GIB})
    asleep = source.read([70])[0].users
    write_card(files, "xe", {"device/power/runtime_status": "active"})
    assert (asleep, source.read([70])[0].users) == ({70: GIB}, {70: 2 * GIB})


def test_integrated_graphics_are_a_sides_gpu_only_where_it_is_seen_to_use_them(files, tmp_path):
    write_card(files, "xe", slot=INTEGRATED)
    open_card(files, 70, {"resident-gtt": 3 * GIB, "resident-system": GIB})
    cards = Intel(0, tmp_path).read([70, 71])
    assert (Gpus().vram_of(cards, [70], False), cards[0].shared) == ((4 * GIB, None, (0,)), {})
    assert Gpus().vram_of(cards, [71], False) == (None, Missing(MissingCause.NOT_PERMITTED), ())
    # So a server on the CPU of such a machine is not told that it leaves a GPU unused.
    assert not SensorsRead(0, CpuReading(), {"a": MemoryReading()}, (cards[0].reading,)).has_gpus("a")


def test_another_users_server_on_a_discrete_gpu_is_not_taken_for_an_unloaded_one(files, tmp_path):
    write_card(files, "xe")
    cards = Intel(0, tmp_path).read([71])
    assert Gpus().vram_of(cards, [71], False) == (None, Missing(MissingCause.NOT_PERMITTED), (0,))
