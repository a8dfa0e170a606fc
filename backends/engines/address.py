"""Addresses as people type and paste them."""

import ipaddress
import os
import re
from dataclasses import dataclass, replace
from urllib.parse import quote, urlsplit

from backends.engines.table import OLLAMA, USUAL_ADDRESSES
from backends.model.errors import UsageError

_ROUTE = re.compile(
    r"(?P<v1>/v1)?(?P<route>/(chat/completions|completions?|messages|responses|models|health|props)"
    r"|/api/(chat|generate|tags|ps|version))?/*$"
)
_APIS = {
    "/completion": "completions",
    "/completions": "completions",
    "/chat/completions": "openai",
    "/messages": "anthropic",
    "/api/chat": "chat",
    "/api/generate": "generate",
}
_VERSIONED = re.compile(r"/v\d+([a-z]+\d*)?(/|$)")
_BASES = ("/v1", "", "/api")
_BIND_ADDRESSES = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1", "::0": "::1"}
_SCHEME_PORTS = {"http": 80, "https": 443}
_ADVICE = "Give a URL, host:port, a name from llmduel.toml or an engine's name, such as ollama, llama.cpp or vllm."


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    scheme: str = "http"
    path: str = ""
    other_ports: tuple[int, ...] = ()
    """Tried when no LLM server is on `port`: an engine's usual port may have changed between releases."""
    bases: tuple[str, ...] = _BASES
    """What may stand between `path` and /chat/completions, likeliest first. Requests use the first."""
    api: str | None = None
    """The API whose route was pasted."""

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _SCHEME_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.removeprefix("::ffff:")).is_loopback
        except ValueError:
            return self.host.rstrip(".").rpartition(".")[2] == "localhost"

    @property
    def place(self) -> tuple[str, int, str]:
        """Equal for two spellings of one server's address."""
        return ("127.0.0.1" if self.host in ("localhost", "::1") else self.host, self.port, self.path)

    def locate(self, route: str) -> str:
        """The whole path on this server of a route that is spelled as usual."""
        return self.path + (self.bases[0] + route.removeprefix("/v1") if route.startswith("/v1/") else route)

    def url_of(self, route: str) -> str:
        return f"{self.scheme}://{self.authority}{self.locate(route)}"

    def candidates(self) -> list["Address"]:
        return [replace(self, port=port, other_ports=()) for port in (self.port, *self.other_ports)]


def parse_address(text: str) -> Address:
    text = text.strip().strip("'\"").strip()
    if ports := USUAL_ADDRESSES.get(text.lower()):
        if text.lower() == OLLAMA.name and (host := os.environ.get("OLLAMA_HOST", "").strip().strip("'\"").strip()):
            try:
                return _parse_url(host)
            except UsageError as error:
                raise UsageError(f"OLLAMA_HOST: {error.message}", "Set it to host:port, or unset it.") from None
        return Address("127.0.0.1", ports[0], other_ports=ports[1:])
    # A lone word is far more often a mistyped name than a host, and must not send a prompt anywhere.
    if text.lower().partition("/")[0] != "localhost" and not re.search(r"[.:]", text):
        raise UsageError(f"{text!r} is neither an address nor the name of a backend.", _ADVICE)
    return _parse_url(text)


def _parse_url(text: str) -> Address:
    if "@" in text:
        raise UsageError(
            "An address cannot hold an @, and only ollama@ and llama.cpp@ name a build.",
            "Give the server's URL alone, and any key with --api-key.",
        )
    scheme, has_scheme, rest = text.partition("://")
    if not has_scheme:
        scheme, rest = "http", text
    authority, slash, tail = rest.partition("/")
    if authority.count(":") > 1 and not authority.startswith("["):
        rest = f"[{authority}]{slash}{tail}"
    try:
        parts = urlsplit(f"//{rest}")
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        if scheme.lower() not in _SCHEME_PORTS or port == 0 or not authority or re.search(r"[^\w.:%-]", host):
            raise ValueError(text)
    except ValueError:
        raise UsageError(f"{text!r} is not an http or https address.", _ADVICE) from None
    # A bare host means Ollama's port, as it does in OLLAMA_HOST.
    default_port = _SCHEME_PORTS[scheme.lower()] if has_scheme else OLLAMA.ports[0]
    host = _BIND_ADDRESSES.get(host, host.replace("%25", "%"))
    return _with_path(Address(host, port or default_port, scheme.lower()), parts.path)


def _with_path(address: Address, typed: str) -> Address:
    ending = next(_ROUTE.finditer(typed))
    path = quote(typed[: ending.start()], safe="/%")
    bases: tuple[str, ...] = _BASES
    if ending["v1"]:
        bases = ("/v1",)
    elif ending["route"] in ("/chat/completions", "/completions", "/messages"):
        bases = ("",)
    elif _VERSIONED.search(path):
        bases = ("", "/v1")
    return replace(address, path=path, bases=bases, api=_APIS.get(ending["route"]))
