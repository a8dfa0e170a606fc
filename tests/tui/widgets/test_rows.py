from typing import ClassVar

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from rich.cells import cell_len
from textual.app import App

from backends.model.events import SensorsRead
from backends.model.readings import CpuReading, GpuReading, MemoryReading
from backends.model.reasons import Missing, MissingCause
from tests.support.folded import Folded
from tui.widgets.device_strip import device_rows
from tui.widgets.rows import Rows
from tui.widgets.spans import wrap

GIB = 2**30
HOT = GpuReading(0, "NVIDIA GeForce RTX 3090", 84, 1395, 1695, 7 * GIB, 24 * GIB, ("thermal", "power"))


def with_reading(cpu=None, memory=None, gpus=(), missing=None):
    duel, on_gpus = Folded(), MemoryReading(gpus=tuple(gpu.index for gpu in gpus))
    duel.apply(SensorsRead(0, cpu or CpuReading(), {"a": memory or on_gpus}, gpus, missing))
    return duel


def words(rows, width):
    texts = ["".join(text for text, _ in row) for row in rows]
    assert max(map(cell_len, texts)) <= width
    return [" ".join("".join(c for c in text if c not in "▁▂▃▄▅▆▇━─").split()) for text in texts]


@pytest.mark.parametrize("width", [78, 158])
def test_the_strip_names_heat_clock_and_reason(width):
    rows = device_rows(with_reading(gpus=(HOT,)), width)
    assert words(rows, width) == ["A GPU 0 RTX 3090 84 °C 1,395/1,695 MHz whole GPU THERMAL SLOWDOWN"]


@pytest.mark.parametrize(("relayed", "said"), [(False, "The servers run on other machines."), (True, "A proxy hides")])
def test_a_server_behind_a_proxy_is_not_said_to_be_on_another_machine(relayed, said):
    rows = device_rows(with_reading(memory=MemoryReading(elsewhere=True, relayed=relayed)), 78)
    assert words(rows, 78)[0].startswith(said)


def test_what_a_gpu_does_not_report_is_left_out():
    rows = device_rows(with_reading(gpus=(GpuReading(1, "GB10", temp_c=50),)), 78)
    assert words(rows, 78) == ["A GPU 1 GB10 50 °C whole GPU throttling unknown"]


def test_with_no_gpu_the_strip_shows_the_cpu_and_says_so():
    rows = device_rows(with_reading(CpuReading(37.0, 2400, 55), missing=Missing(MissingCause.NO_GPU)), 78)
    assert words(rows, 78) == ["A CPU 37% busy 55 °C 2,400 MHz whole machine no GPU"]


def test_other_temperatures_are_shown_only_where_all_else_has_room():
    duel = with_reading(
        gpus=(GpuReading(0, "AMD Radeon RX 9070", 60, 2400, limits=(), hotspot_c=88, memory_temp_c=74),)
    )
    start = "A GPU 0 Radeon RX 9070 60 °C 2,400 MHz"
    assert words(device_rows(duel, 78), 78) == [f"{start} whole GPU not throttled"]
    assert words(device_rows(duel, 110), 110) == [f"{start} hotspot 88 °C memory 74 °C whole GPU not throttled"]


@pytest.mark.parametrize(
    ("cpu", "limits", "width", "end"),
    [
        (CpuReading(swap_used_bytes=GIB, memory_pressure="normal", on_battery=False), (), 158, "GPU not throttled"),
        (CpuReading(swap_used_bytes=GIB, memory_pressure="warning"), (), 158, "· memory pressure · swap 1.0 GiB"),
        (CpuReading(on_battery=True, clock_limit_percent=60), (), 158, "· on battery · CPU limited to 60%"),
        (CpuReading(low_power_mode=True), (), 50, "GPU low-power mode"),
        (CpuReading(low_power_mode=True), ("thermal",), 50, "GPU THERMAL SLOWDOWN"),
    ],
)
def test_what_slows_the_machine_follows_the_devices_state_and_never_hides_throttling(cpu, limits, width, end):
    (row,) = words(device_rows(with_reading(cpu, gpus=(GpuReading(0, "RTX", 70, limits=limits),)), width), width)
    assert row.endswith(end)


def test_remote_servers_get_no_local_gauges():
    rows = device_rows(with_reading(memory=MemoryReading(elsewhere=True), gpus=(HOT,)), 78)
    assert "run on other machines" in words(rows, 78)[0]


@example("x" * 10 + " \u200b", 10)
@given(st.text("ab 你好\u200b", max_size=80), st.integers(2, 20))
def test_wrapping_loses_no_character_and_overfills_no_line(text, width):
    lines = wrap(text, width)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert all(cell_len(line.rstrip(" \u200b")) <= width for line in lines)


async def test_styles_worked_out_on_first_use_are_textuals_own_in_each_theme():
    class Eager(Rows):
        COMPONENT_CLASSES: ClassVar = {f"rows--{style}" for style in Rows.STYLES}

    app, lazy, eager = App(), Rows(), Eager()
    async with app.run_test() as pilot:
        await app.screen.mount(lazy, eager)
        lazy.show([tuple(("x", style) for style in Rows.STYLES)])
        for app.theme in ("textual-dark", "textual-light"):
            await pilot.pause()
            (line,) = lazy.render_lines(lazy.size.region)
            expected = [eager.get_component_rich_style(f"rows--{style}") for style in Rows.STYLES]
            assert [segment.style for segment in line][: len(expected)] == expected
