"""One request to a Prometheus exporter: direct, with no key, and bounded in size and time."""

import contextlib
import http.client
import socket
import ssl
import threading
from urllib.parse import urlsplit

LONGEST_S = 4.0
MOST_BYTES = 8 * 2**20


class ScrapeError(Exception):
    """Its text is a few words for the screen."""


class Scraper:
    """Keeps its connection. http.client knows neither proxies nor redirects."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._route = parts.path + (f"?{parts.query}" if parts.query else "")
        self._connection = (
            http.client.HTTPSConnection(parts.netloc, timeout=LONGEST_S, context=ssl.create_default_context())
            if parts.scheme == "https"
            else http.client.HTTPConnection(parts.netloc, timeout=LONGEST_S)
        )
        self._socket: socket.socket | None = None
        self._late = False

    def fetch(self, query: str = "") -> bytes:
        """`query` is added only to a URL that has none of its own."""
        route = f"{self._route}?{query}" if query and "?" not in self._route else self._route
        # A socket's own limit is for each read, which a trickle would never reach.
        self._late, watchdog = False, threading.Timer(LONGEST_S, self._hang_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            return self._ask(route)
        except (OSError, http.client.HTTPException, ValueError, ScrapeError) as error:
            self.close()
            raise ScrapeError(self._reason(error)) from None
        finally:
            watchdog.cancel()

    def close(self) -> None:
        self._connection.close()

    def _ask(self, route: str) -> bytes:
        self._connection.request("GET", route, headers={"Accept": "text/plain;version=0.0.4"})
        self._socket = self._connection.sock
        if self._late:
            raise TimeoutError
        with self._connection.getresponse() as answer:
            if answer.status != 200:
                raise ScrapeError(f"HTTP {answer.status}")
            body = answer.read(MOST_BYTES + 1)
            if len(body) > MOST_BYTES:
                raise ScrapeError(f"over {MOST_BYTES // 2**20} MiB")
            # Half a page could end in half a number.
            if answer.length or self._late:
                raise ScrapeError("answer cut short")
            return body

    def _hang_up(self) -> None:
        self._late = True
        with contextlib.suppress(OSError):
            if self._socket:
                self._socket.shutdown(socket.SHUT_RDWR)

    def _reason(self, error: Exception) -> str:
        if self._late or isinstance(error, TimeoutError):
            return f"no answer in {LONGEST_S:g} s"
        for kind, reason in (
            (ScrapeError, str(error)),
            (ssl.SSLCertVerificationError, "certificate not trusted"),
            (ssl.SSLError, "TLS failed"),
            (socket.gaierror, "unknown host"),
            (ConnectionRefusedError, "connection refused"),
            (OSError, "connection failed"),
        ):
            if isinstance(error, kind):
                return reason
        return "broken answer"
