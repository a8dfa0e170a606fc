"""What a side's failure says when its server was stopped for its memory."""

from backends.launch.memory_guard import MemoryStop
from backends.launch.spec import LaunchSpec
from backends.model.errors import Failure
from backends.model.readings import size_text
from backends.model.requests import Side

_USUAL_CONTEXT, _SHORTEST_CONTEXT = 4096, 512


def stop_failure(stop: MemoryStop, spec: LaunchSpec, side: Side, num_ctx: int | None = None) -> Failure:
    """`num_ctx` is the context length that its requests ask for."""
    stopped = f"{spec.title} was stopped at {size_text(stop.held_bytes)}"
    if stop.left is None:
        limit_bytes = spec.limit_bytes or 0
        summary = f"{stopped}, past its memory limit of {size_text(limit_bytes)}."
        return Failure(summary, f"{_take_less(spec, side, limit_bytes, num_ctx)}, or raise --memory-limit.")
    place = "llmduel's container or control group" if stop.left.in_group else "the machine"
    summary = f"{stopped}, as {place} had only {size_text(stop.left.available_bytes)} of memory left"
    summary += " and was swapping heavily." if stop.left.swap_bytes < 0 else "."
    advice = f"{_take_less(spec, side, stop.left.total_bytes, num_ctx)}, or close other programs."
    if stop.others_bytes > stop.held_bytes / 4:
        take_turns = f"The other sides held {size_text(stop.others_bytes)}: give --one-at-a-time."
        advice = f"{take_turns} Or {advice[0].lower()}{advice[1:]}"
    return Failure(summary, f"{advice} --memory-limit off lets it run.")


def _take_less(spec: LaunchSpec, side: Side, room_bytes: int, num_ctx: int | None) -> str:
    if spec.model_bytes > room_bytes:
        return f"Its model alone takes {size_text(spec.model_bytes)}: use a smaller one"
    context = num_ctx or spec.context
    shorter = min(context // 2, _USUAL_CONTEXT) if context else _USUAL_CONTEXT
    if shorter < _SHORTEST_CONTEXT or _sets_its_own_context(spec):
        return "Give it a shorter context or a smaller model"
    flags = f"--set {side}:num_ctx={shorter}" if num_ctx else f"--context {side}:{shorter}"
    if spec.slots and spec.slots > 1:
        flags += f" --slots {side}:1"
    return f"Give it a shorter context, as in {flags}"


def _sets_its_own_context(spec: LaunchSpec) -> bool:
    """Whether --context would change nothing."""
    flag = spec.engine.context_flag if spec.engine else None
    if flag is None:
        return True
    words = [spec.program_name, *spec.command[1:], *spec.arguments]
    return flag.read(words, {**spec.environment, **spec.variables}, {}).get(flag.key) is not None
