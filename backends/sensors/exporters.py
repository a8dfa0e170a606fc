"""Follows Prometheus exporters, each in a thread of its own: a sample takes what has come, and waits for none."""

import threading
from collections.abc import Iterable
from urllib.parse import urlsplit

from backends.events import now
from backends.readings import ExporterReading, Fill
from backends.sensors.exported import Page, read_page
from backends.sensors.scrape import ScrapeError, Scraper

_BUSY_PAUSE_S = 1.0
_IDLE_PAUSES = 3
_STALE_S = 6
"""One lost scrape does not end a wait for cooling, but an old figure must not pass for the present."""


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
            return ExporterReading(self.name, missing=self._trouble or "no answer yet")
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


def whole_memory(pages: Iterable[Page | None]) -> tuple[Fill | None, Fill | None]:
    """Of all cards, and of all machines. With an exporter silent, a sum would be too low, so there is none."""
    pages = list(pages)
    if len(known := [page for page in pages if page]) < len(pages):
        return None, None
    # Two exporters may describe one card.
    cards = {uuid: gpu for page in known for uuid, gpu in page.gpus.items()}.values()
    on_cards = [None if gpu.used_bytes is None else Fill(gpu.used_bytes, gpu.total_bytes) for gpu in cards]
    return _sum(on_cards), _sum([page.memory for page in known if page.cpu])


def _sum(fills: list[Fill | None]) -> Fill | None:
    if not (known := [fill for fill in fills if fill]) or len(known) < len(fills):
        return None
    totals = [fill.total_bytes for fill in known if fill.total_bytes]
    return Fill(sum(fill.used_bytes for fill in known), sum(totals) if len(totals) == len(known) else None, len(known))
