import math

import msgspec
import pytest

from backends.analysis.ceiling.bandwidths import listed_gbps
from backends.analysis.ceiling.limit import ceiling, needs_cpu_bandwidth
from backends.analysis.ceiling.tensors import shape_of
from backends.analysis.fail_on import duel_gaps
from backends.analysis.findings.ceiling import below_ceiling
from backends.model import events
from backends.model.readings import CpuReading, MemoryReading
from backends.model.reasons import Missing, MissingCause
from backends.model.setup import SetupKey
from backends.model.shape import TYPE_BITS
from tests.support import shapes
from tests.support.made_up import MadeUp
from tests.support.shapes import F16, ON_CPU, decoded, gpu, held
from tui.reports.ceiling import ceiling_sentence
from tui.reports.figure_tables import figures_table
from tui.reports.json_side import summary_json

LLAMA, EXPERTS, SMOL = shapes.llama_8b(), shapes.qwen3_30b_a3b(), shapes.smol()
RTX_3090, RTX_4090, H100 = gpu(), gpu("NVIDIA GeForce RTX 4090", 1008), gpu("NVIDIA H100 PCIe", 2039)
M4, SPARK = gpu("Apple M4", None, unified=True), gpu("NVIDIA GB10", None, unified=True)
UNIFIED = MemoryReading(vram_missing=Missing(MissingCause.UNIFIED_MEMORY), gpus=(0,))
REMOTE = MemoryReading(vram_missing=Missing(MissingCause.REMOTE), elsewhere=True)
PUBLISHED = [
    # The model and its file's GB; its device, speed and depth; and about what share that is.
    (shapes.qwen35_9b(), 5.7, RTX_3090, 121.8, 200, 0.66),
    (shapes.qwen35_27b(), 16.7, RTX_3090, 42.4, 200, 0.71),
    (LLAMA, 4.92, M4, 21.06, 200, 0.81),
    (LLAMA, 4.92, RTX_4090, 127.7, 512, 0.59),
    (shapes.llama_8b(F16), 16.06, RTX_4090, 54.3, 512, 0.81),
    (LLAMA, 4.92, H100, 144.5, 512, 0.33),
    (shapes.gemma4_e2b(), 2.9, gpu("NVIDIA GeForce RTX 4070", 504), 196, 200, 0.54),
    (EXPERTS, 32.5, SPARK, 61.06, 16, 0.72),
    (EXPERTS, 32.5, SPARK, 54.77, 4096, 0.73),
    (EXPERTS, 32.5, SPARK, 48.02, 8192, 0.71),
    (EXPERTS, 32.5, SPARK, 40.23, 16384, 0.71),
    (EXPERTS, 32.5, SPARK, 30.21, 32768, 0.71),
    (SMOL, 0.27, None, 78.0, 200, 0.50),
]


def on_cpu(model, tps, gbps=43, **keys):
    duel = decoded(model, tps, **keys)
    duel.apply(events.CpuMeasured(0, gbps))
    return duel


def gaps(duel):
    return [gap.reason for gap in duel_gaps(duel) if gap.condition == "below_ceiling"]


@pytest.mark.parametrize(("model", "file_gb", "device", "tps", "depth", "share"), PUBLISHED)
def test_published_speeds_are_sound_and_a_sixth_of_them_is_not(model, file_gb, device, tps, depth, share):
    bits = sum(math.prod(tensor.shape) * TYPE_BITS[tensor.type] for tensor in model.tensors)
    assert bits / 8e9 == pytest.approx(file_gb, rel=0.05)
    memory = ON_CPU if device is None else UNIFIED if device.unified else held(file_gb + 1)
    place = {"memory": memory, "gpus": [device] if device else [], "depth": depth}
    sound, slow = on_cpu(model, tps, **place), on_cpu(model, tps / 6, **place)
    assert ceiling(sound, "a").share == pytest.approx(share, abs=0.02)
    assert [*below_ceiling(sound), *gaps(sound)] == []
    assert [finding.severity for finding in below_ceiling(slow)] == ["warning"]


def test_the_sentence_the_rows_and_the_json():
    duel = decoded(LLAMA, 121, held(6), [RTX_3090])
    assert ceiling_sentence(duel, "a") == "121.0 tok/s, 60% of what this RTX 3090's memory allows."
    rows = dict(row.cells for row in figures_table(duel, detailed=False).rows)
    assert (rows["memory's ceiling"], rows["share reached"]) == ("201.6 tok/s", "60%")
    assert msgspec.to_builtins(summary_json(duel, "a").ceiling) == {
        "tps": pytest.approx(201.6, abs=0.1),
        "share": pytest.approx(0.6, abs=0.005),
        "bytes_per_token": shape_of(LLAMA).read_bytes + 200 * 131072,
        "bandwidth_gbps": 936,
        "source": "nvml",
        "reason": None,
    }


def test_the_finding_on_a_generic_build():
    (finding,) = below_ceiling(on_cpu(SMOL, 13.1))
    assert finding.summary == "A decodes at 13.1 tok/s, only 8% of what this CPU's memory allows."
    assert finding.detail.startswith("Each token reads 274 MB, so 43 GB/s allows 157 tok/s.")
    assert "`llmduel explain`" in finding.advice


def test_on_a_busy_machine_the_advice_is_to_stop_the_other_work():
    duel = on_cpu(SMOL, 13.1)
    duel.runs[0].peaks.background_percents.append(60)
    assert next(below_ceiling(duel)).advice.startswith("Other processes were using the CPU")


@pytest.mark.parametrize("duel", [decoded(SMOL, 500, held(1), [H100]), on_cpu(shapes.smol(shapes.Q4_K_M), 40)])
def test_a_small_model_on_a_fast_device_is_low_and_sound(duel):
    assert ceiling(duel, "a").share < 0.1
    assert list(below_ceiling(duel)) == []


def test_a_cpu_is_not_judged_at_depth():
    duel = on_cpu(SMOL, 8, depth=8000)
    assert ceiling(duel, "a").share < 0.1
    assert list(below_ceiling(duel)) == []
    assert "at this depth" in gaps(duel)[0]


def test_few_threads_are_named_and_blamed_only_where_they_can_explain_it():
    few, worse, enough = (
        on_cpu(LLAMA, tps, 80, setup={SetupKey.THREADS: threads}, cpu_cores=16)
        for tps, threads in ((1.5, 1), (0.1, 1), (12, 16))
    )
    (finding,) = below_ceiling(few)
    assert (finding.severity, finding.advice.partition(".")[0]) == ("note", "Give it up to 16 threads")
    assert [each.severity for each in below_ceiling(worse)] == ["warning"]
    assert "It runs on 1 of 16 cores" in ceiling_sentence(few, "a")
    assert "cores" not in ceiling_sentence(enough, "a")
    assert list(below_ceiling(enough)) == []


def test_a_share_over_the_whole_says_that_the_estimate_is_wrong():
    duel = decoded(LLAMA, 210, held(6), [RTX_3090])
    assert ceiling(duel, "a").share is None
    caption = figures_table(duel, detailed=False).caption
    assert caption.endswith("it passed the 202 tok/s that its memory should allow, so that estimate is wrong")


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"usage": {"draft_tokens": 5}}, "drafted tokens"),
        ({"setup": {SetupKey.SPECULATIVE_DECODING: "ngram-mod"}}, "drafted tokens"),
        ({"duel": MadeUp(urls=("http://a",), at_once=4)}, "sent together"),
        ({"model": None}, "tensors cannot be read"),
        ({"gpus": [gpu("Tesla Z1", None)]}, "the bandwidth of this Tesla Z1 is not known; give --bandwidth"),
        ({"memory": REMOTE}, "cannot see where the weights are"),
        ({"memory": REMOTE, "cpu_share": 0}, "cannot see the device"),
        ({"memory": REMOTE, "cpu_share": 0.3, "bandwidth_gbps": 900}, "the CPU of another machine"),
        ({"memory": ON_CPU, "gpus": [], "cpu_share": 0}, "cannot see the device"),
        ({"memory": ON_CPU, "gpus": [], "gbps": None}, "too busy"),
        ({"setup": {SetupKey.KV_CACHE: None}, "depth": 8000}, "type is not known"),
        ({"context": 32768}, "too little for both"),
        ({"model": EXPERTS, "memory": held(20), "cpu_share": 0.4}, "cannot see which part"),
    ],
)
def test_no_share_where_it_would_be_a_guess_or_no_limit(keys, reason):
    duel = on_cpu(**{"model": LLAMA, "tps": 5, "memory": held(6), "gpus": [RTX_3090]} | keys)
    assert ceiling(duel, "a").share is None
    assert reason in ceiling_sentence(duel, "a")
    assert reason in gaps(duel)[0]
    assert list(below_ceiling(duel)) == []


@pytest.mark.parametrize(("other", "has_share"), [(0, False), (1, True)])
def test_parallel_sides_have_a_share_only_on_gpus_of_their_own(other, has_share):
    duel, cards = MadeUp("parallel"), [gpu(), gpu(index=1)]
    decoded(LLAMA, 60, held(6), cards, duel=duel)
    decoded(LLAMA, 60, held(6, (other,)), cards, duel=duel, side="b")
    assert (ceiling(duel, "a").share is not None) == has_share


@pytest.mark.parametrize("setup", [{}, {SetupKey.GPU_LAYERS: "all"}])
def test_too_little_vram_shows_weights_outside_it_whatever_the_log_says(setup):
    limit = ceiling(on_cpu(LLAMA, 15, memory=held(3), gpus=[RTX_3090], setup=setup), "a")
    assert (limit.tps, limit.cpu_share) == (None, 0.35)
    assert limit.reason.startswith("at least 35% of the weights are outside the VRAM")


def test_a_server_that_was_stopped_after_its_run_keeps_its_gpu():
    duel = decoded(LLAMA, 121, held(6), [RTX_3090])
    stopped = MemoryReading(vram_missing=Missing(MissingCause.NO_GPU_IN_USE))
    duel.apply(events.SensorsRead(2000, CpuReading(), {"a": stopped}, (RTX_3090,)))
    assert ceiling(duel, "a").share == pytest.approx(0.6, abs=0.01)


def test_the_times_of_a_divided_model_add_up():
    shape = shape_of(LLAMA)
    duel = on_cpu(LLAMA, 15, 50, memory=held(3), gpus=[RTX_3090], setup={SetupKey.GPU_LAYERS: 17}, cpu_share=0.47)
    half = (shape.layer_bytes + 200 * 131072) / 2
    assert ceiling(duel, "a").tps == pytest.approx(1e9 / (half / 50 + (half + shape.output_bytes) / 936))
    assert ceiling_sentence(duel, "a").endswith("of what the memory of this RTX 3090 and CPU allows.")
    assert needs_cpu_bandwidth(duel.runs[0])


@pytest.mark.parametrize(("flag", "share"), [(True, 1), (24, 0.5), (1, 1 / 48)])
def test_experts_on_the_cpu_cost_only_their_active_part(flag, share):
    duel = on_cpu(EXPERTS, 15, 50, memory=held(33), gpus=[RTX_3090], setup={SetupKey.CPU_MOE: flag})
    limit, on_the_cpu = ceiling(duel, "a"), shape_of(EXPERTS).active_expert_bytes * share
    assert limit.tps == pytest.approx(1e9 / (on_the_cpu / 50 + (limit.bytes_per_token - on_the_cpu) / 936))


def test_two_gpus_are_no_faster_than_one():
    def gbps(*cards):
        return ceiling(decoded(LLAMA, 50, held(6, (0, 1)), cards), "a").bandwidth_gbps

    slower = gpu("RTX 3060", 360, 1, used_bytes=2 * 10**9)
    assert gbps(gpu(), gpu(index=1)) == pytest.approx(936)
    assert gbps(gpu(used_bytes=4 * 10**9), slower) == pytest.approx(6 / (4 / 936 + 2 / 360))
    assert gbps(gpu(used_bytes=20 * 10**9), slower) is None


@pytest.mark.parametrize("place", [{"memory": REMOTE}, {}, {"memory": held(6), "gpus": [RTX_3090]}])
def test_the_flag_overrides_every_other_source_and_spares_the_measurement(place):
    duel = on_cpu(LLAMA, 50, bandwidth_gbps=500, **place)
    limit = ceiling(duel, "a")
    assert (limit.source, limit.bandwidth_gbps) == ("flag", pytest.approx(500))
    assert not needs_cpu_bandwidth(duel.runs[0])


@pytest.mark.parametrize(
    ("name", "cores", "gbps"),
    [
        ("Apple M4 Pro", 16, 273),
        ("Apple M4 Max", 32, 410),
        ("Apple M4 Max", None, None),
        ("Apple M9", 10, None),
        ("AMD Radeon RX 7900 XTX", None, 960),
        ("Radeon RX 7900 XT/7900 XTX/7900M", None, None),
        ("AMD Radeon RX 7600S", None, None),
        ("AMD Radeon(TM) 8060S Graphics", None, 256),
        ("Intel(R) Arc(TM) B580 Graphics", None, 456),
    ],
)
def test_the_table_knows_whole_names_only(name, cores, gbps):
    assert listed_gbps(gpu(name, None, cores=cores)) == gbps
