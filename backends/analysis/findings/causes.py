"""Which finding explains which. A report gives the cause, and leaves its effects to the JSON and `--fail-on`."""

from collections.abc import Iterable

from backends.model.observations import Finding

_SEVERAL_TIMES_SLOWER = (
    *("contention", "gpu_unused", "cpu_offload", "vram_spill", "swapping", "slow_setting", "generic_build"),
    *("memory_pressure", "busy_machine", "low_power"),
)
_UNEVEN = ("contention", "swapping", "memory_pressure", "busy_machine")

EXPLAINED_BY: dict[str, tuple[str, ...]] = {
    "workload_too_long": ("truncated", "rejected_too_long"),
    "swapping": ("memory_pressure",),
    "below_ceiling": _SEVERAL_TIMES_SLOWER,
    "slowing_down": ("thermal_throttle", "server_changed"),
    "stalls_often": ("swapping", "memory_pressure"),
    "context_shift": ("truncated",),
    "needle_missed": ("truncated",),
    # Truncation takes off the cache marker, which leads the prompt.
    "cached_prefill": ("truncated",),
    "stopped_at_window": ("truncated",),
    "outlier": (*_UNEVEN, "stalls_often", "timer_late", "model_loaded"),
    "power_cap": ("thermal_throttle",),
    "outputs_differ": ("truncated", "template_differs"),
}
"""By the code of an effect: the codes of its causes."""
_AGAINST_A = ("outputs_differ",)
"""These are about a side and A together, so a cause on either explains them."""


def is_explained(finding: Finding, beside: Iterable[Finding]) -> bool:
    """Whether another finding of the same duel is the cause of this one."""
    return any(_explains(cause, finding) for cause in beside)


def _explains(cause: Finding, effect: Finding) -> bool:
    if cause.code not in EXPLAINED_BY.get(effect.code, ()):
        return False
    if cause.severity == "note" and effect.severity == "warning":
        return False
    if effect.code in _AGAINST_A and (effect.side is None or cause.side == "a"):
        return True
    return cause.side in (None, effect.side)
