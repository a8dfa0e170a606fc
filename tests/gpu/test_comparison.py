"""The comparison that `make gpu-check` makes, on made-up readings and a stand-in nvidia-smi."""

import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from backends.model.events import SensorsRead
from backends.model.readings import CpuReading, GpuReading, MemoryReading
from tests.gpu.comparison import Comparison
from tests.gpu.nvidia_smi import NvidiaSmi

MIB = 2**20
PID = 635
ROW = "0, GPU-1, H100, 61, 1695, 1980, 7168, 81559, 90, 300.50, 700.00, Not Active, Active" + ", Not Active" * 4
GPU = GpuReading(0, "H100", 61, 1695, 1980, 7168 * MIB, 81559 * MIB, ("power",), 90, power_w=300, power_limit_w=700)
REPLY = {"first_t": 2, "last_t": 8, "tokens": 301}
RUN = {
    "side": "a",
    "decode_tps": 50.1,
    "peak_vram_bytes": 7000 * MIB,
    "gpu_temp_max_c": 61,
    "gpu_utilisation_percent": 90,
    "gpu_power_w": 300,
    "energy_per_token_j": 6.0,
    "energy_missing": None,
}


@pytest.fixture
def results(monkeypatch):
    """Gives each gauge that does not agree, with its result. The stand-in is of an older driver."""

    def compare(gpu=GPU, vram_mib=7000, row=ROW, read_gbps=3000, **run):
        program = Path("nvidia-smi").absolute()
        answers = f'*clocks_event*) exit 2;; --query-gpu=*) echo "{row}";; *) echo "GPU-1, {PID}, 7000";;'
        program.write_text(f"#!/bin/sh\ncase $1 in {answers} esac\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
        sample = NvidiaSmi().sample()
        comparison = Comparison([sample | {"t": t} for t in range(10)], {"a": PID})
        for t in range(10):
            comparison.add_reading(
                SensorsRead(t, CpuReading(), {"a": MemoryReading(vram_bytes=vram_mib * MIB)}, (gpu,))
            )
        comparison.add_read_speed(SensorsRead(0, CpuReading(), {}, (replace(gpu, bandwidth_gbps=3352),)), read_gbps)
        comparison.add_run(RUN | run, REPLY)
        failed = {gauge.title: gauge.verdict for gauge in comparison.gauges if gauge.verdict != "agrees"}
        assert comparison.passed == (not failed)
        assert comparison.table().count("DIFFERS") == list(failed.values()).count("DIFFERS")
        return failed

    return compare


def test_readings_within_their_tolerances_pass(results):
    assert results(replace(GPU, temp_c=62, power_w=310), vram_mib=7010) == {}


@pytest.mark.parametrize(
    ("title", "fault"),
    [
        ("temperature", {"gpu": replace(GPU, temp_c=64)}),
        ("clock", {"gpu": replace(GPU, clock_mhz=None)}),
        ("power", {"gpu": replace(GPU, power_w=330)}),
        ("throttle reasons", {"gpu": replace(GPU, limits=("thermal",))}),
        ("the ceiling's bandwidth", {"read_gbps": 3400}),
        ("the ceiling's bandwidth", {"read_gbps": 1600}),
        ("VRAM of A", {"vram_mib": 7168}),
        ("a run's energy per token", {"energy_per_token_j": 6.6}),
        ("a run's energy per token", {"energy_per_token_j": None, "energy_missing": "shared"}),
    ],
)
def test_one_wrong_or_missing_figure_fails_its_gauge_alone(results, title, fault):
    assert results(**fault) == {title: "DIFFERS"}


def test_a_gauge_that_nvidia_smi_lacks_does_not_pass(results):
    assert results(row=ROW.replace("700.00", "[N/A]")) == {"power limit": "no reference"}
