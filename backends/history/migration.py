"""Turns the lines of older formats into today's events.

Format 1 kept sentences where there are now enums and numbers. This is the only place that reads them, so the
patterns spell them as that release did. Up to format 3, a duel's start said in several fields which command ran it.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from backends.commands import command_named
from backends.model.events import AnyEvent, DuelStarted
from backends.model.reasons import CountMethod, DoubtCause, MissingCause, NoLimitCause
from backends.model.setup import SetupKey, setup_value
from backends.model.step import Step

_SETUP_KEYS = {
    "micro-batch": SetupKey.UBATCH,
    "offload to the CPU": SetupKey.CPU_MOE,
    "weights' digest": SetupKey.WEIGHTS_DIGEST,
}
_MISSING: dict[str, str] = {
    "remote": MissingCause.REMOTE,
    "via (?P<detail>.*)": MissingCause.FORWARDED,
    "process hidden": MissingCause.HIDDEN,
    "in a container": MissingCause.IN_A_CONTAINER,
    "in WSL": MissingCause.IN_WSL,
    "--process: no match": MissingCause.NO_MATCH,
    "--process: several match": MissingCause.SEVERAL_MATCH,
    "not permitted": MissingCause.NOT_PERMITTED,
    "server ended": MissingCause.SERVER_ENDED,
    "no GPU": MissingCause.NO_GPU,
    "no card in use": MissingCause.NO_GPU_IN_USE,
    "GPU unreadable: (?P<detail>.*)": MissingCause.GPU_UNREADABLE,
    "driver error": MissingCause.DRIVER_ERROR,
    "not reported": MissingCause.NOT_REPORTED,
    "not listed": MissingCause.NOT_LISTED,
    "unified memory": MissingCause.UNIFIED_MEMORY,
    "needs macmon|macmon is silent": MissingCause.NOT_REPORTED,
    "no answer yet": MissingCause.NO_ANSWER_YET,
    "(?P<detail>.*)": MissingCause.SCRAPE_FAILED,
}
_DOUBTS: dict[str, str] = {
    "The count has not been checked against the server": DoubtCause.UNTESTED,
    "The count is a guess: .*": DoubtCause.GUESSED,
    r"The count was (?P<counted>\d+) on a test prompt, and the server's (?P<read>\d+)": DoubtCause.TEST_DIFFERED,
    r"Counting fault: the server made (?P<read>[\d,]+) .* counted as (?P<counted>[\d,]+)": DoubtCause.MISCOUNTED,
    "(?P<failure>.*); give a tokenizer with --tokenizer": DoubtCause.BAD_VOCABULARY,
    "(?P<failure>.*)": DoubtCause.FAILED,
}
_METHODS = {
    "the text's length": CountMethod.LENGTH,
    "the server's tokenize route": CountMethod.SERVER,
    "the model's vocabulary": CountMethod.VOCABULARY,
    "--tokenizer": CountMethod.TOKENIZER,
}
_REMARKS: dict[str, str] = {
    "Its prompt counts are missing .*": NoLimitCause.NO_COUNTS,
    "Its counts are not steady .*": NoLimitCause.UNSTEADY,
    ".*": NoLimitCause.NOT_REACHED,
}
_USERS_OWN = ("settings", "point", "facts", "origin", "traits")
"""These hold keys and values that llmduel did not choose."""


def step_from(_: type, recorded: Any) -> Step:
    """Only a step's own command knows its type. Raises ValueError for a damaged one."""
    try:
        return msgspec.convert(recorded, command_named(recorded["type"]).step)
    except (LookupError, TypeError) as error:
        raise ValueError(f"its step is no command's: {error}") from None


def with_step(started: DuelStarted, line: bytes, before: DuelStarted | None) -> DuelStarted:
    """For formats 1 to 3. `started` is what today's fields hold of the line, and `before` began the duel before."""
    old = msgspec.json.decode(line)
    step: dict[str, Any] | None = None
    if point := old.get("point"):
        step = _step_at(msgspec.convert(point, _Point))
    elif old.get("watching"):
        step = {"type": "watch", "address": old["watching"]}
    elif old.get("quality"):
        step = {"type": "quality"}
    migrated = step_from(Step, step) if step else None
    on = started.on
    if step and step["type"] == "bisect":
        # Only a bisect's first part said what it was about.
        test = (step["search"] or {}).get("test")
        if test in ("ttft", "prefill", "memory"):
            on = (test,)
        elif test is None and before:
            on = before.on
    return msgspec.structs.replace(started, step=migrated, untimed=bool(old.get("quality")), on=on)


class _Point(msgspec.Struct):
    key: str
    value: Any
    index: int
    count: int
    strategy: str = ""
    sides: dict[str, Any] = {}
    grid: dict[str, Any] = {}
    command: str = ""
    check: str = ""
    search: Any = None
    step: Any = None


def _step_at(point: _Point) -> dict[str, Any]:
    if point.strategy == "best":
        names = ("key", "sides", "grid", "command", "check")
        return {"type": "tune", **{name: getattr(point, name) for name in names}}
    if point.strategy == "bisect":
        part = {"title": point.key, "build": point.value, "step": point.step}
        return {"type": "bisect", **part, "search": point.search, "command": point.command}
    if point.strategy != "explain":
        return {"type": "sweep", "settings": {point.key: point.value}, "count": point.count}
    if point.index == 0:
        return {"type": "explain", "kind": "gap", "moved": next(iter(point.sides), None)}
    if point.index + 1 == point.count:
        return {"type": "explain", "kind": "remaining"}
    return {"type": "explain", "kind": "step", "key": point.key, "value": point.value, "steps": point.count - 2}


def without_retired_causes(line: bytes) -> bytes:
    """Formats 2 and 3 can blame a missing reading on a program that llmduel no longer uses."""
    return re.sub(rb'"cause":"(needs_macmon|macmon_silent)"', b'"cause":"not_reported"', line)


def from_format_1(line: bytes) -> AnyEvent:
    """Raises ValueError for a damaged line."""
    event = _migrated(msgspec.json.decode(line))
    match event:
        case {"event": "setup_seen", "traits": dict(traits)}:
            event["setup"] = dict(_setup_entry(name, str(text)) for name, text in traits.items())
        case {"event": "prompt_added", "messages": messages}:
            event["content"] = {"messages": messages}
    migrated: AnyEvent = msgspec.convert(event, AnyEvent)
    return migrated


def _migrated(value: Any, name: str = "") -> Any:
    match value:
        case str() if name in _SENTENCES:
            return _SENTENCES[name](value) if value else None
        case {"message": str(message)} if name == "failure":
            return value | _failure(message)
        case dict() if name not in _USERS_OWN:
            return {key: _migrated(item, key) for key, item in value.items()}
        case list():
            return [_migrated(item) for item in value]
    return value


def _failure(message: str) -> dict[str, str]:
    """A server's words came after a colon."""
    summary, _, detail = message.partition(": ")
    return {"summary": summary, "detail": detail}


def _parsed(patterns: Mapping[str, str], text: str) -> dict[str, Any]:
    """The last pattern takes any text."""
    matches = ((re.fullmatch(pattern, text, re.DOTALL), cause) for pattern, cause in patterns.items())
    return next({"cause": cause, **found.groupdict()} for found, cause in matches if found)


def _doubt(text: str) -> dict[str, Any]:
    doubt = _parsed(_DOUBTS, text)
    numbers = {name: int(doubt[name].replace(",", "")) for name in ("counted", "read") if name in doubt}
    return doubt | numbers | {"failure": _failure(doubt["failure"]) if "failure" in doubt else None}


def _setup_entry(name: str, text: str) -> tuple[str, Any]:
    key = _SETUP_KEYS.get(name) or name.lower().replace(" ", "_")
    if key == SetupKey.WEIGHTS and (weights := re.fullmatch(r"([\d,]+) MB, id (\w+)", text)):
        return key, {"megabytes": int(weights[1].replace(",", "")), "id": weights[2]}
    if key == SetupKey.WEIGHTS_DIGEST:
        return key, text
    return key, None if text == "default" else setup_value(text.replace(",", "") if key == "parameters" else text)


_SENTENCES: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("missing", "rss_missing", "vram_missing", "gpus_missing"), lambda text: _parsed(_MISSING, text)),
    "doubt": _doubt,
    "method": lambda text: _METHODS.get(text, text),
    "remark": lambda text: _parsed(_REMARKS, text)["cause"],
}
"""By the name of the field that held one."""
