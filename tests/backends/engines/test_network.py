import asyncio
import socket
import ssl
from urllib.parse import quote

import pytest
import trustme

from backends.engines import probe
from backends.engines.detect import detect
from backends.engines.target import Address, Target
from backends.model.errors import BackendError
from backends.protocols import framing
from backends.timing.messages import Job
from backends.timing.process import Connection, StampingSelector
from tests.support.driving import open_comparison, play, play_in, target

KEY = "sk-a/b&c_1234"
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"


def endless(handler, head=STREAM + b"data: "):
    handler.wfile.write(head)
    while True:
        handler.wfile.write(b"x" * 2**16)


def test_each_fault_on_the_wire_ends_in_plain_words_and_leaves_the_other_side_be(serve, monkeypatch):
    monkeypatch.setattr(framing, "MAX_FRAME_BYTES", 2**18)
    page = b"<html><head><title>502 Bad Gateway</title></head><body>nginx</body></html>"
    faults = {
        "not HTTP": lambda handler: handler.wfile.write(b"\x00\xffjunk\r\n\r\n"),
        "hung up without answering": lambda handler: None,
        "not an LLM reply: junk": lambda handler: handler.wfile.write(STREAM + b"data: junk\n\n"),
        "without ending a frame": endless,
        "HTTP 502: 502 Bad Gateway": lambda handler: handler.answer(502, page),
        "HTTP 429: slow down": lambda handler: handler.answer(429, {"error": {"message": "slow down"}}),
        "HTTP 503: Error loading": lambda handler: handler.answer(503, {"error": {"message": "Error loading"}}),
    }
    a = serve("vllm")
    with open_comparison(a, serve("vllm")) as comparison:
        for words, a.wire in faults.items():
            failed, other = play_in(comparison, mode="parallel").runs
            assert (words in failed.failure.message, bool(failed.failure.advice)) == (True, True), failed.failure
            assert (other.ok, other.text) == (True, "One two three four")
        a.wire = None
        assert all(run.ok for run in play_in(comparison).runs)


async def test_a_probes_answer_that_never_ends_is_given_up(serve, monkeypatch):
    monkeypatch.setattr(probe, "MAX_ANSWER_BYTES", 2**18)
    asking = probe.HttpProbe(target(serve("vllm", wire=endless)))
    with pytest.raises(BackendError, match="is over"):
        await asking.post("/v1/completions", {"prompt": "Hi"})


@pytest.fixture
def private_ca(serve, tmp_path):
    """A server, and the file of the authority that signed its certificate."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return serve("llama.cpp", tls=context), str(tmp_path / "ca.pem")


def test_a_private_authority_is_trusted_once_it_is_named(private_ca, serve, monkeypatch):
    scripted, authority = private_ca
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    proxy = serve()
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    assert ([run.ok for run in play(scripted, scripted).runs], proxy.routes) == ([True, True], [])


async def test_each_tls_mistake_gets_its_own_advice_and_no_key(private_ca, serve, monkeypatch):
    async def advice(url):
        with pytest.raises(BackendError) as failed:
            await detect(target(url, api_key=KEY))
        return failed.value.advice

    scripted, authority = private_ca
    assert "SSL_CERT_FILE" in await advice(scripted.url)
    assert "write https://" in await advice(scripted.url.replace("https", "http"))
    assert "write http://" in await advice(serve().url.replace("http", "https"))
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    assert "host name" in await advice(scripted.url.replace("127.0.0.1", "localhost"))
    assert scripted.headers == []


def test_no_redirect_is_followed_and_a_key_goes_only_to_its_own_side(serve):
    a, b, elsewhere = serve("vllm", key=KEY), serve("vllm"), serve("vllm")
    a.wire = lambda handler: handler.answer(307, b"", Location=elsewhere.url + handler.path)
    with open_comparison(target(a, api_key=KEY, api="anthropic"), b) as comparison:
        in_run = play_in(comparison).runs[0]
        a.redirect = elsewhere.url
        in_probe = play_in(comparison).runs[0]
    assert all("Redirects are not followed" in run.failure.advice for run in (in_run, in_probe))
    assert (elsewhere.routes, KEY in str(b.headers), a.runs[0].headers["x-api-key"]) == ([], False, KEY)


def test_a_key_that_a_server_repeats_is_in_no_recording(serve):
    a = serve("vllm", f"1 {KEY}", (f"m-{KEY}",), reasoning=(KEY,), chunks=("It is sk-", KEY[3:7], KEY[7:], " sk"))
    b = serve("llama.cpp", failure=(500, {"error": f"{KEY} or {quote(KEY, safe='')}"}))
    with open_comparison(target(a, api_key=KEY), target(b, api_key=KEY), save=True) as comparison:
        echoed, failed = play_in(comparison).runs
    assert (echoed.text, echoed.stream.chunks, echoed.backend.model) == (f"It is {'*' * len(KEY)} sk", 5, "m-[key]")
    assert failed.failure.message == "HTTP 500: [key] or [key]"
    assert KEY[-6:] not in comparison.recorder.path.read_text()


@pytest.mark.parametrize("spelled", [rb"a\/b\u0026c", rb"a\\/b\\u0026c", b"a%2Fb%26c", b"a/b&amp;c"])
def test_a_key_is_found_in_any_escaping(spelled):
    assert Target(Address("box", 1), api_key="a/b&c").without_key(b"bad %s!" % spelled) == b"bad [key]!"


def test_a_placeholder_for_a_key_leaves_honest_text_alone():
    assert Target(Address("box", 1), api_key="ollama").shown("ollama/qwen") == "ollama/qwen"


async def test_a_name_whose_first_address_hangs_is_reached_before_the_clock_starts(serve, monkeypatch):
    scripted, loop, tried = serve(), asyncio.get_running_loop(), []
    connect = loop.sock_connect

    async def resolve(*_, **__):
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (host, scripted.port)) for host in ("slow", "127.0.0.1")]

    async def hang_on_the_first(sock, address):
        tried.append(address[0])
        await (asyncio.Event().wait() if address[0] == "slow" else connect(sock, address))

    monkeypatch.setattr(loop, "getaddrinfo", resolve)
    monkeypatch.setattr(loop, "sock_connect", hang_on_the_first)
    connection = Connection(Job(1, "localhost", scripted.port, False, b"GET /"), watch := StampingSelector())
    assert connection.write_tail() is None
    await connection.open()
    connection.write_tail()
    assert (tried, set(watch.awaited)) == (["slow", "127.0.0.1"], {1})
    connection.close()
