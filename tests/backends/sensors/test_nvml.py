"""Through the real binding and the real command. The scripted servers' process is this one."""

import itertools
import json
import os
from pathlib import Path

import pytest

from backends.history.reader import read_recording
from backends.model.events import SensorsRead
from backends.model.reasons import missing_text
from backends.sensors.gpu_sample import nvidia_limits
from backends.system.files import data_folder
from tests.support.driving import codes, run_json
from tests.support.nvml import COOL, GIB, HOT

ME = os.getpid()


@pytest.fixture
def measure(serve):
    def measured(gap_s=0.005):
        report = run_json(serve(gap_s=gap_s), serve())
        (recording,) = (data_folder() / "recordings").iterdir()
        return report, [event for event in read_recording(recording) if isinstance(event, SensorsRead)][-1]

    return measured


def test_a_hot_card_is_flagged_and_gives_no_winner(gpus, measure):
    gpus(HOT | {"compute": {ME: 6 * GIB}, "graphics": {ME: 6 * GIB}})
    report, _ = measure(gap_s=0.5)
    run = report["runs"][0]
    assert (run["gpu_temp_max_c"], run["gpu_clock_min_mhz"], run["peak_vram_bytes"]) == (91, 1395, 6 * GIB)
    assert codes(report) == {("thermal_throttle", None)}
    assert {verdict["reason"] for verdict in report["verdicts"].values()} == {"the GPU was throttling"}


def test_a_side_is_tied_to_the_card_that_its_process_uses(gpus, measure):
    gpus(HOT | {"compute": {1: GIB}}, COOL | {"compute": {ME: 2 * GIB}})
    report, reading = measure()
    assert (report["runs"][0]["gpu_temp_max_c"], reading.memory["a"].gpus, codes(report)) == (61, (1,), set())


def test_the_bandwidth_comes_from_the_bus_and_the_memorys_clock(gpus, measure):
    gpus(COOL | {"bus_width": 384, "memory_clock": 9751}, COOL | {"bus_width": 0, "memory_clock": 9751}, COOL)
    _, reading = measure()
    assert [gpu.bandwidth_gbps for gpu in reading.gpus] == [936, None, None]


def test_power_and_energy_per_token_reach_the_result(gpus, serve):
    gpus(COOL | {"power": 212_500, "power_limit": 350_000, "busy": 93, "compute": {ME: GIB}})
    (run,) = run_json(serve(chunks=("a",) * 8, gap_s=0.5))["runs"]
    assert (run["gpu_power_w"], run["gpu_utilisation_percent"], run["energy_missing"]) == (212.5, 93, None)
    assert run["energy_per_token_j"] == pytest.approx(212.5 / run["decode_tps"], rel=0.001)
    (recording,) = (data_folder() / "recordings").iterdir()
    readings = [event for event in read_recording(recording) if isinstance(event, SensorsRead)]
    assert readings[-1].gpus[0].power_limit_w == 350


def test_each_reading_fails_alone_and_falls_back_to_the_older_call(gpus, measure):
    gpus({"old_temp": 55, "old_reasons": 0x4}, {"clock": 900, "total": GIB, "used": 0, "old_used": 308_000_000})
    first, second = measure()[1].gpus
    assert (first.temp_c, first.limits, first.clock_mhz, first.total_bytes) == (55, ("power",), None, None)
    assert (second.temp_c, second.limits, second.clock_mhz, second.used_bytes) == (None, None, 900, 0)


@pytest.mark.parametrize(("users", "reason"), [({ME: 2**64 - 1}, "not reported"), ({4_000_000: GIB}, "not listed")])
def test_memory_that_the_driver_does_not_give_is_not_zero(gpus, measure, users, reason):
    gpus(COOL | {"compute": users})
    report, reading = measure()
    run = report["runs"][0]
    assert (run["peak_vram_bytes"], missing_text(reading.memory["a"].vram_missing), run["gpu_temp_max_c"]) == (
        None,
        reason,
        61,
    )


def test_a_driver_fault_is_named_and_the_duel_goes_on(gpus, measure):
    gpus(COOL, init_error=18)
    report, reading = measure()
    assert "version mismatch" in missing_text(reading.gpus_missing)
    assert report["runs"][0]["peak_rss_bytes"] > 0


@pytest.mark.parametrize(
    ("card", "words"),
    [
        ({"compute": {ME: GIB, 1: GIB}, "load": {ME: 58, 1: 39}}, "used 39% of GPU 0"),
        ({"compute": {ME: GIB, 1: GIB}, "load": {ME: 97, 1: 0}}, None),
        # In a container the server goes by another process id, and is not its own bystander.
        ({"compute": {4_000_000: GIB}, "load": {4_000_000: 97}}, None),
        ({"compute": {4_000_000: GIB}, "busy": 64}, "GPU 0 was 64% busy before"),
    ],
)
def test_another_program_on_the_gpu_is_flagged(gpus, measure, card, words):
    gpus(COOL | card)
    said = [each["message"] for each in measure(gap_s=0.3)[0]["findings"] if "GPU 0" in each["message"]]
    assert [words in message for message in said] == [True] * bool(words)


def test_the_servers_own_load_on_the_gpu_is_not_flagged(gpus, serve):
    card = COOL | {"compute": {ME: GIB}}
    gpus(card | {"busy": 0})
    report = run_json(serve(gap_s=0.3, before_reply=lambda _: gpus(card | {"busy": 98})), serve(gap_s=0.3))
    assert not [each for each in report["findings"] if "GPU 0" in each["message"]]


H200 = json.loads(Path(__file__).with_name("h200.json").read_text())
H200_ROWS = [dict(zip(H200["columns"], row, strict=True)) for row in H200["rows"]]


@pytest.mark.parametrize(("phase", "flagged"), [("alone", False), ("shared", True)])
def test_a_real_h200_is_called_busy_only_while_another_program_used_it(gpus, serve, phase, flagged):
    rows = itertools.cycle(row for row in H200_ROWS if row["phase"] == phase)
    pids = {"635": ME, "661": 1}

    def show(row, busy):
        held = {pids[pid]: size << 20 for pid, size in H200["processes"].items()}
        load = {pids[pid]: share for pid, share in row["load"].items()}
        figures = {"temp": row["temp"], "clock": row["clock"], "reasons": row["smi_reasons"], "busy": busy}
        gpus(figures | {"total": H200["total_bytes"], "used": row["used"] << 20, "compute": held, "load": load})

    show(H200_ROWS[1], 0)
    a, b = (serve(before_reply=lambda _: show(row := next(rows), row["busy"]), gap_s=0.1) for _ in "ab")
    report = run_json(a, b, "--cool-to", "off", rounds=3)
    assert any("GPU 0" in each["message"] for each in report["findings"]) is flagged
    assert ("power_cap", None) in codes(report)
    assert {run["peak_vram_bytes"] >> 20 for run in report["runs"]} == {H200["smi_processes"]["635"]}


def test_the_reasons_that_nvidia_smi_gave_on_a_real_h200_are_named_as_they_were_read():
    assert [list(nvidia_limits(row["smi_reasons"])) for row in H200_ROWS] == [row["limits"] for row in H200_ROWS]
