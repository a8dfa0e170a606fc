import pytest
from rich.cells import cell_len

from backends.analysis.prompts.conversation import Conversation
from backends.model import events
from backends.model.readings import CpuReading, GpuReading, MemoryReading, MemoryUse
from backends.model.reasons import Missing, MissingCause
from tests.support.made_up import MadeUp, exact
from tests.support.screens import finish, live, until
from tui.screens.prompt import PromptScreen
from tui.widgets.context_rows import context_rows
from tui.widgets.gauges import resource_rows, speed_rows

GIB = 2**30
GPU = GpuReading(0, "RTX 3090", used_bytes=7 * GIB, total_bytes=24 * GIB)
NO_GPU, REMOTE, HIDDEN = map(Missing, (MissingCause.NO_GPU, MissingCause.REMOTE, MissingCause.HIDDEN))
ON_CPU = {"rss_bytes": GIB, "cores": 1.9, "core_limit": 8}
RESOURCES = [
    (MemoryReading(GIB, None, 6 * GIB, gpus=(0,)), "VRAM 6.0 of 24 GiB RSS 1.0 of 64 GiB"),
    (MemoryReading(vram_missing=NO_GPU, limit_bytes=4 * GIB, **ON_CPU), "CPU 1.9 of 8 cores RSS 1.0 of 4 GiB"),
    (MemoryReading(GIB, vram_missing=NO_GPU), "RSS 1.0 of 64 GiB"),
    (
        MemoryReading(vram_missing=Missing(MissingCause.NO_GPU_IN_USE), **ON_CPU),
        "CPU 1.9 of 8 cores GPU unused RSS 1.0 of 64 GiB",
    ),
    (
        MemoryReading(None, HIDDEN, None, Missing(MissingCause.NOT_LISTED), (0,)),
        "VRAM 7.0 of 24 GiB whole GPU RSS – process hidden · see llmduel doctor",
    ),
    (MemoryReading(None, REMOTE, None, REMOTE), "memory – remote · see --exporter"),
    (
        MemoryReading(whole_gpus=MemoryUse(GIB, 48 * GIB, 2), whole_machines=MemoryUse(2 * GIB, 8 * GIB)),
        "VRAM 1.0 of 48 GiB 2 whole GPUs RAM 2.0 of 8 GiB whole machine",
    ),
    (MemoryReading(GIB, vram_missing=NO_GPU, swap_bytes=GIB), "RSS 1.0 GiB +1.0 GiB swapped"),
    (
        MemoryReading(GIB, None, 6 * GIB, gpus=(0,), shared_gpu_bytes=GIB // 4),
        "VRAM 6.0 of 24 GiB +256 MiB shared RSS 1.0 of 64 GiB",
    ),
    (MemoryReading(vram_missing=Missing(MissingCause.NOT_PERMITTED), **ON_CPU), "CPU 1.9 of 8 cores RSS 1.0 of 64 GiB"),
]


def words(rows, width):
    texts = ["".join(text for text, _ in row) for row in rows]
    assert max(map(cell_len, texts)) <= width
    return " ".join(" ".join(texts).replace("━", "").replace("─", "").split())


@pytest.mark.parametrize(("memory", "expected"), RESOURCES)
def test_each_resource_has_its_limit_or_its_reason_and_fits_any_pane(memory, expected):
    duel = MadeUp()
    duel.apply(events.SensorsRead(0, CpuReading(memory_total_bytes=64 * GIB), {"a": memory}, (GPU,)))
    assert words(resource_rows(duel, "a", 96), 96) == expected
    for width in range(36, 96):
        assert words(resource_rows(duel, "a", width), width).count("whole") == expected.count("whole")


@pytest.mark.parametrize(
    ("memory", "expected"),
    [
        (MemoryReading(GIB // 4, None, 6 * GIB, gpus=(0,)), "VRAM 6.0/24G RSS 256M/64G"),
        (MemoryReading(vram_missing=NO_GPU, **ON_CPU), "CPU 1.9/8 RSS 1.0/64G"),
        (MemoryReading(GIB), "RSS 1.0 of 64 GiB"),
    ],
)
def test_the_narrowest_pane_keeps_the_limits_and_has_no_bare_dash(memory, expected):
    duel = MadeUp()
    duel.apply(events.SensorsRead(0, CpuReading(memory_total_bytes=64 * GIB), {"a": memory}, (GPU,)))
    assert words(resource_rows(duel, "a", 36), 36) == expected


def test_each_wait_is_named_and_counts_from_its_own_start():
    duel = MadeUp()

    def after(t, **wait):
        duel.apply(events.BackendLoading(t, "a", **wait))
        return words(speed_rows(duel, "a", 36, t + 2), 36)

    assert after(0, download=events.DownloadProgress("m")) == "looking for the download 2 s…"
    assert after(10, download=events.DownloadProgress("m", 10**7, 10**8)) == "download 10 of 100 MB 12 s…"
    assert after(15, download=events.DownloadProgress("m", 10**8, 10**8)) == "unpacking the download 17 s…"
    assert after(20, starting=True) == "starting the server 2 s…"
    assert (after(30), after(31)) == ("loading the model 2 s…", "loading the model 3 s…")


def test_cooling_is_shown_in_the_pane_that_waits_for_it():
    duel = MadeUp()
    duel.apply(events.CoolingStarted(0, "b", 60))
    duel.apply(events.SensorsRead(12, CpuReading(temp_c=84), {"b": MemoryReading()}))
    shown = [words(speed_rows(duel, side, 36, 12), 36) for side in "ab"]
    assert shown == ["– tok/s TTFT –", "cooling 84 → 60 °C, 12 s"]


def test_energy_per_token_is_marked_as_the_whole_gpus():
    duel = MadeUp()
    run = duel.run(times=range(1, 6), output_tokens=5)
    gpu, memory = GpuReading(0, "RTX 3090", power_w=300, busy_percent=99), MemoryReading(vram_bytes=GIB, gpus=(0,))
    for t in (3, 4):
        run.power.add(events.SensorsRead(run.sent_t + t, CpuReading(), {"a": memory}, (gpu,)), "a")
    assert words(speed_rows(duel, "a", 36, 0)[1:], 36) == "300.0 J/token, whole GPU"


def test_the_share_of_drafts_takes_a_row_only_where_it_must():
    duel = MadeUp()
    duel.run(output_tokens=3, draft_tokens=4, accepted_draft_tokens=3)
    narrow, wide = speed_rows(duel, "a", 36, 0), speed_rows(duel, "a", 96, 0)
    assert (words(narrow, 36), len(narrow), len(wide)) == ("10.0 tok/s TTFT 500 ms 3 tok 75% of drafts accepted", 2, 1)


def test_context_use_is_estimated_only_from_the_same_prompt():
    duel = MadeUp()
    first = duel.run(count=exact(100), context=512, prompt_tokens=100, output_tokens=3)
    duel.run(round=2, times=(1, 2)).prompt = first.prompt
    assert words(context_rows(duel, "a", None, 36)[-1:], 36) == "ctx ~102 of 512"
    duel.run(round=3, prompt="Another")
    assert words(context_rows(duel, "a", None, 36)[-1:], 36) == ""


async def test_the_head_does_not_shrink_while_a_duel_runs(serve):
    duel = MadeUp()
    async with live(serve(), serve()) as (app, _):
        heights = []
        for number, drafts in enumerate((None, 4, None), 1):
            duel.run(round=number, output_tokens=3, draft_tokens=drafts, accepted_draft_tokens=3)
            heights.append(len(app.live.panes[0].head_rows(duel, Conversation(), 0)))
    assert heights == [4, 5, 5]


async def test_a_click_focuses_two_maximise_and_one_on_truncated_opens_the_prompt(serve):
    async with live(serve(), serve(context_length=4096), (120, 35), overflow="x " * 2702) as (app, pilot):
        await finish(app, pilot, "f3")
        pane = app.live.panes[1]
        await pilot.click(pane.head)
        assert (pane.has_focus_within, pane.is_maximized) == (True, False)
        await pilot.double_click(pane.head)
        assert pane.is_maximized
        await pilot.pause()
        row = next(y for y, line in enumerate(pane.head.text.splitlines()) if "TRUNCATED" in line)
        await pilot.click(pane.head, (2, row))
        await until(app, "┏━ B  TRUNCATED", condition=lambda: isinstance(app.screen, PromptScreen))


def gauges_of(memory, gpu, width):
    duel = MadeUp()
    duel.apply(events.SensorsRead(0, CpuReading(memory_total_bytes=64 * GIB), {"a": memory}, (gpu,)))
    return [words([row], width) for row in resource_rows(duel, "a", width)]


def test_in_a_narrow_pane_shared_memory_takes_a_row_only_beside_a_full_gpu():
    memory = MemoryReading(GIB, None, 6 * GIB, gpus=(0,), shared_gpu_bytes=2 * GIB)
    full = GpuReading(0, "RTX", used_bytes=8 * GIB, total_bytes=8 * GIB)
    assert gauges_of(memory, GPU, 36) == ["VRAM 6.0/24G RSS 1.0/64G"]
    assert gauges_of(memory, full, 36) == ["VRAM 6.0/8G +2.0 GiB shared", "RSS 1.0 of 64 GiB"]


@pytest.mark.parametrize(
    ("limit", "width", "expected"),
    [
        (48 * GIB, 100, "footprint 9.0 of 48 GiB wired limit RSS 1.0 of 64 GiB"),
        (48 * GIB, 36, "footprint 9.0/48G RSS 1.0/64G"),
        (None, 100, "footprint 9.0 GiB RSS 1.0 of 64 GiB"),
    ],
)
def test_a_macs_footprint_stands_beside_rss_against_the_wired_limit(limit, width, expected):
    memory = MemoryReading(GIB, None, None, Missing(MissingCause.UNIFIED_MEMORY), (0,), footprint_bytes=9 * GIB)
    assert gauges_of(memory, GpuReading(0, "Apple M4", unified=True, wired_limit_bytes=limit), width) == [expected]
