"""The requests that the relay does not pass on, and the answers that it gives itself."""

import ipaddress
import re
import socket
from http import HTTPStatus
from typing import NamedTuple

import h11
import msgspec

from backends.model.errors import Failure, sentence
from backends.proxy.app_routes import is_for_an_app
from backends.proxy.messages import Access, Ending

_PRIVATE_NAME = re.compile(r"[\w-]+|[\w.-]+\.(internal|local|home\.arpa)")
"""Such as a Compose service's. No web site can have one."""
_HOSTS_OF_CONTAINERS = ("host.docker.internal", "host.containers.internal", "host.lima.internal")
_HOST_NAME = re.compile(r"\w[\w.-]{0,252}")


class Refusal(NamedTuple):
    status: HTTPStatus
    failure: Failure

    @property
    def ending(self) -> Ending:
        return Ending.SERVER_DOWN if self.status is HTTPStatus.BAD_GATEWAY else Ending.REFUSED

    def answer(self, request: h11.Request | None) -> bytes:
        text = f"llmduel watch: {sentence(self.failure.message)} {self.failure.advice}"
        # Ollama's clients want a text, and all others an object.
        native = request and request.target.startswith(b"/api/") and not request.target.startswith(b"/api/v1/")
        error = text if native else {"type": "api_error", "message": text}
        body = msgspec.json.encode({"type": "error", "error": error})
        head = (
            f"HTTP/1.1 {self.status.value} {self.status.phrase}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        )
        return head.encode() + (b"" if request and request.method == b"HEAD" else body)


NOT_HTTP = Refusal(
    HTTPStatus.BAD_REQUEST, Failure("The request is not valid HTTP/1.1.", "Give the app an http:// address.")
)
LOOP = Refusal(
    HTTPStatus.LOOP_DETECTED,
    Failure("The watch would forward requests to itself.", "Give --listen a port other than the server's."),
)
TOO_MANY = Refusal(
    HTTPStatus.SERVICE_UNAVAILABLE,
    Failure(
        "llmduel has as many connections open as the system allows.",
        "Send fewer requests at once, or raise the hard limit on open files (ulimit -Hn).",
    ),
)
_NOT_FOR_AN_APP = Refusal(
    HTTPStatus.FORBIDDEN,
    Failure(
        "A request from another machine was refused: only chats, completions, embeddings and model lists pass.",
        "To pass everything, model pulls and deletions included, start llmduel watch with --allow-all-routes.",
    ),
)
_NOT_A_PATH = Refusal(
    HTTPStatus.BAD_REQUEST,
    Failure(
        "The request treats llmduel as an HTTP proxy, but it forwards to one server only.",
        "Give the app llmduel's address as its base URL, not as its proxy.",
    ),
)


def own_names(access: Access) -> frozenset[str]:
    machine = socket.gethostname()
    short = machine.partition(".")[0]
    names = ("localhost", *_HOSTS_OF_CONTAINERS, machine, short, f"{short}.local", access.host, *access.names)
    return frozenset(name.lower().removesuffix(".") for name in names)


def check(request: h11.Request, names: frozenset[str], all_routes: bool) -> Refusal | None:
    if request.method == b"CONNECT" or not (request.target.startswith(b"/") or request.target == b"*"):
        return _NOT_A_PATH
    if refusal := _check_host(request, names):
        return refusal
    return None if all_routes or is_for_an_app(request) else _NOT_FOR_AN_APP


def _check_host(request: h11.Request, names: frozenset[str]) -> Refusal | None:
    """A page can point its own site's name at this machine. It cannot do that with an IP address."""
    headers = dict(request.headers)
    host = headers.get(b"host", b"localhost").decode("latin-1").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].removesuffix(".")
    if name in names or name.endswith(".localhost") or _is_ip_address(name):
        return None
    # A device on the local network can claim a private name, but a browser tells that the page came from there.
    page = headers.get(b"origin", b"").decode("latin-1").lower()
    if _PRIVATE_NAME.fullmatch(name) and page != f"http://{host}":
        return None
    typed = name if _HOST_NAME.fullmatch(name) else "NAME"
    return Refusal(
        HTTPStatus.FORBIDDEN,
        Failure(
            f"A request for {name[:100]!r} was refused: that is not this machine's name, so it may be a web page's.",
            f"If your app uses that name, start llmduel watch with --allow-host {typed}.",
        ),
    )


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
