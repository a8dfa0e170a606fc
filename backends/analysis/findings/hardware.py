"""Findings on throttling, on speed that fell away, on swapping, and on sensors that could not be read."""

import statistics
from collections.abc import Collection, Iterator

from backends.analysis.duel import Duel
from backends.analysis.prompts.conversation import listed
from backends.analysis.run import Run
from backends.analysis.speed.metrics import decode_tps, output_tokens_exact
from backends.analysis.speed.pairing import counts
from backends.analysis.speed.soak import cold_and_hot
from backends.analysis.speed.stats import only_steps_down, slowdown
from backends.model.observations import Finding
from backends.model.readings import MemoryReading
from backends.model.reasons import MissingCause, missing_text
from backends.model.requests import Side

_LAST_RUNS = 3


def thermal_throttle(duel: Duel) -> Iterator[Finding]:
    if not (runs := _limited(duel, "thermal")):
        return
    first = runs[0].peaks
    # The two sides may have throttled on different machines, whose figures must not be mixed.
    device = (first.throttled_device, first.throttled_at)
    peaks = [run.peaks for run in runs if (run.peaks.throttled_device, run.peaks.throttled_at) == device]
    if first.throttled_device == "GPU":
        temps = [each.gpu_temp_c for each in peaks if each.gpu_temp_c]
        clocks = [each.lowest_clock_mhz for each in peaks if each.lowest_clock_mhz]
    else:
        temps = [each.cpu_temp_c for each in peaks if each.cpu_temp_c]
        clocks = []
    hot = f"{first.throttled_device} at {first.throttled_at}" if first.throttled_at else first.throttled_device
    readings = [f"{max(temps)} °C"] if temps else []
    if clocks:
        readings.append(f"{min(clocks):,} MHz")
    state = f" ({', '.join(readings)})" if readings else ""
    onset_s = max(0, (first.throttled_t or 0) - duel.measured()[0].started.t)
    onset = f"{onset_s:.0f} s in, in round {runs[0].started.round}"
    if cost := _cost(duel):
        message, detail = f"Thermal throttling {cost}{state}.", f"The {hot} began to throttle {onset}."
    else:
        message, detail = f"The {hot} was thermally throttled{state}.", f"That began {onset}."
    detail = " ".join([detail, *_other_falls(duel)])
    advice = "Improve the airflow, lower its power limit, or let it cool between runs with --cool-to."
    yield Finding("thermal_throttle", _only({run.side for run in runs}), "warning", message, advice, detail)


def _cost(duel: Duel) -> str:
    """What throttling did to the first side that it slowed, as the end of a sentence. Empty if it slowed none."""
    for side in duel.sides:
        if (speeds := _cold_and_throttled(duel, side)) and speeds[1] < 0.99 * speeds[0]:
            cold, hot = speeds
            verb = f"slowed {side.upper()} by" if duel.candidates else "cost"
            about = "" if all(output_tokens_exact(run) for run in duel.measured(side) if run.ok) else "~"
            return f"{verb} {1 - hot / cold:.0%}: {about}{cold:.1f} tok/s cold, {about}{hot:.1f} hot"
    return ""


def _cold_and_throttled(duel: Duel, side: Side) -> tuple[float, float] | None:
    """A side's decode speed before it throttled, and while it did. A soak's are those of its headline."""
    if fall := slowdown_of(duel, side):
        return fall if _ends_throttled(duel, side) else None
    rates = [(run, rate) for run in duel.measured(side) if (rate := decode_tps(run))]
    cold = [rate for run, rate in rates if "thermal" not in run.peaks.limits]
    hot = [rate for run, rate in rates if "thermal" in run.peaks.limits]
    if not (cold and hot):
        return None
    if soak := cold_and_hot(duel, side):
        return (soak.cold_tps, soak.hot_tps) if soak.has_fallen else None
    return statistics.median(cold), statistics.median(hot)


def _ends_throttled(duel: Duel, side: Side) -> bool:
    return any("thermal" in run.peaks.limits for run in duel.measured(side)[-_LAST_RUNS:])


def _other_falls(duel: Duel) -> Iterator[str]:
    """A report leaves out `slowing_down` beside throttling, so a fall that outlasted the throttling is told here."""
    for side in duel.sides:
        was_throttled = any("thermal" in run.peaks.limits for run in duel.measured(side))
        if was_throttled and not _ends_throttled(duel, side) and (fall := slowdown_of(duel, side)):
            yield (
                f"It did not last, yet decode speed fell from {fall[0]:.1f} to {fall[1]:.1f} tok/s on {side.upper()} "
                "and stayed down, which may have another cause."
            )


def power_cap(duel: Duel) -> Iterator[Finding]:
    if runs := _limited(duel, "power"):
        message = "The GPU reached its power limit, as is usual under load."
        advice = "Compare these speeds only with runs at the same limit."
        yield Finding("power_cap", _only({run.side for run in runs}), "note", message, advice)


def slowdown_of(duel: Duel, side: Side) -> tuple[float, float] | None:
    """A side's decode speed before and after a steady fall, or None without one.

    Only the runs of its first prompt count, as a longer prompt decodes more slowly on any machine.
    """
    runs = [run for run in duel.measured(side) if counts(run)]
    rates = [(run.start, rate) for run in runs if run.messages == runs[0].messages and (rate := decode_tps(run))]
    if duel.started and side in duel.started.own_servers and only_steps_down(rates):
        return None
    return slowdown([rate for _, rate in rates])


def slowing_down(duel: Duel) -> Iterator[Finding]:
    slowdowns = {side: fall for side in duel.sides if (fall := slowdown_of(duel, side))}
    if slowdowns:
        falls = listed(f"from {a:.1f} to {b:.1f} tok/s on {side.upper()}" for side, (a, b) in slowdowns.items())
        message = f"Decode speed fell steadily, {falls}."
        soaked = duel.started and duel.started.workload == "soak"
        next_step = "check its cooling" if soaked else "run --workload soak to find where it settles"
        advice = f"Heat is the usual cause. Let the machine rest, or {next_step}."
        yield Finding("slowing_down", _only(slowdowns), "warning", message, advice)


def did_not_cool(duel: Duel) -> Iterator[Finding]:
    for started, ended in duel.waits:
        if ended.outcome == "no_sensor":
            message = f"llmduel cannot read {started.side.upper()}'s temperature, so it did not wait for it to cool."
            yield Finding("did_not_cool", None, "note", message, "Leave out --cool-to.")
        elif ended.outcome == "gave_up":
            waited_s = ended.t - started.t
            message = f"Cooling to {started.target_c:g} °C timed out after {waited_s:.0f} s, at {ended.temp_c} °C."
            detail = "Later runs did not wait, and may have started warmer."
            advice = f"Use --cool-to {(ended.temp_c or 0) + 2}, or --cool-to off."
            yield Finding("did_not_cool", None, "warning" if started.asked else "note", message, advice, detail)


def _limited(duel: Duel, limit: str) -> list[Run]:
    return [run for run in duel.measured() if limit in run.peaks.limits]


def _only(sides: Collection[Side]) -> Side | None:
    return next(iter(sides)) if len(sides) == 1 else None


def swapping(duel: Duel) -> Iterator[Finding]:
    for side in duel.sides:
        swapped = max((run.peaks.large_swap_bytes or 0 for run in duel.measured(side)), default=0)
        if swapped:
            message = f"{swapped / 2**30:.1f} GiB of {side.upper()}'s server was swapped out, which slows it."
            yield Finding("swapping", side, "warning", message, "Free some memory, or use a smaller model or context.")


def no_gauges(duel: Duel) -> Iterator[Finding]:
    if not duel.measured() or not duel.timeline:
        return
    for side in duel.sides:
        missing = duel.timeline[-1].memory.get(side, MemoryReading()).rss_missing
        misnamed = missing and missing.cause in (MissingCause.NO_MATCH, MissingCause.SEVERAL_MATCH)
        faults = [missing_text(missing)] if misnamed else []
        answered: set[str] = set()
        outages = {exporter.name: exporter.missing for exporter in duel.timeline[-1].exporters_of(side)}
        for exporter in (each for reading in duel.timeline for each in reading.exporters_of(side)):
            # The moment before an exporter's first answer is no lapse.
            if not exporter.missing:
                answered.add(exporter.name)
            elif exporter.name in answered:
                outages[exporter.name] = exporter.missing
        faults += [f"exporter {name}: {missing_text(reason)}" for name, reason in outages.items() if reason]
        if faults:
            message = f"Not all of {side.upper()}'s sensors could be read ({'; '.join(faults)})."
            advice = "`llmduel doctor` says how to fix that."
            if misnamed and len(faults) == 1:
                advice = "Give --process the server's process id, or leave it out."
            yield Finding("no_gauges", side, "note", message, advice)
