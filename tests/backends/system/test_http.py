import asyncio
import logging
import os
import socket
import subprocess
import sys

import pytest

from backends.launch.server_process import ServerProcess
from backends.sensors.exporters import Exporter
from backends.system.http import Client
from tests.support.driving import play, target
from tests.support.exporters import StandIn, dcgm

KEY = "sk-a/b&c_1234"


@pytest.fixture
async def listen():
    """Answers each request unless it is for /silent. Gives the port, and a queue of the hang-ups that it saw."""
    servers, hang_ups = [], asyncio.Queue()

    async def handle(reader, writer):
        if b"/silent" in await reader.readuntil(b"\r\n\r\n"):
            hang_ups.put_nowait("waiting")
        else:
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        hang_ups.put_nowait(await reader.read())
        writer.close()

    async def start(host):
        servers.append(await asyncio.start_server(handle, host, 0))
        return servers[-1].sockets[0].getsockname()[1], hang_ups

    yield start
    for server in servers:
        server.close()


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
async def test_localhost_is_reached_on_either_family_and_no_connection_is_kept(listen, host):
    if host not in {entry[4][0] for entry in socket.getaddrinfo("localhost", None, flags=socket.AI_ADDRCONFIG)}:
        pytest.skip(f"localhost is not {host} here")
    port, hang_ups = await listen(host)
    client = Client(url := f"http://localhost:{port}")
    assert (await client.request(url, 60)).body == b"ok"
    assert await asyncio.wait_for(hang_ups.get(), 60) == b""


async def test_a_cancelled_request_hangs_up(listen):
    port, hang_ups = await listen("127.0.0.1")
    client = Client(url := f"http://127.0.0.1:{port}/silent")
    task = asyncio.create_task(client.request(url, 600))
    await hang_ups.get()
    task.cancel()
    assert (await asyncio.wait_for(hang_ups.get(), 60), task.cancelling()) == (b"", 1)


def test_the_log_has_each_request_and_no_key_or_query(serve, caplog):
    caplog.set_level(logging.DEBUG)
    a, b = serve("vllm", f"1 {KEY}", (f"m-{KEY}",), key=KEY), serve("llama.cpp")
    b.wire = lambda handler: handler.answer(500, {"error": KEY}, Warning=KEY)
    play(target(a, api_key=KEY), target(b, api_key=KEY))
    with StandIn(dcgm()) as stand_in:
        exporter = Exporter(f"{stand_in.url}?token=sesame", "box")
        exporter.scrape()
        exporter.hang_up()
    for line in (
        f"GET {a.url}/v1/models: 200, ",
        f"POST {a.url}/v1/chat/completions: 200 (ok), ",
        f"POST {b.url}/v1/chat/completions: 500 (error), ",
        f"{a.url} lacks a signature of llama.cpp: /v1/models header server matches",
        f"{a.url} has a signature of vLLM: /v1/models data.0.owned_by matches 'vllm'",
        f"{a.url} is taken for vLLM",
        f"GET {stand_in.url}: 200, {len(dcgm())} bytes in ",
    ):
        assert line in caplog.text
    assert (KEY[-6:] in caplog.text, "sesame" in caplog.text) == (False, False)


def test_nothing_is_logged_while_a_timed_request_is_in_flight(serve, caplog):
    caplog.set_level(logging.INFO)
    seen = []

    def scrape_then_answer(handler):
        exporter.scrape()
        exporter.hang_up()
        seen.append(caplog.text)
        handler.answer(500, b"")

    with StandIn(dcgm()) as stand_in:
        exporter = Exporter(stand_in.url, "box")
        play(serve("llama.cpp"), serve("llama.cpp", wire=scrape_then_answer))
    assert (stand_in.url in seen[0], stand_in.url in caplog.text) == (False, True)


def test_asking_a_server_does_not_import_httpx():
    code = "import sys, backends.system.http as http; http.Client('http://x'); assert 'httpx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
async def test_a_request_names_its_host_and_an_answers_headers_are_found_in_small_letters(host):
    heads = []

    async def handle(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n{}"))
        writer.write(b"HTTP/1.1 200 OK\r\nServer: one\r\nSERVER: two\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    try:
        server = await asyncio.start_server(handle, host.strip("[]"), 0)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    async with server:
        origin = f"{host}:{server.sockets[0].getsockname()[1]}"
        response = await Client(f"http://{origin}").request(f"http://{origin}/é%2F x?a=b", 60, b"{}")
    assert heads[0].startswith(f"POST /%C3%A9%2F%20x?a=b HTTP/1.1\r\nHost: {origin}\r\n".encode())
    assert response.headers["server"] == "one, two"


def test_a_started_server_is_logged_without_its_arguments_or_each_poll(caplog):
    caplog.set_level(logging.INFO)
    with ServerProcess("files") as server:
        command = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", str(server.port)]
        server.start(command, os.environ, "/", server.folder)
    for line in ("Started files on port", "files was ready after", "Stopping files on port", "/: 200, "):
        assert caplog.text.count(line) == 1
    assert (caplog.text.count("unreachable") < 3, "http.server" in caplog.text) == (True, False)
