"""Reads and writes a saved request body of any API."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from backends.model.errors import UsageError
from backends.model.requests import Prompt, Settings
from backends.model.settings import NUMBERS, SYNONYMS, WHOLE_NUMBERS, checked_setting
from backends.protocols import anthropic, ollama, openai, responses
from backends.protocols.api import Dialect
from backends.protocols.json_fields import EACH, JsonPath, all_at, at, list_at, text_at
from backends.protocols.saved import Fields
from backends.protocols.writing import linked

_READERS: dict[str, Callable[[Fields], Prompt]] = {
    "openai": openai.read_chat,
    "anthropic": anthropic.read_prompt,
    "chat": ollama.read_chat,
    "generate": ollama.read_generate,
    "completions": openai.read_completion,
    "responses": responses.read_prompt,
}
_WRITERS = {
    api.name: api
    for api in (
        openai.OPENAI_CHAT,
        anthropic.MESSAGES,
        ollama.CHAT,
        ollama.GENERATE,
        openai.COMPLETIONS,
        responses.RESPONSES,
    )
}
_NAMES_API = "llmduel_api"
"""Names the API of a saved request whose shape does not tell it."""
_OPTIONS = (*WHOLE_NUMBERS, *NUMBERS, *SYNONYMS, "stop", "keep_alive", "truncate", "shift", "runner")
_OWN_KEYS = ("model", "stream", "stream_options", "background", "_debug_render_only", _NAMES_API)
"""llmduel sets these itself."""
_OLLAMA_KEYS = {"options", "format", "think", "keep_alive", "truncate", "shift"}
_ANTHROPIC_KEYS = {"system", "stop_sequences", "output_config", "anthropic_version"}
_ANTHROPIC_PARTS = ("tool_use", "tool_result", "image", "document", "redacted_thinking")


def read_request(document: dict[str, Any], place: str, api: str = "") -> Prompt | None:
    """None where it is no request of a known API. `place` names it in errors. Without `api`, its shape tells."""
    if not (api := api or _api_of(document)):
        return None
    body = Fields({key: value for key, value in document.items() if key not in _OWN_KEYS}, place)
    prompt = _READERS[api](body)
    if not any(each.content.strip() or each.images or each.parts or each.tool_calls for each in prompt.messages):
        raise UsageError(f"{place} has nothing to send.", "Put a message in it.")
    # Ollama's API needs no ids, and gets none that its own file did not have.
    messages = prompt.messages if api == "chat" else linked(prompt.messages)
    return replace(prompt, messages=messages, options=_options(body), api=api, extra=body.rest)


def write_request(prompt: Prompt, model: str) -> dict[str, Any]:
    """A body in the prompt's own API, which `read_request` reads back to an equal prompt."""
    api = _WRITERS[prompt.api or "openai"]
    body = api.body(Dialect(), model, prompt, prompt.options)
    if read_request(body | {_NAMES_API: api.name}, "The request") != prompt and prompt.options:
        # The API has no key for one of the options. Ollama's table of them is read in any request.
        body = api.body(Dialect(), model, prompt, {}) | {"options": prompt.options}
    return body if _api_of(body) == api.name else body | {_NAMES_API: api.name}


def as_ollama_reads(document: dict[str, Any], api: str) -> dict[str, Any]:
    """On its own routes, it passes over an option on the wrong side of `options`."""
    beside = ollama.TOP_LEVEL[api]
    options = document["options"] if isinstance(document.get("options"), dict) else {}
    kept = {
        key: value for key, value in document.items() if key in beside or key not in (*_OPTIONS, *ollama.LOAD_SETTINGS)
    }
    return kept | {"options": {key: value for key, value in options.items() if key not in beside}}


def _api_of(document: dict[str, Any]) -> str:
    if (named := text_at(document, _NAMES_API)) in _READERS:
        return named
    keys = {key for key, value in document.items() if value is not None}
    if any(isinstance(entry, dict) and "role" in entry for entry in list_at(document, "messages")):
        return _chat_api(document, keys)
    if "messages" in keys and "model" in keys and not list_at(document, "messages"):
        return "openai"
    items = any(at(item, "role") or at(item, "type") for item in list_at(document, "input"))
    if items or (text_at(document, "input") and keys & {"model", "instructions", "tools", "max_output_tokens"}):
        return "responses"
    if "prompt" in keys and keys & {"model", "options", "max_tokens", "n_predict"}:
        return "generate" if keys & (_OLLAMA_KEYS | {"system", "images", "raw", "template"}) else "completions"
    return ""


def _chat_api(document: dict[str, Any], keys: set[str]) -> str:
    """The shape of the messages says more than a key beside them. With no sign at all, it is the commonest API."""

    def found(*path: str) -> list[Any]:
        steps: JsonPath = ("messages", EACH, *path)
        return [value for value in all_at(document, steps) if value is not None]

    part_types, arguments = found("content", EACH, "type"), found("tool_calls", EACH, "function", "arguments")
    if any(kind in _ANTHROPIC_PARTS for kind in part_types) or any(all_at(document, ("tools", EACH, "input_schema"))):
        return "anthropic"
    if "image_url" in part_types or any(isinstance(each, str) for each in arguments):
        return "openai"
    if arguments or found("images") or found("tool_name") or found("thinking") or keys & _OLLAMA_KEYS:
        return "openai" if part_types else "chat"
    only_openai = any(all_at(document, ("tools", EACH, "function"))) or "system" in found("role")
    signs = keys & _ANTHROPIC_KEYS or at(document, "thinking", "budget_tokens") or "thinking" in part_types
    return "anthropic" if signs and not only_openai else "openai"


def _options(body: Fields) -> Settings:
    if body.left.pop("n", 1) != 1:
        raise UsageError(f'{body.place} asks for several replies with "n", and one is timed.', 'Take "n" out.')
    given = {key: body.left.pop(key) for key in _OPTIONS if key in body.left}
    if "stop_sequences" in body.left:
        given["stop"] = body.left.pop("stop_sequences")
    if effort := body.take("reasoning_effort", str) or (
        body.has("reasoning", dict) and body.inner("reasoning").take("effort", str)
    ):
        given["reasoning"] = effort != "none" and effort
    if (switch := body.inner("chat_template_kwargs").left.pop("enable_thinking", None)) is not None:
        given["reasoning"] = bool(switch) and (given.get("reasoning") or True)
    if kind := text_at(body.left, "thinking", "type"):
        given["reasoning"] = kind != "disabled"
        if kind in ("enabled", "disabled"):
            body.inner("thinking").take("type", str)
    given |= {key: value for key, value in body.take("options", dict).items() if value is not None}
    try:
        return dict(checked_setting(key, value) for key, value in given.items())
    except UsageError as error:
        raise UsageError(f"{body.place}: {error.message}", error.advice) from None
