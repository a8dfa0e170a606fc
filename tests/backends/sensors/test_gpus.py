"""AMD on made-up files, and cards of several makers together."""

import os

import pynvml
import pytest

from backends.model.readings import GpuReading
from backends.model.reasons import Missing, MissingCause
from backends.sensors.amd import Amd
from backends.sensors.doctor import check_machine
from backends.sensors.gpu_sample import GpuSample
from backends.sensors.gpu_source import GpuSource
from backends.sensors.gpus import Gpus
from backends.sensors.nvml import Nvml

GIB = 2**30
RADEON = {
    "vendor": "0x1002",
    "mem_info_vram_used": 5 * GIB,
    "mem_info_vram_total": 16 * GIB,
    "gpu_busy_percent": 93,
    "pp_dpm_sclk": "0: 500Mhz\n1: 2100Mhz *\n2: 2450Mhz",
    "hwmon/hwmon3/temp1_input": 66000,
    "hwmon/hwmon3/temp2_input": 84000,
    "hwmon/hwmon3/temp2_crit": 110000,
    "hwmon/hwmon3/freq1_input": 2_100_000_000,
}


@pytest.fixture
def radeon(files, tmp_path):
    def add(number=0, **changes):
        slot = files(f"sys/devices/slot{number}", RADEON | {f"drm/renderD{128 + number}/dev": ""} | changes)
        (card := files(f"sys/class/drm/card{number}", {"dev": ""})).joinpath("device").symlink_to(slot)
        files(f"sys/class/drm/{card.name}-DP-1", {"device/vendor": "0x1002"})
        return Amd(0, tmp_path)

    return add


@pytest.fixture
def open_card(files):
    def opened(pid, descriptor, number, client, vram, gtt="0"):
        text = f"drm-pdev:\tslot{number}\ndrm-client-id:\t{client}\ndrm-memory-vram:\t{vram}\ndrm-memory-gtt:\t{gtt}"
        folder = files(f"proc/{pid}", {f"fdinfo/{descriptor}": text, "fd/0": ""})
        (folder / f"fd/{descriptor}").symlink_to(f"/dev/dri/renderD{128 + number}")

    return opened


def test_an_amd_card_in_its_right_units(radeon):
    radeon(1, vendor="0x8086")
    (card,) = radeon().read([])
    assert card.reading == GpuReading(0, "AMD GPU", 66, 2100, 2450, 5 * GIB, 16 * GIB, None, 93)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"hwmon/hwmon3/temp2_input": 110000}, (66, 2100, ("thermal",))),
        ({"hwmon/hwmon3/freq1_input": ""}, (66, None, None)),
        ({"hwmon/hwmon3/temp1_input": 511000, "hwmon/hwmon3/temp2_input": 0}, (None, 2100, None)),
        ({"power/runtime_status": "suspended"}, (None, None, ("idle",))),
    ],
)
def test_each_amd_reading_stands_alone(radeon, changes, expected):
    gpu = radeon(**changes).read([])[0].reading
    assert (gpu.temp_c, gpu.clock_mhz, gpu.limits) == expected


@pytest.mark.parametrize(
    ("power", "apu", "expected"),
    [
        ({"average": 187_000_000, "input": 250_000_000, "cap": 230_000_000}, False, (187, 230, False)),
        ({"average": "", "input": 41_500_000}, True, (41.5, None, True)),
        ({"average": 0, "cap": 0}, True, (None, None, False)),
        ({"input": 65_535_000_000}, False, (None, None, False)),
    ],
)
def test_amd_power_is_in_watts_and_an_apus_includes_the_cpu(radeon, power, apu, expected):
    hwmon = {f"hwmon/hwmon3/power1_{name}": value for name, value in power.items()}
    gpu = radeon(gpu_metrics=bytes([120, 0, 1 + apu, 1]), **hwmon).read([])[0].reading
    assert (gpu.power_w, gpu.power_limit_w, gpu.power_includes_cpu) == expected


def test_amd_memory_counts_each_client_once_on_the_card_that_holds_it(radeon, open_card):
    open_card(70, 5, 0, client=1, vram="12 KiB")
    open_card(70, 6, 1, client=2, vram="4194304 KiB", gtt="900 MiB")
    open_card(70, 7, 1, client=2, vram="4194304 KiB")
    radeon(0)
    listed, used = radeon(1).read([70, 71])
    assert (listed.users, listed.ruled_out, used.users) == ({}, {70}, {70: 4 * GIB})


def test_an_apu_counts_shared_memory_too(radeon, open_card):
    open_card(70, 5, 0, client=1, vram="1024 MiB", gtt="2048 MiB")
    (card,) = radeon(gpu_metrics=b"\x78\x00\x02\x01", mem_info_gtt_used=GIB, mem_info_gtt_total=8 * GIB).read([70])
    assert (card.users, card.reading.unified, card.reading.total_bytes) == ({70: 3 * GIB}, True, 24 * GIB)


def test_rocm_accounts_for_another_users_process(radeon, files):
    files("sys/class/kfd/kfd/topology/nodes/1", {"gpu_id": 4242, "properties": "simd_count 9\ndrm_render_minor 128"})
    files("sys/class/kfd/kfd/proc/70", {"vram_4242": 7 * GIB})
    assert radeon().read([70])[0].users == {70: 7 * GIB}


def test_a_side_is_tied_to_its_own_card_among_several_makers():
    held, me = Gpus().vram_of, os.getpid()
    nvidia, igpu = (
        GpuSample(GpuReading(0, "RTX")),
        GpuSample(GpuReading(1, "AMD", unified=True), ruled_out=frozenset({me})),
    )
    assert held([nvidia, GpuSample(igpu.reading, {me: GIB})], [me], False) == (GIB, None, (1,))
    assert held([GpuSample(nvidia.reading, {me: GIB}), GpuSample(igpu.reading, {me: GIB})], [me], False) == (
        2 * GIB,
        None,
        (0, 1),
    )
    assert held([nvidia, igpu], [], False) == (None, Missing(MissingCause.NOT_LISTED), (0,))
    assert held([igpu], [me], False) == held([nvidia], [me], True) == (None, Missing(MissingCause.NO_GPU_IN_USE), ())


class TwoCards(GpuSource):
    title = "Acme"

    def __init__(self, first_index):
        super().__init__(first_index)
        self.count = 2

    def read(self, pids):
        return [GpuSample(GpuReading(self.first_index + place, "Acme", 50)) for place in range(self.count)]


class ForAnotherSystem(TwoCards):
    @staticmethod
    def fits_this_system():
        return False


def test_a_listed_source_reaches_the_doctor_with_numbers_after_those_before_it(monkeypatch):
    monkeypatch.setattr("backends.sensors.gpus.SOURCES", (TwoCards, ForAnotherSystem, TwoCards))
    cards = check_machine()[1:]
    assert [(check.title, check.ok) for check in cards] == [(f"GPU {number}", True) for number in range(4)]


def test_windows_and_wsl_name_the_card_but_give_no_size():
    assert Gpus().vram_of([GpuSample(GpuReading(0, "RTX"), {7: None})], [7], False) == (
        None,
        Missing(MissingCause.NOT_REPORTED),
        (0,),
    )


@pytest.mark.parametrize(("error", "unified"), [(pynvml.NVML_ERROR_NOT_SUPPORTED, True), (999, False)])
def test_a_card_that_refuses_the_memory_query_is_unified_and_its_other_gauges_live(monkeypatch, error, unified):
    def refuse(*_, **__):
        raise pynvml.NVMLError(error)

    monkeypatch.setattr("backends.sensors.nvml._may_have_driver", lambda: True)
    for name in (name for name in dir(pynvml) if name.startswith("nvmlDeviceGet")):
        monkeypatch.setattr(pynvml, name, refuse)
    for name, answer in {
        "Init": 0,
        "DeviceGetCount": 1,
        "DeviceGetHandleByIndex": 1,
        "DeviceGetTemperature": 48,
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda *_, answer=answer: answer)
    assert Nvml(0).read([])[0].reading == GpuReading(0, "NVIDIA GPU", 48, unified=unified)
