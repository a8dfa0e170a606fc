"""OpenAI's chat and completion routes, which stream server-sent events, with what other servers add to them."""

from typing import Any

from msgspec.structs import replace

from backends.model.observations import CallPiece, Usage
from backends.model.requests import Image, Message, Prompt, Settings, user_prompt
from backends.protocols import saved
from backends.protocols.api import Api, Dialect, Update, with_settings
from backends.protocols.framing import ServerSentEvents
from backends.protocols.json_fields import at, count_at, first_of, json_text, list_at, number_at, text_at
from backends.protocols.writing import (
    CHOICE_WORDS,
    Json,
    as_read_by,
    content,
    function_tools,
    image_url,
    merged,
    present,
    raw_text,
)

# Gateways repeat one text under several of these, so only the first that has any is read.
_REASONING_KEYS = (
    "reasoning_content",
    "reasoning",
    "reasoning_text",
    "thinking",
    "reasoning_details",
    "thinking_blocks",
)
_REASONING_PARTS = ("thinking", "reasoning")
_CACHED_KEYS = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
_CACHED_PATHS = (("prompt_tokens_details", "cached_tokens"), *zip(_CACHED_KEYS))
_NOT_OUTPUT = {"role", "id", "type", "channel", "format", "data", "signature", "thought_signature", "annotations"}
_CALL_KEYS = ("tool_calls", "function_call")
_BANNER_RULE, _BANNER_END = "━━━━━\n", " \n"
_DEEPEST = 4
# Where a frame has them, and the names for tokens drafted and accepted: LM Studio, vLLM, SGLang.
_DRAFT_COUNTS = (
    (("stats",), "total_draft_tokens_count", "accepted_draft_tokens_count"),
    (("metrics", "speculative_decoding"), "num_draft_tokens", "num_accepted_draft_tokens"),
    (("sglext", "spec_tokens_details"), "spec_num_proposed_drafts", "spec_num_correct_drafts"),
)
_DRAFT_KEYS = frozenset(path[0] for path, _, _ in _DRAFT_COUNTS)
_USAGE_KEYS = {"usage", "x_groq", "timings", *_DRAFT_KEYS}


class Reader:
    def __init__(self) -> None:
        self._frames = 0
        self._streamed = False
        self._banner_keys: set[str] | None = None
        self._banner_rules = 0
        self._calls: list[CallPiece] = []
        """How each call opened, with the server's own index."""

    def __call__(self, frame: dict[str, Any]) -> Update:
        self._frames += 1
        choice = at(frame, "choices", 0)
        choice = choice if isinstance(choice, dict) else {}
        # Some servers close with the whole reply once more, as a message.
        delta = choice.get("delta") or (None if self._streamed else choice.get("message"))
        delta = delta if isinstance(delta, dict) else {}
        text, reasoning = _texts(choice, delta)
        if (reasoning or self._banner_keys) and self._in_banner(frame, reasoning):
            return Update(loading=True)
        calls = () if delta.keys().isdisjoint(_CALL_KEYS) else self._pieces(delta)
        self._streamed = self._streamed or bool((text or reasoning or calls) and choice.get("delta"))
        stop_reason = first_of(str, choice.get("finish_reason")) or None
        # The frames that open and close a reply carry labels of all kinds.
        labels_only = text or reasoning or calls or stop_reason or (self._frames == 1 and "role" in delta)
        usage = None
        if "usage" in choice or not _USAGE_KEYS.isdisjoint(frame):
            counts = frame.get("usage") or choice.get("usage") or at(frame, "x_groq", "usage")
            usage = read_usage(counts, frame.get("timings"))
            # Some servers send these in a frame of their own.
            if not _DRAFT_KEYS.isdisjoint(frame):
                usage = _with_drafts(usage, frame)
        return Update(
            text=text,
            reasoning=reasoning,
            tokens=usage.output_tokens if usage else None,
            usage=usage,
            finished=stop_reason is not None,
            stop_reason=stop_reason,
            unread="" if labels_only else _unread_key(delta),
            calls=calls,
        )

    def _pieces(self, delta: Json) -> tuple[CallPiece, ...]:
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        pieces = map(self._piece, list_at(delta, "tool_calls") or legacy)
        return tuple(piece for piece in pieces if piece.name or piece.arguments or piece.id)

    def _piece(self, call: Any) -> CallPiece:
        """Some servers give no index, or the same to every call, and some repeat the name and id in each piece."""
        given, call_id, name = count_at(call, "index"), text_at(call, "id"), text_at(call, "function", "name")
        arguments = json_text(at(call, "function", "arguments"))
        for index, opened in reversed(list(enumerate(self._calls))):
            if given in (None, opened.index):
                if name and (call_id != opened.id if call_id else given is None):
                    break
                return CallPiece(index, "" if name == opened.name else name, arguments)
        self._calls.append(CallPiece(given or 0, name, id=call_id))
        return CallPiece(len(self._calls) - 1, name, arguments, call_id)

    def _in_banner(self, frame: dict[str, Any], reasoning: str) -> bool:
        """While it loads a model, llama-swap streams its progress as reasoning, between two rules."""
        if self._frames == 1 and reasoning.startswith(_BANNER_RULE):
            self._banner_keys = set(frame)
        if self._banner_keys is None:
            return False
        if frame.keys() == self._banner_keys and reasoning and (self._banner_rules < 2 or reasoning == _BANNER_END):
            self._banner_rules += reasoning.count(_BANNER_RULE)
            return True
        self._banner_keys = None
        return False


def _texts(choice: Json, delta: Json) -> tuple[str, str]:
    answer, thoughts = delta.get("content"), None
    if answer and isinstance(answer, str) and len(delta) == 1 and "reasoning" not in choice:
        return answer, ""
    if isinstance(answer, list):
        thoughts = [part for part in answer if text_at(part, "type") in _REASONING_PARTS]
        answer = [part for part in answer if text_at(part, "type") not in _REASONING_PARTS]
    elif not isinstance(answer, str):
        answer = None
    text = _joined(answer or text_at(delta, "refusal") or text_at(choice, "text"))
    for spelling in (*map(delta.get, _REASONING_KEYS), thoughts, choice.get("reasoning")):
        if spelling and (reasoning := _joined(spelling)):
            return text, reasoning
    return text, ""


def _unread_key(delta: Json) -> str:
    return next((key for key in delta if key not in _CALL_KEYS and _holds_text(key, delta[key])), "")


def _joined(value: Any, depth: int = 0) -> str:
    """The text of a string, a typed part or a list of those."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and depth < _DEEPEST:
        return "".join(_joined(item, depth + 1) for item in value)
    if isinstance(value, dict) and depth < _DEEPEST:
        return _joined(value.get("text") or value.get("thinking") or value.get("summary"), depth + 1)
    return ""


def _holds_text(key: str, value: Any, depth: int = 0) -> bool:
    if not value or key in _NOT_OUTPUT or depth > _DEEPEST:
        return False
    if isinstance(value, list):
        return any(_holds_text(key, item, depth + 1) for item in value)
    if isinstance(value, dict):
        return any(_holds_text(name, item, depth + 1) for name, item in value.items())
    return isinstance(value, str)


def read_usage(usage: Any, timings: Any) -> Usage | None:
    if not (usage or timings):
        return None
    fresh, cached = count_at(timings, "prompt_n"), count_at(timings, "cache_n")
    # prompt_n leaves out the cached part, so without cache_n it is no total.
    timed_total = None if fresh is None or cached is None else fresh + cached
    if cached is None:
        cached = next((count for path in _CACHED_PATHS if (count := count_at(usage, *path)) is not None), None)
    drafted, accepted = count_at(timings, "draft_n"), count_at(timings, "draft_n_accepted")
    if not drafted and (details := at(usage, "completion_tokens_details")):
        accepted, rejected = (count_at(details, f"{fate}_prediction_tokens") for fate in ("accepted", "rejected"))
        drafted = None if accepted is None or rejected is None else accepted + rejected
    return Usage(
        prompt_tokens=timed_total or count_at(usage, "prompt_tokens") or None,
        cached_tokens=cached,
        output_tokens=count_at(usage, "completion_tokens")
        or count_at(usage, "output_tokens")
        or count_at(timings, "predicted_n")
        or None,
        reasoning_tokens=count_at(usage, "completion_tokens_details", "reasoning_tokens")
        or count_at(usage, "reasoning_tokens"),
        prefill_ms=number_at(timings, "prompt_ms") or _milliseconds(usage, "prompt_time"),
        decode_ms=number_at(timings, "predicted_ms") or _milliseconds(usage, "completion_time"),
        draft_tokens=drafted or None,
        accepted_draft_tokens=accepted if drafted else None,
    )


def _with_drafts(usage: Usage | None, frame: Json) -> Usage | None:
    for path, drafted_key, accepted_key in _DRAFT_COUNTS:
        if drafted := count_at(frame, *path, drafted_key):
            accepted = count_at(frame, *path, accepted_key)
            return replace(usage or Usage(), draft_tokens=drafted, accepted_draft_tokens=accepted)
    return usage


def _milliseconds(usage: Any, key: str) -> float | None:
    seconds = number_at(usage, key)
    return seconds * 1000 if seconds else None


def read_chat(body: saved.Fields) -> Prompt:
    messages = (*saved.read_system(body), *saved.read_messages(body))
    tools, choice = saved.read_tools(body), saved.read_tool_choice(body)
    return Prompt(messages, tools, choice, saved.read_format(body, "response_format"))


def read_completion(body: saved.Fields) -> Prompt:
    if len(list_at(body.left, "prompt")) == 1:
        (body.left["prompt"],) = body.left["prompt"]
    return Prompt(
        user_prompt(body.take("prompt", str)).messages, response_format=saved.read_format(body, "response_format")
    )


def _common(dialect: Dialect, model: str, prompt: Prompt, settings: Settings, **known: Any) -> Json:
    schema = prompt.response_format
    wanted = (
        {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        if schema
        else {"type": "json_object", **dialect.any_json}
    )
    body = merged(present(response_format=schema is not None and wanted, **known), prompt.extra)
    body |= {"stream_options": {"include_usage": True}, **dialect.extras}
    return {**with_settings(body, spelled, dialect, settings), "model": model, "stream": True}


def _chat_body(dialect: Dialect, model: str, prompt: Prompt, settings: Settings) -> Json:
    prompt = as_read_by(OPENAI_CHAT.name, prompt)
    name = prompt.tool_choice
    choice = name if name in ("", *CHOICE_WORDS) else {"type": "function", "function": {"name": name}}
    body = _common(dialect, model, prompt, settings, tools=function_tools(prompt), tool_choice=choice)
    return body | {"messages": [_message(dialect, message) for message in prompt.messages]}


def _message(dialect: Dialect, message: Message) -> Json:
    calls = [
        merged(
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments or "{}"}},
            call.extra,
        )
        for call in message.tool_calls
    ]
    more = present(tool_calls=calls, tool_call_id=message.tool_call_id)
    more |= present(**{dialect.thought_key: message.reasoning})
    return merged({"role": message.role, "content": content(message, "text", _image), **more}, message.extra)


def _image(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": image_url(image)}}


def _completion_body(dialect: Dialect, model: str, prompt: Prompt, settings: Settings) -> Json:
    prompt = as_read_by(COMPLETIONS.name, prompt)
    # Reasoning is switched in the template, and there is none.
    sampling = {name: value for name, value in settings.items() if name != "reasoning"}
    return {**_common(dialect, model, prompt, sampling), "prompt": raw_text(prompt)}


def spelled(dialect: Dialect, name: str, value: Any) -> dict[str, Any]:
    if name == "repeat_penalty":
        return dict.fromkeys(dialect.penalty_keys, value)
    if name != "reasoning":
        return {name: value}
    if dialect.reasoning_switch == "effort":
        if isinstance(value, str):
            return {"reasoning_effort": value}
        return {"reasoning_effort": "medium" if value else "none"}
    effort = {"reasoning_effort": value} if isinstance(value, str) else {}
    switch = {"enable_thinking": bool(value)}
    return (switch if dialect.reasoning_switch == "flag" else {"chat_template_kwargs": switch}) | effort


OPENAI_CHAT = Api("openai", "/v1/chat/completions", ServerSentEvents, _chat_body, Reader, spelled)

COMPLETIONS = Api("completions", "/v1/completions", ServerSentEvents, _completion_body, Reader, spelled)
