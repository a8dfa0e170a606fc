"""Finds the server's own words in an error, however it wrapped them, and says what to do next."""

import html
import re
from dataclasses import dataclass

import msgspec

from backends.events import Failure, Refusal

SEE_LOG = "See the server's log."
_MAX_CHARS = 400
_WORD_KEYS = ("message", "error", "errors", "detail", "msg")
_TOO_LONG = re.compile(
    r"exceed_context_size|context_length_exceeded|maximum (context|model) length|prompt is too long"
    r"|(exceed\w*|longer than|greater than|overflows?)( [\w'’]+){0,3} context (length|size|window|limit)"
    r"|context (length|size|window|limit)( \w+){0,2} exceeded|context (the )?overflow"
    r"|exceeds the context \(|no room to answer in the context",
    re.IGNORECASE,
)
_PROMPT_TOKENS = re.compile(
    r"n_prompt_tokens\W+(\d+)|(?<!at least )\b(\d+) (?:in the messages|input tokens)"
    r"|(?:input|prompt) \((\d+) tokens\)|Prompt length (\d+)"
)
_CONTEXT = re.compile(r"n_ctx\W+(\d+)|context (?:length|size) (?:is |of (?:only )?|\()(\d+)|the context \((\d+)\)")
_UNESCAPED = re.compile(r'\{\s*"error":\s*"(.*?)(?:"\s*\})?', re.DOTALL)
_ADVICE = {
    401: "Give this side its key with --api-key.",
    403: "Check the key given with --api-key, and that the server accepts this host name.",
    404: "Check the model's name and the address.",
    429: "The server is busy or rate-limited. Try again later.",
    503: "The server is not ready. Try again when it is.",
}


@dataclass(frozen=True)
class Complaint:
    words: str
    failure: Failure
    refusal: Refusal | None = None


def read_complaint(body: bytes, status: int | None = None) -> Complaint:
    """`status` is None for an error inside a stream that began well."""
    text = body[:100_000].decode(errors="replace")
    words = " ".join(_words(text).split()) or "(no message)"
    if len(words) > _MAX_CHARS:
        words = words[:_MAX_CHARS] + "…"
    message = f"HTTP {status}: {words}" if status else f"The server reported an error: {words}"
    refusal, advice = None, _ADVICE.get(status or 0, SEE_LOG)
    if _TOO_LONG.search(text):
        refusal = Refusal(_number(_PROMPT_TOKENS, text), _number(_CONTEXT, text))
        advice = "Shorten the prompt, or give the server a larger window."
    elif status and 300 <= status < 400:
        advice = "Redirects are not followed: give the final address."
    return Complaint(words, Failure(message, advice), refusal)


def _words(value: object, depth: int = 0) -> str:
    if depth > 8:
        return str(value)
    if isinstance(value, dict):
        inner = next((value[key] for key in _WORD_KEYS if value.get(key) and value[key] is not True), None)
        if not inner:
            return msgspec.json.encode(value).decode()
        # FastAPI names the key that it means apart from what is wrong with it.
        place = value.get("loc")
        return (f"{place[-1]}: " if isinstance(place, list) and place else "") + _words(inner, depth + 1)
    if isinstance(value, list):
        return "; ".join(_words(item, depth + 1) for item in value)
    text = str(value).strip()
    if text.startswith("{"):
        try:
            return _words(msgspec.json.decode(text), depth + 1)
        except (msgspec.DecodeError, RecursionError):
            # transformers serve puts an exception's text between the quotes as it is.
            return found[1] if (found := _UNESCAPED.fullmatch(text)) else text
    if re.match(r"<(!doctype|html|head|body)", text, re.IGNORECASE):
        title = re.search(r"<title>([^<]+)", text, re.IGNORECASE)
        return html.unescape(title[1] if title else re.sub(r"<[^<>]*>", " ", text))
    return text


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(next(filter(None, found.groups()))) if found else None
