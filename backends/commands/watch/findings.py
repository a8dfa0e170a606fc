"""The findings of a watch. They rest on its totals, so they cover every request and cost the same however many."""

import re
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from backends.analysis.duel import Duel
from backends.analysis.findings import RULES, Rule, machine
from backends.analysis.prompts import lost_text
from backends.analysis.prompts.cache_tracker import tally
from backends.analysis.prompts.conversation import listed
from backends.analysis.run import Run
from backends.analysis.speed.metrics import ttft_ms
from backends.commands.watch import embeddings
from backends.commands.watch.requests import Requests
from backends.commands.watch.totals import Hits, Watch, ignored_options
from backends.engines.table import engine_of
from backends.model.observations import Embedding, Finding, OptionChange, value_text
from backends.model.reasons import LoadCause

_FROM_TEXT = ("bad_tool_call", "prefix_changed", "cache_missed")
"""A recording without text brings these findings along, as they cannot be found from it."""
_LOAD_FIXES = {
    LoadCause.OPTIONS: "Have the app send the same {names} with every request, side requests such as titles included.",
    LoadCause.MODEL: "Have the app use one model, or make room for both with smaller models or context lengths.",
    LoadCause.KEEP_ALIVE: "Have the server keep it loaded for longer.",
    LoadCause.UNKNOWN: "Check the server's log: it may have restarted, or another program may be using it.",
}
"""The advice for each cause of a model load, the most telling cause first."""
_KEEP_ALIVE_FIX = (
    "Start the server with OLLAMA_KEEP_ALIVE=1h, or -1 to keep it loaded. If the app sends keep_alive, raise that."
)


def rules_of(duel: Requests) -> dict[str, Rule]:
    """The rules that apply to a watch, in their order. The rest are about fairness, or llmduel's own requests."""
    watch = duel.watch
    own: dict[str, Rule] = {
        "setting_ignored": lambda _: _setting_ignored(watch),
        "thermal_throttle": lambda _: _thermal_throttle(watch),
        "vram_spill": lambda _: _vram_spill(watch),
        "memory_pressure": lambda _: _memory_pressure(watch),
        "low_power": lambda _: _low_power(watch),
        "timer_late": lambda _: _timer_late(watch),
        "model_loaded": lambda _: _model_loaded(watch),
    }
    at_the_limit = ("truncated", "rejected_too_long", "context_shift", "stopped_at_window")
    for code in (*at_the_limit, "runs_elsewhere", "bad_tool_call", "swapping"):
        own[code] = _on_first_hit(watch, code, RULES[code])
    engine = engine_of(duel.backends.get("a"))
    own["truncated"] = _also(own["truncated"], partial(embeddings.truncated, watch.embeddings, engine))
    own["rejected_too_long"] = _also(own["rejected_too_long"], partial(embeddings.rejected, watch.embeddings, engine))
    kept = ("cpu_offload", "prefix_changed", "cache_missed", "no_gauges")
    if duel.textless:
        own |= {code: partial(_brought_along, code) for code in _FROM_TEXT}
    return {code: own.get(code, rule) for code, rule in RULES.items() if code in own or code in kept}


def request_findings(duel: Duel, run: Run) -> list[Finding]:
    """The findings of one request, as if it were the only one. Warnings come first."""
    assert isinstance(duel, Requests)
    only = duel.snapshot()
    only.runs, only.watch, only.cache_losses = [run], Watch(duel.watch.address), {}
    if run.flags:
        only.watch.settle(run)
        tally(only.cache_losses, run)
    found = _first_of_each(only, run.flags or ())
    return sorted(found, key=lambda finding: finding.severity != "warning")


def embedding_findings(duel: Duel, embedding: Embedding) -> list[Finding]:
    """The findings of one embedding request, as if it were the only one."""
    only, engine = embeddings.Embeddings(), engine_of(duel.backends.get("a"))
    only.add(embedding)
    return [*embeddings.truncated(only, engine), *embeddings.rejected(only, engine)]


def text_findings(duel: Requests) -> tuple[Finding, ...]:
    """The findings that a recording without text must bring along. They quote nothing."""
    duel = duel.snapshot()
    duel.private = True
    return tuple(_first_of_each(duel, _FROM_TEXT))


def _also(rule: Rule, more: Callable[[], Iterator[Finding]]) -> Rule:
    return lambda duel: chain(rule(duel), more())


def _first_of_each(duel: Requests, codes: Container[str]) -> Iterator[Finding]:
    for code, rule in rules_of(duel).items():
        if code in codes:
            yield from islice(rule(duel), 1)


def _brought_along(code: str, duel: Duel) -> list[Finding]:
    return [finding for finding in (duel.ended.findings if duel.ended else ()) if finding.code == code]


def _on_first_hit(watch: Watch, code: str, rule: Rule) -> Rule:
    def told_once(duel: Duel) -> Iterator[Finding]:
        if (hits := watch.hits.get(code)) is None:
            return
        only = duel.snapshot()
        only.runs = [hits.first]
        for finding in rule(only):
            if lost_text.fix_for(hits.first) and code != "bad_tool_call" and _alike(hits.first, hits.longest):
                # A chat grows, so what would have held the first would not hold the last.
                only.runs = [hits.longest]
                finding = replace(finding, advice=next(iter(rule(only)), finding).advice)
            yield _counted(finding, hits, watch)
            return

    return told_once


def _alike(first: Run, other: Run) -> bool:
    places = [run.request and (run.request.model, run.request.api) for run in (first, other)]
    return places[0] == places[1] and lost_text.by_template(first) == lost_text.by_template(other)


def _counted(finding: Finding, hits: Hits, watch: Watch) -> Finding:
    first, settled = hits.first, watch.statuses.total()
    turn = sum(message.role == "user" for message in first.messages)
    name = f"Request {first.started.round:,}"
    if turn > 1:
        name += f" (turn {turn:,})"
    if first.request and first.request.model and watch.has_several_models:
        name += f", to {first.request.model}"
    spread = ""
    if settled > 1:
        last = f", most recently in request {hits.latest.started.round:,}" if hits.count > 1 else ""
        spread = f"That happened in {hits.count:,} of {settled:,} requests{last}."
    # The rules of a duel begin with the side's letter, and a watch has only the one server.
    subject = "The model" if finding.code == "bad_tool_call" else "The server"
    summary = re.sub(r"^A\b", subject, finding.summary) if finding.side else finding.summary
    return replace(finding, summary=f"{name}: {summary}", detail=f"{finding.detail} {spread}".strip())


def _setting_ignored(watch: Watch) -> Iterator[Finding]:
    hits = watch.hits.get("setting_ignored")
    if hits and hits.first.request:
        summary = f"The app sent {listed(ignored_options(hits.first))}, which {hits.first.request.route} ignores."
        advice = "Set it on the server instead."
        if hits.first.engine.context_key:
            advice = "Set it on the server or in the model's Modelfile, or have the app use /api/chat."
        yield _counted(Finding("setting_ignored", "a", "warning", summary, advice), hits, watch)


def _thermal_throttle(watch: Watch) -> Iterator[Finding]:
    if hits := watch.hits.get("thermal_throttle"):
        summary = f"The {hits.first.peaks.throttled_device} throttled because it was too hot."
        advice = "Improve the airflow, or lower its power limit."
        yield _counted(Finding("thermal_throttle", "a", "warning", summary, advice), hits, watch)


def _vram_spill(watch: Watch) -> Iterator[Finding]:
    hits = watch.hits.get("vram_spill")
    if hits and (spill := hits.first.peaks.signs.gpus.spill):
        # The set-up that was read last may be that of another request's model.
        yield _counted(machine.spill_finding("a", spill, all_on_gpu=False), hits, watch)


def _memory_pressure(watch: Watch) -> Iterator[Finding]:
    hits = watch.hits.get("memory_pressure")
    if hits and (shortage := hits.first.peaks.signs.machine.shortage):
        yield _counted(machine.shortage_finding(shortage, "the request"), hits, watch)


def _low_power(watch: Watch) -> Iterator[Finding]:
    if hits := watch.hits.get("low_power"):
        signs = hits.first.peaks.signs
        slow_gpu = None if hits.first.loaded_model else signs.gpus.low_clock
        if finding := machine.low_power_finding(signs.machine, {"a": slow_gpu} if slow_gpu else {}, "the request"):
            yield _counted(finding, hits, watch)


def _timer_late(watch: Watch) -> Iterator[Finding]:
    if hits := watch.hits.get("timer_late"):
        ms = max(late.ms for late in hits.first.timer_delays)
        summary = f"llmduel was held up for {ms:,.0f} ms, so this request's TTFT or tok/s may be off."
        detail = "The machine was busy, or the app was slow to read the reply."
        advice = "Keep one CPU core free for llmduel."
        yield _counted(Finding("timer_late", None, "note", summary, advice, detail), hits, watch)


def _model_loaded(watch: Watch) -> Iterator[Finding]:
    causes = [cause for cause in _LOAD_FIXES if cause in watch.loads]
    if not causes:
        return
    cause, hits = causes[0], watch.loads[causes[0]]
    first = hits.first
    changes = first.load.changes if first.load else ()
    why = listed(map(_change, changes)) if changes else cause.words
    took = f"took {first.usage.load_ms / 1000:,.1f} s to reload" if first.usage.load_ms else "reloaded"
    summary = f"The server {took} the model: {why}."
    total = f"{hits.timed:,} such reloads took {hits.load_ms / 1000:,.1f} s in all." if hits.timed > 1 else ""
    if not first.usage.load_ms and (wait_ms := ttft_ms(first)):
        total = f"The first token took {wait_ms / 1000:,.1f} s. {total}".rstrip()
    advice = _LOAD_FIXES[cause].format(names=listed(change.name for change in changes) if changes else "options")
    if first.engine.context_key and cause is LoadCause.KEEP_ALIVE:
        advice = _KEEP_ALIVE_FIX
    elif any(None in (change.before, change.after) for change in changes):
        advice += (
            " Leaving it out counts as a change. The /v1 routes cannot send it, so for those put it in a Modelfile."
        )
    avoidable = cause in (LoadCause.OPTIONS, LoadCause.MODEL)
    finding = _counted(
        Finding("model_loaded", "a", "warning" if avoidable else "note", summary, advice, total), hits, watch
    )
    others = (f" In {watch.loads[other].count:,} more, {other.words}." for other in causes[1:])
    yield replace(finding, detail=finding.detail + "".join(others))


def _change(change: OptionChange) -> str:
    before, after = ("unset" if value is None else value_text(value) for value in (change.before, change.after))
    return f"{change.name} changed from {before} to {after}"
