"""Cards of several makers together, and sources that fail."""

import os
from contextlib import closing

import pynvml
import pytest

from backends.engines.address import parse_address
from backends.model.readings import GpuReading
from backends.model.reasons import Missing, MissingCause, missing_text
from backends.sensors.doctor import check_machine
from backends.sensors.gpu_sample import GpuSample
from backends.sensors.gpu_source import GpuSource
from backends.sensors.gpus import Gpus
from backends.sensors.nvml import Nvml
from backends.sensors.sampler import Sampler, describe_machine
from backends.sensors.server_location import ServerLocation

GIB = 2**30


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
    cards = [check for check in check_machine() if check.subject == "GPU"]
    assert [(check.title, check.ok) for check in cards] == [(f"GPU {number}", True) for number in range(4)]


class Charging(TwoCards):
    def read(self, pids):
        own, integrated = GpuReading(0, "Acme"), GpuReading(1, "Acme", unified=True)
        held = dict.fromkeys(pids, 4 * GIB)
        return [GpuSample(own, held, shared=dict.fromkeys(pids, GIB) | {1: GIB}), GpuSample(integrated, shared=held)]

    def footprint(self, pids):
        return 3 * GIB * len(pids)


class Raising(TwoCards):
    title = "Broken"

    def fail(self, *_):
        raise RuntimeError

    read = look = wait_for_first_reading = with_cpu_figures = footprint = capture = driver = close = fail


class NotOpening(TwoCards):
    title = "Shut"

    def __init__(self, first_index):
        raise OSError


def sample_of(monkeypatch, *sources):
    """A reading and the machine's description, with this process's parent as side A."""
    monkeypatch.setattr("backends.sensors.gpus.SOURCES", sources)
    with closing(Sampler()) as sampler:
        sampler.look("a", ServerLocation(parse_address("127.0.0.1:1"), process=str(os.getppid())))
        return sampler.read(busy=True), describe_machine(sampler.gpus)


def test_a_side_gets_its_footprint_and_the_shared_memory_of_discrete_gpus(monkeypatch):
    memory = sample_of(monkeypatch, Charging)[0].memory["a"]
    processes = memory.vram_bytes // (4 * GIB)
    assert (memory.shared_gpu_bytes, memory.footprint_bytes) == (processes * GIB, processes * 3 * GIB)


@pytest.mark.parametrize(
    ("broken", "reason"), [(Raising, "RuntimeError from Broken"), (NotOpening, "OSError from Shut")]
)
def test_a_source_that_raises_costs_only_its_own_gauges(monkeypatch, broken, reason):
    reading, machine = sample_of(monkeypatch, broken, TwoCards)
    assert ([gpu.temp_c for gpu in reading.gpus], machine["gpu"]) == ([50, 50], "Acme, Acme")
    assert reading.memory["a"].rss_bytes
    assert missing_text(sample_of(monkeypatch, broken)[0].gpus_missing) == f"GPU unreadable: {reason}"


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
