"""One side of a duel as the user described it, and the request settings that both sides start from."""

import ipaddress
from dataclasses import dataclass, field, replace
from typing import Protocol

from backends.engines.api_keys import KEYS, is_secret, masked, masked_text, without_keys
from backends.model.requests import Settings, Side

# Engines' own defaults differ, so each is sent. top_k and min_p matter only above temperature 0.
DEFAULT_SETTINGS: Settings = {
    "temperature": 0,
    "top_p": 1,
    "top_k": 40,
    "min_p": 0,
    "seed": 42,
    "repeat_penalty": 1.0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "reasoning": False,
    "max_tokens": 256,
}

SCHEME_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Address:
    """Where a server listens."""

    host: str
    port: int
    scheme: str = "http"
    path: str = ""
    other_ports: tuple[int, ...] = ()
    """Tried when no LLM server is on `port`: an engine's usual port may have changed between releases."""
    bases: tuple[str, ...] = ("/v1", "", "/api")
    """What may stand between `path` and /chat/completions, likeliest first. Requests use the first."""
    api: str | None = None
    """The API whose route was pasted."""

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == SCHEME_PORTS[self.scheme] else f"{host}:{self.port}"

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


class ManagedServer(Protocol):
    """A server that llmduel starts and stops itself. `start` and `stop` block."""

    starts: int

    @property
    def running(self) -> bool: ...

    @property
    def version(self) -> str | None: ...

    @property
    def title(self) -> str: ...

    def start(self, timeout_s: float) -> float | None: ...

    def stop(self) -> None: ...

    def log(self) -> str: ...

    def origin(self) -> dict[str, str]: ...

    def extras(self) -> dict[str, bool | str]: ...


@dataclass(frozen=True)
class Target:
    """A side as the user named it: its server, its model and its settings."""

    address: Address
    model: str | None = None
    chosen: Settings = field(default_factory=dict)
    """The settings that the user gave, under their common names."""
    api: str | None = None
    api_key: str | None = field(default=None, repr=False)
    tokenizer: str | None = None
    raw: bool = False
    label: str | None = None
    """From --label, or else its name in llmduel.toml."""
    managed: ManagedServer | None = None
    process: str | None = None
    """Names the server's process or container, where its port does not lead to it."""
    exporters: tuple[str, ...] = ()
    """The Prometheus exporters of the machines that it runs on."""
    bandwidth_gbps: float | None = None
    context: int | None = None
    slots: int | None = None
    """These two as the user asked for them. They take effect only when llmduel starts the server."""
    own_defaults: frozenset[str] = frozenset()
    """Those of the two that were left to this very server, and so are not taken from the side that it is `like`."""
    strict: frozenset[str] = frozenset()
    """Those of the two that were typed for this server although it is already running."""
    options: Settings = field(default_factory=dict)
    """Those of the saved request that is being sent."""
    saved_api: str | None = None
    """The API that the saved requests were sent on. It is used where the server has it, and no other is asked for."""
    like: Side | None = None
    """The side whose effective settings it is yet to take on."""
    made_like: Side | None = None
    """The side whose settings it has taken on."""
    defaults: Settings = field(default_factory=DEFAULT_SETTINGS.copy)
    """Empty for a watched app's request, to which llmduel adds nothing."""

    def follows_file(self, name: str) -> bool:
        """Whether a saved request's option of this name stands. What the user gave overrides it."""
        return name not in self.chosen and not (name == "num_ctx" and self.context)

    @property
    def given(self) -> Settings:
        return {name: value for name, value in self.options.items() if self.follows_file(name)} | self.chosen

    @property
    def settings(self) -> Settings:
        return self.defaults | self.given

    @property
    def asked_api(self) -> str | None:
        return self.api or self.address.api

    @property
    def headers(self) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        if self.asked_api == "anthropic":
            # Anthropic asks for the key under its own name, and some of its imitators know only the usual one.
            headers |= {"anthropic-version": "2023-06-01"} | ({"x-api-key": self.api_key} if self.api_key else {})
        return headers

    @property
    def title(self) -> str:
        """Its name until it answers. The port of a server that llmduel starts is chosen by chance."""
        return self.managed.title if self.managed else self.address.url

    def log(self) -> str:
        """Empty unless llmduel started the server."""
        return self.without_key(self.managed.log().encode()).decode() if self.managed else ""

    def without_key(self, error_body: bytes) -> bytes:
        """Before an error's words are shortened, which could cut a key in two. Even a placeholder goes."""
        if self.api_key:
            error_body = masked(self.api_key, error_body)
        return without_keys(error_body.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def shown(self, text: str) -> str:
        """A name or other text of the server's that is about to be shortened, or is shown without an event."""
        if self.api_key and is_secret(self.api_key):
            text = masked(self.api_key, text.encode()).decode()
        return masked_text(text, KEYS.unmistakable)
