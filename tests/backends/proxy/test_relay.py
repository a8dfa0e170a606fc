"""The real relay process, with each test playing both the app and the server on plain sockets."""

import asyncio
import contextlib
import gzip
import json
import signal
import socket
import ssl
import struct
import sys

import psutil
import pytest
import trustme

from backends.engines.address import parse_address
from backends.engines.target import Address
from backends.model.errors import BackendError, UsageError
from backends.model.events import now
from backends.proxy.client import Relay
from backends.proxy.messages import MAX_BODY_BYTES, Access, Began, Dropped, Ended, Ending, Late, Piece, Responded
from backends.system.ipc import Child

pytestmark = pytest.mark.slow

IP_LOCAL_PORT_RANGE = 51
KEY = b"sk-live/0123456789+abcdef"
GET = b"GET /x HTTP/1.1\r\nHost: localhost\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nContent-Type: Text/Event-Stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def post(body, headers=b"", target=b"/api/chat"):
    return b"POST %s HTTP/1.1\r\nHost: localhost\r\n%sContent-Length: %d\r\n\r\n%s" % (target, headers, len(body), body)


def soon(awaitable):
    return asyncio.wait_for(awaitable, 30)


class End:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.write = reader, writer, writer.write

    async def expect(self, data):
        assert await soon(self.reader.readexactly(len(data))) == data

    async def head(self):
        return await soon(self.reader.readuntil(b"\r\n\r\n"))

    async def rest(self):
        return await soon(self.reader.read())

    async def refusal(self):
        head, _, body = (await self.rest()).partition(b"\r\n\r\n")
        return int(head.split()[1]), json.loads(body)["error"]


class Rig:
    def __init__(self, stack):
        self.stack, self.accepted = stack, asyncio.Queue()

    async def start(self, path="", tls=None, address=None, **access):
        listener = await asyncio.start_server(lambda *ends: self.accepted.put_nowait(ends), "127.0.0.1", 0, ssl=tls)
        self.stack.callback(listener.close)
        port, others = listener.sockets[0].getsockname()[1], set(Child.running)
        self.address = address or Address("127.0.0.1", port, "https" if tls else "http", path)
        self.relay = await Relay.start(self.address, Access(**access))
        self.stack.push_async_callback(self.relay.stop)
        self.process = psutil.Process((Child.running - others).pop())
        return self

    def _end(self, reader, writer):
        self.stack.callback(lambda: writer.transport.abort())
        return End(reader, writer)

    async def app(self, request=b"", host="127.0.0.1"):
        app = self._end(*await asyncio.open_connection(host, self.relay.address.port))
        app.write(request)
        return app

    async def server(self):
        return self._end(*await soon(self.accepted.get()))

    async def both(self, request=GET):
        app, server = await self.app(request), await self.server()
        await server.expect(self.forwarded(request))
        return app, server

    def forwarded(self, request):
        return request.replace(b"Host: localhost", b"Host: " + self.address.authority.encode())

    async def until_closed(self):
        async with asyncio.timeout(30):
            while any(each.raddr for each in self.process.net_connections("tcp")):
                await asyncio.sleep(0.01)

    async def copies(self, late=False):
        await self.relay.stop()
        return [message async for message in self.relay if late or not isinstance(message, Late)]


@pytest.fixture
async def unstarted():
    async with contextlib.AsyncExitStack() as stack:
        yield Rig(stack)


@pytest.fixture
async def rig(unstarted):
    return await unstarted.start()


def endings(copies):
    return [message.how for message in copies if isinstance(message, Ended)]


def body_of(copies):
    return b"".join(message.data for message in copies if isinstance(message, Piece))


async def passes(source, destination, data):
    source.write(data)
    await destination.expect(data)


async def test_each_piece_passes_as_it_comes_and_is_stamped_then(rig):
    start_t = now()
    app, server = await rig.both(post(b'{"a": 1}', target=b"/api/chat?x=1"))
    times = []
    for data in (CHUNKED + chunk(b"one"), chunk(b"two"), chunk(b"")):
        times.append(now())
        await passes(server, app, data)
    began, responded, one, two, ended = await rig.copies()
    assert began == Began(0, began.t, "POST", "/api/chat", b'{"a": 1}')
    assert responded == Responded(0, one.t, 200, "text/event-stream")
    assert (one.data, two.data, ended.how) == (b"one", b"two", Ending.COMPLETE)
    assert start_t < began.t < times[0] < one.t < times[1] < two.t < times[2] < ended.t


async def test_requests_of_every_shape_pass_unchanged_on_one_connection(rig):
    odd = b"X-Two: a\r\nx-two: b\r\nOrigin: http://site.example\r\nCookie: a=1\r\nX-Latin: \xe9\r\n"
    exchanges = [
        (b"HEAD / HTTP/1.1\r\nHost: localhost\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 17\r\n\r\n"),
        (
            post(b"", odd, b"/a%2fb/../%zz;c?q=%20+&q=&&"),
            b"HTTP/1.1 204 Nothing\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n\r\n",
        ),
        (GET, b"HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n"),
        (GET, b"HTTP/1.1 307 Elsewhere\r\nLocation: /y\r\nContent-Length: 0\r\n\r\n"),
        (GET.replace(b"GET /x", b"OPTIONS *"), OK),
        (GET.replace(b"GET /x", b"DELETE //site.example/x"), b"HTTP/1.1 500 Oops\r\nContent-Length: 1\r\n\r\n!"),
        (
            b"PUT /x HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\nSum: 1\r\n\r\n",
            CHUNKED + b"2;note\r\nok\r\n0\r\nSum: 2\r\n\r\n",
        ),
    ]
    app, server = await rig.both()
    await passes(server, app, OK)
    for request, response in exchanges:
        app.write(request)
        await server.expect(rig.forwarded(request))
        await passes(server, app, response)
    assert endings(await rig.copies()) == [Ending.COMPLETE] * (1 + len(exchanges))


async def test_many_requests_are_open_at_once(rig):
    pairs = [await rig.both(post(b"%d" % number)) for number in range(32)]
    for number, (app, server) in reversed([*enumerate(pairs)]):
        await passes(server, app, CHUNKED + chunk(b"%d" % number) + chunk(b""))
    copies = await rig.copies()
    asked = {message.id: message.body for message in copies if isinstance(message, Began)}
    assert len(asked) == 32 and asked == {message.id: message.data for message in copies if isinstance(message, Piece)}


async def test_a_request_sent_early_waits_its_turn(rig):
    app, server = await rig.app(GET + post(b"second")), await rig.server()
    for request in (GET, post(b"second")):
        await server.expect(rig.forwarded(request))
        await passes(server, app, OK)
    assert [message.body for message in await rig.copies() if isinstance(message, Began)] == [b"", b"second"]


async def test_an_old_client_stays_one_and_its_body_ends_with_the_connection(rig):
    app, server = await rig.app(b"GET /x HTTP/1.0\r\n\r\n"), await rig.server()
    await server.expect(rig.forwarded(GET).replace(b"1.1", b"1.0"))
    server.write(b"HTTP/1.0 200 OK\r\n\r\nall")
    server.writer.close()
    assert await app.rest() == b"HTTP/1.0 200 OK\r\n\r\nall"
    assert endings(await rig.copies()) == [Ending.COMPLETE]


async def test_the_server_decides_on_100_continue(rig):
    app, server = await rig.both(post(b"body", b"Expect: 100-continue\r\n").removesuffix(b"body"))
    await passes(server, app, b"HTTP/1.1 100 Continue\r\n\r\n")
    await passes(app, server, b"body")
    await passes(server, app, OK)
    began, responded, *_ = await rig.copies()
    assert (began.body, responded.status) == (b"body", 200)


async def test_an_answer_before_the_end_of_the_upload_passes(rig):
    app, server = await rig.both(post(b"body")[:-2])
    await passes(server, app, OK.replace(b"200", b"413"))
    await passes(app, server, b"dy")
    app.write(GET)
    await server.expect(rig.forwarded(GET))
    copies = await rig.copies()
    assert (copies[0].body, endings(copies)) == (None, [Ending.COMPLETE, Ending.STOPPED])


async def test_compressed_bodies_pass_packed_and_are_copied_unpacked(rig):
    packed = gzip.compress(b"hello")
    app, server = await rig.both(post(packed, b"Content-Encoding: gzip\r\n"))
    await passes(server, app, CHUNKED[:-2] + b"Content-Encoding: gzip\r\n\r\n" + chunk(packed) + chunk(b""))
    app.write(GET)
    await server.head()
    await passes(server, app, CHUNKED[:-2] + b"Content-Encoding: br\r\n\r\n" + chunk(b"???") + chunk(b""))
    copies = await rig.copies()
    assert (copies[0].body, body_of(copies)) == (b"hello", b"hello")
    assert endings(copies) == [Ending.COMPLETE, Ending.UNREADABLE]


async def test_a_huge_upload_is_not_held(rig):
    block, blocks = bytes(2**20), 4 * MAX_BODY_BYTES >> 20
    app, server = await rig.both(post(b"").replace(b"Length: 0", b"Length: %d" % (blocks << 20)))
    before = rig.process.memory_info().rss
    app.write(block * blocks)
    for _ in range(blocks):
        await server.expect(block)
        assert rig.process.memory_info().rss - before < 16 * 2**20
    await passes(server, app, OK)
    assert (await rig.copies())[0].body is None


async def test_a_huge_response_to_a_slow_app_is_not_held_and_its_stamps_are_late(rig):
    block, blocks = bytes(2**20), 4 * MAX_BODY_BYTES >> 20
    app, server = await rig.both()
    before = rig.process.memory_info().rss
    await passes(server, app, OK.replace(b"2\r\n\r\nok", b"%d\r\n\r\n" % (blocks << 20)))
    server.write(block * blocks)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(server.writer.drain(), 0.5)
    for _ in range(blocks):
        await app.expect(block)
    assert rig.process.memory_info().rss - before < 2 * MAX_BODY_BYTES
    copies = await rig.copies(late=True)
    assert endings(copies) == [Ending.UNREADABLE] and any(isinstance(message, Late) for message in copies)


async def test_a_websocket_passes_unread(rig):
    app, server = await rig.both(GET[:-2] + b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    await passes(server, app, b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x01a")
    await passes(app, server, b"\x81\x81maskb")
    await passes(server, app, b"\x88\x00")
    app.writer.close()
    assert await server.rest() == b""
    assert endings(await rig.copies()) == [Ending.UPGRADED]


async def test_an_answer_that_is_not_http_passes(rig):
    app, server = await rig.both()
    await passes(server, app, b"SSH-2.0\r\n\r\n")
    await passes(server, app, b"more")
    assert endings(await rig.copies()) == [Ending.UNREADABLE]


@pytest.mark.parametrize("trusted", [True, False])
async def test_tls_and_a_base_path(unstarted, monkeypatch, tmp_path, trusted):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    rig = await unstarted.start("/llm", tls)
    app = await rig.app(GET)
    app.writer.write_eof()
    if trusted:
        server = await rig.server()
        await server.expect(rig.forwarded(GET).replace(b"/x", b"/llm/x"))
        await passes(server, app, OK)
    else:
        status, error = await app.refusal()
        assert status == 502 and "SSL_CERT_FILE" in error["message"]
    assert (await rig.copies())[0].path == "/x"


@pytest.mark.parametrize("so_far", [b"", CHUNKED + chunk(b"one")], ids=["in prefill", "in the reply"])
async def test_when_the_app_hangs_up_so_does_the_relay(rig, so_far):
    app, server = await rig.both()
    await passes(server, app, so_far)
    app.writer.close()
    assert await server.rest() == b""
    server.writer.close()
    await rig.until_closed()
    assert endings(await rig.copies()) == [Ending.APP_HUNG_UP]


async def test_a_reply_to_an_app_that_has_gone_is_a_hang_up_and_ends_the_connection(rig):
    app, server = await rig.both()
    app.writer.close()
    assert await server.rest() == b""
    server.write(CHUNKED + chunk(b"one"))
    await rig.until_closed()
    assert endings(await rig.copies()) == [Ending.APP_HUNG_UP]


@pytest.mark.parametrize("requests", [1, 2])
async def test_an_app_that_closes_only_its_sending_half_gets_its_replies(rig, requests):
    app = await rig.app(GET * requests)
    app.writer.write_eof()
    server = await rig.server()
    for _ in range(requests - 1):
        await server.expect(rig.forwarded(GET))
        await passes(server, app, OK)
    assert await server.rest() == rig.forwarded(GET)
    await passes(server, app, CHUNKED + chunk(b"one"))
    server.write(chunk(b""))
    assert await app.rest() == chunk(b"")
    assert body_of(await rig.copies()).endswith(b"one")


async def test_a_target_passes_as_the_app_wrote_it(rig):
    request = GET.replace(b"/x", "/modèle?name=é%20".encode() + b"\xff")
    app = await rig.app(b"\r\n" + request[:9])
    await soon(app.writer.drain())
    app.write(request[9:])
    server = await rig.server()
    await server.expect(rig.forwarded(request))
    await passes(server, app, OK)
    assert (await rig.copies())[0].path == "/mod%C3%A8le"


@pytest.mark.skipif(sys.platform != "linux", reason="reads another process's limits")
@pytest.mark.unforked
async def test_the_relay_may_open_as_many_files_as_the_system_allows_and_says_when_that_is_too_few(unstarted):
    own, files = psutil.Process(), psutil.RLIMIT_NOFILE
    soft, hard = own.rlimit(files)
    own.rlimit(files, (256, hard))
    try:
        rig = await unstarted.start()
    finally:
        own.rlimit(files, (soft, hard))
    await rig.both()
    assert rig.process.rlimit(files) == (hard, hard)
    rig.process.rlimit(files, (rig.process.num_fds() + 1, hard))
    status, error = await (await rig.app(GET)).refusal()
    assert status == 503 and "ulimit" in error["message"]


@pytest.mark.parametrize("so_far", [b"", CHUNKED + chunk(b"one"), OK[:-1]])
async def test_a_response_that_breaks_off_is_not_completed(rig, so_far):
    app, server = await rig.both()
    server.write(so_far)
    server.writer.close()
    assert await app.rest() == so_far
    assert endings(await rig.copies()) == [Ending.SERVER_BROKE_OFF]


async def test_a_reset_reaches_the_app_as_a_reset(rig):
    app, server = await rig.both()
    await passes(server, app, b"HTTP/1.1 200 OK\r\n\r\nno length")
    server.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    server.writer.transport.abort()
    with pytest.raises(ConnectionResetError):
        await app.rest()
    assert endings(await rig.copies()) == [Ending.SERVER_BROKE_OFF]


async def test_a_server_that_is_down_gives_502_until_it_is_back(unstarted):
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        rig = await unstarted.start(address=Address(*holder.getsockname()))
        status, error = await (await rig.app(post(bytes(3_000_000)))).refusal()
        assert status == 502 and f"Cannot connect to {rig.address.url}: nothing is listening" in error
        waiting = await rig.app(post(b"body", b"Expect: 100-continue\r\n").removesuffix(b"body"))
        assert (await waiting.refusal())[0] == 502
        listener = await asyncio.start_server(lambda *ends: rig.accepted.put_nowait(ends), sock=holder)
        app, server = await rig.both()
        await passes(server, app, OK)
        listener.close()
    copies = await rig.copies()
    assert len(copies[0].body) == 3_000_000
    assert endings(copies) == [Ending.SERVER_DOWN, Ending.SERVER_DOWN, Ending.COMPLETE]


async def test_only_this_machines_names_are_served(rig):
    for host in ("site.example", "localhost.site.example:80", "127.0.0.1.site.example", ""):
        status, error = await (await rig.app(post(b"{}").replace(b"localhost", host.encode()))).refusal()
        assert status == 403 and "--allow-host" in error
    assert rig.accepted.empty()
    own = ("LOCALHOST:1", "app.localhost", "[::1]:1", "192.168.1.5:1", "host.docker.internal:1", socket.gethostname())
    for host in own:
        await rig.app(GET.replace(b"localhost", host.encode()))
        await (await rig.server()).expect(rig.forwarded(GET))
    copies = await rig.copies()
    assert copies[0].body is None and endings(copies)[:4] == [Ending.REFUSED] * 4


async def test_a_name_passes_once_it_is_allowed(unstarted):
    rig = await unstarted.start(names=("LLM.example",))
    await rig.app(GET.replace(b"localhost", b"llm.example:80"))
    await (await rig.server()).expect(rig.forwarded(GET))


async def test_it_is_no_general_proxy(rig):
    for line in (b"GET " + rig.address.url.encode() + b"/x", b"CONNECT " + rig.address.authority.encode()):
        status, error = await (await rig.app(GET.replace(b"GET /x", line))).refusal()
        assert status == 400 and "base URL" in error["message"]
    status, error = await (await rig.app(b"\x16\x03\x01\x02\x00")).refusal()
    assert status == 400 and "http://" in error["message"]
    assert rig.accepted.empty()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


async def test_it_does_not_forward_to_itself():
    port = free_port()
    with pytest.raises(UsageError, match="the server's own address"):
        await Relay.start(Address("127.0.0.1", port), Access(port=port))
    relay = await Relay.start(Address("127.1", port), Access(port=port))
    app = End(*await asyncio.open_connection("127.0.0.1", port))
    app.write(GET)
    assert (await app.refusal())[0] == 508
    app.writer.close()
    await relay.stop()


async def test_a_local_port_that_the_relay_uses_too_is_no_loop(rig):
    _, server = await rig.both()
    taken = server.writer.get_extra_info("peername")
    # Linux gives a port to several connections only when it chooses the port itself, so it is left no other choice.
    with socket.socket() as app:
        try:
            app.setsockopt(socket.IPPROTO_IP, IP_LOCAL_PORT_RANGE, struct.pack("I", taken[1] << 16 | taken[1]))
            app.connect(("127.0.0.1", rig.relay.address.port))
        except OSError:
            pytest.skip("needs Linux 6.3 or later")
        assert app.getsockname() == taken
        app.sendall(GET)
        await (await rig.server()).expect(rig.forwarded(GET))


async def test_it_listens_on_loopback_alone(rig):
    hosts = {each.laddr.ip for each in rig.process.net_connections() if each.status == psutil.CONN_LISTEN}
    assert "127.0.0.1" in hosts and hosts <= {"127.0.0.1", "::1"}
    for host in hosts:
        await rig.app(GET, host)
        await (await rig.server()).expect(rig.forwarded(GET))


async def test_a_port_in_use_is_named(dead_url):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        with pytest.raises(UsageError, match=f"localhost:{port}: Address already in use. Give --listen another port"):
            await Relay.start(parse_address(dead_url), Access(port=port))


@pytest.mark.parametrize(
    ("headers", "query"),
    [(b"Authorization: Bearer %s\r\n" % KEY, b""), (b"X-Api-Key: %s\r\n" % KEY, b""), (b"", b"?a=1&key=" + KEY)],
)
async def test_keys_pass_and_are_named_beside_the_copy(rig, headers, query):
    app, server = await rig.both(post(b"hello", headers, b"/v1/messages" + query))
    await passes(server, app, OK)
    began = (await rig.copies())[0]
    assert (began.path, began.body, began.keys) == ("/v1/messages", b"hello", (KEY.decode(),))


async def test_copies_that_nobody_reads_are_dropped_and_the_traffic_goes_on(rig):
    streaming, stream = await rig.both()
    await passes(stream, streaming, CHUNKED)
    app, server = await rig.both()
    request, before = post(bytes(2**20)), rig.process.memory_info().rss
    for _ in range(200):
        await passes(server, app, OK)
        app.write(request)
        await server.expect(rig.forwarded(request))
    await passes(stream, streaming, chunk(b"late") + chunk(b""))
    assert rig.process.memory_info().rss - before < 100 * 2**20
    copies = await rig.copies()
    (dropped,) = [message for message in copies if isinstance(message, Dropped)]
    began = [message.id for message in copies if isinstance(message, Began)]
    ended = {message.id: message.how for message in copies if isinstance(message, Ended)}
    assert dropped.requests > 100 and len(began) + dropped.requests == 202
    assert sorted(ended) == began and ended[0] is Ending.DROPPED


async def test_it_says_when_it_was_held_up(rig):
    app, server = await rig.both()
    await passes(server, app, CHUNKED)
    rig.process.suspend()
    await asyncio.sleep(0.2)
    rig.process.resume()
    await passes(server, app, chunk(b""))
    assert max(message.late_ms for message in await rig.copies(late=True) if isinstance(message, Late)) > 100


async def test_its_death_is_an_error(rig):
    rig.process.kill()
    with pytest.raises(BackendError, match="relay process was ended"):
        await soon(anext(aiter(rig.relay)))


async def test_it_ends_with_a_parent_that_is_killed(dead_url):
    code = f"""
import asyncio
from backends.engines.address import parse_address
from backends.proxy.client import Relay
from backends.proxy.messages import Access
async def main():
    relay = await Relay.start(parse_address({dead_url!r}), Access())
    print(relay.address.port, flush=True)
    await asyncio.Event().wait()
asyncio.run(main())
"""
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdout=asyncio.subprocess.PIPE)
    app = End(*await asyncio.open_connection("127.0.0.1", int(await soon(parent.stdout.readline()))))
    parent.send_signal(signal.SIGKILL)
    await parent.wait()
    with contextlib.suppress(ConnectionResetError):
        assert await app.rest() == b""
    app.writer.close()
