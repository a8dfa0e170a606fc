"""Energy per token against known power curves, and the share of draft tokens accepted."""

import csv
import io
import json

import pytest
from msgspec.structs import replace

from backends.analysis.speed import metrics
from backends.model import events
from backends.model.observations import Usage
from backends.model.readings import CpuReading, ExporterReading, GpuReading, MemoryReading
from backends.model.reasons import Missing, MissingCause, NoEnergyCause
from backends.model.requests import user_prompt
from tests.support.made_up import MadeUp
from tui.reports.csv_report import csv_report
from tui.reports.figure_tables import figures_table
from tui.reports.json_report import json_report
from tui.reports.json_side import summary_json

GPU = GpuReading(0, "RTX", busy_percent=90, power_w=200)
SECOND = replace(GPU, index=1, power_w=100, busy_percent=40)
ON_GPU = MemoryReading(vram_bytes=2**33, gpus=(0,))
UNLISTED = MemoryReading(vram_missing=Missing(MissingCause.NOT_LISTED), gpus=(0,))
REMOTE = MemoryReading(elsewhere=True, exporters=("box",))
PREFILL_S, TPS = 2, 50


def reading(t, gpus, memory, at_rest=False):
    scraped = tuple(gpu for gpu in gpus if gpu.exporter)
    exporters = (ExporterReading("box", gpus=scraped),) if scraped else ()
    local = tuple(gpu for gpu in gpus if not gpu.exporter)
    return events.SensorsRead(t, CpuReading(), memory, local, None, exporters, at_rest)


def played(gpus=lambda t: [GPU], memory=None, sides="a", decode_s=5, duel=None, status="ok", **usage):
    """Requests to `sides` at once. `gpus` gives the readings at a time since they were sent."""
    duel, memory = duel or MadeUp(), memory or {"a": ON_GPU, "b": ON_GPU}
    first, tokens, last_t = len(duel.runs) + 1, round(decode_s * TPS) + 1, PREFILL_S + decode_s
    start, numbers = first * 1000, range(first, first + len(sides))
    duel.apply(events.PromptAdded(start, first, user_prompt("Hello")))
    for number, side in zip(numbers, sides, strict=True):
        duel.apply(events.RunStarted(start, number, side, 1, "measured", first))
        duel.apply(events.RequestSent(start, number))
    during = [
        *(events.TextArrived(start + PREFILL_S + n / TPS, run, "x", "") for n in range(tokens) for run in numbers),
        *(
            events.RunEnded(start + last_t, run, status, "length", Usage(output_tokens=tokens, **usage))
            for run in numbers
        ),
        *(reading(start + t, gpus(t), memory) for t in (0.2 + tick / 2 for tick in range(int(last_t * 2) + 4))),
    ]
    for event in sorted(during, key=lambda event: event.t):
        duel.apply(event)
    return duel


def use(**keys):
    return metrics.gpu_use(played(**keys).runs[0])


def mean_of_last_second(t, decode_s=5):
    """30 W at rest, 350 W in the prefill and 200 W while decoding, as NVML smooths them."""
    moments = [t - step / 100 for step in range(100)]
    return sum(30 if not 0 <= at <= PREFILL_S + decode_s else 350 if at < PREFILL_S else 200 for at in moments) / 100


@pytest.mark.parametrize("decode_s", [2, 5, 30])
def test_the_prefill_and_the_rest_after_a_run_stay_out_of_a_smoothed_figure(decode_s):
    found = use(gpus=lambda t: [replace(GPU, power_w=mean_of_last_second(t, decode_s))], decode_s=decode_s)
    assert (found.power_w, found.utilisation_percent, found.energy_per_token_j) == pytest.approx((200, 90, 4))
    assert found.no_energy is None


def test_a_falling_curve_comes_close_to_its_integral():
    found = use(gpus=lambda t: [replace(GPU, power_w=300 - 5 * (t - 0.5 - PREFILL_S))], decode_s=20)
    assert found.energy_per_token_j == pytest.approx(250 / TPS, rel=0.005)


def test_power_is_summed_over_the_gpus_of_the_side_and_no_others():
    gpus = [GPU, SECOND, replace(GPU, index=2)]
    found = use(gpus=lambda t: gpus, memory={"a": replace(ON_GPU, gpus=(0, 1))})
    assert (found.power_w, found.utilisation_percent, found.energy_per_token_j) == pytest.approx((300, 65, 6))


@pytest.mark.parametrize(
    ("keys", "cause", "watts"),
    [
        ({"memory": {"a": MemoryReading(), "b": ON_GPU}}, "no_gpu", None),
        ({"decode_s": 1.5}, "too_short", None),
        ({"gpus": lambda t: [replace(GPU, power_w=None)]}, "not_reported", None),
        ({"sides": "ab"}, "shared", 200),
        ({"sides": "aa"}, "shared", 200),
        ({"sides": "ab", "memory": {"a": ON_GPU, "b": MemoryReading(elsewhere=True, relayed=True)}}, "shared", 200),
        ({"gpus": lambda t: [replace(GPU, background_percent=30)]}, "other_process", 200),
        ({"gpus": lambda t: [replace(GPU, busy_percent=2)]}, "gpu_idle", 200),
        ({"status": "error"}, "no_rate", 200),
        ({"gpus": lambda t: [GPU, SECOND], "memory": {"a": replace(UNLISTED, gpus=(0, 1))}}, "gpu_unknown", None),
        ({"gpus": lambda t: [replace(GPU, busy_percent=None)], "memory": {"a": UNLISTED}}, "gpu_unknown", None),
        (
            {"gpus": lambda t: [GPU, replace(SECOND, power_w=None)], "memory": {"a": replace(ON_GPU, gpus=(0, 1))}},
            "not_reported",
            None,
        ),
    ],
)
def test_energy_that_cannot_be_put_down_to_the_run_is_absent_with_its_reason(keys, cause, watts):
    found = use(**keys)
    assert (found.energy_per_token_j, found.no_energy, found.power_w) == (None, cause, watts)


@pytest.mark.parametrize(("cpu_share", "cause"), [(0, None), (0.4, "partly_on_cpu")])
def test_a_model_that_is_partly_on_the_cpu_has_no_energy_figure(cpu_share, cause):
    run = played().runs[-1]
    run.setup = events.SetupSeen(0, "a", {}, cpu_share)
    assert metrics.gpu_use(run).no_energy == cause


def test_unloading_the_model_after_a_run_leaves_its_figure():
    duel = played(lambda t: [GPU, SECOND])
    duel.apply(reading(1020, [GPU, SECOND], {"a": replace(UNLISTED, gpus=(0, 1))}))
    assert metrics.gpu_use(duel.runs[0]).energy_per_token_j == pytest.approx(4)


def test_sides_that_run_at_once_on_gpus_of_their_own_each_have_a_figure():
    duel = played(lambda t: [GPU, SECOND], {"a": ON_GPU, "b": replace(ON_GPU, gpus=(1,))}, "ab")
    assert [metrics.gpu_use(run).energy_per_token_j for run in duel.runs] == pytest.approx([4, 2])


@pytest.mark.parametrize(
    ("at_rest", "background", "cause"), [((60, 55), None, "other_process"), ((60, 0), None, None), ((60, 55), 0, None)]
)
def test_load_before_the_first_request_counts_where_processes_are_not_told_apart(at_rest, background, cause):
    duel = MadeUp()
    for t, busy in enumerate(at_rest):
        duel.apply(reading(t, [replace(GPU, busy_percent=busy)], {"a": ON_GPU}, at_rest=True))
    assert use(duel=duel, gpus=lambda t: [replace(GPU, background_percent=background)]).no_energy == cause


@pytest.mark.parametrize(("every_s", "joules"), [(1, pytest.approx(4, rel=0.001)), (30, None)])
def test_an_exporters_figure_counts_only_when_it_is_recent(every_s, joules):
    def scraped(t):
        taken = 0.9 + (t - 1.9) // every_s * every_s
        return [replace(GPU, exporter="box", power_w=mean_of_last_second(taken, 10) + taken / 1000)]

    assert use(gpus=scraped, memory={"a": REMOTE}, decode_s=10).energy_per_token_j == joules


def rows(duel, detailed):
    return {row.cells[0]: row.cells[1:3] for row in figures_table(duel, detailed).rows}


def test_the_reports_agree_and_say_why_a_side_has_no_figure():
    duel = played(sides="b", decode_s=1, duel=played(draft_tokens=200, accepted_draft_tokens=150))
    shown = rows(duel, detailed=False)
    assert shown["whole-GPU energy"] == ("4.00 J/token", "– reply too short")
    assert [shown[name][0] for name in ("whole-GPU power", "whole-GPU util.", "drafts accepted")] == [
        "200.0 W",
        "90%",
        "75%",
    ]
    report = json.loads(json_report(duel))
    sheet = list(csv.DictReader(io.StringIO(csv_report(duel).decode("utf-8-sig"))))
    for key, value in {"energy_per_token_j": 4.0, "gpu_power_w": 200.0, "draft_acceptance": 0.75}.items():
        assert report["runs"][0][key] == report["summary"]["a"][key] == float(sheet[0][key]) == value
    assert report["summary"]["b"]["energy_missing"] == sheet[1]["energy_missing"] == NoEnergyCause.TOO_SHORT


def test_an_apus_power_is_named_as_the_whole_chips():
    assert "whole-chip energy" in rows(played(lambda t: [replace(GPU, power_includes_cpu=True)]), detailed=False)


def test_rows_without_a_figure_stay_out_but_for_a_reason_in_the_full_report():
    on_cpu, short = played(memory={"a": MemoryReading()}), played(decode_s=1)
    assert not [name for name in (*rows(on_cpu, True), *rows(short, False)) if name.startswith(("whole", "draft"))]
    assert rows(short, detailed=True)["whole-GPU energy"][0] == "– reply too short"


def test_the_share_of_drafts_is_pooled_and_impossible_counts_stay_out():
    duel = MadeUp()
    for number, (drafted, accepted) in enumerate([(10, 10), (90, 0), (5, 6), (None, None), (7, None)], 1):
        duel.run(round=number, draft_tokens=drafted, accepted_draft_tokens=accepted)
    assert [metrics.draft_acceptance(run) for run in duel.runs] == [1, 0, None, None, None]
    assert summary_json(duel, "a").figures["draft_acceptance"] == 0.1


@pytest.mark.parametrize("pause_s", [0, 2])
def test_bursts_of_accepted_drafts_keep_the_speed_right_and_are_no_stalls(pause_s):
    """The first token comes alone, and then four at each step, with the count as it is after the step."""
    steps = [(step, token) for step in range(1, 21) for token in range(4)]
    times = [0.5, *(0.5 + step * 0.2 + token * 1e-4 + pause_s * (step > 10) for step, token in steps)]
    running = [1, *(1 + 4 * step for step, _ in steps)]
    run = MadeUp().run(times=times, running=running, output_tokens=81, draft_tokens=80, accepted_draft_tokens=60)
    assert metrics.decode_tps(run) == pytest.approx(80 / (4 + pause_s), rel=0.001)
    assert metrics.stalls(run) == bool(pause_s)
