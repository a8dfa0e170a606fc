"""AMD GPUs on made-up files."""

import os
import re
import sys

import pytest

from backends.model.readings import GpuReading
from backends.sensors.amd import Amd
from tests.support.cards import GIB, HWMON, metrics_table, open_card, write_card

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The files are Linux's, with its links.")
METRICS, BUSY = "device/gpu_metrics", "device/gpu_busy_percent"
POWER_BIT, CURRENT_BIT, MEMORY_BIT, HOTSPOT_BIT, OTHER_BIT = (1 << bit for bit in (0, 16, 34, 36, 57))
PCI_IDS = "1002  AMD\n\t73bf  Navi 21 [Radeon RX 6800/6900 XT]\n\t15bf  Phoenix1\n1003  Other\n\t7777  Not a GPU\n"


@pytest.fixture
def radeon(files, tmp_path):
    def reading(changes=(), **keys):
        write_card(files, "amdgpu", changes, **keys)
        return Amd(0, tmp_path).read([])[0].reading

    return reading


def test_a_card_in_its_right_units(radeon, files, tmp_path):
    write_card(files, "xe", number=1)
    expected = GpuReading(
        0, "AMD GPU 73bf", 66, 2100, 2450, 5 * GIB, 16 * GIB, None, 93, hotspot_c=84, memory_temp_c=70
    )
    assert (radeon(), Amd(0, tmp_path).count) == (expected, 1)


@pytest.mark.parametrize(
    ("pci_id", "changes", "name"),
    [
        ("1002:73BF", {}, "AMD Radeon RX 6800 XT"),
        ("1002:73BF", {"device/revision": "0xee"}, "AMD Radeon RX 6800/6900 XT"),
        ("1002:73BF", {"device/revision": None}, "AMD Radeon RX 6800/6900 XT"),
        ("1002:73BF", {"device/product_name": "AMD Instinct"}, "AMD Instinct"),
        ("1002:15BF", {}, "AMD Phoenix1"),
        ("1002:7777", {}, "AMD GPU 7777"),
    ],
)
def test_the_name_is_the_most_exact_that_the_machine_has(radeon, files, pci_id, changes, name):
    products = "73BF,\tC0,\tAMD Radeon RX 6900 XT\n73BF,\tC1,\tAMD Radeon RX 6800 XT"
    files("usr/share", {"libdrm/amdgpu.ids": products, "misc/pci.ids": f"# A list\n{PCI_IDS}"})
    assert radeon(changes, pci_id=pci_id).name == name


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({f"{HWMON}/temp2_input": 110000}, (66, 70, 2100, ("thermal",))),
        ({f"{HWMON}/freq1_input": ""}, (66, 70, None, None)),
        ({f"{HWMON}/freq1_input": 0, BUSY: 0}, (66, 70, None, ("idle",))),
        ({f"{HWMON}/freq1_input": 0}, (66, 70, None, None)),
        ({f"{HWMON}/temp{sensor}_input": 511000 * (sensor < 3) for sensor in (1, 2, 3)}, (None, None, 2100, None)),
        ({f"{HWMON}/temp1_input": None}, (84, 70, 2100, None)),
        ({"device/power/runtime_status": "suspended"}, (None, None, None, ("idle",))),
    ],
)
def test_each_reading_stands_alone(radeon, changes, expected):
    gpu = radeon(changes)
    assert (gpu.temp_c, gpu.memory_temp_c, gpu.clock_mhz, gpu.limits) == expected


@pytest.mark.parametrize(
    ("mask", "changes", "limits"),
    [
        (0, {}, ()),
        (HOTSPOT_BIT, {}, ()),
        (HOTSPOT_BIT, {f"{HWMON}/temp2_input": 107000}, ("thermal",)),
        (0, {f"{HWMON}/temp2_input": 107000}, ()),
        (MEMORY_BIT, {}, ("thermal",)),
        (MEMORY_BIT | POWER_BIT | OTHER_BIT, {BUSY: 2}, ()),
        (POWER_BIT, {f"{HWMON}/power1_average": 245_000_000}, ("power",)),
        (POWER_BIT, {f"{HWMON}/power1_average": 90_000_000}, ()),
        (CURRENT_BIT, {f"{HWMON}/power1_average": 90_000_000}, ("power",)),
        (CURRENT_BIT, {BUSY: 25}, ()),
        (OTHER_BIT, {}, ("hardware",)),
    ],
)
def test_a_throttle_bit_counts_only_where_the_other_readings_agree(radeon, mask, changes, limits):
    table = {METRICS: metrics_table((1, 3), mask), f"{HWMON}/power1_cap": 250_000_000}
    assert radeon(table | changes).limits == limits


@pytest.mark.parametrize(
    ("table", "limits"),
    [
        (metrics_table((2, 2), mask=0x60), ("power",)),
        (metrics_table((2, 1), chip_status=0), ()),
        (metrics_table((2, 1), chip_status=4), None),
        (metrics_table((1, 3)), None),
        (metrics_table((3, 0)), None),
        (metrics_table((1, 9), mask=MEMORY_BIT, chip_status=0), None),
        (metrics_table((1, 3), mask=MEMORY_BIT)[:116], None),
        (b"\x78", None),
    ],
)
def test_a_table_that_cannot_be_understood_leaves_throttling_unknown(radeon, table, limits):
    gpu = radeon({METRICS: table})
    assert (gpu.limits, gpu.temp_c) == (limits, 66)


def test_only_a_rise_in_an_apus_counters_is_throttling(files, tmp_path):
    def count(*counters):
        write_card(files, "amdgpu", {METRICS: metrics_table((3, 0), counters=counters)})

    count(9, 800, 9000, 20, 170, 3, 0)
    source, seen = Amd(0, tmp_path), []
    for fast_power, cores, gpu in ((9000, 170, 3), (9050, 170, 3), (9050, 190, 3), (9050, 190, 8), (9050, 190, 8)):
        count(9, 800, fast_power, 20, cores, gpu, 0)
        seen.append(source.read([])[0].reading.limits)
    assert seen == [(), ("power",), (), ("thermal",), ()]


@pytest.mark.parametrize(
    ("pci_id", "changes", "highest"),
    [
        ("1002:744C", {}, None),
        ("1002:744C", {"device/pp_od_clk_voltage": "OD_SCLK:\n0: 500Mhz\n1: 2800Mhz\nOD_RANGE:\nSCLK: 5000Mhz"}, 2800),
        ("1002:7550", {"device/pp_od_clk_voltage": "OD_SCLK_OFFSET:\n0Mhz\nOD_MCLK:\n0: 97Mhz\n1: 1258MHz"}, None),
        ("1002:73BF", {f"{HWMON}/freq1_input": 2_700_000_000}, None),
    ],
)
def test_a_clock_that_the_gpu_can_exceed_is_not_given_as_its_highest(radeon, pci_id, changes, highest):
    assert radeon(changes, pci_id=pci_id).max_clock_mhz == highest


@pytest.mark.parametrize(
    ("power", "apu", "expected"),
    [
        ({"average": 187_000_000, "input": 250_000_000, "cap": 230_000_000}, False, (187, 230, False)),
        ({"average": "", "input": 41_500_000}, True, (41.5, None, True)),
        ({"average": 0, "cap": 0}, True, (None, None, False)),
        ({"input": 65_535_000_000}, False, (None, None, False)),
    ],
)
def test_power_is_in_watts_and_an_apus_includes_the_cpu(radeon, power, apu, expected):
    hwmon = {f"{HWMON}/power1_{name}": value for name, value in power.items()}
    gpu = radeon(hwmon | {METRICS: metrics_table((2, 1) if apu else (1, 3))})
    assert (gpu.power_w, gpu.power_limit_w, gpu.power_includes_cpu) == expected


def test_an_apu_with_no_table_is_known_by_having_no_critical_temperature(radeon):
    assert radeon({f"{HWMON}/temp2_crit": None}).unified


def test_memory_counts_each_client_once_on_the_card_that_holds_it(files, tmp_path):
    open_card(files, 70, {"memory-vram": "12 KiB"})
    for pid, descriptor in ((70, 6), (70, 7), (72, 6)):
        open_card(files, pid, {"memory-vram": "4194304 KiB", "memory-gtt": "900 MiB"}, descriptor, number=1, client=2)
    write_card(files, "amdgpu")
    write_card(files, "amdgpu", number=1)
    listed, used = Amd(0, tmp_path).read([70, 71, 72])
    assert (listed.users, listed.ruled_out) == ({}, {70, 72})
    assert (used.users, used.shared) == ({70: 4 * GIB}, {70: 900 * 2**20})


def test_a_kernel_that_gives_no_sizes_does_not_rule_the_gpu_out(files, tmp_path):
    open_card(files, 70, {})
    write_card(files, "amdgpu")
    assert Amd(0, tmp_path).read([70])[0].ruled_out == set()


def test_an_apus_shared_memory_is_its_vram(files, tmp_path):
    open_card(files, 70, {"memory-vram": "1024 MiB", "memory-gtt": "2048 MiB"})
    gtt = {"device/mem_info_gtt_used": GIB, "device/mem_info_gtt_total": 8 * GIB}
    write_card(files, "amdgpu", gtt | {METRICS: metrics_table((2, 1))})
    (card,) = Amd(0, tmp_path).read([70])
    assert (card.users, card.shared, card.reading.total_bytes) == ({70: 3 * GIB}, {}, 24 * GIB)


def test_rocm_accounts_for_another_users_process(files, tmp_path):
    files("sys/class/kfd/kfd/topology/nodes/1", {"gpu_id": 4242, "properties": "simd_count 9\ndrm_render_minor 128"})
    files("sys/class/kfd/kfd/proc/70", {"vram_4242": 7 * GIB})
    write_card(files, "amdgpu")
    assert Amd(0, tmp_path).read([70])[0].users == {70: 7 * GIB}


def test_a_sleeping_gpu_is_woken_neither_at_the_start_nor_by_a_capture(files, tmp_path, monkeypatch):
    write_card(files, "amdgpu", {METRICS: metrics_table((1, 3)), "device/power/runtime_status": "suspended"})
    open_card(files, 70, {"memory-vram": "1024 MiB"})
    opened, real_open = [], os.open
    monkeypatch.setattr(os, "open", lambda path, *flags: opened.append(str(path)) or real_open(path, *flags))
    source = Amd(0, tmp_path)
    gpu = source.read([])[0].reading
    source.capture()
    monkeypatch.undo()
    assert (gpu.unified, gpu.total_bytes, any("uevent" in path for path in opened)) == (False, 16 * GIB, True)
    assert [path for path in opened if re.search("/(gpu_|pp_|hwmon|fdinfo)", path)] == []


def test_a_model_that_is_wholly_in_shared_memory_is_still_on_the_gpu(files, tmp_path):
    open_card(files, 70, {"memory-vram": "8 MiB", "memory-gtt": "5120 MiB"})
    write_card(files, "amdgpu")
    (card,) = Amd(0, tmp_path).read([70])
    assert (card.users, card.shared, card.ruled_out) == ({70: 8 * 2**20}, {70: 5 * GIB}, set())


def test_two_sides_of_one_server_do_not_rule_each_other_out(files, tmp_path):
    open_card(files, 70, {})
    write_card(files, "amdgpu")
    assert Amd(0, tmp_path).read([70, 70])[0].ruled_out == set()
