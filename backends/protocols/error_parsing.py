"""Finds the server's own words in an error, however it wrapped them, and says what to do next."""

import html
import re

import msgspec
from msgspec import Struct

from backends.model.errors import Failure
from backends.model.observations import Refusal

SEE_LOG = "See the server's log."
_MAX_CHARS = 400
_WORD_KEYS = ("message", "error", "errors", "detail", "msg")


def _any_of(*wordings: str) -> str:
    """In a wording, # stands for the number that is wanted."""
    return "(?i)" + "|".join(wordings).replace("#", r"\b(\d{1,10})\b")


_TOO_LONG = _any_of(
    r"exceed_context_size|context_?(length|window)_?exceeded|maximum (context|model|prompt) length",
    r"(exceed\w*|longer than|greater than|overflows?)( [\w'’]+){0,3} context (length|size|window|limit)",
    r"context (length|size|window|limit)( \w+){0,2} exceed(ed|s)|context (the )?overflow|context length is only",
    r"exceeds the context \(|no room to answer in the context|(prompt|input) (is )?too long",
    r"input length \(\d+ tokens\) exceeds",  # SGLang, past its KV pool
    r"(prompt|request) length [\d +]+ (is greater than|exceeds) max_",  # TabbyAPI, TensorRT-LLM
    r"`inputs` (tokens \+ `max_new_tokens` must be|must have less than)",  # TGI
    r"input token count.{0,20} (exceeds the maximum|but model only supports)",  # Gemini
    r"input tokens exceed the configured limit|reduce the length of the messages",  # OpenAI, Groq, Cerebras
)
_CACHE_FULL = _any_of(r"context size has been exceeded|too big compared to KV size")
_OTHER_LIMIT = _any_of(
    r"\brate.?limit|tokens per (min|hour|day)",
    # Where it is not added to the prompt, max_tokens is out of range by itself.
    r"(?<!\+ )(?<!and )(?<!plus )(?<![`'\w])[`']?max_\w*tokens[`' =:(\d)]* (exceeds|(is|cannot be) (greater|larger))",
)
# Left out are figures that only look like the prompt's length. vLLM stops counting at its limit ("at least", "you
# passed") or names the room that is left ("upper bound for"), OpenRouter and LiteLLM estimate, and LM Studio names
# the tokens that it would keep.
_PROMPT_TOKENS = _any_of(
    r"n_prompt_tokens\W+#|(?:input|input length|prompt|request) \(# tokens\)|(?:prompt|request) \(?length #",
    r"# in (?:the messages(?!, \d+ in the functions)|your prompt)|messages resulted in #",  # OpenAI
    r"(?:has|contains) # (?:input )?tokens",  # vLLM, Mistral, xAI
    r"# tokens from the input messages",  # SGLang
    r"too long: # tokens|context limit: # \+",  # Anthropic
    r"input token count (?:\(|is )#",  # Gemini
    r"Given: # `inputs`|tokens\. Given: #",  # TGI
)
_CONTEXT = _any_of(
    r"n_ctx\W+#|(?:context|model|prompt) (?:length|size) (?:is |of |\()(?:only )?#|the context \(#\)",
    r"maximum allowed length \(#",  # SGLang
    r"max_(?:seq_len|num_tokens) #",  # TabbyAPI, TensorRT-LLM
    r"# maximum\b|context limit: \d+ \+ \d+ \S+ #",  # Anthropic, Mistral
    r"tokens allowed \(?#|only supports up to #",  # Gemini
    r"`max_new_tokens` must be \S+ #|must have less than #",  # TGI
    r"configured limit of #|Max Input Tokens=#|while limit is #|window limit \(#",  # OpenAI, and gateways
)
_ECHO = re.compile(r"""["']input\\*["']:""")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_UNESCAPED = re.compile(r'\{\s*"error":\s*"(.*?)(?:"\s*\})?', re.DOTALL)
_ADVICE = {
    401: "Give this side its key with --api-key.",
    403: "Check the key given with --api-key, and that the server accepts this host name.",
    404: "Check the model's name and the address.",
    429: "The server is busy or rate-limited. Try again later.",
    503: "The server is not ready. Try again when it is.",
}


class ServerError(Struct, frozen=True):
    failure: Failure
    refusal: Refusal | None = None


def parse_error(body: bytes, status: int | None = None) -> ServerError:
    """`status` is None for an error inside a stream that began well."""
    text = body[:100_000].decode(errors="replace")
    words = " ".join(_words(text).split()) or "(no message)"
    if len(words) > _MAX_CHARS:
        words = words[:_MAX_CHARS] + "…"
    summary = f"HTTP {status}" if status else "The server reported an error"
    advice = _ADVICE.get(status or 0, SEE_LOG)
    if refusal := None if status == 429 else _refusal(text):
        less = "Send fewer requests at once" if refusal.cache_full else "Shorten the prompt"
        advice = f"{less}, or give the server a larger context length."
    elif status and 300 <= status < 400:
        advice = "Redirects are not followed: give the final address."
    return ServerError(Failure(summary, advice, detail=words), refusal)


def _refusal(text: str) -> Refusal | None:
    # A validation error ends by quoting the request, and a prompt can say anything.
    text = _THOUSANDS.sub("", _ECHO.split(text, maxsplit=1)[0])
    if re.search(_CACHE_FULL, text):
        return Refusal(cache_full=True)
    if not re.search(_TOO_LONG, text) or re.search(_OTHER_LIMIT, text):
        return None
    return Refusal(_number(_PROMPT_TOKENS, text), _number(_CONTEXT, text))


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


def _number(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return int(next(filter(None, found.groups()))) if found else None
