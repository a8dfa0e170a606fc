"""What a side's failure says when its server was stopped for its memory."""

from backends.launch.memory_guard import MemoryStop
from backends.launch.spec import LaunchSpec
from backends.model.errors import Failure
from backends.model.readings import size_text
from backends.model.requests import Side

_USUAL_CONTEXT, _SHORTEST_CONTEXT = 4096, 512


def stop_failure(stop: MemoryStop, spec: LaunchSpec, side: Side) -> Failure:
    stopped = f"{spec.title} was stopped at {size_text(stop.held_bytes)}"
    if stop.left is None:
        limit_bytes = spec.limit_bytes or 0
        summary = f"{stopped}, past its memory limit of {size_text(limit_bytes)}."
        return Failure(summary, f"{_take_less(spec, side, limit_bytes)}, or raise --memory-limit.")
    place = "llmduel's container or control group" if stop.left.in_group else "the machine"
    summary = f"{stopped}, as {place} had only {size_text(stop.left.available_bytes)} of memory left"
    summary += " and was swapping heavily." if stop.left.swap_bytes < 0 else "."
    advice = f"{_take_less(spec, side, stop.left.total_bytes)}, or close other programs."
    if stop.others_bytes > stop.held_bytes / 4:
        take_turns = f"The other sides held {size_text(stop.others_bytes)}: give --one-at-a-time."
        advice = f"{take_turns} Or {advice[0].lower()}{advice[1:]}"
    return Failure(summary, f"{advice} --memory-limit off lets it run.")


def _take_less(spec: LaunchSpec, side: Side, room_bytes: int) -> str:
    if spec.model_bytes > room_bytes:
        return f"Its model alone takes {size_text(spec.model_bytes)}: use a smaller one"
    shorter = min(spec.context // 2, _USUAL_CONTEXT) if spec.context else _USUAL_CONTEXT
    if shorter < _SHORTEST_CONTEXT:
        return "Use a smaller model"
    slots = f" --slots {side}:1" if spec.slots and spec.slots > 1 else ""
    return f"Give it a shorter context, as in --context {side}:{shorter}{slots}"
