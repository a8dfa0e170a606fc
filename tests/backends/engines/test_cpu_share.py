import pytest

from backends.commands import findings
from backends.engines.detect import detect
from backends.model import events
from backends.model.readings import CpuReading, GpuReading, MemoryReading
from backends.model.setup import SetupKey
from tests.support.driving import target
from tests.support.made_up import MadeUp


@pytest.mark.parametrize(
    ("size", "in_vram", "file", "share"),
    [
        (2666, 1340, 1326, None),
        (2000, 650, 1300, 0.5),
        (1500, 1050, 1300, 0.3),
        (1350, 0, 1300, 1),
        (1500, 1500, 1300, 0),
    ],
)
async def test_a_mapped_file_is_not_taken_for_weights_on_the_cpu(serve, size, in_vram, file, share):
    sizes = {"size": size, "size_vram": in_vram}
    pages = {"/api/tags": {"models": [{"name": "m", "size": file}]}, "/api/ps": {"models": [{"name": "m", **sizes}]}}
    server = await detect(target(serve(version="0.30.7", more_pages=pages)))
    await server.open()
    assert server.cpu_share == share


def offload(engine, setup, share=None, gpus=()):
    duel = MadeUp(engine=engine)
    duel.apply(events.SensorsRead(0, CpuReading(), {"a": MemoryReading()}, gpus))
    duel.apply(events.SetupSeen(0, "a", setup, share))
    return [finding.summary for finding in findings(duel) if finding.code == "cpu_offload"]


def test_ollamas_share_is_given_as_its_own_figure_for_memory():
    assert offload("ollama", {}, 0.06) == ["A reports that 6% of its model's memory is outside the GPU."]


def test_a_flag_for_the_cpu_costs_nothing_on_a_machine_with_no_gpu():
    flagged = {SetupKey.CPU_MOE: True}
    assert offload("llama.cpp", flagged) == []
    assert len(offload("llama.cpp", flagged, gpus=(GpuReading(0, "RTX"),))) == 1
