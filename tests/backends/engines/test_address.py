import pytest

from backends.engines.address import parse_address
from backends.model.errors import UsageError


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("localhost:8080", "http://localhost:8080"),
        (" 'http://box.lan:8000/v1/' ", "http://box.lan:8000"),
        ("https://box.lan/llm/v1/chat/completions", "https://box.lan/llm"),
        ("HTTP://Box.lan:11434/api/chat", "http://box.lan:11434"),
        ("http://box", "http://box"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8080", "http://127.0.0.1:8080"),
        ("[::]:8080", "http://[::1]:8080"),
        ("::1", "http://[::1]:11434"),
        ("ollama", "http://127.0.0.1:11434"),
        ("vLLM", "http://127.0.0.1:8000"),
        ("lmstudio", "http://127.0.0.1:1234"),
        ("PolyStrata", "http://127.0.0.1:8080"),
        ("box.lan:8080/v1/messages", "http://box.lan:8080"),
        ("box.lan:8080/chat/completions?x=1", "http://box.lan:8080"),
        ("https://box.lan/api/v1", "https://box.lan/api"),
        ("box.lan:8080/upstream/qwen:9b/v1", "http://box.lan:8080/upstream/qwen%3A9b"),
        ("http://::1/v1", "http://[::1]"),
        ("[fe80::1%25eth0]:8080", "http://[fe80::1%eth0]:8080"),
        ("Localhost/v1", "http://localhost:11434"),
    ],
)
def test_an_address_is_read_as_people_write_it(text, url):
    assert parse_address(text).url == url


@pytest.mark.parametrize("text", ["", "olama", "ftp://box:21", "box:port", "box:70000", "http://", "a b:1", "[::1"])
def test_what_is_no_address_is_refused_with_advice(text):
    with pytest.raises(UsageError, match="Give a URL"):
        parse_address(text)


def test_a_password_in_an_address_is_refused_and_not_repeated():
    with pytest.raises(UsageError) as refused:
        parse_address("http://me:hunter2@box:1")
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        (' "box" ', "http://box:11434"),
        ("", "http://127.0.0.1:11434"),
        (":1", "http://127.0.0.1:1"),
        ("0.0.0.0:1", "http://127.0.0.1:1"),
        ("::", "http://[::1]:11434"),
        ("[::1]", "http://[::1]:11434"),
        ("http://box", "http://box"),
        ("https://box/llm/", "https://box/llm"),
    ],
)
def test_ollama_means_ollama_host_where_that_is_set(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert parse_address("ollama").url == url


def test_a_wrong_ollama_host_is_named(monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "box:99999")
    with pytest.raises(UsageError, match="OLLAMA_HOST: 'box:99999'"):
        parse_address("ollama")


def test_llama_cpp_has_two_usual_ports():
    assert [address.port for address in parse_address("llama.cpp").candidates()] == [8080, 9931]


def test_only_loopback_is_local():
    hosts = ("localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]", "llm.localhost", "10.0.0.1", "box.lan")
    assert [parse_address(f"{host}:1").loopback for host in hosts] == [True] * 5 + [False] * 2
