"""A sweep over the context length, from made-up events."""

import json

import pytest
from msgspec.structs import replace

from backends.analysis.ceiling.tensors import shape_of
from backends.commands import command_of
from backends.commands.fit.lengths import FitPoint
from backends.model import events
from backends.model.errors import Failure
from backends.model.observations import Backend, Usage
from backends.model.readings import CpuReading, MemoryReading
from backends.model.requests import user_prompt
from tests.support.folded import Folded
from tests.support.made_up import exact
from tests.support.shapes import ON_CPU, gpu, llama_8b
from tui.reports.content import report_of
from tui.reports.export import FORMATS
from tui.reports.json_report import json_report

MB, GB = 2**20, 2**30
SHAPE = replace(shape_of(llama_8b()), heads=32)
PER_TOKEN = 128 * 1024


class Swept(Folded):
    """Llama 3.1 8B, which takes 5 GiB and its KV cache."""

    def __init__(self, limit_gb=None, vram_gb=None, trained=131072, **setup):
        super().__init__("a")
        self.limits = {"a": limit_gb * GB} if limit_gb else {}
        self.vram_gb, self.trained, self.settings = vram_gb, trained, {"kv_cache": "f16"} | setup

    def start(self, length, check):
        step = FitPoint({"context": length}, 3, limits=self.limits, checked={"a": length} if check else {})
        settings = {"a": {"max_tokens": 64}}
        self.apply(events.DuelStarted(0, "2026-01-01", "alternating", 1, 0, "bust", 0.03, settings, step=step))

    def fails(self, length, check=False):
        self.start(length, check)
        self.apply(events.BackendFailed(0, "a", Failure("It was stopped at 9.0 GiB.")))
        self.apply(events.DuelEnded(1, more=True))
        return self

    def at(self, *lengths, per_token=PER_TOKEN, mapped_gb=4, cpu_share=0, check=False):
        for length in lengths:
            self.start(length, check)
            context = min(length, self.trained)
            backend = Backend("llama.cpp", "http://a", "m", "openai", context=context, trained_context=self.trained)
            self.apply(events.BackendSeen(0, "a", backend))
            self.apply(events.PromptAdded(0, 1, user_prompt("Hello")))
            self.apply(events.RunStarted(0, 1, "a", 1, "measured", 1))
            self.apply(events.RunEnded(1, 1, "ok", "stop", Usage(10, 0, 3)))
            cache, mapped = per_token * length, mapped_gb * GB
            memory, gpus = replace(ON_CPU, rss_bytes=GB + mapped + cache, rss_file_bytes=mapped), ()
            if self.vram_gb:
                vram = min(5 * GB + cache, self.vram_gb * GB)
                memory = MemoryReading(GB + mapped, vram_bytes=vram, gpus=(0,), rss_file_bytes=mapped)
                gpus = (gpu(used_bytes=vram, total_bytes=self.vram_gb * GB),)
            self.apply(events.SensorsRead(1, CpuReading(), {"a": memory}, gpus))
            self.apply(events.SetupSeen(1, "a", self.settings, cpu_share if self.vram_gb else 1, shape=SHAPE))
            self.apply(events.PromptCounted(1, 1, exact(10), context))
            self.apply(events.DuelEnded(1, more=True))
        return self

    def memory(self):
        return json.loads(json_report(self))["sweep"]["memory"]["a"]


def test_the_answer_is_the_cost_of_a_token_and_the_longest_context_under_the_limit():
    swept = Swept(limit_gb=10).at(2048, 4096, 8192)
    memory = swept.memory()
    assert (memory["base_bytes"], memory["bytes_per_token"], memory["largest_context"]) == (5 * GB, PER_TOKEN, 36864)
    assert report_of(swept).headline == (
        "Each 1,000 tokens of context take 125.0 MiB on A (llama.cpp); the model's shape predicts 125.0 MiB. "
        "On A (llama.cpp), about 36,864 tokens fit in 10.0 GiB."
    )
    assert (memory["checked"], swept.at(36864, check=True).memory()["checked"]) == (False, True)
    assert [point["value"] for point in json.loads(json_report(swept))["sweep"]["points"]] == [2048, 4096, 8192]


def test_a_mapped_file_that_the_kernel_dropped_does_not_bend_the_line():
    assert Swept().at(2048, 4096).at(8192, mapped_gb=2).memory()["bytes_per_token"] == PER_TOKEN


def test_a_gpu_keeps_a_margin_and_a_length_that_left_it_is_off_the_line():
    swept = Swept(vram_gb=8).at(2048, 8192).at(65536, cpu_share=0.3)
    memory = swept.memory()
    assert (memory["bytes_per_token"], memory["largest_context"], memory["bound"]) == (PER_TOKEN, 16384, "gpu")
    assert report_of(swept).figures.rows[-1].cells[-1] == "OFF THE GPU"


def test_the_trained_length_caps_the_answer_and_a_longer_one_is_off_the_line():
    swept = Swept(limit_gb=64, trained=8192).at(2048, 4096).at(16384, per_token=PER_TOKEN // 2)
    assert swept.memory()["bytes_per_token"] == PER_TOKEN
    assert "all 8,192 tokens that the model was trained on fit in 64.0 GiB" in report_of(swept).headline


def test_memory_that_only_a_full_context_touches_is_allowed_for():
    lazy = Swept(limit_gb=10).at(2048, 8192, per_token=PER_TOKEN // 8)
    without_flash = Swept(limit_gb=10, flash_attention=False).at(2048, 8192)
    assert [each.memory()["largest_context"] for each in (lazy, without_flash)] == [36864, 24576]


def test_a_failed_check_steps_back_once_and_then_falls_to_what_ran():
    swept = Swept(limit_gb=10).at(2048, 8192).fails(36864, check=True)
    assert (swept.memory()["largest_context"], swept.memory()["checked"]) == (33024, False)
    assert swept.fails(33024, check=True).memory()["largest_context"] == 8192
    assert not command_of(swept).failed(swept)


def test_a_failure_below_a_length_that_ran_is_no_bound():
    memory = Swept(limit_gb=10).at(2048).fails(4096).at(8192).memory()
    assert (memory["largest_context"], memory["bound"]) == (36864, "limit")


@pytest.mark.parametrize(
    ("swept", "has_line", "reason"),
    [
        (Swept().at(2048, 8192), True, "give --memory-limit"),
        (Swept(vram_gb=8).at(2048, 8192, cpu_share=0.5), True, "wholly on the GPU"),
        (Swept(limit_gb=10).at(2048), False, "two lengths"),
        (Swept(limit_gb=10).at(2048, 2176), False, "further apart"),
        (Swept(limit_gb=10).at(2048, 8192).at(4096, per_token=2 * PER_TOKEN), False, "straight line"),
        (Swept(limit_gb=10).fails(2048), False, "did not run"),
    ],
)
def test_there_is_no_figure_where_it_would_be_a_guess(swept, has_line, reason):
    memory = swept.memory()
    assert (memory["bytes_per_token"] is not None, memory["largest_context"]) == (has_line, None)
    assert reason in memory["reason"]
    assert all(export(swept) for export in FORMATS.values())


def test_the_chart_has_the_prediction_dashed():
    (chart,) = report_of(Swept().at(2048, 8192, per_token=PER_TOKEN // 2)).charts
    curves = [(curve.dashed, [point.value for point in curve.points]) for curve in chart.curves]
    assert curves == [(False, [5.125, 5.5]), (True, [5.125, 5.875])]
