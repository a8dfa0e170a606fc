"""Tool calls in a reply: how they read, and whether a program could carry them out."""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from msgspec import Struct

from backends.model.requests import Prompt, Settings, ToolCall
from backends.protocols.json_fields import at, list_at, text_at

CALL_LABEL = "tool call: "
_CHECK_S = 0.25
"""The CPU time that one call may take to check against its schema."""
_MOST_REPEATS = 100_000
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_OPENERS = (
    r"<\|?(?:tool_calls?|toolcall|function_calls?|tool_call_start|tool_call_begin|python_tag)\|?>"
    r"|\[TOOL_(?:CALLS|REQUEST)\]|<｜tool▁call▁begin｜>"
)
# After a word and a space, a tag is part of a sentence.
_TAGGED_CALL = re.compile(
    rf"(?<![\w,] )(?:(?:{_OPENERS})\s*(?:\[?\s*\{{\s*[\"']|\[?[\w.:-]+(?:[({{\[]|\s*<(?!/)))"
    r"|<function=[\w.-]+>\s*[{<]|<invoke name=\"[\w.-]+\">\s*<)"
    r"|<\|channel\|>\w+ to=functions\.\w",
    re.IGNORECASE,
)
_BARE_CALL = re.compile(
    r'(?:```\w*\s*)?\[?\s*\{\s*(?:"type":\s*"function",\s*)?(?:"function":\s*\{\s*)?"name":\s*"([^"]+)",\s*'
    r'"(?:arguments|parameters)":.*[}\]]\s*(?:```)?|\[([\w.-]+)\(.*\)\]',
    re.DOTALL,
)


class Flaw(Enum):
    NOT_OFFERED = auto()
    NOT_JSON = auto()
    TRUNCATED = auto()
    BREAKS_SCHEMA = auto()
    LEFT_AS_TEXT = auto()
    UNCHECKED = auto()
    """The schema's fault, and not the call's."""


class CallFault(Struct, frozen=True):
    flaw: Flaw
    name: str = ""
    quote: str = ""
    """Like the name, it is the model's text or the user's."""


def parsed_arguments(call: ToolCall) -> dict[str, Any] | None:
    """A call's arguments, or None unless they are a JSON object. A tool without parameters may be given none."""
    try:
        value = json.loads(call.arguments.strip() or "{}", parse_float=_number, parse_constant=int)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _number(text: str) -> float:
    """A JSON number, as an int where it is whole: a server that parses a call and writes it anew makes 1 of 1.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def normalised(call: ToolCall) -> ToolCall:
    """The call without what servers choose for themselves: the id, the spacing and the order of keys."""
    if (value := parsed_arguments(call)) is None:
        return ToolCall(call.name, call.arguments)
    return ToolCall(call.name, _encodable(json.dumps(value, sort_keys=True, ensure_ascii=False)))


def _encodable(text: str) -> str:
    """The text with any half of a surrogate pair escaped. JSON can spell one, and no report could hold it."""
    return text.encode(errors="backslashreplace").decode()


def with_calls(text: str, calls: Sequence[ToolCall]) -> str:
    lines = (f"{CALL_LABEL}{call.name} {call.arguments}".rstrip() for call in calls)
    return "\n".join(filter(None, (text.rstrip(), *lines))) if calls else text


def offered_tools(prompt: Prompt, settings: Settings) -> dict[str, Any]:
    """Each tool's schema, by name. Tools that are given as a setting have the shape of the side's own API."""
    schemas = {tool.name: tool.parameters for tool in prompt.tools}
    for given in list_at(settings, "tools"):
        function = at(given, "function") or given
        schemas[text_at(function, "name")] = at(function, "parameters") or at(function, "input_schema")
    return schemas


def faults(calls: Sequence[ToolCall], text: str, tools: Mapping[str, Any], hit_limit: bool) -> Iterator[CallFault]:
    for number, call in enumerate(calls, 1):
        readable = parsed_arguments(call) is not None
        if hit_limit and number == len(calls) and not (readable and call.arguments):
            yield CallFault(Flaw.TRUNCATED, call.name)
        elif call.name not in tools:
            yield CallFault(Flaw.NOT_OFFERED, call.name)
        elif not readable:
            yield CallFault(Flaw.NOT_JSON, call.name, call.arguments)
        elif tools[call.name] and (fault := against_schema(call.name, call.arguments, json.dumps(tools[call.name]))):
            yield fault
    if tools and (left := _call_in(text.strip(), tools)):
        yield CallFault(Flaw.TRUNCATED) if hit_limit else CallFault(Flaw.LEFT_AS_TEXT, quote=left)


def without_code(text: str) -> str:
    return _CODE.sub("", text)


def _call_in(text: str, tools: Mapping[str, Any]) -> str:
    """The reply from the start of a tool call that was left in it as text. Empty if there is none."""
    bare = _BARE_CALL.fullmatch(text)
    if bare and (bare[1] or bare[2]) in tools:
        return text
    prose = without_code(text)
    tagged = _TAGGED_CALL.search(prose)
    return prose[tagged.start() :] if tagged else ""


def _checkable(part: dict[str, Any]) -> dict[str, Any]:
    """An object of a schema, in a form that jsonschema checks within the time limit."""
    # jsonschema matches these with no timeout.
    if "patternProperties" in part:
        raise NotImplementedError
    # OpenAPI's way to allow null, which agent frameworks use and JSON Schema does not know.
    if part.get("nullable") is True and isinstance(part.get("type"), str) and part["type"] != "null":
        part["type"] = [part["type"], "null"]
    # Wherever a part names its draft, jsonschema goes back to its own checks, which have no time limit.
    return {key: value for key, value in part.items() if key != "$schema" or not isinstance(value, str)}


@lru_cache(64)
def against_schema(name: str, arguments: str, schema_json: str) -> CallFault | None:
    """How a call's arguments break the schema, or that they could not be checked. None if they are sound."""
    import regex
    from jsonschema import Draft202012Validator, ValidationError, exceptions, validators
    from referencing import Registry

    deadline = time.thread_time() + _CHECK_S

    def time_left() -> float:
        if (left := deadline - time.thread_time()) <= 0:
            raise TimeoutError
        return left

    def pattern(validator: Any, wanted: str, value: Any, schema: Any) -> Iterator[ValidationError]:
        """Checks a pattern with a timeout. The library unrolls counted repeats, which its timeout does not cover."""
        if math.prod(int(count) or 1 for count in re.findall(r"\{(\d+)", wanted)) > _MOST_REPEATS:
            raise TimeoutError
        if isinstance(value, str) and not regex.search(wanted, value, timeout=time_left()):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def reference(*given: Any) -> Any:
        time_left()
        return draft.VALIDATORS["$ref"](*given)

    try:
        draft = validators.validator_for(json.loads(schema_json), Draft202012Validator)
        schema = json.loads(schema_json, object_hook=_checkable)
        draft.check_schema(schema, format_checker=None)  # type: ignore[call-arg]
        bounded = validators.extend(draft, {"pattern": pattern, "$ref": reference})  # type: ignore[no-untyped-call]
        value = json.loads(arguments.strip() or "{}", parse_float=_number)
        # An empty registry fetches nothing.
        errors = bounded(schema, registry=Registry()).iter_errors(value)
        error = exceptions.best_match(errors)
    except Exception:  # A broken schema can fail in any way.
        return CallFault(Flaw.UNCHECKED, name)
    return CallFault(Flaw.BREAKS_SCHEMA, name, _encodable(f"{error.json_path}: {error.message}")) if error else None
