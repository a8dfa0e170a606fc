import shutil
import socket
import subprocess

import psutil
import pytest

from backends.analysis.speed.verdicts import verdicts
from backends.commands import findings
from backends.engines.target import Address
from backends.model.readings import CpuReading, GpuReading, MemoryUse
from backends.model.reasons import missing_text
from backends.sensors import exporters
from backends.sensors.doctor import check_side
from backends.sensors.exporter_metrics import read_page
from backends.sensors.exporters import Exporter, exporter_url, whole_memory
from backends.sensors.server_location import ServerLocation
from tests.support.driving import play, run_json, target, wait_until
from tests.support.exporters import dcgm, node

GIB = 2**30
FAR = Address("203.0.113.9", 8000)
"""Only ever compared with this machine's addresses."""
SMI = """nvidia_smi_gpu_info{name="NVIDIA RTX A5000",uuid="aa"} 1
nvidia_smi_index{uuid="aa"} 2
nvidia_smi_temperature_gpu{uuid="aa"} 88
nvidia_smi_clocks_current_sm_clock_hz{uuid="aa"} 1.2e+09
nvidia_smi_clocks_max_sm_clock_hz{uuid="aa"} 2.1e+09
nvidia_smi_clocks_throttle_reasons_active{uuid="aa"} 36
nvidia_smi_utilization_gpu_ratio{uuid="aa"} 0.97
nvidia_smi_memory_used_bytes{uuid="aa"} 6.442450944e+09
nvidia_smi_memory_total_bytes{uuid="aa"} 2.5769803776e+10"""


def page_of(text, before=None):
    return read_page(text.encode(), "box", 0, before)


@pytest.mark.parametrize(
    "text",
    [
        "".join(dcgm(extra=f',GPU_I_ID="{mig}"', POWER_USAGE=68.244, ENFORCED_POWER_LIMIT=72) for mig in (3, 5)),
        'nvidia_smi_power_draw_watts{uuid="aa"} 68.244\nnvidia_smi_enforced_power_limit_watts{uuid="aa"} 72',
    ],
    ids=["dcgm", "smi"],
)
def test_power_counts_once_for_each_gpu(text):
    assert [(gpu.power_w, gpu.power_limit_w) for gpu in page_of(text).gpus.values()] == [(68.244, 72)]


def scraped(url, times=1):
    exporter = Exporter(url, "box")
    for _ in range(times):
        exporter.scrape()
    exporter.hang_up()
    return exporter.reading(exporter.page)


def test_both_gpu_exporters_give_the_same_units():
    common = {"used_bytes": 6 * GIB, "total_bytes": 24 * GIB, "exporter": "box"}
    assert page_of(dcgm(1)).gpus == {"aa": GpuReading(1, "NVIDIA L4", 61, 1900, **common)}
    assert page_of(SMI).gpus == {
        "aa": GpuReading(2, "NVIDIA RTX A5000", 88, 1200, 2100, limits=("thermal", "power"), busy_percent=97, **common)
    }


@pytest.mark.parametrize("blank", ["NaN", "+Inf", "-1", "2147483634", "9223372036854775794", "hot", "1" * 400, ""])
def test_a_figure_that_is_no_figure_costs_only_itself(blank):
    (gpu,) = page_of(dcgm(GPU_TEMP=blank, FB_USED=blank, CLOCKS_EVENT_REASONS=blank)).gpus.values()
    assert (gpu.temp_c, gpu.used_bytes, gpu.limits, gpu.clock_mhz) == (None, None, None, 1900)


def test_a_card_counts_once_across_pods_and_exporters_and_its_slices_add_up():
    pods = page_of(dcgm(extra=',pod="x"') + dcgm(extra=',pod="y"'))
    slices = page_of(dcgm(uuid="bb", extra=',GPU_I_ID="1"') + dcgm(uuid="bb", extra=',GPU_I_ID="2"'))
    assert whole_memory([pods, page_of(SMI), slices]) == (MemoryUse(18 * GIB, 72 * GIB, 2), None)


def test_a_cluster_with_a_silent_node_has_no_sum():
    assert whole_memory([page_of(node()), page_of(node())])[1] == MemoryUse(32 * GIB, 128 * GIB, 2)
    assert whole_memory([page_of(node()), None]) == (None, None)


def test_a_machines_load_and_throttling_come_from_the_rise_of_its_counters():
    first = page_of(node())
    assert first.cpu == CpuReading(None, 3100, 72, 64 * GIB)
    assert page_of(node(102, 51, 8), first).cpu == CpuReading(75, 3100, 72, 64 * GIB, throttled=True)
    assert page_of(node(160, 3, 0), first).cpu == first.cpu, "it was restarted"


def test_node_exporter_is_asked_only_for_the_collectors_that_it_has_and_that_are_needed(export):
    scraped((stand_in := export(node())).url, times=2)
    assert [path for path, _ in stand_in.requests] == ["/metrics", "/metrics?collect%5B%5D=cpu"]


def raw(answer):
    return lambda request: request.wfile.write(answer)


def trickle(request):
    request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
    while not request.server.closing.wait(0.02):
        request.wfile.write(b"#")


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        ("<html>Sign in</html>", "no known metrics"),
        (dcgm() + "#" * 5000, "over"),
        (raw(b"HTTP/1.0 401 No\r\n\r\n"), "HTTP 401"),
        (raw(b"HTTP/1.0 200 OK\r\nContent-Length: 900\r\n\r\n" + dcgm().encode()), "answer cut short"),
        (raw(b"\x00\xff\r\n"), "broken answer"),
    ],
    ids=["html", "long", "login", "cut", "garbage"],
)
def test_a_bad_answer_gives_a_reason_and_no_figure(export, monkeypatch, page, reason):
    monkeypatch.setattr(exporters, "MOST_BYTES", 4000)
    reading = scraped(export(page).url)
    assert missing_text(reading.missing).startswith(reason) and not reading.gpus


@pytest.mark.parametrize("page", [trickle, lambda request: request.server.closing.wait()])
def test_an_answer_that_never_ends_is_given_up(export, monkeypatch, page):
    monkeypatch.setattr(exporters, "LONGEST_S", 0.1)
    assert missing_text(scraped(export(page).url).missing) == "no answer in 0.1 s"


def test_neither_a_proxy_nor_a_redirect_is_followed(export, monkeypatch):
    other = export(dcgm())
    monkeypatch.setenv("http_proxy", f"http://{other.name}")
    moved = export(raw(f"HTTP/1.0 302 Found\r\nLocation: {other.url}\r\n\r\n".encode()))
    assert (missing_text(scraped(moved.url).missing), other.requests) == ("HTTP 302", [])


def test_one_lost_scrape_is_bridged_but_an_old_figure_is_dropped(export, monkeypatch):
    clock, exporter = [0], Exporter((stand_in := export(dcgm())).url, "box")
    monkeypatch.setattr(exporters, "now", lambda: clock[0])
    exporter.scrape()
    stand_in.page = raw(b"HTTP/1.0 500 Oops\r\n\r\n")
    exporter.scrape()
    assert exporter.reading(exporter.page).gpus
    clock[0] = 7
    assert missing_text(exporter.reading(exporter.page).missing) == "HTTP 500"


def test_a_stuck_exporter_holds_up_no_other(export, sampler):
    stuck, good = export(lambda request: request.server.closing.wait()), export(node())
    sampler.look("a", ServerLocation(FAR, exporters=(stuck.url, f"{good.url}?token=sesame")))
    wait_until(lambda: sampler.read(busy=True).exporters[1].cpu)
    reading = sampler.read(busy=True)
    assert reading.memory["a"].exporters == (stuck.name, good.name)
    assert missing_text(reading.exporters[0].missing).startswith("no answer")


def test_a_remote_machines_memory_is_never_a_sides_own(export, sampler):
    sampler.look("a", ServerLocation(FAR, exporters=(export(dcgm() + node()).url,)))
    wait_until(lambda: sampler.read(busy=True).exporters[0].cpu)
    memory = sampler.read(busy=True).memory["a"]
    assert (memory.rss_bytes, memory.vram_bytes, memory.gpus) == (None, None, ())
    assert (memory.whole_gpus, memory.whole_machines) == (MemoryUse(6 * GIB, 24 * GIB), MemoryUse(16 * GIB, 64 * GIB))


def test_a_remote_card_that_throttles_voids_the_verdict_and_gets_no_key(serve, export):
    hot = export(dcgm(GPU_TEMP=90, CLOCKS_EVENT_REASONS=0x20))
    server = serve(key="sesame", gap_s=0.3)
    duel = play(serve(), target(server, api_key="sesame", exporters=(hot.url,)))
    (finding,) = (finding for finding in findings(duel) if finding.code == "thermal_throttle")
    assert finding.side == "b" and finding.message.startswith(f"The GPU at {hot.name} was thermally throttled")
    assert verdicts(duel)["decode_tps"].reason == "the GPU was throttling"
    assert "sesame" not in repr(hot.requests)


def test_the_options_reach_their_own_side_and_a_dead_exporter_is_named(serve, dead_url, tmp_path):
    (tmp_path / "llmduel.toml").write_text(f'[backends.far]\nurl = "{serve().url}"\nexporter = ["{dead_url}"]')
    report = run_json(serve(), "far", "--process", "a:no/such-program")
    notes = {found["side"]: found["message"] for found in report["findings"] if found["code"] == "no_gauges"}
    assert "--process: no match" in notes["a"] and "exporter" not in notes["a"]
    assert f"exporter {dead_url.removeprefix('http://')}" in notes["b"] and "--process" not in notes["b"]


def test_the_checkup_says_what_an_exporter_lacks(export, dead_url):
    where = ServerLocation(FAR, exporters=(export(dcgm()).url, f"{dead_url}/metrics"))
    process, blind, dead = check_side(where)
    assert (process.ok, blind.ok, dead.ok, dead.found) == (True, False, False, "connection refused")
    assert "61 °C" in blind.found and "CLOCKS_EVENT_REASONS" in blind.advice
    assert "--exporter" in check_side(ServerLocation(FAR))[0].advice


@pytest.mark.skipif(not shutil.which("prometheus-node-exporter"), reason="prometheus-node-exporter is not installed")
def test_the_real_node_exporter():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        place = f"127.0.0.1:{spare.getsockname()[1]}"
    collectors = ["--collector.disable-defaults", "--collector.cpu", "--collector.meminfo", "--collector.time"]
    command = ["prometheus-node-exporter", f"--web.listen-address={place}", *collectors]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as real:
        try:
            assert any(b"Listening on" in line for line in real.stderr)
            wait_until(lambda: scraped(exporter_url(place)).cpu)
            cpu = scraped(exporter_url(place), times=2).cpu
        finally:
            real.kill()
    assert cpu.memory_total_bytes == psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("typed", "url"),
    [("box:9400", "http://box:9400/metrics"), ("https://[::1]/gpu?x=1", "https://[::1]/gpu?x=1")]
    + [(wrong, None) for wrong in ("9400", "box", "ftp://box:1", "http://me:pw@box:1", "box:99999", "a b:1", "[:1")],
)
def test_an_exporters_address(typed, url):
    if url:
        assert exporter_url(typed) == url
    else:
        with pytest.raises(ValueError, match="a URL or host:port"):
            exporter_url(typed)
