"""A window that would hold a prompt, and how to get it on a given server."""

from dataclasses import dataclass, field

from backends.analysis.losses import losses, stopped_at
from backends.analysis.run import Run
from backends.analysis.truncation import check_prompt
from backends.engines import LLAMA_CPP, engine_of
from backends.events import Backend, Settings

_STEP_TOKENS = 1024
_ESTIMATE_HEADROOM = 1.5


@dataclass(frozen=True)
class Fix:
    advice: str
    settings: Settings = field(default_factory=dict)
    """Empty where no request can set the window."""


def window_fix(backend: Backend | None, side: str, prompt_tokens: int, reply_tokens: int) -> Fix:
    engine, trained = engine_of(backend), backend.trained_context if backend else None
    if trained and prompt_tokens >= trained:
        return Fix(f"This model was trained on at most {trained:,} tokens: shorten the prompt, or use another model.")
    size = _rounded_up(prompt_tokens + reply_tokens + 1)
    size = min(size, trained or size)
    on_server = engine.window_setting.format(n=size)
    if not (backend and engine.window_key):
        return Fix(on_server)
    in_request = f"--set {side}:{engine.window_key}={size}"
    if backend.api in ("openai", "anthropic"):
        return Fix(f"{on_server} The server's own route takes it: --api {side}:{engine.apis[0]} {in_request}.")
    advice = (
        f"Set {engine.window_key} to {size} in the request ({in_request}), or {on_server[0].lower()}{on_server[1:]}"
    )
    return Fix(advice, {engine.window_key: size})


def fix_for(run: Run, at_once: int = 1) -> Fix | None:
    """None for a run that had room enough. `at_once` is how many requests its server was sent together."""
    if not losses(run) and stopped_at(run) != "window":
        return None
    if losses(run) == ["left_out_by_template"]:
        return Fix("Move that text into a user message, or give the model a template that has a place for it.")
    check, count = check_prompt(run), run.counted.count if run.counted else None
    if check.state not in ("truncated", "rejected"):
        tokens = check.read or 0
    elif check.exact or count is None:
        tokens = check.sent or 0
    else:
        tokens = min(count.high, int(count.tokens * _ESTIMATE_HEADROOM))
    reply_tokens = max(run.settings["max_tokens"], run.usage.output_tokens or 0)
    # Whatever the count says, the window that failed is too small.
    failed = check.context or 0
    if check.cache_full:
        size = _rounded_up(max(at_once * (tokens + reply_tokens + 1), failed + 1))
        # Slots that share their cache do not divide -c among them.
        setting = "Start llama-server with -c {n}." if run.engine is LLAMA_CPP else run.engine.window_setting
        return Fix(f"{setting.format(n=size)} Or send it fewer requests at once.")
    if run.backend and tokens < (trained := run.backend.trained_context or 0) <= failed:
        return Fix(f"This model was trained on at most {trained:,} tokens: shorten the prompt, or lower --max-tokens.")
    return window_fix(run.backend, run.side, tokens, max(reply_tokens, failed - tokens))


def _rounded_up(tokens: int) -> int:
    return -(-tokens // _STEP_TOKENS) * _STEP_TOKENS
