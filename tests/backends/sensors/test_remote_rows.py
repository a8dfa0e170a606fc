"""What is shown of, and judged by, a side that runs elsewhere."""

import pytest
from msgspec.structs import replace
from rich.cells import cell_len

from backends.analysis.devices.readings import temperature_c
from backends.analysis.speed.fairness import sharing_a_device
from backends.commands import findings
from backends.model.events import BackendSeen, SensorsRead
from backends.model.readings import CpuReading, ExporterReading, GpuReading, MemoryReading, MemoryUse
from backends.model.reasons import Missing, MissingCause
from tests.support.made_up import MadeUp
from tui.reports.html_report import html_report
from tui.widgets.device_strip import device_rows
from tui.widgets.gauges import resource_rows
from tui.widgets.heat_chart import heat_rows

GIB = 2**30
HOT = GpuReading(0, "NVIDIA GeForce RTX 3090", 91, 1395, 1695, 7 * GIB, 24 * GIB, ("thermal",))
REMOTE = Missing(MissingCause.REMOTE)
HERE, AWAY = MemoryReading(gpus=(0,)), MemoryReading(None, REMOTE, None, REMOTE, elsewhere=True)


def box(name="box:9400", temp_c=55, limits=()):
    spare = GpuReading(1, "spare", 95, used_bytes=0, limits=("thermal",), exporter=name)
    return ExporterReading(
        name, gpus=(GpuReading(0, "L4", temp_c, 2040, None, GIB, None, limits, exporter=name), spare)
    )


def away(*exporters, **keys):
    return replace(AWAY, exporters=tuple(exporter.name for exporter in exporters), **keys)


def played(a, b, *exporters, gpus=(HOT,), cpu=None, duel=None):
    duel = duel or MadeUp()
    for side in "ab":
        run = duel.run(side)
        duel.apply(SensorsRead(run.ended.t, cpu or CpuReading(), {"a": a, "b": b}, gpus, exporters=exporters))
    return duel


def words(rows, width):
    texts = ["".join(text for text, _ in row) for row in rows]
    assert max(map(cell_len, texts)) <= width
    return [" ".join("".join(c for c in text if c not in "▁▂▃▄▅▆▇█━─").split()) for text in texts]


def found(duel):
    return {(finding.code, finding.side): finding.message for finding in findings(duel)}


def test_this_machines_heat_says_nothing_of_a_remote_side():
    duel = played(AWAY, AWAY, cpu=CpuReading(99, 800, 99, throttled=True))
    assert not found(duel) and temperature_c(duel.readings[-1], "a", or_cpu=True) is None
    chart = " ".join(words(heat_rows(duel, 78, 20), 78))
    assert "CPU °C no readings" in chart and "·T" not in chart


def test_each_side_has_its_own_machines_card():
    duel = played(HERE, away(box()), box())
    assert words(device_rows(duel, 78), 78) == [
        "A here GPU 0 RTX 3090 91 °C 1,395 MHz whole GPU THERMAL SLOWDOWN",
        "B box:9400 GPU 0 L4 55 °C 2,040 MHz whole GPU not throttled",
    ]
    assert [temperature_c(duel.readings[-1], side, or_cpu=False) for side in "ab"] == [91, 55]
    assert found(duel).keys() == {("thermal_throttle", "a")}
    assert "GPU °C whole devices, from this machine, box:9400" in words(heat_rows(duel, 78, 20), 78)
    assert "whole devices, from this machine, box:9400" in html_report(duel).decode()


def test_a_cluster_crowds_out_neither_the_other_side_nor_a_node_in_trouble():
    nodes = [box(f"node{number}.cluster.example:9400") for number in range(5)]
    nodes += [ExporterReading("dead:9400", missing=Missing(MissingCause.SCRAPE_FAILED, "connection refused"))]
    duel = played(away(*nodes), HERE, *nodes, gpus=(replace(HOT, limits=()),))
    rows = words(device_rows(duel, 78), 78)
    assert [row[:7] for row in rows] == ["B here ", "A node0", "A dead:", "and 4 m"]
    assert rows[2].endswith("exporter: connection refused")
    assert "dead:9400: connection refused" in found(duel)["no_gauges", "a"]


def test_a_remote_cpu_speaks_only_for_a_side_that_is_known_to_have_no_card():
    node, silent = (
        ExporterReading("box:9100", CpuReading(80, None, 97, throttled=True)),
        ExporterReading("x", missing=Missing(MissingCause.NO_ANSWER_YET)),
    )
    duel = played(AWAY, away(node), node)
    assert found(duel)["thermal_throttle", "b"].startswith("The CPU at box:9100 was thermally throttled (97")
    assert words(device_rows(duel, 78), 78) == ["B box:9100 CPU 80% busy 97 °C whole machine THERMAL SLOWDOWN"]
    assert temperature_c(played(AWAY, away(node, silent), node, silent).readings[-1], "b", or_cpu=True) is None


@pytest.mark.parametrize(
    ("memory", "rows"),
    [
        (
            away(whole_gpus=MemoryUse(GIB, 2 * GIB), whole_machines=MemoryUse(9 * GIB, None, 3)),
            ["VRAM 1.0 of 2 GiB whole GPU", "RAM 9.0 GiB 3 whole machines"],
        ),
        (
            MemoryReading(70 * 2**20, None, None, Missing(MissingCause.NOT_REPORTED), (0,), swap_bytes=9 * GIB),
            ["VRAM 7.0 of 24 GiB whole GPU", "RSS 70 MiB +9.0 GiB swapped"],
        ),
        (MemoryReading(GIB, None, 5 * GIB, None, (1,), swap_bytes=2**20), ["VRAM 5.0 GiB unified RSS 1.0 GiB"]),
    ],
)
def test_memory_that_is_not_simply_the_processes_own_says_so(memory, rows):
    duel = played(memory, AWAY, gpus=(HOT, GpuReading(1, "GB10", unified=True)))
    assert words(resource_rows(duel, "a", 36), 36) == rows
    assert (("swapping", "a") in found(duel)) == ("swapped" in rows[-1])


@pytest.mark.parametrize(
    ("a", "b", "shared"),
    [
        (HERE, AWAY, False),
        (HERE, away(relayed=True), True),
        (AWAY, AWAY, True),
        (away(box("one")), away(box("two")), False),
        (away(box("one")), away(box("one"), box("two")), True),
        (HERE, HERE, True),
    ],
)
def test_which_local_ports_share_a_machine(a, b, shared):
    duel = MadeUp("parallel", urls=("http://localhost:1", "http://localhost:2"))
    for side, backend in list(duel.backends.items()):
        duel.apply(BackendSeen(0, side, replace(backend, local=True)))
    assert bool(sharing_a_device(played(a, b, duel=duel))) == shared


def test_this_machine_under_another_name_is_still_shared():
    assert sharing_a_device(played(HERE, HERE, duel=MadeUp("parallel", urls=("http://localhost", "http://mybox"))))
