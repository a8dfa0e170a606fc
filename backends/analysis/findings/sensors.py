"""Findings on memory that was swapped out, and on gauges that were asked for and could not be read."""

from collections.abc import Iterator

from backends.analysis.findings.finding import Finding
from backends.analysis.state import Duel
from backends.events import SIDES


def swapping(duel: Duel) -> Iterator[Finding]:
    for side in SIDES:
        if swapped := max((run.peaks.large_swap_bytes or 0 for run in duel.measured(side)), default=0):
            message = f"{swapped / 2**30:.1f} GiB of {side.upper()}'s server was swapped out, and is not in its RSS."
            yield Finding("swapping", side, "warning", message, "Free some memory, or use a smaller model or context.")


def no_gauges(duel: Duel) -> Iterator[Finding]:
    if not duel.measured() or not duel.timeline:
        return
    for side in SIDES:
        memory = duel.timeline[-1].memory.get(side)
        faults = [memory.rss_missing] if memory and memory.rss_missing.startswith("--process") else []
        answered: set[str] = set()
        lapses = {exporter.name: exporter.missing for exporter in duel.timeline[-1].exporters_of(side)}
        for exporter in (each for reading in duel.timeline for each in reading.exporters_of(side)):
            # The moment before an exporter's first answer is no lapse.
            if not exporter.missing:
                answered.add(exporter.name)
            elif exporter.name in answered:
                lapses[exporter.name] = exporter.missing
        faults += [f"exporter {name}: {reason}" for name, reason in lapses.items() if reason]
        if faults:
            message = f"Not all of {side.upper()}'s gauges could be read ({'; '.join(faults)})."
            yield Finding("no_gauges", side, "note", message, "`llmduel doctor` says how to mend that.")
