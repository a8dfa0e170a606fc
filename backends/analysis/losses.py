"""Names each way in which a run lost text, and tells those from a reply that merely ran out of room."""

from typing import Literal

from backends.analysis.metrics import output_tokens, output_tokens_exact
from backends.analysis.run import Run
from backends.analysis.truncation import check_prompt
from backends.events import Stretch

Loss = Literal["left_out_by_template", "messages_dropped", "tokens_cut", "rejected", "context_shift"]


def losses(run: Run) -> list[Loss]:
    found: dict[Loss, object] = {
        "left_out_by_template": omitted_messages(run),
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
        # An estimate of the rest may be too high, so the server's own count must look like a cut as well.
        believed = count.exact or run.engine.cut_rule(check.context, check.read)
        if not (believed and check.context and count.kept_tokens >= check.context):
            return 0
    return max(0, (count.kept_tokens or count.tokens) - check.read)


def cut_stretches(run: Run) -> tuple[Stretch, ...]:
    return run.counted.count.cut if run.counted and cut_tokens(run) else ()


def window_use(run: Run) -> tuple[int, int] | None:
    """The tokens that the prompt and reply came to, and the window."""
    read, context = run.usage.prompt_tokens, run.counted.context if run.counted else None
    return (read + output_tokens(run), context) if read and context else None


def shifted_tokens(run: Run) -> int:
    """How far the reply went on past the window. Its last token is never read back, and needs no room."""
    if (use := window_use(run)) is None or (run.usage.prompt_tokens or 0) > use[1]:
        return 0
    return use[0] - use[1] if use[0] - 1 > use[1] else 0


def stopped_at(run: Run) -> Literal["max_tokens", "window", "limit"] | None:
    """What ended a reply that the model had not finished. `limit` is a limit that cannot be told."""
    if not run.ended or run.ended.stop_reason != "length":
        return None
    if run.started.purpose != "measured" or 0 < run.settings["max_tokens"] <= output_tokens(run):
        return "max_tokens"
    use = window_use(run)
    at_window = use and output_tokens_exact(run) and abs(use[0] - use[1]) <= 1
    return "window" if at_window else "limit"
