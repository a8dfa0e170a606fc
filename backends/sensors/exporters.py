"""Scrapes Prometheus exporters, each in a thread of its own: a sample takes what has come, and waits for none."""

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
from backends.system.http import Client, HttpError, HttpFault

LONGEST_S = 4.0
MOST_BYTES = 8 * 2**20
_ACCEPT = {"Accept": "text/plain;version=0.0.4"}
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


def _reason(error: HttpError) -> str:
    """A few words for the screen."""
    for kind, reason in (
        (TimeoutError, f"no answer in {LONGEST_S:g} s"),
        (ssl.SSLCertVerificationError, "certificate not trusted"),
        (ssl.SSLError, "TLS failed"),
        (socket.gaierror, "unknown host"),
        (ConnectionRefusedError, "connection refused"),
    ):
        if isinstance(error.cause, kind):
            return reason
    reasons = {
        HttpFault.TOO_LARGE: f"over {MOST_BYTES // 2**20} MiB",
        HttpFault.HUNG_UP: "answer cut short",
        HttpFault.NOT_HTTP: "broken answer",
    }
    return reasons.get(error.fault, "connection failed")


def exporter_name(url: str) -> str:
    """Without its query, which may hold a secret."""
    parts = urlsplit(url)
    return parts.netloc + ("" if parts.path == "/metrics" else parts.path)


class Exporter:
    def __init__(self, url: str, name: str) -> None:
        self.name = name
        self.busy = False
        self._url = url
        self._client: Client | None = None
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
        query = "&".join(f"collect%5B%5D={collector}" for collector in wanted)
        url = f"{self._url}?{query}" if query and "?" not in self._url else self._url
        self._client = self._client or Client(url, MOST_BYTES, keep_alive=True)
        try:
            status, _, body = self._client.request_blocking(url, LONGEST_S, headers=_ACCEPT)
        except HttpError as error:
            self._trouble = _reason(error)
            return
        if status != 200:
            self._trouble = f"HTTP {status}"
        elif (page := read_page(body, self.name, now(), before)).cpu is None and not page.gpus:
            self._trouble = "no known metrics"
        else:
            self._latest, self._trouble = (now(), page), ""

    def start(self) -> None:
        threading.Thread(target=self._follow, name="exporter", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def hang_up(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    def _follow(self) -> None:
        while not self._stopping.is_set():
            self.scrape()
            for _ in range(_IDLE_PAUSES):
                if self._stopping.wait(_BUSY_PAUSE_S) or self.busy:
                    break
        self.hang_up()


def whole_memory(pages: Iterable[Page | None]) -> tuple[MemoryUse | None, MemoryUse | None]:
    """Of all GPUs, and of all machines. With an exporter silent, a sum would be too low, so there is none."""
    pages = list(pages)
    if len(known := [page for page in pages if page]) < len(pages):
        return None, None
    # Two exporters may describe one GPU.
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
