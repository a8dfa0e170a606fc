"""Whom the relay serves, and with which routes."""

import asyncio
import io

import h11
import pytest

from backends.commands.watch.job import exposure
from backends.engines.target import Address
from backends.proxy import forwarding, refusals
from backends.proxy.copies import Outbox
from backends.proxy.messages import Access, Ending
from backends.proxy.route import Route, is_from_this_machine

NAMES = refusals.own_names(Access())


def check(line, all_routes=False, host="localhost", **headers):
    method, target = line.split()
    fields = [("Host", host), *((name.replace("_", "-"), value) for name, value in headers.items())]
    return refusals.check(h11.Request(method=method, target=target, headers=fields), NAMES, all_routes)


@pytest.mark.parametrize("host", ["llmduel:11435", "my_app-watch-1", "watch.default.svc.cluster.local", "x.internal"])
def test_a_private_name_passes_unless_a_page_of_that_name_sent_the_request(host):
    assert check("POST /api/chat", host=host) is None
    assert check("POST /api/chat", host=host, Origin="http://localhost:3000") is None
    assert check("POST /api/chat", host=host, Origin=f"http://{host}").status == 403


def test_a_public_name_is_refused_with_the_flag_that_allows_it():
    assert check("GET /", True, "llm.example:80").failure.advice.endswith("--allow-host llm.example.")
    assert check("GET /", True, "a.example;ls").failure.advice.endswith("--allow-host NAME.")


@pytest.mark.parametrize(
    "line",
    [
        "POST /api/chat",
        "POST /api/embed",
        "POST /api/show",
        "POST /v1/messages?beta=true",
        "POST /v1/chat/completions",
        "POST /chat/completions",
        "POST /v1/embeddings",
        "POST /api/v1/chat",
        "POST /upstream/qwen3:8b/v1/chat/completions",
        "POST /v1/token/encode",
        "GET /v1/model",
        "GET /api/tags",
        "GET /v1/models/hf.co/someone/model:Q4_K_M",
        "HEAD /",
        "OPTIONS /api/chat",
    ],
)
def test_another_machine_gets_what_an_app_needs(line):
    assert check(line) is None


@pytest.mark.parametrize(
    "line",
    [
        "POST /api/pull",
        "POST /api/push",
        "POST /api/create",
        "POST /api/copy",
        "DELETE /api/delete",
        "POST /api/blobs/v1/completions",
        "POST /api/pull?/api/chat",
        "POST /slots/0?action=save",
        "GET /slots",
        "GET /v1/models/../../slots",
        "GET /v1/models/%2e%2e/%2e%2e/slots",
        "POST /props",
        "POST /v1/model/unload",
        "POST /upstream/m/slots/0?action=save",
        "POST /upstream/../v1/completions",
        "POST /models/load",
        "POST /lora-adapters",
        "DELETE /v1/models/m",
    ],
)
def test_it_gets_the_rest_only_when_the_user_asks(line):
    assert "--allow-all-routes" in check(line).failure.advice
    assert check(line, all_routes=True) is None


def test_a_body_that_a_server_could_take_for_a_second_request_is_refused():
    assert check("GET /api/tags", Content_Length="40").status == 403
    assert check("POST /api/chat", Content_Length="4", Transfer_Encoding="chunked").status == 403
    assert check("POST /api/chat", Transfer_Encoding="chunked") is None


@pytest.mark.parametrize(
    ("peer", "here"), [("127.0.0.2", True), ("::1", True), ("192.0.2.1", True), ("192.0.2.7", False)]
)
def test_a_peer_is_this_machine_if_it_is_loopback_or_the_address_that_it_called(peer, here):
    assert is_from_this_machine((("192.0.2.1", 11435), (peer, 50000))) is here


@pytest.mark.parametrize(("all_routes", "passed"), [(False, [b"/api/chat"]), (True, [b"/api/chat", b"/api/pull"])])
async def test_each_request_on_another_machines_connection_is_checked(monkeypatch, all_routes, passed):
    seen, served = [], asyncio.Event()

    async def answer(reader, writer):
        while head := await reader.read(4096):
            seen.append(head.split()[1])
            writer.write(b"HTTP/1.1 204 Done\r\n\r\n")
        writer.close()
        served.set()

    monkeypatch.setattr(forwarding, "is_from_this_machine", lambda ends: False)
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        route = Route(Address(*server.sockets[0].getsockname()), None, NAMES, all_routes, Outbox(io.BytesIO()))
        loop = asyncio.get_running_loop()
        async with await loop.create_server(lambda: forwarding.AppConnection(route), "127.0.0.1", 0) as relay:
            reader, writer = await asyncio.open_connection(*relay.sockets[0].getsockname())
            for path in (b"/api/chat", b"/api/pull"):
                writer.write(b"POST %s HTTP/1.1\r\nHost: watch\r\n\r\n" % path)
                last = await reader.readuntil(b"\r\n\r\n")
            writer.close()
            for app in [*route.apps]:
                app.hang_up(Ending.STOPPED)
            await served.wait()
    route.outbox.close()
    assert seen == passed and last.split()[1] == (b"204" if all_routes else b"403")


def test_the_warning_says_what_other_machines_can_do():
    address = Address("192.0.2.1", 11435)
    assert exposure(address, False).message == "Any machine that can reach 192.0.2.1:11435 can send the server prompts."
    assert "pull and delete" in exposure(address, True).message
