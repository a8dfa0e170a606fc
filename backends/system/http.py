"""Every request that is not timed, and the log of all requests.

Servers are asked through httpcore, which knows no proxies, redirects or cookies. Only a download needs httpx.
"""

import asyncio
import contextlib
import enum
import importlib
import logging
import ssl
import string
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, urlsplit

from backends.model.events import now

if TYPE_CHECKING:
    import httpcore

HEADERS = {"User-Agent": "llmduel", "Accept": "*/*", "Accept-Encoding": "identity"}
_DOWNLOAD_SILENCE_S = 30
_KEEP_ALIVE_S = 5
_WRONG_HOST_CODES = (62, 64)
"""OpenSSL's, for a certificate of another host name or IP address."""


class LogHold(logging.Filter):
    """Keeps records back while a timed request is in flight. They keep their own times."""

    def __init__(self) -> None:
        super().__init__()
        self._holders: set[object] = set()
        self._records: list[logging.LogRecord] = []

    def filter(self, record: logging.LogRecord) -> bool:
        if held := bool(self._holders):
            self._records.append(record)
        return not held

    def hold(self, holder: object) -> None:
        self._holders.add(holder)

    def release(self, holder: object) -> None:
        self._holders.discard(holder)
        while self._records and not self._holders:
            record = self._records.pop(0)
            logging.getLogger(record.name).handle(record)


LOG_HOLD = LogHold()
_log = logging.getLogger(__name__)
_log.addFilter(LOG_HOLD)
# At DEBUG it logs the headers of each response, in which a server may repeat a key.
logging.getLogger("httpcore").setLevel(logging.INFO)


def log_request(method: str, url: str, outcome: str, size: int, seconds: float) -> None:
    """A query may hold a secret, so it is left out."""
    _log.info("%s %s: %s, %d bytes in %.1f ms", method, url.partition("?")[0], outcome, size, seconds * 1000)


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """By their names in small letters."""
    body: bytes
    """As it was sent, compressed or not."""


class HttpFault(enum.Enum):
    UNREACHABLE = enum.auto()
    TIMEOUT = enum.auto()
    HUNG_UP = enum.auto()
    NOT_HTTP = enum.auto()
    TOO_LARGE = enum.auto()


class HttpError(Exception):
    def __init__(self, fault: HttpFault, cause: OSError | None = None) -> None:
        super().__init__(fault.name.lower().replace("_", " "))
        self.fault = fault
        self.cause = cause


def load_httpx() -> None:
    """Imports httpx's core, with the part that it would load at its first request. The timing process needs neither."""
    for name in ("httpcore", "anyio._backends._asyncio"):
        importlib.import_module(name)


class Client:
    """For one origin. Use either `request`, or else `request_blocking` and then `close`."""

    def __init__(self, url: str, max_bytes: int = 2**20, keep_alive: bool = False, log_repeats: bool = True) -> None:
        load_httpx()
        import httpcore

        # Loading the system's certificates takes tens of milliseconds, and plain HTTP needs none.
        tls = ssl.create_default_context() if url.startswith("https:") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._pool = httpcore.AsyncConnectionPool(
            tls, max_connections=None, max_keepalive_connections=int(keep_alive), keepalive_expiry=_KEEP_ALIVE_S
        )
        self._max_bytes = max_bytes
        self._localhost = ""
        """The address of localhost that has answered. On Windows, the other is slow to fail."""
        self._log_repeats, self._last_outcome = log_repeats, ""
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    async def request(
        self,
        url: str,
        timeout_s: float,
        json: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        connect_timeout_s: float | None = None,
        logged_url: str | None = None,
    ) -> Response:
        """A GET, unless there is JSON. The timeout is for all of it: httpcore's own would never end a trickle."""
        import httpcore

        method = "POST" if json else "GET"
        start_t, connected, body = now(), False, bytearray()
        response = failure = status = None

        async def trace(event: str, _: object) -> None:
            nonlocal connected
            if event == "http11.send_request_headers.started" and not deadline.expired():
                connected = True
                deadline.reschedule(asyncio.get_running_loop().time() + start_t + timeout_s - now())

        try:
            async with asyncio.timeout(connect_timeout_s or timeout_s) as deadline:
                request = self._request(method, url, json, headers or {})
                request.extensions["trace"] = trace
                response = await self._pool.handle_async_request(request)
                if request.url.host == b"localhost":
                    self._localhost = response.extensions["network_stream"].get_extra_info("server_addr")[0]
                async for piece in response.aiter_stream():
                    body += piece
                    if len(body) > self._max_bytes:
                        break
                else:
                    status = response.status
                    return Response(status, _by_name(response.headers), bytes(body))
            failure = HttpError(HttpFault.TOO_LARGE)
        except (httpcore.NetworkError, httpcore.ProtocolError, httpcore.TimeoutException, OSError, ValueError) as error:
            failure = _http_error(error, connected, answered=response is not None)
        finally:
            outcome = str(status or failure or "cancelled")
            if self._log_repeats or outcome != self._last_outcome:
                log_request(method, logged_url or url, outcome, len(body), now() - start_t)
            self._last_outcome = outcome
            if response:
                await response.aclose()
        raise failure

    def _request(self, method: str, url: str, json: bytes | None, own_headers: Mapping[str, str]) -> "httpcore.Request":
        import httpcore

        parts = urlsplit(url)
        host = parts.hostname or ""
        if self._localhost and parts.scheme == "http":
            host = self._localhost
        path = parts.path or "/"
        if parts.query:
            path += f"?{parts.query}"
        address = httpcore.URL(scheme=parts.scheme, host=host, port=parts.port, target=quote(path, string.punctuation))
        headers = {"Host": parts.netloc, **HEADERS}
        if json:
            headers |= {"Content-Type": "application/json", "Content-Length": str(len(json))}
        headers |= own_headers
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        return httpcore.Request(method, address, headers=[*encoded], content=json)

    def request_blocking(
        self, url: str, timeout_s: float, json: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Response:
        """For a thread that has no event loop."""
        return self._runner.run(self.request(url, timeout_s, json, headers))

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._pool.aclose())


@contextlib.contextmanager
def streamed(
    url: str, headers: Mapping[str, str] | None = None
) -> Iterator[tuple[int, Mapping[str, str], Iterator[bytes]]]:
    """A download's status, headers and body, through the user's proxy. No Authorization follows it to another host."""
    import httpx

    def stay_encrypted(request: httpx.Request) -> None:
        if url.startswith("https:") and request.url.scheme != "https":
            raise ConnectionError(f"it was redirected to {request.url.host} without TLS")

    start_t, response = now(), None
    try:
        with (
            httpx.Client(
                headers={"User-Agent": HEADERS["User-Agent"]},
                timeout=_DOWNLOAD_SILENCE_S,
                follow_redirects=True,
                event_hooks={"request": [stay_encrypted]},
            ) as client,
            client.stream("GET", url, headers=headers) as response,
        ):
            yield response.status_code, response.headers, response.iter_bytes()
    finally:
        outcome, size = (str(response.status_code), response.num_bytes_downloaded) if response else ("no answer", 0)
        log_request("GET", url, outcome, size, now() - start_t)


def _by_name(headers: list[tuple[bytes, bytes]]) -> dict[str, str]:
    values: dict[str, list[str]] = {}
    for name, value in headers:
        values.setdefault(name.decode().lower(), []).append(value.decode(errors="replace"))
    return {name: ", ".join(repeated) for name, repeated in values.items()}


def _http_error(error: Exception, connected: bool, answered: bool) -> HttpError:
    import h11

    if isinstance(error, TimeoutError):
        return HttpError(HttpFault.TIMEOUT if connected else HttpFault.UNREACHABLE, error)
    causes = _causes(error)
    if not connected:
        refusals = (each for each in causes if isinstance(each, OSError) and each.errno)
        return HttpError(HttpFault.UNREACHABLE, next(refusals, OSError(str(error))))
    garbled = not answered and any(isinstance(each, h11.RemoteProtocolError) for each in causes)
    return HttpError(HttpFault.NOT_HTTP if garbled else HttpFault.HUNG_UP)


def _causes(error: BaseException | None) -> list[BaseException]:
    """httpcore wraps the system's error several times over, and in a group where a name has several addresses."""
    if isinstance(error, BaseExceptionGroup):
        return _causes(error.exceptions[0])
    return [error, *_causes(error.__cause__ or error.__context__)] if error else []


def explain_connect_error(error: OSError | None, timeout_s: float) -> tuple[str, str]:
    """The cause, and what to do about it."""
    advice = "Start the server, or check the address."
    if isinstance(error, TimeoutError):
        return f"no answer in {timeout_s:g} s", advice
    if isinstance(error, ssl.SSLCertVerificationError) and error.verify_code in _WRONG_HOST_CODES:
        advice = "Use the host name that its certificate was made for."
    elif isinstance(error, ssl.SSLCertVerificationError):
        advice = "Name the file of its certificate authority in SSL_CERT_FILE."
    elif isinstance(error, ssl.SSLError):
        advice = "If the server does not use TLS, write http:// for https://."
    # For a name with several addresses, asyncio keeps only the text of each refusal.
    refused = isinstance(error, ConnectionRefusedError) or "Connect call failed" in str(error)
    return "nothing is listening" if refused else str(error or "") or "the connection was reset", advice
