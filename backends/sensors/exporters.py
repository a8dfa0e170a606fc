"""Scrapes Prometheus exporters, each in a thread of its own: a sample takes what has come, and waits for none."""

import contextlib
import http.client
import re
import socket
import ssl
import threading
from collections.abc import Iterable
from urllib.parse import urlsplit, urlunsplit

from backends.model.events import now
from backends.model.readings import ExporterReading, MemoryUse
from backends.model.reasons import Missing, MissingCause
from backends.sensors.exporter_metrics import Page, read_page

LONGEST_S = 4.0
MOST_BYTES = 8 * 2**20
_BUSY_PAUSE_S = 1.0
_IDLE_PAUSES = 3
_STALE_S = 6
"""One lost scrape does not end a wait for cooling, but an old figure must not pass for the present."""


def exporter_url(text: str) -> str:
    """Raises ValueError, with what it expected."""
    text = text.strip().strip("'\"")
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        # With neither a scheme nor a port, it is more likely a slip than a server on port 80.
        usable = parts.scheme in ("http", "https") and parts.port != 0 and (parts.port or "://" in text)
        if usable and parts.hostname and "@" not in parts.netloc and re.fullmatch("[!-~]+", text):
            parts.hostname.encode("idna")
            return urlunsplit(parts._replace(path=parts.path if parts.path.strip("/") else "/metrics", fragment=""))
    except ValueError:
        pass
    raise ValueError("a URL or host:port with no password in it, such as gpubox:9400")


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


def exporter_name(url: str) -> str:
    """Without its query, which may hold a secret."""
    parts = urlsplit(url)
    return parts.netloc + ("" if parts.path == "/metrics" else parts.path)


class Exporter:
    def __init__(self, url: str, name: str) -> None:
        self.name = name
        self.busy = False
        self._url = url
        self._scraper: Scraper | None = None
        self._latest: tuple[float, Page | None] = (0, None)
        self._trouble = ""
        self._stopping = threading.Event()

    @property
    def page(self) -> Page | None:
        t, page = self._latest
        return page if now() - t < _STALE_S else None

    def reading(self, page: Page | None) -> ExporterReading:
        if page is None:
            cause = MissingCause.SCRAPE_FAILED if self._trouble else MissingCause.NO_ANSWER_YET
            return ExporterReading(self.name, missing=Missing(cause, self._trouble))
        return ExporterReading(self.name, page.cpu, tuple(page.gpus.values()))

    def scrape(self) -> None:
        """Blocks for a few seconds at most."""
        before = self.page
        # Unasked, node_exporter runs all its collectors, on the very machine that is being measured.
        wanted = before.collectors if before and not before.gpus and not self._trouble else ()
        try:
            self._scraper = self._scraper or Scraper(self._url)
            body = self._scraper.fetch("&".join(f"collect%5B%5D={collector}" for collector in wanted))
            page = read_page(body, self.name, now(), before)
            if page.cpu is None and not page.gpus:
                raise ScrapeError("no known metrics")
        except ScrapeError as error:
            self._trouble = str(error)
        else:
            self._latest, self._trouble = (now(), page), ""

    def start(self) -> None:
        threading.Thread(target=self._follow, name="exporter", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def hang_up(self) -> None:
        if self._scraper:
            self._scraper.close()

    def _follow(self) -> None:
        while not self._stopping.is_set():
            self.scrape()
            for _ in range(_IDLE_PAUSES):
                if self._stopping.wait(_BUSY_PAUSE_S) or self.busy:
                    break
        self.hang_up()


def whole_memory(pages: Iterable[Page | None]) -> tuple[MemoryUse | None, MemoryUse | None]:
    """Of all cards, and of all machines. With an exporter silent, a sum would be too low, so there is none."""
    pages = list(pages)
    if len(known := [page for page in pages if page]) < len(pages):
        return None, None
    # Two exporters may describe one card.
    gpus = {uuid: gpu for page in known for uuid, gpu in page.gpus.items()}.values()
    on_gpus = [None if gpu.used_bytes is None else MemoryUse(gpu.used_bytes, gpu.total_bytes) for gpu in gpus]
    return _sum(on_gpus), _sum([page.memory for page in known if page.cpu])


def _sum(fills: list[MemoryUse | None]) -> MemoryUse | None:
    if not (known := [fill for fill in fills if fill]) or len(known) < len(fills):
        return None
    totals = [fill.total_bytes for fill in known if fill.total_bytes]
    return MemoryUse(
        sum(fill.used_bytes for fill in known), sum(totals) if len(totals) == len(known) else None, len(known)
    )
