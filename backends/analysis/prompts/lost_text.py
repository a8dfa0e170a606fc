"""Each way in which a run lost text, and the context length that would fix it."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from backends.analysis.ceiling.context_memory import gpu_warning
from backends.analysis.prompts.context_advice import V1_APIS, for_own_request, for_watched_request, on_server
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.analysis.speed.metrics import output_tokens, output_tokens_exact
from backends.engines.table import engine_of
from backends.model.observations import Backend
from backends.model.requests import Settings, Side, TextSpan

Loss = Literal[
    "history_ignored",
    "left_out_by_template",
    "tools_left_out",
    "messages_dropped",
    "tokens_cut",
    "rejected",
    "context_shift",
]
_STEP_TOKENS = 1024
_ESTIMATE_HEADROOM = 1.5
_TEMPLATE_FIXES: dict[Loss, str] = {
    "history_ignored": "Have the app send the whole chat in every request.",
    "left_out_by_template": "Move that text into a user message, or give the model a template that has a place for it.",
    "tools_left_out": (
        "Use a model made for tools, or a template that renders them: TEMPLATE in Ollama's Modelfile, "
        "--jinja and --chat-template-file for llama-server, --chat-template for vLLM."
    ),
}


def losses(run: Run) -> list[Loss]:
    found: dict[Loss, object] = {
        "history_ignored": run.counted and run.counted.count.ignored_history,
        "left_out_by_template": omitted_messages(run),
        "tools_left_out": tools_omitted(run),
        "messages_dropped": dropped_messages(run),
        "tokens_cut": cut_tokens(run),
        "rejected": run.ended and run.ended.refusal,
        "context_shift": shifted_tokens(run),
    }
    return [loss for loss, evidence in found.items() if evidence]


def dropped_messages(run: Run) -> tuple[int, ...]:
    return run.counted.count.dropped if run.counted and check_prompt(run).state == "truncated" else ()


def omitted_messages(run: Run) -> tuple[int, ...]:
    return run.counted.count.omitted if run.counted and check_prompt(run).state == "truncated" else ()


def tools_omitted(run: Run) -> bool:
    return run.counted is not None and run.counted.count.tools_omitted and check_prompt(run).state == "truncated"


def missing_messages(run: Run) -> tuple[int, ...]:
    return tuple(sorted({*dropped_messages(run), *omitted_messages(run)}))


def cut_tokens(run: Run) -> int:
    """How many tokens went from what was left after any messages were dropped."""
    check = check_prompt(run)
    if check.state != "truncated" or not check.read or not run.counted:
        return 0
    count = run.counted.count
    # Dropping makes the rest fit, unless the last message is too long by itself.
    if count.kept_tokens is not None:
        # An estimate of the rest may be too high, so the server's own count must look like truncation as well.
        believed = count.exact or run.engine.truncation_rule(check.context, check.read)
        if not (believed and check.context and count.kept_tokens >= check.context):
            return 0
    return max(0, (count.kept_tokens or count.tokens) - check.read)


def cut_spans(run: Run) -> tuple[TextSpan, ...]:
    return run.counted.count.cut if run.counted and cut_tokens(run) else ()


def cut_is_placed(run: Run) -> bool:
    count = run.counted.count if run.counted and cut_tokens(run) else None
    return bool(count and (count.cut or count.partly_cut or count.wholly_cut))


def context_use(run: Run) -> tuple[int, int] | None:
    """The tokens that the prompt and reply came to, and the context length."""
    read = run.usage.prompt_tokens
    context = run.counted.context if run.counted else None
    if not (read and context):
        return None
    written = run.usage.output_tokens or output_tokens(run)
    return read + written, context


def shifted_tokens(run: Run) -> int:
    """How far the reply went on past the context length. Its last token is never read back, and needs no room."""
    use = context_use(run)
    if use is None:
        return 0
    used, context = use
    if (run.usage.prompt_tokens or 0) > context or used - 1 <= context:
        return 0
    return used - context


def stopped_at(run: Run) -> Literal["max_tokens", "window", "limit"] | None:
    """What ended a reply that the model had not finished. `limit` is a limit that cannot be told."""
    if not run.ended or run.ended.stop_reason != "length":
        return None
    if run.started.purpose != "measured" or 0 < run.settings["max_tokens"] <= output_tokens(run):
        return "max_tokens"
    use = context_use(run)
    at_limit = use and output_tokens_exact(run) and abs(use[0] - use[1]) <= 1
    return "window" if at_limit else "limit"


class Fix(Struct, frozen=True):
    advice: str
    settings: Settings = {}
    """The request settings that apply the fix. Empty where no request can set the context length."""
    size: int = 0
    """The context length that it gives; 0 for a fix of another kind."""


def context_fix(
    backend: Backend | None, side: Side, prompt_tokens: int, reply_tokens: int, run: Run | None = None
) -> Fix:
    if backend and backend.remote_host:
        return Fix(f"The model runs on {backend.remote_host}, which sets its context length: shorten the prompt.")
    key = engine_of(backend).context_key
    trained = backend.trained_context if backend else None
    if trained and prompt_tokens >= trained:
        return Fix(f"This model was trained on at most {trained:,} tokens: shorten the prompt, or use another model.")
    size = _rounded_up(prompt_tokens + reply_tokens + 1)
    size = min(size, trained or size)
    request = run.request if run else None
    if not (backend and key):
        return Fix(on_server(backend, None if request else side, size), size=size)
    if run and request:
        advice = for_watched_request(backend, size, request.api, request.route, run.prompt.options.get(key))
        return Fix(advice, size=size)
    advice = for_own_request(backend, side, size, run.prompt.api if run else "")
    return Fix(advice, {} if backend.api in V1_APIS else {key: size}, size)


def by_template(run: Run) -> list[Loss]:
    """The losses that no context length would fix."""
    return [loss for loss in losses(run) if loss in _TEMPLATE_FIXES]


def fix_for(run: Run, at_once: int = 1) -> Fix | None:
    """The fix for what a run lost, or None if it had room enough. Its server was sent `at_once` requests together."""
    # A watched reply with no prompt count can show that the prompt was truncated, and not what was lost.
    if not losses(run) and stopped_at(run) != "window" and check_prompt(run).state != "truncated":
        return None
    for_template = " ".join(_template_fix(run, loss) for loss in by_template(run))
    if for_template and set(losses(run)) <= _TEMPLATE_FIXES.keys():
        return Fix(for_template)
    fix = _room_fix(run, at_once)
    seen, peaks, context = run.setup or run.watched_setup, run.peaks, check_prompt(run).context
    for_gpu = gpu_warning(seen, run.backend, peaks.latest_gpus, peaks.location, context, fix.size)
    return Fix(" ".join(filter(None, (fix.advice, for_gpu, for_template))), fix.settings, fix.size)


def _template_fix(run: Run, loss: Loss) -> str:
    if loss == "left_out_by_template" and any(run.messages[place].role == "user" for place in omitted_messages(run)):
        return "Give the model a template that has a place for every message."
    return _TEMPLATE_FIXES[loss]


def largest_fix(runs: Iterable[Run], at_once: int = 1) -> Fix | None:
    """The fix that holds all of a side's runs: a later prompt can be longer than the first that did not fit."""
    fixes = (fix for run in runs if (fix := fix_for(run, at_once)))
    return max(fixes, key=lambda fix: fix.size, default=None)


def _room_fix(run: Run, at_once: int) -> Fix:
    check = check_prompt(run)
    count = run.counted.count if run.counted else None
    if check.state not in ("truncated", "rejected"):
        tokens = check.read or 0
    elif check.exact or count is None:
        tokens = check.sent or 0
    else:
        tokens = min(count.high, int(count.tokens * _ESTIMATE_HEADROOM))
    reply_tokens = max(run.settings["max_tokens"], run.usage.output_tokens or 0)
    # Whatever the count says, the context length that failed is too small.
    failed = check.context or 0
    if check.cache_full:
        size = _rounded_up(max(at_once * (tokens + reply_tokens + 1), failed + 1))
        # Slots that share their cache do not divide it among them.
        backend = run.backend
        if backend:
            backend = replace(backend, context_setup=replace(backend.context_setup, shares=1))
        advice = on_server(backend, None if run.request else run.side, size)
        return Fix(f"{advice} Or send it fewer requests at once.", size=size)
    trained = run.backend.trained_context if run.backend else None
    if trained and tokens < trained <= failed:
        return Fix(
            f"This model was trained on at most {trained:,} tokens: shorten the prompt, or lower {run.reply_limit}."
        )
    return context_fix(run.backend, run.side, tokens, max(reply_tokens, failed - tokens), run)


def _rounded_up(tokens: int) -> int:
    return (tokens + _STEP_TOKENS - 1) // _STEP_TOKENS * _STEP_TOKENS
