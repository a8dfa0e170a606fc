"""What `--no-text` lets stand of a server's own words, and of a command."""

import re

from msgspec.structs import replace

from backends.model.errors import Failure
from backends.model.invocation import Invocation
from backends.model.setup import START_SETTINGS

STOP_REASONS = (None, "stop", "length", "tool_calls", "content_filter", "abort", "error", "load", "unload")
"""Any other may be the stop text that matched, or another piece of the prompt or the reply."""
ROLES = ("system", "user", "assistant", "tool")
"""Any other may be a speaker's name."""
LEFT_OUT = "(left out)"
_KEYWORD_SETTINGS = ("reasoning", "reasoning_effort", "keep_alive", "format", "workload")
_KEYWORD = re.compile(r"[\w.+-]{0,16}", re.ASCII)
_NO_TEXT = re.compile(r"(?i)-?[0-9]*\.?[0-9]+(e-?[0-9]+)?|true|false|on|off|null")
_TEXT_FLAGS = ("--prompt", "--system", "--args", "--build")
_FLAGS_OF_SETTINGS = ("--set", "--over", "--env")


def without_details(failure: Failure) -> Failure:
    """The detail and the log go whole: a search for the prompt would miss an escaped copy."""
    return Failure(f"{failure.summary} (details left out)." if failure.detail else failure.summary, failure.advice)


def is_keyword(setting: str, value: str) -> bool:
    return setting in _KEYWORD_SETTINGS and bool(_KEYWORD.fullmatch(value))


def invocation_without_text(invocation: Invocation) -> Invocation:
    words = []
    for before, word in zip(("", *invocation.words), invocation.words, strict=False):
        flag, equals, value = word.partition("=")
        if word.startswith("--") and equals:
            words.append(f"{flag}={_value_without_text(flag, value)}")
        else:
            words.append(_value_without_text(before, word))
    return replace(invocation, words=tuple(words))


def _value_without_text(flag: str, value: str) -> str:
    if flag in _TEXT_FLAGS and value:
        side = value[:2] if flag == "--args" and re.match("[a-h]:", value) else ""
        return side + LEFT_OUT
    if flag not in _FLAGS_OF_SETTINGS:
        return value
    name, _, given = value.partition("=")
    key = name if flag == "--over" else name.rpartition(":")[2]
    values = [each.strip() for each in given.split(",")] if flag == "--over" else [given]
    holds_names = flag == "--over" and key in (*START_SETTINGS, "workload")
    if holds_names or all(_NO_TEXT.fullmatch(each) or is_keyword(key, each.strip('"')) for each in values):
        return value
    return f"{name}={LEFT_OUT}"
