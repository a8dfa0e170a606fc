"""The conditions that `--fail-on` takes."""

from collections.abc import Iterable, Iterator

from backends.analysis import outputs
from backends.analysis.bisection import slowdown
from backends.analysis.devices import cpus_of, gpus_of
from backends.analysis.findings import RULES, findings, rules_for
from backends.analysis.metrics import DECODE
from backends.analysis.quality import qualities
from backends.analysis.state import Duel
from backends.analysis.tool_calls import Flaw
from backends.analysis.truncation import check_prompt
from backends.analysis.verdicts import FEWEST_CLEAR_STALLS, stalling, verdict
from backends.analysis.watch import FLAGS, Watch
from backends.model.reasons import PassCause
from backends.model.requests import Side
from backends.model.setup import SetupKey

CONDITIONS = (*RULES, "slower", "undecided")
_GRADES = ("quality_shifted", "quality_damaged")
_NEED_TWO_SIDES = (
    *_GRADES,
    "slower",
    "undecided",
    "stalls_often",
    "outputs_differ",
    "settings_differ",
    "template_differs",
    "contention",
)
_BY_TOTALS = ("truncated", "bad_tool_call", "context_shift", "stopped_at_window")
_UNSEEN = (PassCause.UNREADABLE, PassCause.DROPPED, PassCause.FAULT)


def conditions_held(duel: Duel, conditions: Iterable[str]) -> dict[str, str]:
    """Each with what was seen. In a sweep, one point is enough."""
    held = {finding.code: finding.message for finding in reversed(findings(duel))}
    if "quality_damaged" in held:
        held["quality_shifted"] = held["quality_damaged"]
    if "gpu_unused" in held:
        held["cpu_offload"] = held["gpu_unused"]
    if ungraded := _ungraded(duel):
        held["undecided"] = f"{ungraded}."
    for part in () if duel.quality else duel.subject.parts:
        for side in reversed(part.candidates):
            decode = verdict(part, DECODE, side)
            if decode.outcome == "a":
                held["slower"] = f"{side.upper()} decodes at {decode.ratio:.2f} times A's speed."
            elif decode.outcome == "undecided":
                held["undecided"] = f"No verdict on {_decode_speed(part, side)}: {decode.reason}."
    if slower := slowdown(duel):
        held["slower"] = slower
    return {condition: held[condition] for condition in conditions if condition in held}


def conditions_unchecked(duel: Duel, conditions: Iterable[str]) -> dict[str, str]:
    """Those that did not hold only because nothing could show them, each with the reason."""
    if not (duel.measured() or duel.judged() or duel.context_reports):
        return dict.fromkeys(conditions, "no prompt was sent")
    held = conditions_held(duel, conditions := list(conditions))
    spots = _quality_spots if duel.quality else _blind_spots
    gaps = dict(gap for part in reversed(duel.subject.parts) for gap in spots(part))
    if duel.watch:
        # What a single request can lack is told from the totals, as only the latest runs are at hand.
        gaps = {code: gap for code, gap in gaps.items() if code not in _BY_TOTALS} | dict(_watch_spots(duel.watch))
        gaps |= dict.fromkeys(set(CONDITIONS) - rules_for(duel).keys(), "it does not apply to a watch")
    elif not any(part.candidates for part in duel.parts):
        gaps |= dict.fromkeys(_NEED_TWO_SIDES, "it needs two sides or more")
    return {condition: gaps[condition] for condition in conditions if condition in gaps and condition not in held}


def _ungraded(duel: Duel) -> str:
    unknown = (each for each in qualities(duel).values() if each.reason)
    return "; ".join(f"{each.side.upper()} has no grade ({each.reason_text})" for each in unknown)


def _quality_spots(duel: Duel) -> Iterator[tuple[str, str]]:
    others = set(CONDITIONS) - rules_for(duel).keys() - {"undecided"}
    yield from dict.fromkeys(others, "it does not apply to a quality check").items()
    if ungraded := _ungraded(duel):
        yield from dict.fromkeys(_GRADES, f"{ungraded}; --fail-on undecided fails on that").items()
    for run in duel.judged():
        if (check := check_prompt(run)).state == "unknown":
            yield "truncated", f"{run.side.upper()}'s prompt could not be checked ({check.reason})"


def _watch_spots(watch: Watch) -> Iterator[tuple[str, str]]:
    of = f"of {watch.requests:,}"
    if unseen := sum(count for (cause, _), count in watch.passed.items() if cause in _UNSEEN):
        yield from dict.fromkeys(FLAGS, f"llmduel could not read {unseen:,} of the app's requests").items()
    if watch.unchecked:
        yield "truncated", f"{watch.unchecked:,} {of} prompts could not be checked ({watch.doubt})"
    if not watch.with_tools:
        yield "bad_tool_call", "no request that offered tools was finished"
    if watch.without_context:
        hidden = f"the context use of {watch.without_context:,} {of} requests is not known"
        yield from dict.fromkeys(("context_shift", "stopped_at_window"), hidden).items()


def _decode_speed(duel: Duel, side: Side) -> str:
    return f"{side.upper()}'s decode speed" if len(duel.candidates) > 1 else "decode speed"


def _blind_spots(duel: Duel) -> Iterator[tuple[str, str]]:
    yield from dict.fromkeys(_GRADES, "no quality check ran; llmduel quality makes one").items()
    for side in reversed(duel.candidates):
        if (decode := verdict(duel, DECODE, side)).outcome == "undecided":
            missing = f"there is no verdict on {_decode_speed(duel, side)} ({decode.reason})"
            yield "slower", f"{missing}; --fail-on undecided fails on that"
        if not (stalls := stalling(duel, side)) or stalls.suspected or stalls.rounds < 2 * FEWEST_CLEAR_STALLS:
            yield "stalls_often", "there were too few rounds to tell; give more --rounds"
        if duel.at_once > 1 or not outputs.comparable(duel, side):
            pair = f"A and {side.upper()}" if len(duel.candidates) > 1 else "the sides"
            yield "outputs_differ", f"{pair} did not both finish the very same prompt, one request at a time"
    if not (uses := [run.cache for run in duel.runs if run.cache and run.cache.reusable != 0]):
        unmatched = "no request continued an earlier one" if not duel.textless else "the recording holds no text"
        yield from dict.fromkeys(("prefix_changed", "cache_missed"), unmatched).items()
    elif any(not use.change and use.lost_tokens is None for use in uses):
        yield "cache_missed", "the server reports no cached tokens, and its prefill times do not tell"
    if not (duel.started and duel.started.answer):
        yield "needle_missed", "it needs --workload needle"
    for side in reversed(duel.sides):
        name, runs = side.upper(), duel.measured(side)
        if doubt := next((check.reason for check in map(check_prompt, runs) if check.state == "unknown"), None):
            yield "truncated", f"{name}'s prompt could not be checked ({doubt})"
        if (report := duel.context_reports.get(side)) and not report.limit:
            yield "truncated", f"{name}'s limit was not found"
        if not any(run.ok and run.tools for run in runs):
            yield "bad_tool_call", f"{name} finished no request that offered tools"
        elif any(fault.flaw is Flaw.UNCHECKED for run in runs if run.ok for fault in run.call_faults):
            yield "bad_tool_call", f"{name} called a tool whose schema is invalid, remote or too slow to check"
        if outputs.repeatable(duel, side) is None:
            yield "not_repeatable", f"{name} was not sent one prompt twice; give --cache allow and several rounds"
        if not all(run.counted and run.counted.context for run in runs):
            yield from dict.fromkeys(("context_shift", "stopped_at_window"), f"{name} hides its context length").items()
        if not any(
            gpus_of(each, side) or any(cpu.temp_c for cpu in cpus_of(each, side).values()) for each in duel.timeline
        ):
            yield from dict.fromkeys(("thermal_throttle", "power_cap"), f"{name} has no sensor for it").items()
        if not (seen := duel.setups.get(side)) or (SetupKey.DEVICE not in seen.setup and seen.cpu_share is None):
            yield "gpu_unused", f"{name}'s device is not known"
        if not any(run.peaks.rss_bytes for run in runs):
            yield from dict.fromkeys(("swapping", "busy_machine"), f"{name}'s process cannot be seen").items()
