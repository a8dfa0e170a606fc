"""One plan for each value of a setting."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from backends.commands.sweep.points import CONCURRENCY, PROMPT_TOKENS, SweepPoint
from backends.duel.plan import Plan
from backends.model.errors import UsageError
from backends.model.requests import SIDES
from backends.model.settings import checked_setting
from backends.prompts.workloads import Workload, at_length

MOST_AT_ONCE = 64
_PER_SIDE = {
    "slots": " Or give each side its own, as in --slots b:4, and sweep over concurrency.",
    "context": " On Ollama, you can also sweep over num_ctx.",
    "threads": " On Ollama, you can also sweep over num_thread.",
}


def is_load(key: str) -> bool:
    """Whether a sweep over this key changes the work and not the server, so that no value is the best."""
    return key in (PROMPT_TOKENS, CONCURRENCY)


def set_at_start(key: str, obstacle: str) -> UsageError:
    return UsageError(
        f"{key} is set when a server starts, {obstacle}.",
        f"Name one build or program, as in `llmduel sweep llama.cpp@9222 --model FILE --over {key}=V1,V2`."
        + _PER_SIDE.get(key, ""),
    )


def sweep_plans(plan: Plan, key: str, values: Sequence[Any], document: Workload) -> list[Plan]:
    """A plan for each value. `document` is what a sweep over the prompt's length makes its prompts from."""
    if is_load(key) and not all(type(value) is int for value in values):
        raise UsageError(f"{key} takes whole numbers.", f"Write, for example, --over {key}=128,256.")
    key = checked_setting(key, values[0])[0]
    return [replace(_at(plan, key, value, document), step=SweepPoint({key: value}, len(values))) for value in values]


def _at(plan: Plan, key: str, value: Any, document: Workload) -> Plan:
    if key == PROMPT_TOKENS:
        # A point that is too short for a figure is still a point.
        return replace(plan, workload=at_length(document, value), insists=False)
    if key != CONCURRENCY:
        name, checked = checked_setting(key, value)
        return replace(plan, overrides={side: {name: checked} for side in SIDES})
    if not 1 <= value <= MOST_AT_ONCE:
        raise UsageError(f"llmduel sends 1 to {MOST_AT_ONCE} requests at once.", "For more, use a load generator.")
    if plan.on != Plan.on:
        raise UsageError("Requests that run at once get no verdict, so --on has nothing to judge.", "Leave out --on.")
    # Even in a single round, each request needs a marker, or all but the first would come from the cache.
    return replace(plan, at_once=value, cache=plan.cache or "bust")
