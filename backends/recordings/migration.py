"""Turns a line of a format 1 recording into today's event.

Format 1 kept sentences where there are now enums and numbers. This is the only place that reads them, so the
patterns spell them as that release did.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from backends.model.events import AnyEvent
from backends.model.reasons import CountMethod, DoubtCause, MissingCause, NoLimitCause
from backends.model.setup import SetupKey, setup_value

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
    "needs macmon": MissingCause.NEEDS_MACMON,
    "macmon is silent": MissingCause.MACMON_SILENT,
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
